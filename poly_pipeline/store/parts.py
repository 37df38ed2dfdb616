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

FULL_ROWS = 150_000  # new rows are still appended to a part with fewer
MOST_ROWS = 250_000
# Small files are handled in groups, each with at most this many files and rows.
GROUP_FILES, GROUP_ROWS = 100, 50_000
LOOKED_UP = "looked-up"  # the focus of a part that holds only some rows which the folder needed

_NOTHING: Mapping[str, Any] = MappingProxyType({})

_KEY_OF_FIELD = {"recipe_version": "recipe", "build_id": "edition", "format_version": "format"}  # where the two differ
_FIELD_OF_KEY = {key: name for name, key in _KEY_OF_FIELD.items()}
T = TypeVar("T")


class Part(NamedTuple):
    """The footer of one file, which holds every row of the seconds from `start` up to `end`.

    The rows all lie in the UTC day of `start`, but the range may run on over days with no rows. A part may also have a
    tail: some, but not all, of the rows of second `end`.
    """

    name: str
    rows: int = 0
    start: int = 0
    end: int = 0
    source: str = ""
    contracts: Sequence[str] = ()
    focus: str = ""  # the focus members whose rows it holds, separated by commas; empty for everyone's rows
    event_version: int = 1  # the version of the event's definition with which its logs were decoded
    lineage: str = ""  # a random id, which stays the same while rows are only appended
    hours: Sequence[Sequence[int]] = ()  # (first second of an hour, its rows)
    tail_rows: int = 0
    last_id: str | None = None  # a subgraph's tail is whole up to this id
    partial_start: bool = False  # second `start` may lack rows: a file or a poly_data cursor began in it
    odd_logs: Sequence[Mapping[str, Any]] = ()  # raw logs of this time that do not fit the table's columns
    # Time that was not read, because an index or an imported file showed nothing in it.
    skipped: Sequence[Sequence[int]] = ()
    # The next fields describe a derived table's file.
    recipe_version: int = 0
    build_id: str = ""  # a random id, which changes when the rows are made again and come out differently
    inputs: str = ""  # the ids of the input parts that it was made from
    gaps: Sequence[Sequence[int]] = ()  # time within its range that a required input lacked
    lacks: Mapping[str, Sequence[Sequence[int]]] = _NOTHING  # the same for each optional input
    notes: Mapping[str, Any] = _NOTHING
    format_version: int = PART_FORMAT

    @staticmethod
    def of(name: str, footer: Footer) -> "Part":
        """Return the part that a stored footer of any format describes."""
        current = translate_footer(footer)
        return Part(name, **{_FIELD_OF_KEY.get(key, key): value for key, value in current.items()})

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def extent(self) -> Span:
        """The seconds of which it may hold a row: its span, and the second of its tail."""
        return Span(self.start, self.end + bool(self.tail_rows))

    @property
    def has_time(self) -> bool:
        """True if the part covers a range of time, which a bucket of markets does not."""
        return self.end > 0

    @property
    def is_in_row_order(self) -> bool:
        """True if the rows are in time order and are only ever appended to.

        This holds for events, and for the tables that are derived from them part by part.
        """
        return bool(self.source)

    @property
    def kind(self) -> tuple[str, frozenset[str], str, int]:
        """The source, contracts, focus and event version. Only rows of one kind can share a file."""
        return self.source, frozenset(self.contracts), self.focus, self.event_version

    @property
    def day(self) -> int:
        return midnight(self.start)

    @property
    def rows_id(self) -> str:
        """An id that stays the same while rows are only appended to the part, and changes when they are replaced.

        So two versions of a part that share it have the same rows in every second that both hold whole.
        """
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
        """Return the footer to store, which leaves out the name and every empty field."""
        fields = zip(self._fields[1:], self[1:], strict=True)
        return {_KEY_OF_FIELD.get(name, name): value for name, value in fields if value}


class Parts(list[Part]):
    """A table's parts in time order. Never change the list, since values computed from it are cached."""

    def __init__(self, parts: Iterable[Part] = (), files: Sequence[tuple[int, int]] = ()) -> None:
        """Take the parts, and in `files` the size and modification time of each."""
        super().__init__(parts)
        self.sizes_and_times = files

    @cached_property
    def stretches(self) -> list[Part]:
        """The same coverage in fewer parts: each run of adjacent, alike parts is merged into one."""
        ends: list[list[Part]] = []
        for part in self:
            if ends and _continues(ends[-1][1], part):
                ends[-1][1] = part
            else:
                ends.append([part, part])
        return [first._replace(end=last.end, tail_rows=last.tail_rows) for first, last in ends]

    def state_before(self, second: int) -> object:
        """Return a value that changes whenever anything that the parts hold before `second` changes.

        A part that runs on past `second` may grow without changing it.
        """
        count = bisect_left(self, second, key=attrgetter("start"))
        if count and (last := self[count - 1]).end > second:
            return (
                hash(tuple(self.sizes_and_times[: count - 1])),
                last.start,
                last.rows_id,
                last.rows > 0,
                last.partial_start,
            )
        return hash(tuple(self.sizes_and_times[:count]))


def _continues(earlier: Part, part: Part) -> bool:
    """Return whether `part` follows `earlier` directly and covers the same things, so that the two count as one."""
    return (
        earlier.end == part.start
        and earlier.contracts == part.contracts
        and earlier.focus == part.focus
        and earlier.event_version == part.event_version
        and not (earlier.tail_rows or earlier.gaps or part.gaps or part.partial_start)
    )


def new_name(start: int) -> str:
    """Return a file name, relative to the table, for a new part that begins at `start`."""
    # A name is never used again for other rows: a reader that listed the files before a replacement could
    # otherwise read an old part and the new neighbour that took over its rows.
    return f"date={show_day(start)}/part-{start:010d}-{new_lineage()[:8]}.parquet"


def new_lineage() -> str:
    return uuid.uuid4().hex[:16]


def in_groups(files: Iterable[T], rows: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield the files in order, with small neighbours grouped together and each large file alone."""
    group: list[T] = []
    total = 0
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
    """Return [first second, number of rows] for each hour that has rows. The rows must be in time order."""
    seconds = seconds_of(rows)
    hours = range(int(seconds[0]) // HOUR * HOUR, int(seconds[-1]) + HOUR + 1, HOUR) if len(seconds) else range(0)
    edges = pairwise(seconds.searchsorted(hours).tolist())
    return [[hour, end - first] for hour, (first, end) in zip(hours, edges, strict=False) if end > first]


def seconds_of(rows: pl.DataFrame) -> "NDArray[int64]":
    """Return each row's timestamp in Unix seconds.

    It uses numpy, since the overhead of a call to polars is more than a small part's rows cost.
    """
    microseconds: NDArray[int64] = rows["timestamp"].to_numpy().view("int64")
    return microseconds // 1_000_000


def rows_before(rows: pl.DataFrame, second: int) -> int:
    """Return how many of `rows`, which are in time order, come before `second`."""
    return int(rows["timestamp"].to_numpy().view("int64").searchsorted(second * 1_000_000))


def within(rows: pl.DataFrame, span: Span) -> pl.DataFrame:
    """Return the slice of `rows`, which are in time order, that lies in `span`."""
    return rows[rows_before(rows, span.start) : rows_before(rows, span.end)]
