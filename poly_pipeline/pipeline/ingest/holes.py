"""A hole: time that is to be fetched."""

from bisect import bisect_left
from typing import NamedTuple

from poly_pipeline.base.spans import Span
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.events.event import Event


class Hole(NamedTuple):
    """Time that all these tables lack. It passes between Dagster's steps, so it holds names."""

    span: Span
    tables: tuple[str, ...]
    moments: tuple[int, ...] | None = None  # the seconds to read, in order, where an index guides; else all

    @property
    def events(self) -> tuple[Event, ...]:
        return tuple(event for event in EVENTS if event.name in self.tables)

    def within(self, span: Span) -> "Hole":
        if self.moments is None:
            return Hole(span, self.tables)
        return Hole(span, self.tables, self.moments[slice(*(bisect_left(self.moments, edge) for edge in span))])
