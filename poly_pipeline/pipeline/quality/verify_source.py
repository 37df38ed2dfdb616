"""Verification against a source: ranges are fetched again and compared with the lake, row by row."""

import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import HOUR, Span, intersect, subtract, total_seconds, union, without
from poly_pipeline.model.events.contracts import addresses
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.origins import IMPORT, SUBGRAPH
from poly_pipeline.model.schema import SECOND
from poly_pipeline.pipeline.imports.dropped_rows import WouldDropRows
from poly_pipeline.pipeline.ingest.row_buffer import store
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store import parts
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import join_small_parts
from poly_pipeline.store.multisets import shared_columns, surplus
from poly_pipeline.store.parts import LOOKED_UP, Part, rows_before, within
from poly_pipeline.store.scope import held, partial_seconds
from poly_pipeline.store.table import StoredTable, again_if_replaced


@dataclass(frozen=True, order=True)
class Difference:
    """A span in which a table differs from the source. It is at most an hour of held time, or a whole gap."""

    span: Span
    table: str
    missing: int  # The number of rows that only the source has.
    extra: int  # The number of rows that only the lake has.
    is_held: bool
    example: str = field(compare=False)  # The transaction hash, or else the block, of one differing row.


@dataclass
class Comparison:
    """The results of a verification, which the workers add to as they go."""

    checked: list[Span] = field(default_factory=list)
    rows: int = 0
    differences: list[Difference] = field(default_factory=list)
    unrepaired: list[Difference] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # The messages of repairs that would have dropped rows.
    failures: list[str] = field(default_factory=list)  # The messages of errors that ended the check of a span.


def choose_spans(run: Run, event: Event, start: int | None, end: int | None, hours: int) -> list[Span]:
    """Return the spans to verify: the window if `start` or `end` is given, or else a sample of held hours.

    The sample has up to `hours` hours, and prefers those that were never verified. A `start` of 0 stands for all the
    time that is held.
    """
    table = StoredTable(run.lake, event.table)
    holding = held(table.parts())
    head = run.head()
    if not holding:
        raise PipelineError(f"{run.lake.root} holds no {event.name} to verify. Run {run.lake.command('sync')} first.")
    # These seconds are known to lack rows, and do not count as held.
    cut = partial_seconds(table.parts())
    known = without(intersect(holding, [Span(0, head)]), cut)
    if start is not None or end is not None:
        window = Span(start or 0, min(head, holding[-1].end if end is None else end))
        return subtract(window, cut) if start else intersect(known, [window])
    unverified = _split_by_hour(without(known, (span for spans in table.verified().values() for span in spans)))
    verified = _split_by_hour(without(known, unverified))
    shuffled = [*random.sample(unverified, len(unverified)), *random.sample(verified, len(verified))]
    return union(shuffled[:hours])


class Verifier:
    """A comparison of some events' tables with the source, which can also repair them.

    For the first of `events`, the source's rows in time that is not held count as a difference. The other events are
    compared only where they are held.
    """

    def __init__(self, run: Run, events: list[Event], result: Comparison, *, repair: bool, force: bool) -> None:
        self._run = run
        self._events = events
        self._repairs = repair
        self._force = force
        self._result = result
        self._result_lock = threading.Lock()

    def compare(self, spans: list[Span]) -> None:
        """Verify the spans in parallel, and add the findings to the result."""
        workers = self._run.settings.workers
        result = self._result
        length = max(HOUR, total_seconds(spans) // (4 * workers))
        with (
            ThreadPoolExecutor(workers) as pool,
            Progress("Verifying", "hours", total_seconds(spans) / HOUR) as progress,
        ):
            checks = [
                pool.submit(self._check, piece)
                for span in spans
                for piece in span.split(max(1, span.seconds // length))
            ]
            try:
                while wait(checks, timeout=0.2).not_done:
                    progress.advance(total_seconds(result.checked) / HOUR - progress.done)
            except BaseException:
                self._run.source.http.stop.set()
                raise
        for finished in checks:
            finished.result()
        result.differences.sort()

    def _check(self, span: Span) -> None:
        """Fetch and compare one span, repair it if that was asked for, and record the outcome."""
        try:
            for event, batch in self._fetch(span):
                found = left = self._differences(event, batch)
                if self._repairs and found:
                    self._repair(event, batch, found)
                    left = self._differences(event, batch)
                if self._repairs and not left:
                    self._fill_in_hashes(event, batch)
                self._record(event, batch.span, [each.span for each in left])
                with self._result_lock:
                    self._result.checked = union([*self._result.checked, batch.span])
                    self._result.rows += batch.rows.height
                    self._result.differences += found
                    self._result.unrepaired += left
        except PipelineError as error:
            self._result.failures.append(str(error))

    def _fetch(self, span: Span) -> Iterator[tuple[Event, Batch]]:
        """Fetch the span, and yield each event's rows in batches of whole seconds."""
        start = span.start
        rows = 0
        request = self._run.request(tuple(self._events))
        waiting: dict[Event, list[Decoded]] = {event: [] for event in self._events}
        for page in self._run.source.pages(span, request.selection):
            rows += page.rows
            for event, found in page.events.items():
                waiting[event].append(found)
            if page.end == span.end or (rows >= parts.FULL_ROWS // 3 and page.end > start):
                for event in self._events:
                    batch = request.batch(event, Span(start, page.end), waiting[event])
                    waiting[event] = [Decoded(batch.rows[rows_before(batch.rows, page.end) :])]
                    yield event, batch.cut(batch.span)
                start = page.end
                rows = 0

    def _repair(self, event: Event, batch: Batch, found: list[Difference]) -> None:
        """Replace the spans that differ with the source's rows, and note any replacement that is refused."""
        for wrong in union(difference.span for difference in found):
            replacement = batch.cut(wrong)
            try:
                if replacement.rows.is_empty() and not self._force:
                    raise WouldDropRows(
                        f"The source has no rows of {event.name} at all for {wrong}, so the lake's are kept. Check "
                        "with another source; --force drops them, and backs them up."
                    )
                store(self._run, event, replacement, repair=True, force=self._force)
            except WouldDropRows as refusal:
                self._result.refusals.append(str(refusal))
        join_small_parts(StoredTable(self._run.lake, event.table), [batch.span])

    def _fill_in_hashes(self, event: Event, batch: Batch) -> None:
        """Replace imported rows that have no transaction hashes with the source's rows.

        An archive's rows can agree with the source's and still lack their hashes.
        """
        table = StoredTable(self._run.lake, event.table)
        with table.transaction() as settled:
            imported = [part for part in settled.parts() if part.source == IMPORT and part.span.overlaps(batch.span)]
            lacking = [part.span for part in imported if settled.rows_of(part)["transaction_hash"].has_nulls()]
        for span in intersect(lacking, [batch.span]):
            store(self._run, event, batch.cut(span), repair=True)
            join_small_parts(table, [span])

    @again_if_replaced
    def _differences(self, event: Event, fetched: Batch) -> list[Difference]:
        """Return the differences between a fetched batch and the stored rows of the same time."""
        table = StoredTable(self._run.lake, event.table)
        with table.transaction() as settled:
            near = [part for part in settled.parts() if part.extent.overlaps(fetched.span) and part.focus != LOOKED_UP]
        differences = []
        for part in near:
            span = part.extent & fetched.span
            is_shared = _from_shared_contracts(event, part, fetched)
            ours, theirs = (within(rows, span).filter(is_shared) for rows in (table.rows_of(part), fetched.rows))
            are_logs = not {part.source, fetched.source} & {IMPORT, SUBGRAPH}
            columns = ours.columns if are_logs else shared_columns(ours, theirs)
            # A tail is known to be incomplete, so rows that are missing from its second are not a difference.
            missing = within(surplus(theirs, ours, columns), part.span)
            differences += _by_hour(event, span, missing, surplus(ours, theirs, columns), is_held=True)
        if event is self._events[0] and not event.waits_for:
            for gap in subtract(fetched.span, (part.extent for part in near)):
                differences += _by_hour(event, gap, within(fetched.rows, gap), fetched.rows.clear(), is_held=False)
        return differences

    def _record(self, event: Event, span: Span, wrong: list[Span]) -> None:
        """Mark the held time in `span` as verified, except for the `wrong` spans, which lose any such mark."""
        visible_contracts = self._run.scope(event).contracts
        with StoredTable(self._run.lake, event.table).transaction() as table:
            # Agreeing with a subgraph says nothing of the exchanges that it cannot see.
            seen: list[Span] = []
            for part in table.parts():
                if part.span.overlaps(span):
                    unseen = set(part.contracts) - visible_contracts
                    seen += subtract(part.span & span, (each.life for each in event.contracts if each.name in unseen))
            table.mark_verified(self._run.source.name, without(seen, wrong))
            for each in wrong:
                table.forget_verified(each)


def _split_by_hour(spans: list[Span]) -> list[Span]:
    """Return the spans cut at every full hour."""
    return [
        span & Span(hour, hour + HOUR) for span in spans for hour in range(span.start // HOUR * HOUR, span.end, HOUR)
    ]


def _from_shared_contracts(event: Event, part: Part, fetched: Batch) -> pl.Expr:
    """Return a filter that drops the rows of contracts that the part or the fetched batch does not cover."""
    unshared = [each for each in event.contracts if each.name not in fetched.contracts.intersection(part.contracts)]
    return (~pl.col(event.emitter).is_in(addresses(unshared))).fill_null(True)


def _by_hour(
    event: Event, span: Span, missing: pl.DataFrame, extra: pl.DataFrame, *, is_held: bool
) -> list[Difference]:
    """Return a Difference for each hour that has missing or extra rows. Time that is not held gets just one."""
    wrong = pl.concat([missing.with_columns(lacks=True), extra.with_columns(lacks=False)])
    hours = wrong.group_by(SECOND // HOUR * HOUR).agg(
        pl.col("lacks").sum(),
        (~pl.col("lacks")).sum().alias("extra"),
        pl.coalesce("transaction_hash", pl.format("in block {}", "block_number")).first(),
    )
    found = [
        Difference(span & Span(hour, hour + HOUR), event.name, lacks, extras, is_held, example)
        for hour, lacks, extras, example in hours.iter_rows()
    ]
    if is_held or not found:
        return found
    return [Difference(span, event.name, missing.height, 0, is_held, min(found).example)]
