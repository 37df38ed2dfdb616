"""Segments of time, and how idle workers take over part of a busy one."""

import threading
import time
from collections import deque

import polars as pl

from poly_pipeline.sources.base import Batch, Source
from poly_pipeline.spans import Span
from poly_pipeline.store.commit import Chunk, commit
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import SUBGRAPH, fills_table, rows_before
from poly_pipeline.sync.pipeline import Pipeline

# Each split wastes about half a reply, so only a segment with this many still to come is split.
WORTH_SPLITTING = 3.0


class Segment:
    """A range that one worker reads in order. Its end moves closer when another worker takes the rest."""

    def __init__(self, span: Span) -> None:
        self.committed = self.position = span.start
        self.end = span.end
        self.last_id: str | None = None
        self.pace: float | None = None  # chain seconds in the last reply
        self.density = 0.0  # rows in each of them
        self.waiting_since: float | None = None
        self.lock = threading.Lock()
        self._batches: list[pl.DataFrame] = []
        self._ragged = False

    @property
    def waiting_rows(self) -> int:
        return sum(batch.height for batch in self._batches)

    @property
    def seconds_left(self) -> int:
        return self.end - self.position

    @property
    def replies_left(self) -> float:
        """Besides the one on its way."""
        return self.seconds_left / self.pace - 1 if self.pace else 0

    def resume_inside_second(self, pipeline: Pipeline) -> None:
        """Let a subgraph go on in a second that it, or the poly_data cursor that began the folder, left unfinished."""
        if pipeline.source.name != SUBGRAPH:
            return
        lake, table = pipeline.lake, fills_table(pipeline.lake)
        with lake.committing():
            manifest = lake.manifest()
            if (
                manifest.after_id
                and manifest.start == self.position
                and pipeline.settings.start in (None, manifest.start)
            ):
                self.last_id, self._ragged = manifest.after_id, True
            for part in table.parts():
                lacks_its_start = part.ragged_start and part.start == part.end and not self._ragged
                if part.end == self.position and part.last_id and not lacks_its_start:
                    self.last_id, self._batches = part.last_id, [table.rows_of(part).tail(part.tail_rows)]

    def take(self, batch: Batch) -> int:
        """Returns the number of rows that lie before the segment's end, as that is now."""
        rows = batch.rows[: rows_before(batch.rows, self.end)]
        self._batches.append(rows)
        self.waiting_since = self.waiting_since or time.monotonic()
        # A subgraph's page skips any silence before its first event, which says nothing about what follows.
        began = rows["timestamp"].to_physical()[0] // 1_000_000 if batch.last_id and rows.height else self.position
        self.pace = max(1, batch.end - began)
        self.density = batch.rows.height / self.pace
        self.position, self.last_id = (batch.end, batch.last_id) if batch.end < self.end else (self.end, None)
        return rows.height

    def flush(self, lake: Lake, source: Source) -> int:
        """Commit what has been taken. Returns the rows added."""
        with self.lock:
            if self.waiting_since is None:
                return 0
            span, rows = Span(self.committed, self.position), pl.concat(self._batches)
            chunk = Chunk(span, rows, source.name, source.exchanges, self.last_id, self._ragged)
            added = commit(lake, chunk)
            # An unfinished second is committed again with its later rows, so no commit begins inside a second.
            self._batches = [rows.tail(chunk.tail_rows)] if chunk.tail_rows else []
            self._ragged = self._ragged and not span.seconds
            self.committed, self.waiting_since = self.position, None
            return added


class Scheduler:
    def __init__(self, spans: list[Span]) -> None:
        self._queue = deque(Segment(span) for span in spans)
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

    def deliver(self, segment: Segment, batch: Batch) -> int:
        with segment.lock, self._changed:
            self._changed.notify_all()
            return segment.take(batch)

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
        taken, busiest.end = Segment(Span(cut, busiest.end)), cut
        return taken
