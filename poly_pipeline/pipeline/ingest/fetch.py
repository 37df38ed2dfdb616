"""Fetching missing ranges with several workers, committing as they go."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import pairwise
from operator import attrgetter

from poly_pipeline.base.errors import PipelineError, explain
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import DAY, HOUR, Span, show_time, total_seconds
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.pipeline.ingest.estimates import SLOW_PLAN, announce_size, archive_advice, estimate_for
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.ingest.row_buffer import RowBuffer
from poly_pipeline.pipeline.ingest.segments import Scheduler, Segment
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.sources.failures import NeedsAddress, Stopped
from poly_pipeline.sources.moments import pages_at
from poly_pipeline.store import parts

log = logging.getLogger(__name__)

COMMIT_EVERY = 8.0
EXPORT_EVERY = 4.0
MOST_BUFFERED_CELLS = 9_000_000  # of all workers and tables, which bounds the memory: 600,000 fills
SHORTEST_SEGMENT = 60
SHORTEST_WINDOW = 600
_FEWEST_MOMENTS = 20


def windows(run: Run, holes: list[Hole]) -> list[Hole]:
    """The holes, cut up for the workers of many machines."""
    # Many more than there are workers, because activity is uneven; each costs a step's start-up, hence the cap.
    seconds = total_seconds(hole.span for hole in holes)
    if seconds > 7 * DAY:
        with suppress(PipelineError):  # a window's own fetch reports it
            fills = [hole._replace(tables=(ORDER_FILLED.name,)) for hole in holes if ORDER_FILLED.name in hole.tables]
            announce_size(run, rows := estimate_for(run, fills).rows, rows)
    return _divided(holes, min(max(16, seconds // DAY), 500), SHORTEST_WINDOW)


def fetch(run: Run, holes: list[Hole]) -> list[str]:
    """Returns why segments failed. One that does lets the others finish."""
    return _Fetch(run, holes).to_the_end() if holes else []


def _divided(holes: list[Hole], pieces: int, shortest: int) -> list[Hole]:
    """Into about so many pieces of equal work: of equal time where they are scanned, and else of as many moments."""
    length = max(shortest, total_seconds(hole.span for hole in holes) // pieces)
    count = max(_FEWEST_MOMENTS, sum(len(hole.moments or ()) for hole in holes) // pieces + 1)
    divided: list[Hole] = []
    for hole in holes:
        if hole.moments is None:
            divided += map(hole.within, hole.span.split(max(1, hole.span.seconds // length)))
        else:
            edges = [hole.span.start, *hole.moments[count::count], hole.span.end]
            divided += (hole.within(Span(*pair)) for pair in pairwise(edges))
    return divided


class _Fetch:
    def __init__(self, run: Run, holes: list[Hole]) -> None:
        self._run, self._source, self._workers = run, run.source, run.settings.workers
        # Finding a segment's edges costs more requests than a focus's hour does.
        shortest = HOUR if run.focus else 0
        self._scheduler = Scheduler(_divided(holes, self._workers, shortest or SHORTEST_SEGMENT), shortest)
        self._has_fills = any(ORDER_FILLED.name in hole.tables for hole in holes)
        self._advice = archive_advice(run, holes)
        self._failures: list[str] = []
        self._tables = {event.table for hole in holes for event in hole.events}
        self._counting = threading.Lock()
        self._rows = self._replies = self._commits = self._exported = self._failures_in_a_row = 0
        self._announce_above = 0.0
        self._disk_holds_it, self._has_stopped_itself = True, False
        self._exported_at = time.monotonic()

    def to_the_end(self) -> list[str]:
        task = "Fetching fills" if self._has_fills else "Fetching other events"
        with ThreadPoolExecutor(self._workers) as pool, Progress(task, "replies") as progress:
            workers = [pool.submit(self._work) for _ in range(self._workers)]
            try:
                while wait(workers, timeout=0.1).not_done:
                    self._supervise(progress)
            except BaseException:
                # On Ctrl-C each worker commits what it has before the pool lets go.
                self._stop()
                wait(workers)
                self._export()
                raise
        for worker in workers:
            worker.result()
        if self._has_stopped_itself:  # the run's later steps ask the same source
            self._source.http.stop.clear()
        log.info("Fetched %s rows.", f"{self._rows:,}")
        return self._failures

    def _stop(self) -> None:
        self._scheduler.abandon()
        self._source.http.stop.set()

    def _work(self) -> None:
        while (segment := self._scheduler.next()) is not None:
            try:
                self._read(segment)
            except Stopped:
                return
            except NeedsAddress as refusal:
                self._go_on_without_pools(segment.rest, refusal)
            except PipelineError as error:
                self._fail(error)
            except OSError as error:
                self._fail(error)
                self._has_stopped_itself = True
                self._stop()
            except BaseException:
                self._stop()
                raise
            finally:
                self._scheduler.done(segment)

    def _read(self, segment: Segment) -> None:
        selection = segment.begin(self._run)
        try:
            while segment.seconds_left:
                self._read_until_split(segment, selection)
        finally:
            self._flush(segment, segment.buffers)

    def _read_until_split(self, segment: Segment, selection: Selection) -> None:
        """The source is then asked anew, so that its last reply does not run on into another worker's range."""
        span, _, moments = segment.rest
        if moments is None:
            pages = self._source.pages(span, selection, segment.last_id)
        else:
            pages = pages_at(self._run.chain, span, moments, selection)
        for page in pages:
            rows = self._scheduler.deliver(segment, page)
            with self._counting:
                self._rows, self._replies, self._failures_in_a_row = self._rows + rows, self._replies + 1, 0
            # Each table by itself, since a commit writes its last part again until that is full.
            for buffer in sorted(segment.buffers, key=attrgetter("cells"), reverse=True):
                if buffer.rows >= parts.FULL_ROWS or _is_due(buffer) or self._must_make_room(segment):
                    self._flush(segment, [buffer])
            if segment.end != span.end:
                return

    def _must_make_room(self, segment: Segment) -> bool:
        """A worker may pass its share while others leave room."""
        if segment.buffered_cells * self._workers < MOST_BUFFERED_CELLS:
            return False
        return sum(each.buffered_cells for each in self._scheduler.active()) >= MOST_BUFFERED_CELLS

    def _go_on_without_pools(self, rest: Hole, refusal: NeedsAddress) -> None:
        """Events of contracts that have no fixed address must not hold up the others."""
        named = tuple(event.name for event in rest.events if all(each.address for each in event.contracts))
        if named in ((), rest.tables):
            self._fail(refusal)
            return
        self._scheduler.add(rest._replace(tables=named))
        if not self._has_fills:  # else the step that is theirs asks again, and reports it
            self._failures.append(str(refusal))

    def _fail(self, error: PipelineError | OSError) -> None:
        log.warning("A segment failed: %s", explain(error))
        with self._counting:
            self._failures.append(explain(error))
            self._failures_in_a_row += 1
            # The source is down, and each further segment would wait out POLY_RETRY_FOR again.
            if self._failures_in_a_row >= self._workers + 2:
                self._scheduler.abandon()

    def _flush(self, segment: Segment, tables: list[RowBuffer]) -> None:
        added = segment.flush(self._run, tables)
        with self._counting:
            self._run.added.update(added)
            self._commits += 1

    def _supervise(self, progress: Progress) -> None:
        # A worker that waits on a stalled request cannot commit what it has.
        for segment in self._scheduler.active():
            if due := list(filter(_is_due, segment.buffers)):
                with suppress(PipelineError):  # its worker meets the same refusal, and reports it
                    self._flush(segment, due)
        self._tell_the_time(progress)
        if self._commits > self._exported and time.monotonic() - self._exported_at > EXPORT_EVERY:
            self._exported, self._exported_at = self._commits, time.monotonic()
            self._export(most_parts=8)

    def _tell_the_time(self, progress: Progress) -> None:
        if left := self._scheduler.left():
            progress.total, expected = self._replies + left[0], self._rows + left[1]
            if self._has_fills and self._disk_holds_it and expected > self._announce_above:
                self._announce_above = 2 * expected + 10_000
                self._disk_holds_it = announce_size(self._run, expected, left[1])
        if positions := [segment.position for segment in self._scheduler.active()]:
            progress.position = f"at {show_time(min(positions))[:-3]} UTC, {self._rows:,} rows"
        progress.advance(self._replies - progress.done)
        if self._advice and self._replies > self._workers and progress.seconds_left > SLOW_PLAN:
            log.info("%s", self._advice)
            self._advice = None

    def _export(self, most_parts: int = 16) -> None:
        # Whatever stops this also stops `finish`, which reports it.
        with suppress(OSError, PipelineError):
            for table in self._tables:
                self._run.hook.during_fetch(table, most_parts)


def _is_due(buffer: RowBuffer) -> bool:
    return buffer.seconds_waited >= COMMIT_EVERY
