"""Rows that have been fetched, on their way into a table."""

import time
from dataclasses import replace

from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.pipeline.imports.dropped_rows import backing_up
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.pipeline.run.request import Request
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit
from poly_pipeline.store.parts import rows_before
from poly_pipeline.store.table import StoredTable


class RowBuffer:
    """Holds one table's rows of one segment, from second `start` on, until they are committed."""

    def __init__(self, request: Request, event: Event, start: int) -> None:
        self._request, self.event, self.start = request, event, start
        self._found: list[Decoded] = []
        self.rows = 0
        self.skipped: list[Span] = []
        self.partial_start = False
        self._since: float | None = None

    @property
    def cells(self) -> int:
        return self.rows * len(self.event.table.columns)

    @property
    def seconds_waited(self) -> float:
        return 0 if (since := self._since) is None else time.monotonic() - since

    def keep(self, found: Decoded) -> None:
        """Hold these rows for the next commit, without making one due."""
        if found.rows.height or found.odd_logs:
            self._found.append(found)
            self.rows += found.rows.height

    def add(self, found: Decoded, skipped: Span | None) -> None:
        self.keep(found)
        self.skipped += filter(None, [skipped])
        self._since = self._since or time.monotonic()

    def commit(self, run: Run, end: int, last_id: str | None) -> int:
        """Returns the rows added."""
        if self._since is None:
            return 0
        span = Span(self.start, end)
        batch = replace(
            self._request.batch(self.event, span, self._found, self.skipped),
            last_id=last_id,
            partial_start=self.partial_start,
        )
        added = store(run, self.event, batch)
        # An unfinished second is committed again with its later rows, so no commit begins inside a second.
        tails = [_from(end, each) for each in self._found]
        self._found, self.rows, self.skipped = [], 0, []
        for tail in tails:
            self.keep(tail)
        self.start, self.partial_start, self._since = end, self.partial_start and not span.seconds, None
        return added


def store(run: Run, event: Event, batch: Batch, *, repair: bool = False, force: bool = False) -> int:
    """Returns the rows added."""
    with StoredTable(run.lake, event.table).transaction() as table:
        # Rows that were asked for before the focus last widened may fill a gap, but must replace nothing.
        scope = current if (current := run.scope(event)).focus == batch.focus else None
        added = commit(table, batch, scope, backing_up(table, force=force), repair=repair)
        run.hook.after_commit(event.table)
    return added


def _from(second: int, found: Decoded) -> Decoded:
    odd = tuple(log for log in found.odd_logs if log["second"] >= second)
    return Decoded(found.rows[rows_before(found.rows, second) :], odd)
