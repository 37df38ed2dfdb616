"""Fetching ranges again and comparing them with the lake, row by row."""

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
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.store import parts
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import join_small_parts
from poly_pipeline.store.multisets import shared_columns, surplus
from poly_pipeline.store.parts import LOOKED_UP, Part, rows_before, within
from poly_pipeline.store.scope import held, partial_seconds
from poly_pipeline.store.table import StoredTable, again_if_replaced


@dataclass(frozen=True, order=True)
class Difference:
    span: Span
    table: str
    missing: int  # in the source, not in the lake
    extra: int  # in the lake, not in the source
    is_held: bool
    example: str = field(compare=False)


@dataclass
class Comparison:
    checked: list[Span] = field(default_factory=list)
    rows: int = 0
    differences: list[Difference] = field(default_factory=list)
    unrepaired: list[Difference] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def choose_spans(run: Run, event: Event, start: int | None, end: int | None, hours: int) -> list[Span]:
    """The window, if either end is given; else a sample of held hours, those never verified first.

    A `start` of 0 stands for all that is held.
    """
    table = StoredTable(run.lake, event.table)
    holding, head = held(table.parts()), run.head()
    if not holding:
        raise PipelineError(f"{run.lake.root} holds no {event.name} to verify. Run {run.lake.command('sync')} first.")
    # These seconds are known to lack rows, and do not count as held.
    cut = partial_seconds(table.parts())
    known = without(intersect(holding, [Span(0, head)]), cut)
    if start is not None or end is not None:
        window = Span(start or 0, min(head, holding[-1].end if end is None else end))
        return subtract(window, cut) if start else intersect(known, [window])
    fresh = _hours(without(known, (span for spans in table.verified().values() for span in spans)))
    again = _hours(without(known, fresh))
    return union([*random.sample(fresh, len(fresh)), *random.sample(again, len(again))][:hours])


class Verifier:
    """Time that is not held is a difference for the first of `events`. The others are compared where they are held."""

    def __init__(self, run: Run, events: list[Event], result: Comparison, *, repair: bool, force: bool) -> None:
        self._run, self._events, self._repairs, self._force = run, events, repair, force
        self._result, self._counting = result, threading.Lock()

    def compare(self, spans: list[Span]) -> None:
        workers, result = self._run.settings.workers, self._result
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
        try:
            for event, batch in self._fetch(span):
                found = left = self._differences(event, batch)
                if self._repairs and found:
                    self._repair(event, batch, found)
                    left = self._differences(event, batch)
                if self._repairs and not left:
                    self._bring_hashes(event, batch)
                self._record(event, batch.span, [each.span for each in left])
                with self._counting:
                    self._result.checked = union([*self._result.checked, batch.span])
                    self._result.rows += batch.rows.height
                    self._result.differences += found
                    self._result.unrepaired += left
        except PipelineError as error:
            self._result.failures.append(str(error))

    def _fetch(self, span: Span) -> Iterator[tuple[Event, Batch]]:
        start, rows, request = span.start, 0, self._run.request(tuple(self._events))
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
                start, rows = page.end, 0

    def _repair(self, event: Event, batch: Batch, found: list[Difference]) -> None:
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

    def _bring_hashes(self, event: Event, batch: Batch) -> None:
        """An archive's rows can agree with the source's, and still lack their transactions' hashes."""
        table = StoredTable(self._run.lake, event.table)
        with table.transaction() as settled:
            imported = [part for part in settled.parts() if part.source == IMPORT and part.span.overlaps(batch.span)]
            lacking = [part.span for part in imported if settled.rows_of(part)["transaction_hash"].has_nulls()]
        for span in intersect(lacking, [batch.span]):
            store(self._run, event, batch.cut(span), repair=True)
            join_small_parts(table, [span])

    @again_if_replaced
    def _differences(self, event: Event, fetched: Batch) -> list[Difference]:
        table = StoredTable(self._run.lake, event.table)
        with table.transaction() as settled:
            near = [part for part in settled.parts() if part.extent.overlaps(fetched.span) and part.focus != LOOKED_UP]
        differences = []
        for part in near:
            span, is_shared = part.extent & fetched.span, _from_shared_contracts(event, part, fetched)
            ours, theirs = (within(rows, span).filter(is_shared) for rows in (table.rows_of(part), fetched.rows))
            are_logs = not {part.source, fetched.source} & {IMPORT, SUBGRAPH}
            columns = ours.columns if are_logs else shared_columns(ours, theirs)
            # A second that is known to be partly held lacks rows by right.
            missing = within(surplus(theirs, ours, columns), part.span)
            differences += _by_hour(event, span, missing, surplus(ours, theirs, columns), is_held=True)
        for gap in (
            subtract(fetched.span, (part.extent for part in near))
            if event is self._events[0] and not event.senders
            else ()
        ):
            differences += _by_hour(event, gap, within(fetched.rows, gap), fetched.rows.clear(), is_held=False)
        return differences

    def _record(self, event: Event, span: Span, wrong: list[Span]) -> None:
        sees = self._run.scope(event).contracts
        with StoredTable(self._run.lake, event.table).transaction() as table:
            # Agreeing with a subgraph says nothing of the exchanges that it cannot see.
            seen = (
                piece
                for part in table.parts()
                if part.span.overlaps(span)
                for piece in subtract(
                    part.span & span, (c.life for c in event.contracts if c.name in set(part.contracts) - sees)
                )
            )
            table.mark_verified(self._run.source.name, without(seen, wrong))
            for each in wrong:
                table.forget_verified(each)


def _hours(spans: list[Span]) -> list[Span]:
    return [
        span & Span(hour, hour + HOUR) for span in spans for hour in range(span.start // HOUR * HOUR, span.end, HOUR)
    ]


def _from_shared_contracts(event: Event, part: Part, fetched: Batch) -> pl.Expr:
    unshared = [each for each in event.contracts if each.name not in fetched.contracts.intersection(part.contracts)]
    return (~pl.col(event.emitter).is_in(addresses(unshared))).fill_null(True)


def _by_hour(
    event: Event, span: Span, missing: pl.DataFrame, extra: pl.DataFrame, *, is_held: bool
) -> list[Difference]:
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
