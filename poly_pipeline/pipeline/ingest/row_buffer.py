"""Buffering fetched rows, and committing them to their table."""

import time
from dataclasses import replace

from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.pipeline.imports.dropped_rows import back_up_dropped_rows
from poly_pipeline.pipeline.run.request import Request
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit
from poly_pipeline.store.parts import rows_before
from poly_pipeline.store.table import StoredTable


class RowBuffer:
    """The rows that one segment has fetched for one table and not yet committed, from second `start` on."""

    def __init__(self, request: Request, event: Event, start: int) -> None:
        self._request = request
        self.event = event
        self.start = start
        self._found: list[Decoded] = []
        self.rows = 0
        self.skipped: list[Span] = []
        self.partial_start = False
        self._waiting_since: float | None = None

    @property
    def cells(self) -> int:
        """The number of buffered values, which is a measure of their memory."""
        return self.rows * len(self.event.table.columns)

    @property
    def seconds_waited(self) -> float:
        """The age in seconds of the oldest page that is not committed, or 0 if there is none."""
        since = self._waiting_since  # This is read only once, since another thread may commit meanwhile.
        return 0 if since is None else time.monotonic() - since

    def keep(self, found: Decoded) -> None:
        """Hold these rows for the next commit, without making one due."""
        if found.rows.height or found.odd_logs:
            self._found.append(found)
            self.rows += found.rows.height

    def add(self, found: Decoded, skipped: Span | None) -> None:
        """Buffer one page's rows and the time that it skipped. Even an empty page makes a commit due in time."""
        self.keep(found)
        if skipped is not None:
            self.skipped.append(skipped)
        self._waiting_since = self._waiting_since or time.monotonic()

    def commit(self, run: Run, end: int, last_id: str | None) -> int:
        """Commit the buffered rows as covering the time up to `end`, and return the number of rows added."""
        if self._waiting_since is None:
            return 0
        span = Span(self.start, end)
        batch = replace(
            self._request.batch(self.event, span, self._found, self.skipped),
            last_id=last_id,
            partial_start=self.partial_start,
        )
        added = store(run, self.event, batch)
        # An unfinished second is committed again with its later rows, so no commit begins inside a second.
        tails = [_rows_from(end, each) for each in self._found]
        self._found = []
        self.rows = 0
        self.skipped = []
        for tail in tails:
            self.keep(tail)
        self.start = end
        self.partial_start = self.partial_start and not span.seconds
        self._waiting_since = None
        return added


def store(run: Run, event: Event, batch: Batch, *, repair: bool = False, force: bool = False) -> int:
    """Commit a batch to the event's table, and return the number of rows added.

    With `repair`, the batch also replaces time that is held already. With `force`, it may do so even if that drops rows
    which came from the chain.
    """
    with StoredTable(run.lake, event.table).transaction() as table:
        # Rows that were asked for before the focus last widened may fill a gap, but must replace nothing.
        current = run.scope(event)
        scope = current if current.focus == batch.focus else None
        added = commit(table, batch, scope, back_up_dropped_rows(table, force=force), repair=repair)
        run.hook.after_commit(event.table)
    return added


def _rows_from(second: int, found: Decoded) -> Decoded:
    """Return the rows and the odd logs from `second` on."""
    odd = tuple(log for log in found.odd_logs if log["second"] >= second)
    return Decoded(found.rows[rows_before(found.rows, second) :], odd)
