"""Looking up what the folder's rows refer to, and what lies outside its time or in other people's transactions.

That is a pool's creation, a condition's preparation and resolution, a neg-risk event's fee, and a combo's legs. A
lookup is a sparse search of the chain, so only what Gamma cannot tell is looked up.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from poly_pipeline.events.combos import COMBINED, COMBOS
from poly_pipeline.events.conditions import PREPARED
from poly_pipeline.events.conversions import CONVERSIONS
from poly_pipeline.events.event import Event
from poly_pipeline.events.merges import MERGES
from poly_pipeline.events.neg_risk_markets import NEG_RISK_PREPARED
from poly_pipeline.events.order_filled import ORDER_FILLED
from poly_pipeline.events.pool_funding import POOL_FUNDING
from poly_pipeline.events.pool_swaps import POOL_SWAPS
from poly_pipeline.events.pools import POOL_CREATED, POOLS
from poly_pipeline.events.redemptions import REDEMPTIONS
from poly_pipeline.events.resolutions import RESOLVED
from poly_pipeline.events.selection import Selection
from poly_pipeline.events.splits import SPLITS
from poly_pipeline.events.token_ids import MAY_BE_POSITION_ID, related_conditions
from poly_pipeline.events.transfers import TRANSFERS
from poly_pipeline.markets.store import MarketTable
from poly_pipeline.run.opening import Run
from poly_pipeline.schema import SECOND, TEXT, Table
from poly_pipeline.spans import HOUR, Span, intersect, show_time, union, without
from poly_pipeline.store.checklist import Checklist
from poly_pipeline.store.commit import add_looked_up
from poly_pipeline.store.key_index import may_hold, rows_with, update_index
from poly_pipeline.store.parts import LOOKED_UP, Part
from poly_pipeline.store.scope import held
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, again_if_replaced

log = logging.getLogger(__name__)

MOST_PAGES = 300  # of one event's lookups in a run; a later run goes on with them
FEW_PAGES = 30  # after a lookup that took more, the next waits an hour
_EVERY_KEY = "*"
_HOUR_OF_ROW = SECOND // HOUR * HOUR

Touched = Callable[[Table, str | pl.Expr], set[Any]]  # the values in the rows that are new since the last lookup


def look_up_facts(run: Run, event: Event) -> None:
    """Finds the rows of one of NEEDS that the folder's new rows refer to."""
    if run.keeps_ledger or run.focus.wallets:
        with run.lake.lock(f"{event.name}.lookups"):
            _Lookups(run, event).update(NEEDS[event])


class _Lookups:
    """Its state is, for each key that is needed and not found, the time up to which it has been searched for."""

    def __init__(self, run: Run, event: Event) -> None:
        self._run, self._event, self._table = run, event, StoredTable(run.lake, event.table)
        self._file = run.lake.state_file(State.LOOKUPS, event.name)
        self._state = self._file.load()
        if self._state.get("version") != event.table.version:
            self._state = {"version": event.table.version}
            self._drop_outdated_rows()
        self._searched_to: dict[str, int] = self._state.setdefault("searched_to", {})
        self._column, self._is_topic = event.fact or ("", False)

    @again_if_replaced
    def update(self, needed: Callable[[Run, Touched], set[str]]) -> None:
        done = dict(self._state.get("done", {}))

        def since_last_lookup(stored: StoredTable) -> Checklist:
            parts = Checklist(stored.parts(), self._state.get("done", {}).get(stored.name, {}))
            done[stored.name] = parts.done | {part.rows_id: part.rows for part in parts.pending()}
            return parts

        def touched(table: Table, column: str | pl.Expr) -> set[Any]:
            stored = StoredTable(self._run.lake, table)
            return _new_values(stored, since_last_lookup(stored), column)

        # A key that the table lacked last time can only be in a part that has changed since.
        awaited, changed = self._searched_to.keys() - {_EVERY_KEY}, since_last_lookup(self._table).pending()
        new = needed(self._run, touched) - awaited
        unknown = self._lacking(awaited, changed) | self._lacking(new, self._table.parts())
        if not self._is_topic:
            unknown = {_EVERY_KEY} if unknown or self._state.get("is_paused") else set()
        searched_to = {key: self._searched_to.get(key, 0) for key in sorted(unknown)}
        self._searched_to = searched_to if self._is_topic else self._searched_to | searched_to
        self._state["is_paused"] = bool(unknown)  # until the search has ended
        try:
            if not 0 < time.time() - self._state.get("long_search_at", 0) < HOUR:
                self._search(unknown)
        finally:
            self._file.save(self._state | {"searched_to": self._searched_to, "done": done})

    def _drop_outdated_rows(self) -> None:
        """Removes what an older version of the event looked up, so that it is looked up again."""
        with self._table.transaction() as table:
            for part in table.parts():
                if part.focus == LOOKED_UP and part.event_version < self._event.table.version:
                    table.replace([part.name], {})

    def _lacking(self, keys: set[str], parts: list[Part]) -> set[str]:
        found = rows_with(self._table, parts, self._column, pl.Series(list(keys), dtype=TEXT))
        return keys.difference(found[self._column].to_list())

    def _search(self, keys: set[str]) -> None:
        run, groups, pages = self._run, defaultdict(list), 0
        for key in sorted(keys):
            groups[self._searched_to[key]].append(key)
        folder_time = run.coverage().folder_time
        end = min(run.head(), folder_time[-1].end) if folder_time else 0
        fetched = held(part for part in self._table.parts() if part.focus != LOOKED_UP)
        for start, some in groups.items():
            selection = Selection((self._event,), keys=some if self._is_topic else None)
            for span in without(intersect(self._event.live, [Span(start, end)]), fetched):
                for page in run.source.pages(span, selection):
                    self._store(span, page.events[self._event].rows)
                    self._searched_to |= dict.fromkeys(some, page.end)
                    if (pages := pages + 1) >= MOST_PAGES:
                        log.warning(
                            "The search for older %s has reached %s UTC, and goes on in an hour. Until it ends, "
                            "answers say what could not be booked. SQD and HyperSync search far faster than a node.",
                            self._event.name,
                            show_time(page.end),
                        )
                        self._state |= {"long_search_at": time.time()}
                        return
        self._state["is_paused"] = False
        if pages > FEW_PAGES and not run.focus.wallets:
            self._state["long_search_at"] = time.time()

    def _store(self, span: Span, rows: pl.DataFrame) -> None:
        if rows.height:
            with self._table.transaction() as table:
                self._run.added[self._event.name] += add_looked_up(
                    table, self._event, span, rows, self._run.source.name
                )
                table.save_index()
                update_index(table)


def _new_values(table: StoredTable, parts: Checklist, column: str | pl.Expr) -> set[Any]:
    value = pl.col(column) if isinstance(column, str) else column
    read = table.each_with_rows(parts.pending(), sorted({*value.meta.root_names()}))
    return _as_set(rows[parts.rows_done(part) :].select(value.drop_nulls().unique()) for part, rows in read)


def _as_set(columns: Iterable[pl.DataFrame]) -> set[Any]:
    return set().union(*(column.to_series().to_list() for column in columns))


def _pools(run: Run, touched: Touched) -> set[str]:
    """Other protocols' pools log the same events, but send no shares here."""
    emitters = touched(POOL_SWAPS, "contract") | touched(POOL_FUNDING, "contract")
    hours = touched(POOL_SWAPS, _HOUR_OF_ROW) | touched(POOL_FUNDING, _HOUR_OF_ROW)
    transfers, busy = StoredTable(run.lake, TRANSFERS), union((hour, hour + HOUR) for hour in hours)
    beside = [part for part in transfers.parts() if part.rows and intersect([part.span], busy)]
    senders = transfers.gather(
        beside, lambda rows: rows.select("sender").filter(pl.col("sender").is_in(emitters)).unique()
    )
    return _as_set(senders)


def _combos(run: Run, touched: Touched) -> set[str]:
    tokens = touched(TRANSFERS, pl.col("token_id").filter(MAY_BE_POSITION_ID))
    return {each for token in tokens for each in related_conditions(token) if each[:4] == "0x03"}


def _of_actions(touched: Touched) -> set[str]:
    return set().union(*(touched(table, "condition_id") for table in (SPLITS, MERGES, REDEMPTIONS, POOLS)))


def _unlisted_conditions(run: Run, touched: Touched) -> set[str]:
    hashed = {each for each in _of_actions(touched) if each[40:56] != "0" * 16}
    return hashed - _listed(run, hashed, pl.lit(True))


def _conditions_without_payout(run: Run, touched: Touched) -> set[str]:
    tokens = touched(COMBOS, "leg")
    if not run.focus.wallets:
        redeemed = touched(REDEMPTIONS, "condition_id")
        resolved = {each for each in redeemed if each[:4] != "0x03" or each[40:56] != "0" * 16}
        return (resolved - _listed(run, resolved, pl.col("resolved"))) | {
            each for token in tokens for each in related_conditions(token)
        }
    # A wallet's folder has no other resolutions than these.
    tokens |= (
        touched(TRANSFERS, "token_id")
        | touched(ORDER_FILLED, "maker_asset_id")
        | touched(ORDER_FILLED, "taker_asset_id")
    )
    markets = MarketTable(run.lake)
    is_whole = pl.col("condition_id").str.len_bytes() == 66
    listed = _as_set(markets.gather(markets.parts(), lambda rows: rows.select("condition_id").filter(is_whole)))
    structured = {each for token in tokens for each in related_conditions(token) if each[:4] != "0x03"}
    return listed | structured | _of_actions(touched)


def _listed(run: Run, conditions: set[str], among: pl.Expr) -> set[str]:
    markets, keys = MarketTable(run.lake), pl.Series(list(conditions), dtype=TEXT)
    # A join, since a filter would build its set of keys again for each file.
    wanted = keys.to_frame("condition_id").lazy()
    found = markets.gather(
        may_hold(markets, markets.parts(), keys),
        lambda rows: rows.filter(among).select("condition_id").join(wanted, on="condition_id", how="semi"),
    )
    return _as_set(found)


# The keys that a folder needs of each event. They are in this order since each can name conditions for the next.
NEEDS: dict[Event, Callable[[Run, Touched], set[str]]] = {
    POOL_CREATED: _pools,
    NEG_RISK_PREPARED: lambda _, touched: touched(CONVERSIONS, "neg_risk_id"),
    COMBINED: _combos,
    PREPARED: _unlisted_conditions,
    RESOLVED: _conditions_without_payout,
}
