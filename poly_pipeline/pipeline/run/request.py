"""A request to a source, which also decides what coverage the rows of its replies may claim."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.spans import Span, intersect
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.scope import Scope


class Request(NamedTuple):
    """The logs that a source is asked for, and the scope that each event's rows then cover.

    The selection and the scopes are taken at the same time, since another run may widen the folder's focus at any
    point.
    """

    source: str
    selection: Selection
    scopes: dict[Event, Scope]

    def batch(self, event: Event, span: Span, found: list[Decoded], skipped: Iterable[Span] = ()) -> Batch:
        """Return the event's rows as a batch that covers `span`. `found` must be all that came for that span."""
        rows = pl.concat([event.table.empty(), *(each.rows for each in found)])
        scope = self.scopes[event]
        odd = tuple(log for each in found for log in each.odd_logs if span.start <= log["second"] < span.end)
        return Batch(
            span,
            rows,
            self.source,
            scope.contracts,
            odd_logs=odd,
            focus=scope.focus,
            event_version=scope.event_version,
            skipped=tuple(intersect(skipped, [span])),
        )
