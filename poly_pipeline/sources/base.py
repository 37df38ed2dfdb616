"""The interface that every source offers. Fetching, commits and progress depend on nothing else of a source."""

import importlib
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Protocol

from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.settings import Settings
from poly_pipeline.sources.http import Http

# A source that cannot tell which blocks are final stays this many seconds behind its newest block.
REORG_MARGIN = 300


class Page(NamedTuple):
    """The next rows from a source, in order.

    Every second before `end` has now been read in full. If `last_id` is set, the second `end` has been read up to that
    id.
    """

    events: dict[Event, Decoded]
    end: int
    last_id: str | None = None
    skipped: Span | None = None  # the time at the page's start that was not read

    @property
    def rows(self) -> int:
        return sum(found.rows.height for found in self.events.values())


class Source(Protocol):
    """A service from which the chain's events can be read by time."""

    name: ClassVar[str]
    http: Http

    def __init__(self, settings: Settings) -> None: ...

    def head(self) -> int:
        """Return the first second that is not yet known to be final and complete."""

    def pages(self, span: Span, selection: Selection, after_id: str | None = None) -> Iterator[Page]:
        """Yield the rows of `span`, which must end at or before the head.

        `after_id` continues a partly read first second after that row. Only a subgraph is ever given one.
        """


def source_named(name: str) -> type[Source]:
    """Import the module `sources/NAME.py` and return its source class."""
    kind: type[Source] = importlib.import_module(f"poly_pipeline.sources.{name}").SOURCE
    return kind
