"""Segments of time, and how workers share them."""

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
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.sources.base import Page
from poly_pipeline.store.parts import rows_before
from poly_pipeline.store.table import StoredTable

# Each split wastes about half a reply, so only a segment with this many still to come is split.
WORTH_SPLITTING = 3.0


class Segment:
    """A range that one worker reads in order. Its end moves closer when another worker takes the rest."""

    def __init__(self, hole: Hole) -> None:
        self._hole, self.events = hole, hole.events
        self.position, self.end = hole.span
        self.last_id: str | None = None
        self.pace: float | None = None  # chain seconds in the last reply
        self.rows_a_reply = 0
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
        """Besides the one on its way. A guided segment is never split, so it has none to spare."""
        return self.seconds_left / self.pace - 1 if self.pace and not self.is_guided else 0

    @property
    def rest(self) -> Hole:
        return self._hole.within(Span(self.position, self.end))

    @property
    def is_guided(self) -> bool:
        return self._hole.moments is not None

    def begin(self, run: Run) -> Selection:
        """Returns what to ask for, throughout the segment."""
        request = run.request(self.events)
        self._buffers = {event: RowBuffer(request, event, self.position) for event in self.events}
        if request.source == SUBGRAPH:
            self._resume_inside_second(run, request.scopes[FILLS].focus)
        return request.selection

    def _resume_inside_second(self, run: Run, focus: str) -> None:
        """Let a subgraph go on in a second that it, or the poly_data cursor that began the folder, left unfinished."""
        manifest, buffer = run.lake.manifest(), self._buffers[FILLS]
        if manifest.after_id and manifest.start == self.position and run.settings.start in (None, manifest.start):
            self.last_id, buffer.partial_start = manifest.after_id, True
        with StoredTable(run.lake, ORDER_FILLED).transaction() as fills:
            for part in fills.parts():
                lacks_its_start = part.partial_start and part.start == part.end and not buffer.partial_start
                if part.end == self.position and part.last_id and part.focus == focus and not lacks_its_start:
                    self.last_id = part.last_id
                    buffer.keep(Decoded(fills.rows_of(part).tail(part.tail_rows)))

    def take(self, page: Page) -> int:
        """Returns how many rows lie before the segment's end, as that is now: only fills, if it has those."""
        taken, counted = 0, [FILLS] if FILLS in page.events else list(page.events)
        began = page.skipped.end if page.skipped else self.position
        for event, found in page.events.items():
            rows = found.rows[: rows_before(found.rows, self.end)]
            self._buffers[event].add(found._replace(rows=rows), page.skipped)
            taken += rows.height if event in counted else 0
            # A subgraph's page skips any silence before its first event, which says nothing about what follows.
            if page.last_id and rows.height:
                began = rows["timestamp"].to_physical()[0] // 1_000_000
        self.pace = max(1, page.end - began)
        self.rows_a_reply = sum(page.events[event].rows.height for event in counted)
        self.position, self.last_id = (page.end, page.last_id) if page.end < self.end else (self.end, None)
        return taken

    def flush(self, run: Run, tables: Iterable[RowBuffer]) -> dict[str, int]:
        """Commit what has been taken for these. Returns the rows added to each."""
        with self.lock:
            return {each.event.name: each.commit(run, self.position, self.last_id) for each in tables}


class Scheduler:
    """Hands the holes to the workers. An idle worker takes the far end of the segment that has most replies to come."""

    def __init__(self, holes: list[Hole], shortest_split: int = 0) -> None:
        self._shortest_split = shortest_split  # seconds
        self._queue = deque(map(Segment, holes))
        self._active: list[Segment] = []
        self._idle = 0
        self._abandoned = False
        self._changed = threading.Condition()

    def next(self) -> Segment | None:
        """Waits until there is something to do, or nothing is left."""
        with self._changed:
            self._idle += 1
            while (segment := self._to_begin()) is None and self._active:
                self._changed.wait()
            self._idle -= 1
            if segment is not None:
                self._active.append(segment)
            return segment

    def deliver(self, segment: Segment, page: Page) -> int:
        with segment.lock, self._changed:
            self._changed.notify_all()
            return segment.take(page)

    def done(self, segment: Segment) -> None:
        with self._changed:
            self._active.remove(segment)
            self._changed.notify_all()

    def add(self, hole: Hole) -> None:
        with self._changed:
            if not self._abandoned:
                self._queue.append(Segment(hole))

    def abandon(self) -> None:
        with self._changed:
            self._queue.clear()
            self._abandoned = True

    def active(self) -> list[Segment]:
        with self._changed:
            return list(self._active)

    def left(self) -> tuple[float, float] | None:
        """The replies and the rows to come, by the latest replies. Segments that have had none are like the others."""
        with self._changed:
            if not (known := [(each.pace, each.rows_a_reply) for each in self._active if each.pace]):
                return None
            usual = median_low(known)
            samples = [
                (each, (each.pace, each.rows_a_reply) if each.pace else usual) for each in (*self._active, *self._queue)
            ]
            replies = [(replies_for(each.rest, each.seconds_left / pace), rows) for each, (pace, rows) in samples]
        return sum(count for count, _ in replies), sum(count * rows for count, rows in replies)

    def _to_begin(self) -> Segment | None:
        return self._queue.popleft() if self._queue else self._split()

    def _split(self) -> Segment | None:
        long = (segment for segment in self._active if segment.seconds_left >= self._shortest_split)
        busiest = max(long, key=lambda segment: segment.replies_to_spare, default=None)
        if self._abandoned or busiest is None or busiest.pace is None or busiest.replies_to_spare < WORTH_SPLITTING:
            return None
        replies = max(busiest.replies_to_spare / (self._idle + 1), WORTH_SPLITTING / 2)
        cut = busiest.end - int(replies * busiest.pace)
        taken, busiest.end = Segment(busiest.rest.within(Span(cut, busiest.end))), cut
        return taken
