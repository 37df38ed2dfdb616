"""The `Hole`: a range of time that is to be fetched."""

from bisect import bisect_left
from typing import NamedTuple

from poly_pipeline.base.spans import Span
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.events.event import Event


class Hole(NamedTuple):
    """A range of time that all these tables lack.

    It is passed between Dagster's steps, so it holds the tables' names.
    """

    span: Span
    tables: tuple[str, ...]
    # If an index guides the hole, only these seconds are read, in order. With None, every block is scanned.
    moments: tuple[int, ...] | None = None

    @property
    def events(self) -> tuple[Event, ...]:
        return tuple(event for event in EVENTS if event.name in self.tables)

    def within(self, span: Span) -> "Hole":
        """Return a hole of the same tables for `span`, with the moments that lie in it."""
        if self.moments is None:
            return Hole(span, self.tables)
        first = bisect_left(self.moments, span.start)
        end = bisect_left(self.moments, span.end)
        return Hole(span, self.tables, self.moments[first:end])
