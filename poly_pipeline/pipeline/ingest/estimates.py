"""How many replies and rows, and how much disk and time, a fetch will take."""

import logging
import shlex
import time
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.progress import show_bytes
from poly_pipeline.base.read_ahead import work_ahead
from poly_pipeline.base.spans import DAY, HOUR, Span, intersect, midnight, show_day, total_seconds, union
from poly_pipeline.model.events.contracts import FIRST_FILL_DAY, V1_EXCHANGES, V2_EXCHANGES
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.origins import V1_ARCHIVE, V2_ARCHIVE
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.settings import Settings
from poly_pipeline.sources.base import Source
from poly_pipeline.sources.chain import ChainSource

log = logging.getLogger(__name__)

# Bytes a fill in all tables together, and in the two event CSV files; see docs/performance.md.
LAKE_BYTES, CSV_BYTES = 160, 495
LOGS_A_FILL, OTHER_LOG_BYTES = 2.8, 72  # of the ledger
SLOW_PLAN = HOUR / 2
_REPLIES_A_MOMENT, _FILLS_A_MOMENT = 1.5, 3
_REPLIES_A_SAMPLE = 3  # the first is cautious, and the second has only the rest of its chunk
_ROWS_STORED_A_SECOND = 150_000
_SECONDS_OF_ANY_RUN = 5  # starting Dagster, and taking each step
_FEWEST_SAMPLES, _MOST_SAMPLES = 5, 12


class Size(NamedTuple):
    rows: float
    disk: float  # bytes
    seconds: float


class _Sample(NamedTuple):
    """One reply, which stands for a piece of a hole."""

    piece: Hole
    length: int  # in blocks, or from a subgraph in seconds
    events: dict[Event, Decoded]
    asked: int = 1  # replies, of which this was the longest


def replies_for(hole: Hole, of_a_scan: float) -> float:
    return of_a_scan if hole.moments is None else min(of_a_scan, _REPLIES_A_MOMENT * len(hole.moments))


def estimate_for(run: Run, holes: list[Hole]) -> Size:
    return estimate(run.source, run.settings, holes, lambda hole: run.request(hole.events).selection)


def estimate(source: Source, settings: Settings, holes: list[Hole], select: Callable[[Hole], Selection]) -> Size:
    """From replies at several times, which are asked for as a fetch would."""
    pieces = list(_pieces(holes))
    if pieces and isinstance(source, ChainSource):  # a fetch does this once, and not for each reply
        source.clock_until(pieces[0].span.end)
    waited, sent = source.http.waited, source.http.sent
    jobs = [partial(_sample, source, piece, select(piece)) for piece in pieces]
    samples = list(work_ahead(jobs, settings.workers))
    asked = max(1, sum(sample.asked for sample in samples))
    least_pause = (source.http.sent - sent) / (source.http.requests_a_second or 1e9)
    a_reply = max((source.http.waited - waited) / settings.workers, least_pause) / asked
    if pieces:
        a_reply = max(a_reply, _work_on_a_reply(source, pieces[0], select(pieces[0])))
    rows = disk = seconds = 0.0
    for piece, length, events, _ in samples:
        of_a_scan = _length(source, piece.span) / max(1, length)
        seconds += a_reply * replies_for(piece, of_a_scan)
        for event, found in events.items():
            count = of_a_scan * found.rows.height
            if piece.moments is not None:
                count = _FILLS_A_MOMENT * len(piece.moments) * (event is FILLS)
            rows += count
            disk += count * (LAKE_BYTES + CSV_BYTES * settings.csv if event is FILLS else OTHER_LOG_BYTES)
    return Size(rows, disk, _SECONDS_OF_ANY_RUN + seconds + rows / _ROWS_STORED_A_SECOND)


def _pieces(holes: list[Hole]) -> Iterator[Hole]:
    """The newest first. Trading has grown manifold, so they are shorter the newer they are."""
    whole = total_seconds(hole.span for hole in holes)
    for hole in reversed(holes):
        (start, end), older = hole.span, list[Span]()
        while end - start > max(7 * DAY, whole >> _MOST_SAMPLES - _FEWEST_SAMPLES) and hole.moments is None:
            older.append(Span(start, start := (start + end) // 2))
        count = max(1, _FEWEST_SAMPLES * hole.span.seconds // whole)
        yield from map(hole.within, reversed([*older, *Span(start, end).split(count)]))


def _sample(source: Source, piece: Hole, selection: Selection) -> _Sample:
    middle = (piece.span.start + piece.span.end) // 2
    if not isinstance(source, ChainSource):
        page = next(source.pages(Span(middle, piece.span.end), selection))
        return _Sample(piece, page.end - middle, page.events)
    clock, stride = source.clock_until(piece.span.end), source.stride(selection)
    first, last = clock.estimate(middle).before, clock.estimate(piece.span.end).after
    replies: list[tuple[int, pl.DataFrame]] = []
    while len(replies) < _REPLIES_A_SAMPLE and (first <= last or not replies):
        reply = source.logs_from(first, max(first, last), selection, stride)
        replies.append((reply.reached.number + 1 - first, reply.logs))
        first = reply.reached.number + 1
    length, logs = max(replies, key=itemgetter(0))
    return _Sample(piece, length, selection.decode(logs), len(replies))


def _work_on_a_reply(source: Source, piece: Hole, selection: Selection) -> float:
    """Return the seconds of our own work that even a reply with few rows takes. More workers do not shorten them."""
    few_blocks, timings = piece.span & Span(piece.span.start, piece.span.start + 10), []
    for _ in range(2):  # the first also finds the block
        began, waited = time.monotonic(), source.http.waited
        next(source.pages(few_blocks, selection))
        timings.append(time.monotonic() - began - (source.http.waited - waited))
    return min(timings)


def _length(source: Source, span: Span) -> float:
    if not isinstance(source, ChainSource):
        return span.seconds
    return max(0, (sum(source.clock.estimate(span.end)) - sum(source.clock.estimate(span.start))) / 2)


def archive_advice(run: Run, holes: list[Hole]) -> str | None:
    """The commands that import most of these holes from the public archives, if those have what the run wants."""
    scanned = union(hole.span for hole in holes if hole.moments is None and FILLS.name in hole.tables)
    published = intersect(scanned, [Span(FIRST_FILL_DAY, midnight(int(time.time())) - DAY)])
    if run.keeps_ledger or run.settings.made_up or 2 * total_seconds(published) <= total_seconds(scanned):
        return None
    start, end = midnight(published[0].start), midnight(published[-1].end - 1) + DAY
    window = f"--start {show_day(start)} --end {show_day(end)}"
    commands = (
        run.lake.command(f"import {archive} {window}{_focus_flags(run)}")
        for archive, exchanges in ((V1_ARCHIVE, V1_EXCHANGES), (V2_ARCHIVE, V2_EXCHANGES))
        if exchanges[0].life.overlaps(Span(start, end))
    )
    return f"The public archives have most of that time, and are quicker: {', then '.join(commands)}, and then sync."


def _focus_flags(run: Run) -> str:
    """A dry run has not stored the focus."""
    markets = [] if run.focus.events else [market.market_id for market in run.focus.markets]
    named = (("wallet", run.focus.wallets), ("event", run.focus.events), ("market", markets))
    return "".join(f" --{flag} {shlex.quote(name)}" for flag, names in named for name in names)


def announce_size(run: Run, rows: float, rows_left: float) -> bool:
    """Say what a fetch is expected to bring. Returns whether the disk can hold it."""
    lake_bytes = LAKE_BYTES + LOGS_A_FILL * OTHER_LOG_BYTES * run.keeps_ledger
    row_bytes = lake_bytes + CSV_BYTES * run.settings.csv
    log.info("Going by the replies so far, expect about %s rows and %s.", f"{rows:,.0f}", show_bytes(rows * row_bytes))
    free = run.lake.free_bytes()
    if rows_left * row_bytes <= free:
        return True
    without_csv = f"POLY_CSV=false would need {show_bytes(rows_left * lake_bytes)}. " if run.settings.csv else ""
    log.warning(
        "The disk cannot hold this fetch: it needs about %s, and %s is free. %sA later POLY_START, or a POLY_DATA_DIR "
        "on a larger disk, also helps.",
        show_bytes(rows_left * row_bytes),
        show_bytes(free),
        without_csv,
    )
    return False
