"""Segments of time, and how idle workers take over part of a busy one."""

import threading
import time
from collections import deque
from dataclasses import replace

import polars as pl

from poly_pipeline.engine.plan import Hole
from poly_pipeline.engine.run import Run
from poly_pipeline.events.decoding import Decoded
from poly_pipeline.events.event import Event
from poly_pipeline.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.poly_data.cursor import write_cursor
from poly_pipeline.poly_data.dropped_rows import backing_up
from poly_pipeline.sources.base import Page
from poly_pipeline.spans import Span
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit
from poly_pipeline.store.parts import SUBGRAPH, rows_before
from poly_pipeline.store.table import StoredTable

# Each split wastes about half a reply, so only a segment with this many still to come is split.
WORTH_SPLITTING = 3.0


def batch_of(run: Run, event: Event, span: Span, found: list[Decoded]) -> Batch:
    rows = pl.concat([event.table.empty(), *(each.rows for each in found)])
    odd = tuple(log for each in found for log in each.odd_logs if span.start <= log["second"] < span.end)
    scope = run.scope(event)
    return Batch(span, rows, run.source.name, scope.contracts, odd_logs=odd, focus=scope.focus)


def store(run: Run, event: Event, batch: Batch, *, repair: bool = False, force: bool = False) -> int:
    """Returns the rows added."""
    with StoredTable(run.lake, event.table).transaction() as table:
        added = commit(table, batch, run.scope(event), backing_up(table, force=force), repair=repair)
        if event is FILLS:
            write_cursor(run.lake)
    return added


class Segment:
    """A range that one worker reads in order. Its end moves closer when another worker takes the rest."""

    def __init__(self, span: Span, events: tuple[Event, ...]) -> None:
        self.committed = self.position = span.start
        self.end, self.events = span.end, events
        self.last_id: str | None = None
        self.pace: float | None = None  # chain seconds in the last reply
        self.density = 0.0  # rows in each of them
        self.waiting_since: float | None = None
        self.lock = threading.Lock()
        self._waiting: dict[Event, list[Decoded]] = {event: [] for event in events}
        self._partial_start = False

    @property
    def waiting_rows(self) -> list[int]:
        """Of each table."""
        return [sum(each.rows.height for each in found) for found in self._waiting.values()]

    @property
    def waiting_cells(self) -> int:
        return sum(each.rows.height * each.rows.width for found in self._waiting.values() for each in found)

    @property
    def seconds_left(self) -> int:
        return self.end - self.position

    @property
    def replies_left(self) -> float:
        """Besides the one on its way."""
        return self.seconds_left / self.pace - 1 if self.pace else 0

    def resume_inside_second(self, run: Run) -> None:
        """Let a subgraph go on in a second that it, or the poly_data cursor that began the folder, left unfinished."""
        if run.source.name != SUBGRAPH:
            return
        manifest = run.lake.manifest()
        if manifest.after_id and manifest.start == self.position and run.settings.start in (None, manifest.start):
            self.last_id, self._partial_start = manifest.after_id, True
        with StoredTable(run.lake, ORDER_FILLED).transaction() as fills:
            for part in fills.parts():
                lacks_its_start = part.partial_start and part.start == part.end and not self._partial_start
                if part.end == self.position and part.last_id and not lacks_its_start:
                    self.last_id = part.last_id
                    self._waiting[FILLS] = [Decoded(fills.rows_of(part).tail(part.tail_rows))]

    def take(self, page: Page) -> int:
        """Returns how many rows lie before the segment's end, as that is now: only fills, if it has those."""
        taken, began, counted = 0, self.position, [FILLS] if FILLS in page.events else list(page.events)
        for event, found in page.events.items():
            rows = found.rows[: rows_before(found.rows, self.end)]
            self._waiting[event].append(found._replace(rows=rows))
            taken += rows.height if event in counted else 0
            # A subgraph's page skips any silence before its first event, which says nothing about what follows.
            if page.last_id and rows.height:
                began = rows["timestamp"].to_physical()[0] // 1_000_000
        self.waiting_since = self.waiting_since or time.monotonic()
        self.pace = max(1, page.end - began)
        self.density = sum(page.events[event].rows.height for event in counted) / self.pace
        self.position, self.last_id = (page.end, page.last_id) if page.end < self.end else (self.end, None)
        return taken

    def flush(self, run: Run) -> dict[str, int]:
        """Commit what has been taken, table by table. Returns the rows added to each."""
        with self.lock:
            if self.waiting_since is None:
                return {}
            span, added = Span(self.committed, self.position), {}
            for event, found in self._waiting.items():
                batch = replace(
                    batch_of(run, event, span, found), last_id=self.last_id, partial_start=self._partial_start
                )
                added[event.name] = store(run, event, batch)
            for event, found in self._waiting.items():
                # An unfinished second is committed again with its later rows, so no commit begins inside a second.
                tails = (_from(span.end, each) for each in found)
                self._waiting[event] = [tail for tail in tails if tail.rows.height or tail.odd_logs]
            self._partial_start = self._partial_start and not span.seconds
            self.committed, self.waiting_since = self.position, None
            return added


def _from(second: int, found: Decoded) -> Decoded:
    odd = tuple(log for log in found.odd_logs if log["second"] >= second)
    return Decoded(found.rows[rows_before(found.rows, second) :], odd)


class Scheduler:
    def __init__(self, holes: list[Hole]) -> None:
        self._queue = deque(Segment(hole.span, hole.events) for hole in holes)
        self._active: list[Segment] = []
        self._idle = 0
        self._abandoned = False
        self._changed = threading.Condition()

    def next(self) -> Segment | None:
        """Waits until there is something to do, or nothing is left."""
        with self._changed:
            self._idle += 1
            while (segment := self._queue.popleft() if self._queue else self._split()) is None and self._active:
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

    def abandon(self) -> None:
        with self._changed:
            self._queue.clear()
            self._abandoned = True

    def active(self) -> list[Segment]:
        with self._changed:
            return list(self._active)

    def rows_left(self) -> float | None:
        """A guess from the latest replies. Segments that have had none are taken to be like the others."""
        with self._changed:
            known = [segment for segment in self._active if segment.pace]
            if not known:
                return None
            usual = sum(segment.density for segment in known) / len(known)
            segments = [*self._active, *self._queue]
            return sum(each.seconds_left * (each.density if each.pace else usual) for each in segments)

    def _split(self) -> Segment | None:
        busiest = max(self._active, key=lambda segment: segment.replies_left, default=None)
        if self._abandoned or busiest is None or busiest.pace is None or busiest.replies_left < WORTH_SPLITTING:
            return None
        replies = max(busiest.replies_left / (self._idle + 1), WORTH_SPLITTING / 2)
        cut = busiest.end - int(replies * busiest.pace)
        taken, busiest.end = Segment(Span(cut, busiest.end), busiest.events), cut
        return taken
