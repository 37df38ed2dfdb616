"""Taking the events and markets of another of our data folders into this one. That folder is only read."""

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
from poly_pipeline.pipeline.imports.csv_files import Imported, begin_at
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

_TOKEN_COLUMNS = ("token1", "token2", "alt_token1", "alt_token2")
_NAMING = ("token_id", "maker_asset_id", "taker_asset_id", "condition_id", "neg_risk_id", "pool")


class _Theirs:
    """An event's table in the other folder, at one moment."""

    def __init__(self, lake: Lake, event: Event) -> None:
        self.table = StoredTable(lake, event.table)
        self.all_parts = _sound_parts(self.table)
        self.parts = [part for part in self.all_parts if part.focus != LOOKED_UP]
        self._starts = [part.start for part in self.parts]
        self._load = lru_cache(1)(lambda index: Batch.load(self.table, self.parts[index]))

    def part_at(self, second: int) -> Part | None:
        index = bisect_right(self._starts, second) - 1
        return self.parts[index] if index >= 0 and second < self.parts[index].end else None

    def cut(self, span: Span) -> Batch:
        """`span` lies within one part."""
        return self._load(bisect_right(self._starts, span.start) - 1).cut(span)


@again_if_replaced
def import_folder(
    intake: Intake, source: Lake, events: Sequence[Event], scope_of: Callable[[Lake, Event], Scope]
) -> Imported:
    """`events` are those that this folder keeps. Killed or repeated, it goes on with what is still missing."""
    lake, theirs = intake.lake, {event: _Theirs(source, event) for event in events}
    spans = union(span for part in theirs[FILLS].parts for span in intake.wanted([part.span], part.focus))
    if not spans:
        return Imported([])
    for each in theirs.values():
        for part in (part for part in each.parts if intake.wanted([part.extent])):
            parquet.check(each.table.path(part.name))
    # Ranges before its start were one-off windows, which a sync here is not to join either.
    manifest = source.manifest()
    first = (without(spans, [Span(0, manifest.start or 0)]) or spans)[0].start
    begin_at(lake, first, frozenset(manifest.exchanges), str(source.root))
    lake.change_manifest(lambda ours: replace(ours, payers=manifest.payers).with_payers(ours.payers))

    plain = {event: each for event, each in theirs.items() if not event.senders}
    rows = added = 0
    for event, batch in _in_focus(intake, plain) if intake.focus else _whole(intake, plain):
        with StoredTable(lake, event.table).transaction() as table:
            new = place(table, event, batch)
        if event is FILLS:
            rows, added = rows + batch.rows.height, added + new
    _copy_markets(intake, source, events)
    # A pool names its condition, so pools come first.
    for event in sorted((event for event in events if event.fact), key=lambda event: "pool" not in event.table.schema):
        _copy_facts(intake, event, theirs[event], events)
    if intake.focus.wallets:  # the facts may name more
        _copy_markets(intake, source, events)
    for event in events:
        if event.senders and event.senders in theirs:
            _copy_by_senders(intake, event, theirs, scope_of)
        join_small_parts(StoredTable(lake, event.table), spans)
    return Imported(spans, rows, added)


def _sound_parts(table: StoredTable) -> list[Part]:
    snapshot = table.snapshot()
    if names := [*snapshot.damaged, *(second.name for _, second in snapshot.overlaps)]:
        raise PipelineError(
            f"{table.path(names[0])} is damaged or overlaps another file, so nothing was taken from that folder. "
            f"Run {table.lake.command('verify --offline')} first."
        )
    return snapshot.parts


def _whole(intake: Intake, theirs: dict[Event, _Theirs]) -> Iterator[tuple[Event, Batch]]:
    for event, each in theirs.items():
        wanted = [part for part in each.parts if intake.wanted([part.extent])]
        with Progress(f"Copying {event.name}", "parts", len(wanted)) as progress:
            for part in wanted:
                for batch in intake.cut(replace(Batch.load(each.table, part), lineage=None)):
                    yield event, batch
                progress.advance(1)


def _in_focus(intake: Intake, theirs: dict[Event, _Theirs]) -> Iterator[tuple[Event, Batch]]:
    """Whether a row is in the focus depends on the other tables, so all are read side by side."""
    ranged = {event: each for event, each in theirs.items() if not (event.fact and intake.focus.wallets)}
    edges = sorted({edge for each in ranged.values() for part in each.parts for edge in part.span})
    pieces = [Span(*pair) for pair in pairwise(edges) if intake.wanted([Span(*pair)])]
    with Progress("Copying the focus", "parts", len(pieces)) as progress:
        for piece in pieces:
            found = {event: part for event, each in ranged.items() if (part := each.part_at(piece.start))}
            if TRANSFERRED not in found:
                found = {event: part for event, part in found.items() if event.fact or not event.is_ledger}
            labels = [part.focus for part in found.values()]
            for span in intake.wanted([piece], *labels) if FILLS in found else ():
                yield from _kept(intake, {event: ranged[event].cut(span) for event in found}, labels)
            progress.advance(1)


def _kept(intake: Intake, batches: dict[Event, Batch], labels: list[str]) -> Iterator[tuple[Event, Batch]]:
    fills, share = batches[FILLS], intake.share(*labels)
    selection = Selection(tuple(batches), share, with_ledger=TRANSFERRED in batches)
    kept = selection.kept({event: Decoded(batch.rows) for event, batch in batches.items()})
    shows_transactions = not (fills.rows["transaction_hash"].has_nulls() or OWN_ROWS in fills.focus)
    for event, batch in batches.items():
        narrowed = replace(batch, rows=kept[event].rows, focus=FileFocus(share).label)
        if event is FILLS and fills.source in (IMPORT, SUBGRAPH):
            yield from ((FILLS, each) for each in intake.fills(fills))
        elif event is FILLS or event.fact:
            yield event, narrowed
        elif shows_transactions:
            yield event, replace(narrowed, partial_start=fills.partial_start)


def _values(lake: Lake, events: Iterable[Event], columns: Sequence[str]) -> pl.Series:
    values = pl.Series("value", [], TEXT)
    for event in events:
        table = StoredTable(lake, event.table)
        if names := [name for name in columns if event.table.schema.get(name) == TEXT]:
            for part in (part for part in table.parts() if part.rows):
                values = pl.concat([values, *(column.unique() for column in table.rows_of(part, names))]).unique()
    return values.drop_nulls()


def _copy_markets(intake: Intake, source: Lake, events: Sequence[Event]) -> None:
    ours, theirs, is_needed = MarketTable(intake.lake), MarketTable(source), pl.lit(True)
    if intake.focus.wallets:
        named = _values(intake.lake, events, _NAMING).implode()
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


def _copy_facts(intake: Intake, event: Event, theirs: _Theirs, events: Sequence[Event]) -> None:
    """Those from before the folder's time, or from other people's transactions."""
    is_needed = pl.lit(True)
    if intake.focus and event.fact:
        markets = MarketTable(intake.lake)
        of_markets = markets.gather(markets.parts(), lambda rows: rows.select("condition_id", "neg_risk_id"))
        # A pool's own logs name it only as their contract.
        named = _values(intake.lake, events, [event.fact.column, "contract"])
        keys = [named, *(each for found in of_markets for each in found)]
        names = {event.fact.column, *(["condition_id"] if intake.focus.markets else [])} & set(event.table.schema)
        is_needed = pl.any_horizontal(pl.col(*names).is_in(pl.concat(keys).drop_nulls().implode()))
    for part in (part for part in theirs.all_parts if part.rows and part.start < intake.window.end):
        if (rows := theirs.table.rows_of(part).filter(is_needed)).height:
            with StoredTable(intake.lake, event.table).transaction() as table:
                add_looked_up(table, event, Span(0, intake.window.end), rows, part.source)


def _copy_by_senders(
    intake: Intake, event: Event, theirs: dict[Event, _Theirs], scope_of: Callable[[Lake, Event], Scope]
) -> None:
    """Such a table is whole only for the senders that a folder knows, and for its focus."""
    if not (event.senders and event.senders.fact):
        return
    lake, source, column = intake.lake, theirs[event].table.lake, event.senders.fact.column
    senders, their_senders = (_values(each, [event.senders], [column]) for each in (lake, source))
    their_focus, scope = source.manifest().focus, scope_of(lake, event)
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
