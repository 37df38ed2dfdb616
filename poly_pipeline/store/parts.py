"""Parts of the event tables, and the time that they hold."""

import uuid
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import polars as pl

from poly_pipeline.polymarket import exchanges as known_exchanges
from poly_pipeline.polymarket.schemas import ORDER_FILLED, SECOND, TRADES
from poly_pipeline.spans import DAY, HOUR, Span, show_day, subtract, union
from poly_pipeline.store.catalog import Catalog
from poly_pipeline.store.lake import Lake, Manifest
from poly_pipeline.store.listing import Entries
from poly_pipeline.store.parquet import Footer

FULL_ROWS = 150_000  # a part with fewer still grows
MOST_ROWS = 250_000
# The two origins whose rows are not logs: an imported row has no key, and a subgraph row's key is its id.
IMPORT, SUBGRAPH = "import", "goldsky"


class Part(NamedTuple):
    """One file: every row of the seconds `start` to `end`. Its rows lie in the UTC day of `start`.

    The range may run on over empty days. A part may also have a tail: some rows of second `end`, which is not whole.
    """

    name: str
    start: int
    end: int
    rows: int
    source: str
    exchanges: Sequence[str]
    lineage: str  # stays the same while rows are only appended
    hours: Sequence[Sequence[int]] = ()  # (first second of an hour, its rows)
    tail_rows: int = 0
    last_id: str | None = None  # a subgraph's tail is whole up to this id
    ragged_start: bool = False  # second `start` may lack rows: a poly_data cursor, or a cut between files, lay in it
    labels: str = ""  # trades only: changes when its labels do
    unlabelled: int = 0  # trades only

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def extent(self) -> Span:
        """Every second of which it may hold a row."""
        return Span(self.start, self.end + bool(self.tail_rows))

    @property
    def day(self) -> int:
        return self.start - self.start % DAY

    @property
    def version(self) -> str:
        """Equal for two parts just when the rows of the shorter begin the longer."""
        return self.lineage + self.labels

    def footer(self) -> Footer:
        return {key: value for key, value in self._asdict().items() if key != "name"}

    def held_for(self, sees: frozenset[str]) -> Span:
        """What is no hole for a source that sees these exchanges."""
        if len(self.exchanges) >= len(sees) or not sees.issuperset(self.exchanges):
            return self.span
        live_from = known_exchanges.first_live(sees.difference(self.exchanges))
        return self.span if live_from is None else Span(self.start, min(self.end, live_from))


class PartTable(Catalog):
    def parts(self) -> list[Part]:
        return _parser(self.folder).parts(self.entries())

    def rows_of(self, part: Part, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """The part as it was scanned, even if it has grown since. FileNotFoundError if it has been replaced."""
        return self.read(part.name, columns).head(part.rows)


class _Parser:
    """Makes a `Part` of each footer once."""

    def __init__(self) -> None:
        self._last: tuple[Entries, dict[str, Part], list[Part]] = ({}, {}, [])

    def parts(self, entries: Entries) -> list[Part]:
        seen, known, in_order = self._last
        if entries is not seen:
            found = {
                name: known[name] if entry is seen.get(name) else Part(name, **entry.footer)
                for name, entry in entries.items()
                if entry.footer is not None
            }
            in_order = sorted(found.values(), key=attrgetter("start", "end"))
            self._last = entries, found, in_order
        return in_order.copy()


@lru_cache(maxsize=8)
def _parser(folder: Path) -> _Parser:
    return _Parser()


def fills_table(lake: Lake) -> PartTable:
    return PartTable(lake, ORDER_FILLED.name)


def trades_table(lake: Lake) -> PartTable:
    return PartTable(lake, TRADES.name)


def settled_parts(lake: Lake) -> list[Part]:
    """The parts of order_filled between two commits: a replacement that is half done would look like a hole."""
    with lake.committing():
        return fills_table(lake).parts()


def lost_parts(table: PartTable) -> list[Part]:
    """Parts that were deleted or damaged from outside, and whose range nothing holds since."""
    present = table.scan()
    gone = [
        Part(name, **entry.footer) for name, entry in table.indexed().items() if entry.footer and name not in present
    ]
    holding = held(table.parts()) if gone else []
    return [part for part in gone if subtract(part.span, holding)]


def new_name(start: int) -> str:
    # A name is never used again for other rows: a reader that listed the files before a replacement could
    # otherwise read an old part and the new neighbour that took over its rows.
    return f"date={show_day(start)}/part-{start:010d}-{new_lineage()[:8]}.parquet"


def new_lineage() -> str:
    return uuid.uuid4().hex[:16]


def rows_by_hour(rows: pl.DataFrame) -> list[list[int]]:
    hours = rows.select(SECOND // HOUR * HOUR).to_series().rle()
    return [[run["value"], run["len"]] for run in hours]


def rows_before(rows: pl.DataFrame, second: int) -> int:
    """How many of `rows`, which are in time order, come before `second`."""
    return int(rows["timestamp"].to_physical().to_numpy().searchsorted(second * 1_000_000))


def within(rows: pl.DataFrame, span: Span) -> pl.DataFrame:
    return rows[rows_before(rows, span.start) : rows_before(rows, span.end)]


def held(parts: list[Part], sees: frozenset[str] = frozenset()) -> list[Span]:
    return union(part.held_for(sees) for part in parts)


def holes(parts: list[Part], wanted: Span, sees: frozenset[str], *, ragged_is_whole: bool = False) -> list[Span]:
    """Wanted minus held, for a source that sees these exchanges."""
    missing = subtract(wanted, held(parts, sees))
    if not ragged_is_whole:
        missing += [Span(part.start, part.start + 1) & wanted for part in parts if part.ragged_start]
    return union(missing)


def missing_spans(manifest: Manifest, parts: list[Part], wanted: Span, sees: frozenset[str]) -> list[Span]:
    """As `holes`, but a folder that began at a poly_data cursor does not want the rows before it."""
    if manifest.after_id is not None and wanted.start == manifest.start:
        parts = [part._replace(ragged_start=False) if part.start == wanted.start else part for part in parts]
    return holes(parts, wanted, sees)
