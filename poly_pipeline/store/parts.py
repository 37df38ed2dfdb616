"""A part: one file of a table, as its footer describes it."""

import uuid
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import polars as pl

from poly_pipeline.base.spans import HOUR, Span, midnight, show_day
from poly_pipeline.store.formats import PART_FORMAT, shortcomings_of, translate_footer
from poly_pipeline.store.parquet import Footer

if TYPE_CHECKING:
    from numpy import int64
    from numpy.typing import NDArray

FULL_ROWS = 150_000  # a part with fewer still grows
MOST_ROWS = 250_000
# Small files are handled together, up to so many and so many rows.
GROUP_FILES, GROUP_ROWS = 100, 50_000
LOOKED_UP = "looked-up"  # the focus of a part that holds only some rows which the folder needed

_NOTHING: Mapping[str, Any] = MappingProxyType({})

_KEY_OF_FIELD = {"recipe_version": "recipe", "build_id": "edition", "format_version": "format"}  # in a footer
_FIELD_OF_KEY = {key: name for name, key in _KEY_OF_FIELD.items()}
T = TypeVar("T")


class Part(NamedTuple):
    """Every row of the seconds `start` to `end`. Its rows lie in the UTC day of `start`.

    The range may run on over empty days. A part may also have a tail: some rows of second `end`, which is not whole.
    """

    name: str
    rows: int = 0
    start: int = 0
    end: int = 0
    source: str = ""
    contracts: Sequence[str] = ()
    focus: str = ""  # whose rows it holds, with commas between; empty for everyone's
    event_version: int = 1  # of the event's definition when its logs were decoded
    lineage: str = ""  # a random id, which stays the same while rows are only appended
    hours: Sequence[Sequence[int]] = ()  # (first second of an hour, its rows)
    tail_rows: int = 0
    last_id: str | None = None  # a subgraph's tail is whole up to this id
    partial_start: bool = False  # second `start` may lack rows: a file or a poly_data cursor began in it
    odd_logs: Sequence[Mapping[str, Any]] = ()  # logs of this time that the table cannot take, whole
    skipped: Sequence[Sequence[int]] = ()  # time that is held only on the word of an index, or of a silent file
    # These describe a derived table's file.
    recipe_version: int = 0
    build_id: str = ""  # a random id, which changes when the rows are made again and come out differently
    inputs: str = ""  # what it was made from
    gaps: Sequence[Sequence[int]] = ()  # time within its range that a required input lacked
    lacks: Mapping[str, Sequence[Sequence[int]]] = _NOTHING  # the same for each optional input
    notes: Mapping[str, Any] = _NOTHING
    format_version: int = PART_FORMAT

    @staticmethod
    def of(name: str, footer: Footer) -> "Part":
        current = translate_footer(footer)
        return Part(name, **{_FIELD_OF_KEY.get(key, key): value for key, value in current.items()})

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def extent(self) -> Span:
        """Every second of which it may hold a row."""
        return Span(self.start, self.end + bool(self.tail_rows))

    @property
    def has_time(self) -> bool:
        """False for a bucket of markets."""
        return self.end > 0

    @property
    def is_in_row_order(self) -> bool:
        """True for events, and what is derived from them part by part: rows are in time order, and only appended."""
        return bool(self.source)

    @property
    def kind(self) -> tuple[str, frozenset[str], str, int]:
        """Only rows of one kind can share a file."""
        return self.source, frozenset(self.contracts), self.focus, self.event_version

    @property
    def day(self) -> int:
        return midnight(self.start)

    @property
    def rows_id(self) -> str:
        """Two parts with the same id have the same rows in every second that both hold whole."""
        return self.lineage + self.build_id

    @property
    def has_unchecked_footer(self) -> bool:
        """True if no checksum covers the footer, so that damage to it can go unnoticed."""
        return shortcomings_of(self.format_version).has_unchecked_footer

    @property
    def may_lack_columns(self) -> bool:
        """True if the file may lack some of today's columns, whatever version of its table the footer gives."""
        return shortcomings_of(self.format_version).may_lack_columns

    @property
    def claims_whole_days(self) -> bool:
        """True if, in a daily table, the footer gives a whole day even where the file holds only some of it."""
        return shortcomings_of(self.format_version).claims_whole_days

    @property
    def ignores_refunds(self) -> bool:
        """True if the file's fees are as they were logged, with no refund subtracted and none flagged as missing."""
        return shortcomings_of(self.format_version).ignores_refunds

    def footer(self) -> Footer:
        fields = zip(self._fields[1:], self[1:], strict=True)
        return {_KEY_OF_FIELD.get(name, name): value for name, value in fields if value}


class Parts(list[Part]):
    """A table's parts in time order. What is worked out from all of them is kept, so it is never changed."""

    def __init__(self, parts: Iterable[Part] = (), files: Sequence[tuple[int, int]] = ()) -> None:
        """`files` has each one's size and time."""
        super().__init__(parts)
        self._files = files

    @cached_property
    def stretches(self) -> list[Part]:
        """They hold the same time, but neighbours that are alike are one."""
        ends: list[list[Part]] = []
        for part in self:
            if ends and _runs_on(ends[-1][1], part):
                ends[-1][1] = part
            else:
                ends.append([part, part])
        return [first._replace(end=last.end, tail_rows=last.tail_rows) for first, last in ends]

    def state_before(self, second: int) -> object:
        """Changes with anything that they hold before then. A part that runs on past it may grow."""
        count = bisect_left(self, second, key=attrgetter("start"))
        if count and (last := self[count - 1]).end > second:
            return hash(tuple(self._files[: count - 1])), last.start, last.rows_id, last.rows > 0, last.partial_start
        return hash(tuple(self._files[:count]))


def _runs_on(earlier: Part, part: Part) -> bool:
    return (
        earlier.end == part.start
        and earlier.contracts == part.contracts
        and earlier.focus == part.focus
        and earlier.event_version == part.event_version
        and not (earlier.tail_rows or earlier.gaps or part.gaps or part.partial_start)
    )


def new_name(start: int) -> str:
    # A name is never used again for other rows: a reader that listed the files before a replacement could
    # otherwise read an old part and the new neighbour that took over its rows.
    return f"date={show_day(start)}/part-{start:010d}-{new_lineage()[:8]}.parquet"


def new_lineage() -> str:
    return uuid.uuid4().hex[:16]


def in_groups(files: Iterable[T], rows: Callable[[T], int]) -> Iterator[list[T]]:
    """Neighbours that are small together. A large one is alone."""
    group, total = list[T](), 0
    for file in files:
        size = rows(file)
        if group and (len(group) == GROUP_FILES or total + size > GROUP_ROWS):
            yield group
            group, total = [], 0
        group.append(file)
        total += size
    if group:
        yield group


def rows_by_hour(rows: pl.DataFrame) -> list[list[int]]:
    seconds = seconds_of(rows)
    hours = range(int(seconds[0]) // HOUR * HOUR, int(seconds[-1]) + HOUR + 1, HOUR) if len(seconds) else range(0)
    edges = pairwise(seconds.searchsorted(hours).tolist())
    return [[hour, end - first] for hour, (first, end) in zip(hours, edges, strict=False) if end > first]


def seconds_of(rows: pl.DataFrame) -> "NDArray[int64]":
    """Through numpy, since each call to polars costs more than a small part's rows do."""
    microseconds: NDArray[int64] = rows["timestamp"].to_numpy().view("int64")
    return microseconds // 1_000_000


def rows_before(rows: pl.DataFrame, second: int) -> int:
    """How many of `rows`, which are in time order, come before `second`."""
    return int(rows["timestamp"].to_numpy().view("int64").searchsorted(second * 1_000_000))


def within(rows: pl.DataFrame, span: Span) -> pl.DataFrame:
    return rows[rows_before(rows, span.start) : rows_before(rows, span.end)]
