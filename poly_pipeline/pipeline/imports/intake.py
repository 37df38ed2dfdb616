"""The selection of the imported rows that a folder wants, and their merging with the rows that it holds.

A label, here, is the `focus` of a part or a batch. It lists the wallets or markets whose rows are included, with commas
between, and is empty if everyone's are.
"""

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
from poly_pipeline.pipeline.imports.dropped_rows import back_up_dropped_rows
from poly_pipeline.pipeline.poly_data.focus_file import OWN_ROWS, FileFocus
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit, rewrite
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import LOOKED_UP, Part, within
from poly_pipeline.store.scope import Scope, held, partial_seconds
from poly_pipeline.store.table import Transaction

_IS_AGGRESSOR = pl.col("taker").is_in(addresses(EXCHANGES))


def aggressor_value(value: pl.Expr) -> pl.Expr:
    """Return an expression that gives each fill the `value` from the aggressor's row of its match.

    The fills must be in the chain's order, in which a match ends with the aggressor's row, whose taker is the exchange.
    The result is null for a fill outside a match.
    """

    def of_aggressor(column: pl.Expr) -> pl.Expr:
        return pl.when(_IS_AGGRESSOR).then(column).backward_fill()

    time = pl.col("timestamp")
    is_resting = (pl.col("taker") == of_aggressor(pl.col("maker"))) & (time == of_aggressor(time))
    return pl.when(_IS_AGGRESSOR | is_resting).then(of_aggressor(value))


class Intake:
    """The filter that limits an import to the requested window, the time that the folder keeps, and its focus."""

    def __init__(self, lake: Lake, window: Span = ALL_TIME) -> None:
        manifest = lake.manifest()
        self.lake = lake
        self.focus = manifest.focus
        self.keeps_ledger = manifest.ledger
        self.window = window & Span(manifest.kept_from, END_OF_TIME)
        self._common_focuses: dict[tuple[str, ...], Focus] = {}

    def common_focus(self, *labels: str) -> Focus:
        """Return the folder's focus, narrowed to the members that every one of `labels` includes.

        Raise PipelineError if the tokens of one of those markets are not known yet.
        """
        if labels not in self._common_focuses:
            names = set(self.focus.members).intersection(*(_members(label) for label in labels if label))
            found = Focus.of_members(sorted(names))
            ids = {market.market_id for market in found.markets}
            markets = tuple(market for market in self.focus.markets if market.market_id in ids)
            if unknown := [market.market_id for market in markets if not market.keys]:
                cure = self.lake.command("sync")
                raise PipelineError(f"The tokens of market {unknown[0]} are not known yet. Run {cure}.")
            self._common_focuses[labels] = replace(found, markets=markets)
        return self._common_focuses[labels]

    def wanted(self, spans: Collection[Span], *labels: str) -> list[Span]:
        """Return the time within `spans` that the folder wants from rows with these labels.

        That is the time inside the window and, with a focus, inside the life of a member that the labels include.
        """
        lives = self.common_focus(*labels).members.values() if self.focus else [ALL_TIME]
        return intersect(intersect(spans, [self.window]), lives)

    def cut(self, batch: Batch) -> Iterator[Batch]:
        """Yield the pieces of the batch that lie in wanted time."""
        for span in self.wanted([batch.extent], batch.focus):
            yield batch.cut(span & batch.span, with_tail=span.end > batch.span.end)

    def fills(self, batch: Batch) -> Iterator[Batch]:
        """Return the pieces of a batch of fills that the folder wants, with only the rows in its focus.

        Use this for fills that came without the other logs of their transactions.
        """
        return map(self._in_focus, self.cut(batch)) if self.focus else self.cut(batch)

    def label_of_fills(self, label: str = "") -> str:
        """Return the label with which to store fills that were imported from rows labelled `label`."""
        focus = self.common_focus(label)
        # Exact balances need each fill's hash and fee. So if the folder keeps the ledger, a wallet's fills are
        # labelled as incomplete, which makes a sync fetch them again.
        own_rows_only = bool(focus.wallets) and (OWN_ROWS in label or self.keeps_ledger)
        return FileFocus(focus, own_rows_only).label

    def _in_focus(self, batch: Batch) -> Batch:
        """Return the batch with only the fills in the folder's focus, and labelled accordingly."""
        focus = self.common_focus(batch.focus)
        rows = batch.rows
        if focus.wallets and rows["transaction_hash"].has_nulls():
            # A wallet's fills are selected by transaction. Where the hash is missing, the number of the match's last
            # row stands in for it, and is removed again below.
            row = pl.int_range(pl.len())
            stand_in = pl.coalesce("transaction_hash", aggressor_value(row).fill_null(row).cast(TEXT))
            rows = rows.with_columns(stand_in)
        rows = Selection((FILLS,), focus).kept({FILLS: Decoded(rows)})[FILLS].rows
        hashes = pl.col("transaction_hash")
        rows = rows.with_columns(pl.when(hashes.str.starts_with("0x")).then(hashes))
        return replace(batch, rows=rows, focus=self.label_of_fills(batch.focus))


def place(table: Transaction, event: Event, batch: Batch) -> int:
    """Merge an imported batch into the table, and return the number of rows added.

    The batch widens parts that cover fewer contracts or members, fills the time that is not held, and adds the rows
    that an earlier import of the same time lacked.
    """
    extent = Span(batch.span.start, batch.span.end + 1)
    before = sum(part.rows for part in table.parts())
    whole = Span(batch.span.start + batch.partial_start, batch.span.end)

    def near() -> list[Part]:
        return [part for part in table.parts() if part.extent.overlaps(extent) and part.focus != LOOKED_UP]

    def store(piece: Batch) -> None:
        commit(table, piece, Scope(event), back_up_dropped_rows(table), repair=True)

    incoming = batch.as_part()

    def next_widening() -> Batch | None:
        for part in near():
            if widened := _widened(table, event, part, batch, incoming):
                return widened
        return None

    # Storing changes the parts, so the search begins again each time.
    while widening := next_widening():
        store(widening)

    # A stored tail is about to be replaced, and may have rows of other exchanges, so the batch takes those over.
    for part in near():
        if not part.tail_rows or part.end < batch.span.start:
            continue
        if stored := _load_if_comparable(table, part, batch):
            batch = _with_missing_rows(event, batch, within(stored.rows, Span(part.end, part.end + 1) & batch.extent))

    # Store the time that is not held, and the partly held seconds that the batch has in full.
    partly_held = partial_seconds(part for part in near() if _covers(event, incoming, part, part.extent))
    spans = union([*subtract(batch.span, held(near())), *(second & whole for second in partly_held)])
    if batch.tail_rows and not (spans and spans[-1].end == batch.span.end):
        spans.append(Span(batch.span.end, batch.span.end))
    for span in spans:
        store(batch.cut(span, with_tail=True))

    # An earlier file of the same time may have been cut short or revised since, so add the rows that it lacked.
    for part in near():
        if stored := _load_if_comparable(table, part, batch):
            fuller = _with_missing_rows(event, stored, within(batch.rows, part.extent))
            if fuller.rows.height > stored.rows.height:
                table.forget_verified(part.extent)
                rewrite(table, [part], fuller.in_parts())
    return sum(part.rows for part in table.parts()) - before


def _load_if_comparable(table: Transaction, part: Part, batch: Batch) -> Batch | None:
    """Load the part if it can be compared with the batch by key, and otherwise return None.

    Both must come from imports, and all their rows must have keys.
    """
    if not (part.source == batch.source == IMPORT) or batch.rows["block_number"].has_nulls():
        return None
    stored = Batch.load(table, part)
    return None if stored.rows["block_number"].has_nulls() else stored


def _with_missing_rows(event: Event, batch: Batch, rows: pl.DataFrame) -> Batch:
    """Return the batch with those of `rows` added whose keys it does not have yet."""
    new = rows.join(batch.rows, on=event.key, how="anti")
    return replace(batch, rows=pl.concat([batch.rows, new]).sort("timestamp", *event.key), lineage=None)


def is_held(event: Event, stored: list[Part], incoming: Part) -> bool:
    """Return whether `stored` already covers all the time, contracts and members of the part `incoming`."""
    span = incoming.span
    wide = [part for part in stored if part.span.overlaps(span) and _covers(event, part, incoming, part.span & span)]
    return not subtract(span, without(held(wide), partial_seconds(wide)))


def _widened(table: Transaction, event: Event, part: Part, batch: Batch, new: Part) -> Batch | None:
    """Return a replacement for the time that `part` shares with the batch, if the batch covers more there.

    Covering more means having contracts or members that the part lacks. `new` is the batch described as a part. Rows
    with keys are merged. Without keys they cannot be, so the batch must cover all that the part does, and rows without
    keys never replace rows that were read from the chain. Return None if there is nothing to gain, or if the two cannot
    be combined.
    """
    span = Span(part.start + part.partial_start, part.end) & Span(new.start + new.partial_start, new.end)
    if not span.seconds or _covers(event, part, new, span):
        return None
    stored, incoming = Batch.load(table, part).cut(span), batch.cut(span)
    contracts = stored.contracts | incoming.contracts
    is_wider = _covers(event, new, part, span)
    stored_has_keys = not stored.rows["block_number"].has_nulls()
    incoming_has_keys = not incoming.rows["block_number"].has_nulls()
    if not (stored_has_keys and incoming_has_keys):
        is_as_good = incoming_has_keys or part.source in (IMPORT, SUBGRAPH)
        return replace(incoming, contracts=contracts) if is_wider and is_as_good else None
    # A footer has one set of contracts for all its members, so it cannot describe a union that differs in both.
    same_contracts = _live_contracts(event, part, span) == _live_contracts(event, new, span)
    if not (is_wider or same_contracts or part.focus == new.focus):
        return None
    # Where both have a row, keep the one with a transaction hash.
    both = pl.concat([stored.rows, incoming.rows]).sort(pl.col("transaction_hash").is_null(), maintain_order=True)
    rows = both.unique(event.key, keep="first").sort("timestamp", *event.key)
    focus = ",".join(sorted({*part.focus.split(","), *new.focus.split(",")})) if part.focus and new.focus else ""
    source = IMPORT if IMPORT in (part.source, new.source) else part.source
    odd_logs = (*stored.odd_logs, *(log for log in incoming.odd_logs if log not in stored.odd_logs))
    version = min(part.event_version, new.event_version)
    skipped = tuple(union([*stored.skipped, *incoming.skipped]))
    return Batch(span, rows, source, contracts, odd_logs=odd_logs, focus=focus, event_version=version, skipped=skipped)


def _covers(event: Event, wide: Part, narrow: Part, span: Span) -> bool:
    """Return whether `wide` has all the members of `narrow`, and all its contracts that are live during `span`."""
    names = set(wide.focus.split(","))
    lacking = [name for name in narrow.focus.split(",") if names.isdisjoint([name, name.removeprefix(OWN_ROWS)])]
    return _live_contracts(event, wide, span) >= _live_contracts(event, narrow, span) and not (wide.focus and lacking)


def _live_contracts(event: Event, part: Part, span: Span) -> set[str]:
    """Return the names of the part's contracts that are live at some time in `span`."""
    return {each.name for each in event.contracts if each.name in part.contracts and each.life.overlaps(span)}


def _members(label: str) -> set[str]:
    """Return the members that a label names, without the OWN_ROWS prefix."""
    return set(label.replace(OWN_ROWS, "").split(","))
