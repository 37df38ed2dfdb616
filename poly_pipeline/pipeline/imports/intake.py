"""Which rows of an import a folder wants, and how they join those that it holds."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import ALL_TIME, END_OF_TIME, Span, intersect, subtract, union, without
from poly_pipeline.model.events.contracts import EXCHANGES, addresses
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.origins import IMPORT, SUBGRAPH
from poly_pipeline.model.schema import TEXT
from poly_pipeline.pipeline.imports.dropped_rows import backing_up
from poly_pipeline.pipeline.poly_data.focus_file import OWN_ROWS, FileFocus
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit, rewrite
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import LOOKED_UP, Part, within
from poly_pipeline.store.scope import Scope, held, partial_seconds
from poly_pipeline.store.table import Transaction

_IS_AGGRESSOR = pl.col("taker").is_in(addresses(EXCHANGES))


def of_match(value: pl.Expr) -> pl.Expr:
    """For fills in the chain's order, this value of their aggressor's row, which comes last. Null outside a match."""

    def of_aggressor(column: pl.Expr) -> pl.Expr:
        return pl.when(_IS_AGGRESSOR).then(column).backward_fill()

    time = pl.col("timestamp")
    is_resting = (pl.col("taker") == of_aggressor(pl.col("maker"))) & (time == of_aggressor(time))
    return pl.when(_IS_AGGRESSOR | is_resting).then(of_aggressor(value))


class Intake:
    def __init__(self, lake: Lake, window: Span = ALL_TIME) -> None:
        manifest = lake.manifest()
        self.lake, self.focus, self.keeps_ledger = lake, manifest.focus, manifest.ledger
        self.window = window & Span(manifest.kept_from, END_OF_TIME)
        self._shares: dict[tuple[str, ...], Focus] = {}

    def share(self, *labels: str) -> Focus:
        """Those members of the folder's focus that rows with each of these labels hold."""
        if labels not in self._shares:
            names = set(self.focus.members).intersection(*(_members(label) for label in labels if label))
            found = Focus.of_members(sorted(names))
            ids = {market.market_id for market in found.markets}
            markets = tuple(market for market in self.focus.markets if market.market_id in ids)
            if unknown := [market.market_id for market in markets if not market.keys]:
                cure = self.lake.command("sync")
                raise PipelineError(f"The tokens of market {unknown[0]} are not known yet. Run {cure}.")
            self._shares[labels] = replace(found, markets=markets)
        return self._shares[labels]

    def wanted(self, spans: Collection[Span], *labels: str) -> list[Span]:
        lives = self.share(*labels).members.values() if self.focus else [ALL_TIME]
        return intersect(intersect(spans, [self.window]), lives)

    def cut(self, batch: Batch) -> Iterator[Batch]:
        """The time that the folder wants of a batch."""
        for span in self.wanted([batch.extent], batch.focus):
            yield batch.cut(span & batch.span, with_tail=span.end > batch.span.end)

    def fills(self, batch: Batch) -> Iterator[Batch]:
        """What the folder wants of fills that came without the other logs of their transactions."""
        return map(self._in_focus, self.cut(batch)) if self.focus else self.cut(batch)

    def label_of_fills(self, label: str = "") -> str:
        # Exact balances need each fill's hash and fee, so with the ledger a sync is to fetch a wallet's fills again.
        share = self.share(label)
        return FileFocus(share, bool(share.wallets) and (OWN_ROWS in label or self.keeps_ledger)).label

    def _in_focus(self, batch: Batch) -> Batch:
        share, rows = self.share(batch.focus), batch.rows
        if share.wallets and rows["transaction_hash"].has_nulls():
            row = pl.int_range(pl.len())
            stand_in = pl.coalesce("transaction_hash", of_match(row).fill_null(row).cast(TEXT))
            rows = rows.with_columns(stand_in)
        rows = Selection((FILLS,), share).kept({FILLS: Decoded(rows)})[FILLS].rows
        hashes = pl.col("transaction_hash")
        rows = rows.with_columns(pl.when(hashes.str.starts_with("0x")).then(hashes))
        return replace(batch, rows=rows, focus=self.label_of_fills(batch.focus))


def place(table: Transaction, event: Event, batch: Batch) -> int:
    """Fill the table's gaps, and widen what it holds for fewer contracts or members. Returns the rows added."""
    extent = Span(batch.span.start, batch.span.end + 1)
    before = sum(part.rows for part in table.parts())
    whole = Span(batch.span.start + batch.partial_start, batch.span.end)

    def near() -> list[Part]:
        return [part for part in table.parts() if part.extent.overlaps(extent) and part.focus != LOOKED_UP]

    def store(piece: Batch) -> None:
        commit(table, piece, Scope(event), backing_up(table), repair=True)

    ours = batch.as_part()
    while widening := next(filter(None, (_widened(table, event, part, batch, ours) for part in near())), None):
        store(widening)
    for part in (part for part in near() if part.tail_rows and part.end >= batch.span.start):
        if stored := _comparable(table, part, batch):  # that tail may be of other exchanges, and is about to go
            batch = _with_rows(event, batch, within(stored.rows, Span(part.end, part.end + 1) & batch.extent))
    cut = partial_seconds(part for part in near() if _covers(event, ours, part, part.extent))
    spans = union([*subtract(batch.span, held(near())), *(second & whole for second in cut)])
    if batch.tail_rows and not (spans and spans[-1].end == batch.span.end):
        spans.append(Span(batch.span.end, batch.span.end))
    for span in spans:
        store(batch.cut(span, with_tail=True))
    for part in near():  # an earlier file of that time may have been cut short, or has been revised since
        if stored := _comparable(table, part, batch):
            fuller = _with_rows(event, stored, within(batch.rows, part.extent))
            if fuller.rows.height > stored.rows.height:
                table.forget_verified(part.extent)
                rewrite(table, [part], fuller.in_parts())
    return sum(part.rows for part in table.parts()) - before


def _comparable(table: Transaction, part: Part, batch: Batch) -> Batch | None:
    """The part's rows, if they and the batch's were both imported with their keys."""
    if not (part.source == batch.source == IMPORT) or batch.rows["block_number"].has_nulls():
        return None
    stored = Batch.load(table, part)
    return None if stored.rows["block_number"].has_nulls() else stored


def _with_rows(event: Event, batch: Batch, rows: pl.DataFrame) -> Batch:
    new = rows.join(batch.rows, on=event.key, how="anti")
    return replace(batch, rows=pl.concat([batch.rows, new]).sort("timestamp", *event.key), lineage=None)


def is_held(event: Event, stored: list[Part], coming: Part) -> bool:
    """Whether `place` would change nothing."""
    span = coming.span
    wide = [part for part in stored if part.span.overlaps(span) and _covers(event, part, coming, part.span & span)]
    return not subtract(span, without(held(wide), partial_seconds(wide)))


def _widened(table: Transaction, event: Event, part: Part, batch: Batch, new: Part) -> Batch | None:
    span = Span(part.start + part.partial_start, part.end) & Span(new.start + new.partial_start, new.end)
    if not span.seconds or _covers(event, part, new, span):
        return None
    stored, coming = Batch.load(table, part).cut(span), batch.cut(span)
    contracts, is_wider = stored.contracts | coming.contracts, _covers(event, new, part, span)
    has_keys = [not each.rows["block_number"].has_nulls() for each in (stored, coming)]
    if not all(has_keys):
        is_as_good = has_keys[1] or part.source in (IMPORT, SUBGRAPH)
        return replace(coming, contracts=contracts) if is_wider and is_as_good else None
    # A footer can say "these contracts for these members", and no other mix.
    same_contracts = _live(event, part, span) == _live(event, new, span)
    if not (is_wider or same_contracts or part.focus == new.focus):
        return None
    both = pl.concat([stored.rows, coming.rows]).sort(pl.col("transaction_hash").is_null(), maintain_order=True)
    rows = both.unique(event.key, keep="first").sort("timestamp", *event.key)
    focus = ",".join(sorted({*part.focus.split(","), *new.focus.split(",")})) if part.focus and new.focus else ""
    source = IMPORT if IMPORT in (part.source, new.source) else part.source
    odd_logs = (*stored.odd_logs, *(log for log in coming.odd_logs if log not in stored.odd_logs))
    version = min(part.event_version, new.event_version)
    skipped = tuple(union([*stored.skipped, *coming.skipped]))
    return Batch(span, rows, source, contracts, odd_logs=odd_logs, focus=focus, event_version=version, skipped=skipped)


def _covers(event: Event, wide: Part, narrow: Part, span: Span) -> bool:
    names = set(wide.focus.split(","))
    lacking = [name for name in narrow.focus.split(",") if names.isdisjoint([name, name.removeprefix(OWN_ROWS)])]
    return _live(event, wide, span) >= _live(event, narrow, span) and not (wide.focus and lacking)


def _live(event: Event, part: Part, span: Span) -> set[str]:
    return {each.name for each in event.contracts if each.name in part.contracts and each.life.overlaps(span)}


def _members(label: str) -> set[str]:
    return set(label.replace(OWN_ROWS, "").split(","))
