"""The work of the three steps that ask Gamma for markets.

Only what trades need is done before trades are made, and that waits for Gamma for a minute at most.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from poly_pipeline.markets.freshness import note_refreshed
from poly_pipeline.markets.lookups import look_up, store_answers
from poly_pipeline.markets.unknown_tokens import find_markets_of_tokens
from poly_pipeline.markets.walks import Walker, locked_market_table
from poly_pipeline.model.events.combos import COMBOS
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.events.transfers import TRANSFERS
from poly_pipeline.model.markets import MARKETS, created_before, paid_out_before
from poly_pipeline.model.schema import TEXT, Table
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME
from poly_pipeline.pipeline.run.focusing import refresh_focus
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.run.start import adopt_folder, prepare_folder
from poly_pipeline.store.key_index import may_hold
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.table import StoredTable

# Trades wait for Gamma no longer than the time for retries, plus the timeout of the last request.
HURRIED_TIMEOUT = 15
HURRIED_RETRY_FOR = 30


def prepare(run: Run) -> int:
    """Prepare the folder, and return the time from which closed markets are wanted."""
    start = prepare_folder(run, to_fetch=False)
    return 0 if run.settings.markets == "all" else start


def walk_listings(run: Run, closed_since: int, *, quickly: bool, caught_up: bool = False) -> int:
    """Walk Gamma's listings, and return how many markets are new or changed.

    With `quickly`, take only what is new, for a limited time. `caught_up` says that this run has done so already. A
    folder with a focus needs no listing: the slow walk refreshes its own markets instead.
    """
    if run.focus:
        return 0 if quickly else _refresh_the_focus(run)
    with _updating_markets(run) as table:
        walker = Walker(run.gamma, table, closed_since)
        if quickly:
            walker.catch_up()
        else:
            walker.complete(caught_up=caught_up)
    return walker.changed


def look_up_tokens(run: Run) -> int:
    """Ask Gamma for the markets of stored tokens that have none, and return how many markets are new or changed."""
    adopt_folder(run)
    columns: dict[Table, tuple[str, ...]] = {ORDER_FILLED: ("maker_asset_id", "taker_asset_id")}
    if run.keeps_ledger and not run.focus.markets:
        columns |= {TRANSFERS: ("token_id",), COMBOS: ("leg",)}
    with _updating_markets(run) as table:
        return find_markets_of_tokens(run.gamma, table, columns)


def refresh_unresolved(run: Run) -> int:
    """Ask Gamma again about traded markets that are unresolved, and return how many have changed."""
    with _updating_markets(run) as table:
        volume = StoredTable(run.lake, DAILY_VOLUME)
        unresolved = _unresolved_ids(table)
        days = volume.parts() if len(unresolved) > 1_000 else may_hold(volume, volume.parts(), unresolved)
        ids = unresolved.clear()
        for found in volume.gather(days, lambda rows: rows.select("market_id").unique()):
            ids = pl.concat([ids, found.to_series()]).unique()
        traded = sorted(unresolved.filter(unresolved.is_in(ids.implode())))
        return store_answers(
            table, "Asking about unresolved markets", traded, lambda ids: look_up(run.gamma, "id", ids)
        )


def complete_upgraded(run: Run) -> int:
    """Ask Gamma again about markets that an older release stored, and return how many have changed.

    Looked-up ones lack the newer columns, and no listing would bring those. A neg-risk market needs the id of its
    request where the chain's log of that lies before the folder's start.
    """
    start = run.coverage().own_start
    needs_request = pl.col("neg_risk") & pl.col("neg_risk_request_id").is_null() & created_before(start)
    needs_request &= ~paid_out_before(start) & (not run.focus)
    with _updating_markets(run) as table:
        changed = 0
        for bucket in table.parts():
            asks_again = bucket.notes.get("ask_again", False)
            if not (asks_again or bucket.notes.get("lacks_requests")):
                continue
            ids = (
                table.rows_of(bucket).filter(needs_request | (pl.col("looked_up") & asks_again))["market_id"].to_list()
            )
            changed += store_answers(table, "Completing markets", ids, lambda some: look_up(run.gamma, "id", some))
            table.mark_asked(bucket)
        return changed


def _refresh_the_focus(run: Run) -> int:
    """Ask Gamma again about the focus's markets, or its wallets' unresolved ones. Return how many are new or changed.

    A wallet's open positions are valued at the prices that this brings.
    """
    changed = refresh_focus(run) if run.focus.markets else 0
    with _updating_markets(run) as table:
        ids = _unresolved_ids(table).to_list() if run.focus.wallets and not run.is_first else []
        changed += store_answers(table, "Asking about open markets", ids, lambda some: look_up(run.gamma, "id", some))
        note_refreshed(run.lake)
    return changed


def _unresolved_ids(table: MarketTable) -> pl.Series:
    found = table.gather(table.parts(), lambda markets: markets.filter(~pl.col("resolved")).select("market_id"))
    return pl.concat([pl.Series("market_id", [], TEXT), *(each.to_series() for each in found)])


@contextmanager
def hurried(run: Run) -> Iterator[None]:
    """Shorten the waits for Gamma inside the block, because trades are waiting."""
    with run.gamma.http.hurried(HURRIED_TIMEOUT, HURRIED_RETRY_FOR, "trades are waiting"):
        yield


@contextmanager
def _updating_markets(run: Run) -> Iterator[MarketTable]:
    """Open the markets table for Gamma's answers, and update its exports afterwards, even after a failure."""
    try:
        with locked_market_table(run.lake) as table:
            yield table
    finally:
        run.hook.after_update(MARKETS)
