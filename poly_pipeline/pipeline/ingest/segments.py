"""Segments of time, and the scheduler that shares them among the workers of a fetch."""

import threading
from collections import deque
from collections.abc import Iterable
from statistics import median_low

from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.origins import SUBGRAPH
from poly_pipeline.pipeline.ingest.estimates import replies_for
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.ingest.row_buffer import RowBuffer
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.sources.base import Page
from poly_pipeline.store.parts import rows_before
from poly_pipeline.store.table import StoredTable

# Each split wastes about half a reply, so only a segment with this many still to come is split.
WORTH_SPLITTING = 3.0


class Segment:
    """A range that one worker reads in order. Its end moves closer when another worker takes the rest."""

    def __init__(self, hole: Hole) -> None:
        self._hole = hole
        self.events = hole.events
        self.position, self.end = hole.span
        self.last_id: str | None = None
        self.pace: float | None = None  # The last reply covered this many seconds of chain time.
        self.rows_per_reply = 0
        self.lock = threading.Lock()
        self._buffers: dict[Event, RowBuffer] = {}

    @property
    def buffers(self) -> list[RowBuffer]:
        return list(self._buffers.values())

    @property
    def buffered_cells(self) -> int:
        return sum(each.cells for each in self.buffers)

    @property
    def seconds_left(self) -> int:
        return self.end - self.position

    @property
    def replies_to_spare(self) -> float:
        """The number of replies that another worker could take over: all that are left, but the one on its way.

        A guided segment is never split, so it has none to spare.
        """
        if not self.pace or self.is_guided:
            return 0
        return self.seconds_left / self.pace - 1

    @property
    def rest(self) -> Hole:
        """The part of the segment that is still to be read."""
        return self._hole.within(Span(self.position, self.end))

    @property
    def is_guided(self) -> bool:
        return self._hole.moments is not None

    def begin(self, run: Run) -> Selection:
        """Make the segment's buffers, and return the logs to ask for throughout the segment."""
        request = run.request(self.events)
        self._buffers = {event: RowBuffer(request, event, self.position) for event in self.events}
        if request.source == SUBGRAPH:
            self._resume_inside_second(run, request.scopes[FILLS].focus)
        return request.selection

    def _resume_inside_second(self, run: Run, focus: str) -> None:
        """Let a subgraph resume inside a second that it, or poly_data's cursor, left unfinished."""
        manifest = run.lake.manifest()
        buffer = self._buffers[FILLS]
        if manifest.after_id and manifest.start == self.position and run.settings.start in (None, manifest.start):
            self.last_id = manifest.after_id
            buffer.partial_start = True
        with StoredTable(run.lake, ORDER_FILLED).transaction() as fills:
            for part in fills.parts():
                lacks_its_start = part.partial_start and part.start == part.end and not buffer.partial_start
                if part.end == self.position and part.last_id and part.focus == focus and not lacks_its_start:
                    self.last_id = part.last_id
                    buffer.keep(Decoded(fills.rows_of(part).tail(part.tail_rows)))

    def take(self, page: Page) -> int:
        """Buffer the page's rows that lie before the segment's present end, and move on past the page.

        Return how many rows were taken. If the segment has fills, only those are counted.
        """
        taken = 0
        counted = [FILLS] if FILLS in page.events else list(page.events)
        began = page.skipped.end if page.skipped else self.position
        for event, found in page.events.items():
            rows = found.rows[: rows_before(found.rows, self.end)]
            self._buffers[event].add(found._replace(rows=rows), page.skipped)
            if event in counted:
                taken += rows.height
            # A subgraph's page skips any silence before its first event, which says nothing about what follows.
            if page.last_id and rows.height:
                began = rows["timestamp"].to_physical()[0] // 1_000_000
        self.pace = max(1, page.end - began)
        self.rows_per_reply = sum(page.events[event].rows.height for event in counted)
        if page.end < self.end:
            self.position = page.end
            self.last_id = page.last_id
        else:
            self.position = self.end
            self.last_id = None
        return taken

    def flush(self, run: Run, buffers: Iterable[RowBuffer]) -> dict[str, int]:
        """Commit these buffers, and return the number of rows added to each table."""
        with self.lock:
            return {each.event.name: each.commit(run, self.position, self.last_id) for each in buffers}


class Scheduler:
    """The queue of segments from which the workers of a fetch take their work.

    When it is empty, an idle worker takes the far end of the segment that has the most replies to come.
    """

    def __init__(self, holes: list[Hole], shortest_split: int = 0) -> None:
        self._shortest_split = shortest_split  # seconds
        self._queue = deque(map(Segment, holes))
        self._active: list[Segment] = []
        self._idle = 0
        self._abandoned = False
        self._changed = threading.Condition()

    def next(self) -> Segment | None:
        """Return a segment to read, waiting for one if necessary, or None once all work is done."""
        with self._changed:
            self._idle += 1
            while (segment := self._take_segment()) is None and self._active:
                self._changed.wait()
            self._idle -= 1
            if segment is not None:
                self._active.append(segment)
            return segment

    def deliver(self, segment: Segment, page: Page) -> int:
        """Give a page to its segment, and return the rows taken. Idle workers are woken, since a split may now pay."""
        with segment.lock, self._changed:
            self._changed.notify_all()
            return segment.take(page)

    def done(self, segment: Segment) -> None:
        """Note that a worker has finished with the segment, and wake the others."""
        with self._changed:
            self._active.remove(segment)
            self._changed.notify_all()

    def add(self, hole: Hole) -> None:
        with self._changed:
            if not self._abandoned:
                self._queue.append(Segment(hole))

    def abandon(self) -> None:
        """Drop the queued segments, and hand out no more. The active ones may finish."""
        with self._changed:
            self._queue.clear()
            self._abandoned = True

    def active(self) -> list[Segment]:
        """Return the segments that workers are reading now."""
        with self._changed:
            return list(self._active)

    def left(self) -> tuple[float, float] | None:
        """Estimate how many replies and rows are still to come, or return None if no active segment has had a reply.

        Each segment is judged by its latest reply. One that has had none is taken to be like the median of the others.
        """
        with self._changed:
            known = [(each.pace, each.rows_per_reply) for each in self._active if each.pace]
            if not known:
                return None
            usual = median_low(known)
            replies_left = rows_left = 0.0
            for segment in (*self._active, *self._queue):
                pace, rows_per_reply = (segment.pace, segment.rows_per_reply) if segment.pace else usual
                replies = replies_for(segment.rest, segment.seconds_left / pace)
                replies_left += replies
                rows_left += replies * rows_per_reply
        return replies_left, rows_left

    def _take_segment(self) -> Segment | None:
        """Return the next queued segment, or else one that is split off an active segment, or else None."""
        return self._queue.popleft() if self._queue else self._split()

    def _split(self) -> Segment | None:
        """Cut the far end off the busiest segment and return it, or return None if no segment is worth splitting."""
        long = (segment for segment in self._active if segment.seconds_left >= self._shortest_split)
        busiest = max(long, key=lambda segment: segment.replies_to_spare, default=None)
        if self._abandoned or busiest is None or busiest.pace is None or busiest.replies_to_spare < WORTH_SPLITTING:
            return None
        replies = max(busiest.replies_to_spare / (self._idle + 1), WORTH_SPLITTING / 2)
        cut = busiest.end - int(replies * busiest.pace)
        taken = Segment(busiest.rest.within(Span(cut, busiest.end)))
        busiest.end = cut
        return taken
