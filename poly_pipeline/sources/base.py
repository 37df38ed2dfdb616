"""What every source offers. Segments, commits and progress are built on this alone."""

import importlib
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Protocol

from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.settings import Settings
from poly_pipeline.sources.http import Http

# How far a source with no mark of finality stays behind its newest block.
REORG_MARGIN = 300


class Page(NamedTuple):
    """The next rows, in order. Every second before `end` is now whole; second `end` is up to `last_id`, if set."""

    events: dict[Event, Decoded]
    end: int
    last_id: str | None = None
    skipped: Span | None = None  # the time at its beginning that was not read

    @property
    def rows(self) -> int:
        return sum(found.rows.height for found in self.events.values())


class Source(Protocol):
    name: ClassVar[str]
    http: Http

    def __init__(self, settings: Settings) -> None: ...

    def head(self) -> int:
        """The first second that is not yet known to be final and whole."""

    def pages(self, span: Span, selection: Selection, after_id: str | None = None) -> Iterator[Page]:
        """The rows of `span`, which ends at or before the head. Only a subgraph is ever given `after_id`."""


def source_named(name: str) -> type[Source]:
    kind: type[Source] = importlib.import_module(f"poly_pipeline.sources.{name}").SOURCE
    return kind
