"""The import of events and markets from another poly-pipeline data folder, which is only read."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import Span, intersect, union, without
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.events.transfers import TRANSFERRED
from poly_pipeline.model.origins import IMPORT, SUBGRAPH
from poly_pipeline.model.schema import TEXT
from poly_pipeline.pipeline.imports.csv_files import Imported, set_start_if_missing
from poly_pipeline.pipeline.imports.intake import Intake, place
from poly_pipeline.pipeline.poly_data.focus_file import OWN_ROWS, FileFocus
from poly_pipeline.store import parquet
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import add_looked_up, join_small_parts
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.parts import LOOKED_UP, Part
from poly_pipeline.store.scope import Scope, held
from poly_pipeline.store.table import StoredTable, again_if_replaced

_IDS_OF_A_MARKET = ("condition_id", "neg_risk_id", "neg_risk_request_id")
_TOKEN_COLUMNS = ("token1", "token2", "alt_token1", "alt_token2")
# These are the columns by which an event's row can refer to a market or a pool.
_REFERENCE_COLUMNS = ("token_id", "maker_asset_id", "taker_asset_id", "condition_id", "neg_risk_id", "pool")


class _SourceTable:
    """An event's table in the other folder, with its parts as they were listed when the import began."""

    def __init__(self, lake: Lake, event: Event) -> None:
        self.table = StoredTable(lake, event.table)
        self.all_parts = _sound_parts(self.table)
        self.parts = [part for part in self.all_parts if part.focus != LOOKED_UP]
        self._starts = [part.start for part in self.parts]
        self._load = lru_cache(1)(lambda index: Batch.load(self.table, self.parts[index]))

    def part_at(self, second: int) -> Part | None:
        """Return the part whose range contains `second`, or None."""
        index = bisect_right(self._starts, second) - 1
        return self.parts[index] if index >= 0 and second < self.parts[index].end else None

    def cut(self, span: Span) -> Batch:
        """Return the batch for `span`, which must lie within one part."""
        return self._load(bisect_right(self._starts, span.start) - 1).cut(span)


@again_if_replaced
def import_folder(
    intake: Intake, source: Lake, events: Sequence[Event], scope_of: Callable[[Lake, Event], Scope]
) -> Imported:
    """Copy the wanted events and markets from the folder `source`, and return the result for the fills.

    `events` are the events that this folder keeps. If the import is killed or repeated, it continues with what is still
    missing.
    """
    lake = intake.lake
    theirs = {event: _SourceTable(source, event) for event in events}
    spans = union(span for part in theirs[FILLS].parts for span in intake.wanted([part.span], part.focus))
    if not spans:
        return Imported([])
    # A published folder's files are checked as they are downloaded.
    for each in () if source.is_published else theirs.values():
        for part in each.parts:
            if intake.wanted([part.extent]):
                parquet.check(each.table.path(part.name))
    # Ranges before the other folder's start were one-off windows. This folder starts after them too, so that a sync
    # does not fetch the time in between.
    manifest = source.manifest()
    first = (without(spans, [Span(0, manifest.start or 0)]) or spans)[0].start
    set_start_if_missing(lake, first, frozenset(manifest.exchanges), source.name)
    lake.change_manifest(lambda ours: replace(ours, payers=manifest.payers).with_payers(ours.payers))

    without_senders = {event: each for event, each in theirs.items() if not event.waits_for}
    rows = added = 0
    batches = _batches_in_focus(intake, without_senders) if intake.focus else _all_batches(intake, without_senders)
    for event, batch in batches:
        with StoredTable(lake, event.table).transaction() as table:
            new = place(table, event, batch)
        if event is FILLS:
            rows += batch.rows.height
            added += new
    _copy_markets(intake, source, events)
    # A pool's row names its condition, whose facts are then needed too, so pools are copied first.
    fact_events = [event for event in events if event.fact]
    for event in sorted(fact_events, key=lambda event: "pool" not in event.table.schema):
        _copy_facts(intake, event, theirs[event], events)
    if intake.focus.wallets:  # The facts may refer to more markets.
        _copy_markets(intake, source, events)
    for event in events:
        if event.waits_for and event.waits_for in theirs:
            _copy_by_senders(intake, event, theirs, scope_of)
        join_small_parts(StoredTable(lake, event.table), spans)
    return Imported(spans, rows, added)


def _sound_parts(table: StoredTable) -> list[Part]:
    """Return the table's parts, or raise PipelineError if any is damaged or overlaps another."""
    table_files = table.list_files()
    names = [*table_files.damaged, *(second.name for _, second in table_files.overlaps)]
    if names:
        raise PipelineError(
            f"{table.path(names[0])} is damaged or overlaps another file, so nothing was taken from that folder. "
            f"Run {table.lake.command('verify --offline')} first."
        )
    return table_files.parts


def _all_batches(intake: Intake, theirs: dict[Event, _SourceTable]) -> Iterator[tuple[Event, Batch]]:
    """Yield all the rows in wanted time, one table after another, for a folder without a focus."""
    for event, each in theirs.items():
        wanted = [part for part in each.parts if intake.wanted([part.extent])]
        with Progress(f"Copying {event.name}", "parts", len(wanted)) as progress:
            for part in wanted:
                for batch in intake.cut(replace(Batch.load(each.table, part), lineage=None)):
                    yield event, batch
                progress.advance(1)


def _batches_in_focus(intake: Intake, theirs: dict[Event, _SourceTable]) -> Iterator[tuple[Event, Batch]]:
    """Yield the rows in wanted time that belong to the folder's focus.

    Whether a row belongs to it depends on the other tables, so all are read side by side, in pieces of time that lie
    within one part of each.
    """
    copied_by_time = {event: each for event, each in theirs.items() if not event.is_only_looked_up(intake.focus)}
    edges = sorted({edge for each in copied_by_time.values() for part in each.parts for edge in part.span})
    pieces = [Span(*pair) for pair in pairwise(edges) if intake.wanted([Span(*pair)])]
    with Progress("Copying the focus", "parts", len(pieces)) as progress:
        for piece in pieces:
            found = {}
            for event, each in copied_by_time.items():
                if part := each.part_at(piece.start):
                    found[event] = part
            if TRANSFERRED not in found:
                found = {event: part for event, part in found.items() if event.fact or not event.is_ledger}
            labels = [part.focus for part in found.values()]
            if FILLS in found:
                for span in intake.wanted([piece], *labels):
                    yield from _narrow_to_focus(
                        intake, {event: copied_by_time[event].cut(span) for event in found}, labels
                    )
            progress.advance(1)


def _narrow_to_focus(intake: Intake, batches: dict[Event, Batch], labels: list[str]) -> Iterator[tuple[Event, Batch]]:
    """Narrow the batches of one span to the folder's focus, and yield them.

    Events other than fills and facts are left out unless the fills show whole transactions, with their hashes.
    """
    fills = batches[FILLS]
    focus = intake.common_focus(*labels)
    selection = Selection(tuple(batches), focus, with_ledger=TRANSFERRED in batches)
    kept = selection.kept({event: Decoded(batch.rows) for event, batch in batches.items()})
    shows_transactions = not (fills.rows["transaction_hash"].has_nulls() or OWN_ROWS in fills.focus)
    for event, batch in batches.items():
        narrowed = replace(batch, rows=kept[event].rows, focus=FileFocus(focus).label)
        if event is FILLS and fills.source in (IMPORT, SUBGRAPH):
            yield from ((FILLS, each) for each in intake.fills(fills))
        elif event is FILLS or event.fact:
            yield event, narrowed
        elif shows_transactions:
            yield event, replace(narrowed, partial_start=fills.partial_start)


def _distinct_values(lake: Lake, events: Iterable[Event], columns: Sequence[str]) -> pl.Series:
    """Return the distinct values that the folder's tables of `events` hold in any of these text columns."""
    values = pl.Series("value", [], TEXT)
    for event in events:
        table = StoredTable(lake, event.table)
        names = [name for name in columns if event.table.schema.get(name) == TEXT]
        if not names:
            continue
        for part in table.parts():
            if part.rows:
                values = pl.concat([values, *(column.unique() for column in table.rows_of(part, names))]).unique()
    return values.drop_nulls()


def _copy_markets(intake: Intake, source: Lake, events: Sequence[Event]) -> None:
    """Copy the markets that the folder needs: all, those in its focus, or those that its wallets' rows name."""
    ours, theirs = MarketTable(intake.lake), MarketTable(source)
    is_needed = pl.lit(True)
    if intake.focus.wallets:
        named = _distinct_values(intake.lake, events, _REFERENCE_COLUMNS).implode()
        is_needed = pl.any_horizontal(pl.col(*_TOKEN_COLUMNS, "condition_id", "neg_risk_id").is_in(named))
    elif intake.focus:
        is_needed = pl.col("market_id").is_in([market.market_id for market in intake.focus.markets])
    buckets = _sound_parts(theirs)
    with Progress("Copying markets", "files", len(buckets)) as progress:
        for bucket in buckets:
            with theirs.scanning(bucket) as rows:
                markets = rows.filter(is_needed).collect()
            # Rows from a CSV file have no time by which to tell that they are newer.
            is_dated = pl.col("updated_at").is_not_null()
            ours.upsert(markets.filter(~is_dated), "adopted")
            ours.upsert(markets.filter(is_dated, "looked_up"), "looked_up")
            ours.upsert(markets.filter(is_dated, ~pl.col("looked_up")), "listed")
            progress.advance(1)


def _copy_facts(intake: Intake, event: Event, theirs: _SourceTable, events: Sequence[Event]) -> None:
    """Copy the facts that the folder needs from before its time, or from transactions outside its focus."""
    is_needed = pl.lit(True)
    if intake.focus and event.fact:
        markets = MarketTable(intake.lake)
        of_markets = markets.gather(markets.parts(), lambda rows: rows.select(_IDS_OF_A_MARKET))
        # A pool's own logs name it only as their contract.
        named = _distinct_values(intake.lake, events, [event.fact.column, "contract"])
        keys = [named, *(each for found in of_markets for each in found)]
        names = {event.fact.column}
        if intake.focus.markets:
            names.add("condition_id")
        names &= set(event.table.schema)
        is_needed = pl.any_horizontal(pl.col(*names).is_in(pl.concat(keys).drop_nulls().implode()))
    for part in theirs.all_parts:
        if not part.rows or part.start >= intake.window.end:
            continue
        rows = theirs.table.rows_of(part).filter(is_needed)
        if rows.height:
            with StoredTable(intake.lake, event.table).transaction() as table:
                add_looked_up(table, event, Span(0, intake.window.end), rows, part.source)


def _copy_by_senders(
    intake: Intake, event: Event, theirs: dict[Event, _SourceTable], scope_of: Callable[[Lake, Event], Scope]
) -> None:
    """Copy an event that is fetched only for certain senders, which the facts of `event.waits_for` name.

    Such a table is complete only for the senders that its folder knows, and for that folder's focus. So nothing is
    copied unless the other folder has all of this folder's senders and members.
    """
    if not (event.waits_for and event.waits_for.fact):
        return
    lake = intake.lake
    source = theirs[event].table.lake
    column = event.waits_for.fact.column
    senders = _distinct_values(lake, [event.waits_for], [column])
    their_senders = _distinct_values(source, [event.waits_for], [column])
    their_focus = source.manifest().focus
    scope = scope_of(lake, event)
    lacks_members = their_focus and intake.focus.members.keys() - their_focus.members.keys()
    if lacks_members or not scope.focus or not senders.is_in(their_senders.implode()).all():
        return
    is_needed = pl.col(column).is_in(senders.implode())
    if intake.focus.wallets:
        hashes = pl.col("transaction_hash")
        is_needed &= hashes.is_in(hashes.filter(is_needed, pl.col("wallet").is_in(intake.focus.wallets)).implode())
    whole = held(theirs[event].parts, scope_of(source, event))
    for part in theirs[event].parts:
        for span in intake.wanted(intersect([part.span], whole)):
            batch = theirs[event].cut(span)
            with StoredTable(lake, event.table).transaction() as table:
                place(table, event, replace(batch, rows=batch.rows.filter(is_needed), focus=scope.focus))
