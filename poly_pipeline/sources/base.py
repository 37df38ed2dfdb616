"""What every source of fills offers. Segments, commits and progress are built on this alone."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import polars as pl

from poly_pipeline.sources.http import Http
from poly_pipeline.spans import Span

# How far a source with no mark of finality stays behind its newest block.
REORG_MARGIN = 300


class Batch(NamedTuple):
    """The next rows, in order. Every second before `end` is now whole; second `end` is up to `last_id`, if set."""

    rows: pl.DataFrame
    end: int
    last_id: str | None = None


class Source(Protocol):
    name: str
    exchanges: frozenset[str]
    http: Http

    def head(self) -> int:
        """The first second that is not yet known to be final and whole."""

    def batches(self, span: Span, after_id: str | None = None) -> Iterator[Batch]:
        """The rows of `span`, which ends at or before the head. Only a subgraph is ever given `after_id`."""
