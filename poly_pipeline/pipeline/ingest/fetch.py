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
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.sources.failures import NeedsAddress, Stopped
from poly_pipeline.sources.moments import pages_at
from poly_pipeline.store import parts

log = logging.getLogger(__name__)

COMMIT_EVERY = 8.0
EXPORT_EVERY = 4.0
# This limit is for all workers and tables together, so it bounds the memory. It equals 600,000 fills.
MOST_BUFFERED_CELLS = 9_000_000
SHORTEST_SEGMENT = 60
SHORTEST_WINDOW = 600
_FEWEST_MOMENTS = 20


def windows(run: Run, holes: list[Hole]) -> list[Hole]:
    """Return the holes cut into windows for workers on many machines. For over a week, also log the expected size."""
    seconds = total_seconds(hole.span for hole in holes)
    if seconds > 7 * DAY:
        with suppress(PipelineError):  # Each window's own fetch reports such a failure.
            fills = [hole._replace(tables=(ORDER_FILLED.name,)) for hole in holes if ORDER_FILLED.name in hole.tables]
            rows = estimate_for(run, fills).rows
            announce_size(run, rows, rows)
    # There are many more windows than workers, because activity is uneven. Their number is capped, because each costs
    # the start-up of a Dagster step.
    return _divide_holes(holes, min(max(16, seconds // DAY), 500), SHORTEST_WINDOW)


def fetch(run: Run, holes: list[Hole]) -> list[str]:
    """Fetch and commit the holes, and return the cause of each failure. A segment that fails lets the others finish."""
    return _Fetch(run, holes).run_to_completion() if holes else []


def _divide_holes(holes: list[Hole], pieces: int, shortest: int) -> list[Hole]:
    """Return the holes cut into about `pieces` pieces of equal work.

    Scanned holes are cut into equal lengths of time, no less than `shortest` seconds. Guided holes are cut into equal
    numbers of moments.
    """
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
    """One fetch: worker threads read segments and commit their rows, while the calling thread supervises them."""

    def __init__(self, run: Run, holes: list[Hole]) -> None:
        self._run = run
        self._source = run.source
        self._workers = run.settings.workers
        # With a focus, finding the blocks at a segment's edges costs more requests than reading an hour does.
        shortest = HOUR if run.focus else 0
        self._scheduler = Scheduler(_divide_holes(holes, self._workers, shortest or SHORTEST_SEGMENT), shortest)
        self._has_fills = any(ORDER_FILLED.name in hole.tables for hole in holes)
        self._advice = archive_advice(run, holes)
        self._failures: list[str] = []
        self._tables = {event.table for hole in holes for event in hole.events}
        self._counters_lock = threading.Lock()
        self._rows = 0
        self._replies = 0
        self._commits = 0
        self._commits_at_last_export = 0
        self._failures_in_a_row = 0
        self._announce_above = 0.0  # The size is logged again once the expected rows exceed this.
        self._fits_on_disk = True
        self._has_stopped_itself = False
        self._exported_at = time.monotonic()

    def run_to_completion(self) -> list[str]:
        """Run the workers until no segment is left, and return the cause of each failure."""
        task = "Fetching fills" if self._has_fills else "Fetching other events"
        with ThreadPoolExecutor(self._workers) as pool, Progress(task, "replies") as progress:
            workers = [pool.submit(self._work) for _ in range(self._workers)]
            try:
                while wait(workers, timeout=0.1).not_done:
                    self._supervise(progress)
            except BaseException as error:
                # Each worker commits what it has before the exception goes on.
                self._stop()
                wait(workers)
                if isinstance(error, Exception):  # Unlike Ctrl-C, a failure leaves the run's later steps to go on.
                    self._source.http.stop.clear()
                self._export()
                raise
        for worker in workers:
            worker.result()
        if self._has_stopped_itself:  # The run's later steps must still be able to ask the source.
            self._source.http.stop.clear()
        log.log(logging.INFO if self._rows else logging.DEBUG, "Fetched %s rows.", f"{self._rows:,}")
        return self._failures

    def _stop(self) -> None:
        """Hand out no more segments, and end every wait for the source."""
        self._scheduler.abandon()
        self._source.http.stop.set()

    def _work(self) -> None:
        """Read segments until none is left. Each worker thread runs this."""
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
        """Read the segment to its end. The rows that have come are committed even if that fails."""
        selection = segment.begin(self._run)
        try:
            while segment.seconds_left:
                self._read_until_split(segment, selection)
        finally:
            self._flush(segment, segment.buffers)

    def _read_until_split(self, segment: Segment, selection: Selection) -> None:
        """Read pages until the segment ends, or another worker takes its far end.

        After a split the caller asks the source anew, so that the last reply does not run into the other worker's
        range.
        """
        span, _, moments = segment.rest
        if moments is None:
            pages = self._source.pages(span, selection, segment.last_id)
        else:
            pages = pages_at(self._run.chain, span, moments, selection)
        for page in pages:
            rows = self._scheduler.deliver(segment, page)
            with self._counters_lock:
                self._rows += rows
                self._replies += 1
                self._failures_in_a_row = 0
            # Each table commits only when it must, since a commit rewrites the table's last part until that is full.
            for buffer in sorted(segment.buffers, key=attrgetter("cells"), reverse=True):
                if buffer.rows >= parts.FULL_ROWS or _is_due(buffer) or self._must_make_room(segment):
                    self._flush(segment, [buffer])
            if segment.end != span.end:
                return

    def _must_make_room(self, segment: Segment) -> bool:
        """Return whether the segment must commit to free memory. It may exceed its share while others leave room."""
        if segment.buffered_cells * self._workers < MOST_BUFFERED_CELLS:
            return False
        return sum(each.buffered_cells for each in self._scheduler.active()) >= MOST_BUFFERED_CELLS

    def _go_on_without_pools(self, rest: Hole, refusal: NeedsAddress) -> None:
        """Queue the rest of a segment again without the events whose contracts have no fixed address, such as pools.

        The source has refused to give logs without an address, and that must not hold up the other events.
        """
        with_addresses = tuple(event.name for event in rest.events if all(each.address for each in event.contracts))
        if not with_addresses or with_addresses == rest.tables:
            self._fail(refusal)
            return
        self._scheduler.add(rest._replace(tables=with_addresses))
        # After a fetch of fills, the step for the other events asks for them again and reports the refusal itself.
        if not self._has_fills:
            self._failures.append(str(refusal))

    def _fail(self, error: PipelineError | OSError) -> None:
        """Record that a segment failed, and give up the remaining ones after too many failures in a row."""
        log.warning("A segment failed: %s", explain(error))
        with self._counters_lock:
            self._failures.append(explain(error))
            self._failures_in_a_row += 1
            # The source is down, and each further segment would wait out POLY_RETRY_FOR again.
            if self._failures_in_a_row >= self._workers + 2:
                self._scheduler.abandon()

    def _flush(self, segment: Segment, buffers: list[RowBuffer]) -> None:
        added = segment.flush(self._run, buffers)
        with self._counters_lock:
            self._run.added.update(added)
            self._commits += 1

    def _supervise(self, progress: Progress) -> None:
        """Commit rows that have waited too long, report progress, and export what has been committed."""
        # A worker that waits on a stalled request cannot commit what it has.
        for segment in self._scheduler.active():
            if due := [buffer for buffer in segment.buffers if _is_due(buffer)]:
                with suppress(PipelineError):  # The segment's worker meets the same error, and reports it.
                    self._flush(segment, due)
        self._report_progress(progress)
        if self._commits > self._commits_at_last_export and time.monotonic() - self._exported_at > EXPORT_EVERY:
            self._commits_at_last_export = self._commits
            self._exported_at = time.monotonic()
            self._export(most_parts=8)

    def _report_progress(self, progress: Progress) -> None:
        """Update the progress display, log the expected size when it has doubled, and suggest an archive if slow."""
        if left := self._scheduler.left():
            replies_left, rows_left = left
            progress.total = self._replies + replies_left
            expected = self._rows + rows_left
            if self._has_fills and self._fits_on_disk and expected > self._announce_above:
                self._announce_above = 2 * expected + 10_000
                self._fits_on_disk = announce_size(self._run, expected, rows_left)
        if positions := [segment.position for segment in self._scheduler.active()]:
            progress.position = f"at {show_time(min(positions))[:-3]} UTC, {self._rows:,} rows"
        progress.advance(self._replies - progress.done)
        if self._advice and self._replies > self._workers and progress.seconds_left > SLOW_PLAN:
            log.info("%s", self._advice)
            self._advice = None

    def _export(self, most_parts: int = 16) -> None:
        """Let the CSV files catch up with some of the committed parts."""
        # An error here comes again in `finish`, which reports it.
        with suppress(OSError, PipelineError):
            for table in self._tables:
                self._run.hook.during_fetch(table, most_parts)


def _is_due(buffer: RowBuffer) -> bool:
    """Return whether the buffer's rows have waited long enough to be committed."""
    return buffer.seconds_waited >= COMMIT_EVERY
