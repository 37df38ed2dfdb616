"""Estimating how many replies and rows, and how much disk space and time, a fetch will take."""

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
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.settings import Settings
from poly_pipeline.sources.base import Source
from poly_pipeline.sources.chain import ChainSource

log = logging.getLogger(__name__)

# A fill takes this many bytes in all tables together, and in the two event CSV files; see docs/performance.md.
LAKE_BYTES = 160
CSV_BYTES = 495
# The ledger adds this many other logs for each fill, of this many bytes each.
LOGS_PER_FILL = 2.8
OTHER_LOG_BYTES = 72
# A fetch that takes longer than this is worth the advice to import an archive.
SLOW_PLAN = HOUR / 2
_REPLIES_PER_MOMENT = 1.5
_FILLS_PER_MOMENT = 3
# The first two replies can be short: the first asks for few blocks, and the second has only the rest of its chunk.
_REPLIES_PER_SAMPLE = 3
_ROWS_STORED_PER_SECOND = 150_000
_FIXED_SECONDS_PER_RUN = 5  # Every run spends this on starting Dagster and taking each step.
_FEWEST_SAMPLES = 5
_MOST_SAMPLES = 12


class Size(NamedTuple):
    """The estimated cost of a fetch."""

    rows: float
    disk: float  # bytes
    seconds: float


class _Sample(NamedTuple):
    """One reply, which is taken as typical of a piece of a hole."""

    piece: Hole
    length: int  # The reply covers this many blocks, or seconds if it is a subgraph's.
    events: dict[Event, Decoded]
    asked: int = 1  # This many replies were asked for, and the longest was kept.


def replies_for(hole: Hole, scan_replies: float) -> float:
    """Return how many replies the hole will take, given how many a scan of all its time would."""
    if hole.moments is None:
        return scan_replies
    return min(scan_replies, _REPLIES_PER_MOMENT * len(hole.moments))


def estimate_for(run: Run, holes: list[Hole]) -> Size:
    """Estimate the cost of fetching these holes with the run's source and focus."""
    return estimate(run.source, run.settings, holes, lambda hole: run.request(hole.events).selection)


def estimate(source: Source, settings: Settings, holes: list[Hole], select: Callable[[Hole], Selection]) -> Size:
    """Estimate the cost of fetching these holes, from sample replies at several times.

    The samples are requested just as a fetch would request them. `select` gives the logs to ask for in a hole.
    """
    pieces = list(_pieces(holes))
    if pieces and isinstance(source, ChainSource):
        # A fetch does this only once, so it must not be timed as part of the cost of a reply.
        source.clock_until(pieces[0].span.end)
    waited = source.http.waited
    sent = source.http.sent
    jobs = [partial(_sample, source, piece, select(piece)) for piece in pieces]
    samples = list(work_ahead(jobs, settings.workers))
    asked = max(1, sum(sample.asked for sample in samples))
    rate_limit_seconds = (source.http.sent - sent) / (source.http.requests_a_second or 1e9)
    seconds_per_reply = max((source.http.waited - waited) / settings.workers, rate_limit_seconds) / asked
    if pieces:
        seconds_per_reply = max(seconds_per_reply, _cpu_seconds_per_reply(source, pieces[0], select(pieces[0])))
    rows = disk = seconds = 0.0
    for piece, length, events, _ in samples:
        scan_replies = _length(source, piece.span) / max(1, length)
        seconds += seconds_per_reply * replies_for(piece, scan_replies)
        for event, found in events.items():
            count = scan_replies * found.rows.height
            if piece.moments is not None:
                count = _FILLS_PER_MOMENT * len(piece.moments) if event is FILLS else 0
            rows += count
            disk += count * _bytes_per_row(event, settings)
    return Size(rows, disk, _FIXED_SECONDS_PER_RUN + seconds + rows / _ROWS_STORED_PER_SECOND)


def _bytes_per_row(event: Event, settings: Settings) -> int:
    if event is not FILLS:
        return OTHER_LOG_BYTES
    return LAKE_BYTES + CSV_BYTES if settings.csv else LAKE_BYTES


def _pieces(holes: list[Hole]) -> Iterator[Hole]:
    """Yield the holes cut into pieces to sample, the newest first.

    Trading has grown many times over, so the newer pieces are shorter.
    """
    whole = total_seconds(hole.span for hole in holes)
    most_halvings = _MOST_SAMPLES - _FEWEST_SAMPLES
    short_enough = max(7 * DAY, whole // 2**most_halvings)
    for hole in reversed(holes):
        start, end = hole.span
        older: list[Span] = []
        while end - start > short_enough and hole.moments is None:
            middle = (start + end) // 2
            older.append(Span(start, middle))
            start = middle
        count = max(1, _FEWEST_SAMPLES * hole.span.seconds // whole)
        yield from map(hole.within, reversed([*older, *Span(start, end).split(count)]))


def _sample(source: Source, piece: Hole, selection: Selection) -> _Sample:
    """Return a typical reply from the middle of the piece."""
    middle = (piece.span.start + piece.span.end) // 2
    if not isinstance(source, ChainSource):
        page = next(source.pages(Span(middle, piece.span.end), selection))
        return _Sample(piece, page.end - middle, page.events)
    clock = source.clock_until(piece.span.end)
    stride = source.stride(selection)
    first = clock.estimate(middle).before
    last = clock.estimate(piece.span.end).after
    replies: list[tuple[int, pl.DataFrame]] = []
    while len(replies) < _REPLIES_PER_SAMPLE and (first <= last or not replies):
        reply = source.logs_from(first, max(first, last), selection, stride)
        replies.append((reply.reached.number + 1 - first, reply.logs))
        first = reply.reached.number + 1
    length, logs = max(replies, key=itemgetter(0))
    return _Sample(piece, length, selection.decode(logs), len(replies))


def _cpu_seconds_per_reply(source: Source, piece: Hole, selection: Selection) -> float:
    """Return the seconds of our own work that even a reply with few rows takes. More workers do not shorten them."""
    few_blocks = piece.span & Span(piece.span.start, piece.span.start + 10)
    timings = []
    for _ in range(2):  # The first try is slower, since it also has to find the block.
        began = time.monotonic()
        waited = source.http.waited
        next(source.pages(few_blocks, selection))
        timings.append(time.monotonic() - began - (source.http.waited - waited))
    return min(timings)


def _length(source: Source, span: Span) -> float:
    """Return about how many blocks the span has, or its seconds if the source is a subgraph."""
    if not isinstance(source, ChainSource):
        return span.seconds
    return max(0, (sum(source.clock.estimate(span.end)) - sum(source.clock.estimate(span.start))) / 2)


def archive_advice(run: Run, holes: list[Hole]) -> str | None:
    """Return advice with the commands that import most of these holes from the public archives.

    Return None if the archives do not have what the run wants, or have no more than half of its time.
    """
    scanned = union(hole.span for hole in holes if hole.moments is None and FILLS.name in hole.tables)
    archives = archives_with(scanned)
    if run.keeps_ledger or run.settings.made_up or not archives:
        return None
    published = _published(scanned)
    window = f"--start {show_day(published[0].start)} --end {show_day(published[-1].end - 1 + DAY)}"
    commands = (run.lake.command(f"import {archive} {window}{_focus_flags(run)}") for archive in archives)
    return f"The public archives have most of that time, and are quicker: {', then '.join(commands)}, and then sync."


def archives_with(spans: list[Span]) -> list[str]:
    """Return the public archives that have some of this time, or none unless together they have more than half."""
    published = _published(spans)
    if 2 * total_seconds(published) <= total_seconds(spans):
        return []
    archives = ((V1_ARCHIVE, V1_EXCHANGES), (V2_ARCHIVE, V2_EXCHANGES))
    return [archive for archive, exchanges in archives if intersect(published, [exchanges[0].life])]


def _published(spans: list[Span]) -> list[Span]:
    return intersect(spans, [Span(FIRST_FILL_DAY, midnight(int(time.time())) - DAY)])


def _focus_flags(run: Run) -> str:
    """Return the command-line flags that name the run's focus. They are needed because a dry run does not store it."""
    markets = [market.market_id for market in run.focus.markets]
    if run.focus.events:  # An event stands for its own markets, so only those that were named are added.
        were_named = {resolved for _, resolved in run.focus.names}
        markets = [market_id for market_id in markets if market_id in were_named]
    named = (("wallet", run.focus.wallets), ("event", run.focus.events), ("market", markets))
    return "".join(f" --{flag} {shlex.quote(name)}" for flag, names in named for name in names)


def announce_size(run: Run, rows: float, rows_left: float) -> bool:
    """Log the rows and bytes that a fetch is expected to bring, and return whether the disk can hold the rest."""
    lake_bytes: float = LAKE_BYTES
    if run.keeps_ledger:
        lake_bytes += LOGS_PER_FILL * OTHER_LOG_BYTES
    row_bytes = lake_bytes
    if run.settings.csv:
        row_bytes += CSV_BYTES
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
