"""Fetching ranges again and comparing them with the lake, row by row."""

import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.polymarket import exchanges
from poly_pipeline.polymarket.multisets import surplus
from poly_pipeline.polymarket.poly_data import FILL_COLUMNS
from poly_pipeline.polymarket.schemas import ORDER_FILLED, SECOND
from poly_pipeline.progress import Progress
from poly_pipeline.spans import HOUR, Span, divide, subtract, total_seconds, union
from poly_pipeline.store import parts, verified
from poly_pipeline.store.catalog import again_if_replaced
from poly_pipeline.store.commit import Chunk, commit, join_small_parts
from poly_pipeline.store.parts import IMPORT, SUBGRAPH, Part, fills_table, held, rows_before, settled_parts, within
from poly_pipeline.sync.pipeline import Pipeline

_CHAIN_COLUMNS = [name for name in ORDER_FILLED.schema if name != "subgraph_id"]
_SUBGRAPH_COLUMNS = [*FILL_COLUMNS, "order_hash", "fee"]


@dataclass(frozen=True, order=True)
class Difference:
    span: Span
    missing: int  # in the source, not in the lake
    extra: int  # in the lake, not in the source
    is_held: bool
    example: str = field(compare=False)


@dataclass
class Verification:
    checked: list[Span] = field(default_factory=list)
    rows: int = 0
    differences: list[Difference] = field(default_factory=list)
    unrepaired: list[Difference] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def choose_spans(pipeline: Pipeline, start: int | None, end: int | None, hours: int) -> list[Span]:
    """The window, if either end is given; else a sample of held hours, those never verified first."""
    stored = fills_table(pipeline.lake).parts()
    holding, head = held(stored), pipeline.head()
    if not holding:
        raise PipelineError(f"{pipeline.lake.root} holds no fills to verify. Run `poly-pipeline sync` first.")
    # These seconds are known to lack rows, and do not count as held.
    ragged = [Span(part.start, part.start + 1) for part in stored if part.ragged_start]
    if start is not None or end is not None:
        first = holding[0].start if start is None else max(start, min(holding[0].start, exchanges.FIRST_FILL_DAY))
        return subtract(Span(first, min(head, holding[-1].end if end is None else end)), ragged)
    known = [piece for span in holding for piece in subtract(span & Span(0, head), ragged)]
    done = verified.spans(pipeline.lake)
    fresh = _hours([piece for span in known for piece in subtract(span, done)])
    again = _hours([piece for span in known for piece in subtract(span, fresh)])
    return union([*random.sample(fresh, len(fresh)), *random.sample(again, len(again))][:hours])


def verify(pipeline: Pipeline, spans: list[Span], *, repair: bool) -> Verification:
    result, counting = Verification(), threading.Lock()

    def check(span: Span) -> None:
        try:
            for chunk in _fetch(pipeline, span):
                found = left = _compare(pipeline, chunk)
                if repair and found:
                    for wrong in union(difference.span for difference in found):
                        commit(pipeline.lake, chunk.cut(wrong), repair=True)
                    join_small_parts(pipeline.lake, [chunk.span])
                    left = _compare(pipeline, chunk)
                _record(pipeline, chunk.span, left)
                with counting:
                    result.checked = union([*result.checked, chunk.span])
                    result.rows += chunk.rows.height
                    result.differences += found
                    result.unrepaired += left
        except PipelineError as error:
            result.failures.append(str(error))

    workers = pipeline.settings.workers
    with ThreadPoolExecutor(workers) as pool, Progress("Verifying", "hours", total_seconds(spans) / HOUR) as progress:
        checks = [pool.submit(check, span) for span in divide(spans, 4 * workers, HOUR)]
        try:
            while wait(checks, timeout=0.2).not_done:
                progress.advance(total_seconds(result.checked) / HOUR - progress.done)
        except BaseException:
            pipeline.source.http.stop.set()
            raise
    for finished in checks:
        finished.result()
    result.differences.sort()
    return result


def _hours(spans: list[Span]) -> list[Span]:
    return [
        span & Span(hour, hour + HOUR) for span in spans for hour in range(span.start // HOUR * HOUR, span.end, HOUR)
    ]


def _fetch(pipeline: Pipeline, span: Span) -> Iterator[Chunk]:
    source, start, rows = pipeline.source, span.start, ORDER_FILLED.empty()
    for batch in source.batches(span):
        rows = pl.concat([rows, batch.rows])
        if batch.end == span.end or (rows.height >= parts.FULL_ROWS // 3 and batch.end > start):
            whole = rows_before(rows, batch.end)
            yield Chunk(Span(start, batch.end), rows[:whole], source.name, source.exchanges)
            start, rows = batch.end, rows[whole:]


@again_if_replaced
def _compare(pipeline: Pipeline, fetched: Chunk) -> list[Difference]:
    table = fills_table(pipeline.lake)
    near = [part for part in settled_parts(pipeline.lake) if part.extent.overlaps(fetched.span)]
    differences = []
    for part in near:
        span, columns = part.extent & fetched.span, _shared_columns(part, fetched.source)
        shared = pl.col("exchange").is_in(exchanges.addresses(fetched.exchanges & set(part.exchanges))).fill_null(True)
        ours, theirs = (within(rows, span).filter(shared) for rows in (table.rows_of(part), fetched.rows))
        # A second that is known to be partly held lacks rows by right.
        missing = within(surplus(theirs, ours, columns), part.span)
        differences += _by_hour(span, missing, surplus(ours, theirs, columns), is_held=True)
    for gap in subtract(fetched.span, (part.extent for part in near)):
        differences += _by_hour(gap, within(fetched.rows, gap), ORDER_FILLED.empty(), is_held=False)
    return differences


def _shared_columns(part: Part, source: str) -> list[str]:
    if part.source == IMPORT:
        return FILL_COLUMNS
    return _SUBGRAPH_COLUMNS if SUBGRAPH in (part.source, source) else _CHAIN_COLUMNS


def _by_hour(span: Span, missing: pl.DataFrame, extra: pl.DataFrame, *, is_held: bool) -> list[Difference]:
    wrong = pl.concat([missing.with_columns(lacks=True), extra.with_columns(lacks=False)])
    hours = wrong.group_by(SECOND // HOUR * HOUR).agg(
        pl.col("lacks").sum(), (~pl.col("lacks")).sum().alias("extra"), pl.col("transaction_hash").first()
    )
    found = [
        Difference(span & Span(hour, hour + HOUR), lacks, extras, is_held, example)
        for hour, lacks, extras, example in hours.iter_rows()
    ]
    if is_held or not found:
        return found
    return [Difference(span, missing.height, 0, is_held, min(found).example)]


def _record(pipeline: Pipeline, span: Span, differences: list[Difference]) -> None:
    lake, wrong = pipeline.lake, [difference.span for difference in differences]
    with lake.committing():
        # Agreeing with a subgraph says nothing of the exchanges that it cannot see.
        covered = [_seen_by(part, pipeline.source.exchanges) & span for part in fills_table(lake).parts()]
        verified.record(lake, pipeline.source.name, [good for each in union(covered) for good in subtract(each, wrong)])
        for each in wrong:
            verified.forget(lake, each)


def _seen_by(part: Part, sees: frozenset[str]) -> Span:
    unseen_from = exchanges.first_live(set(part.exchanges) - sees)
    return part.span if unseen_from is None else Span(part.start, min(part.end, unseen_from))
