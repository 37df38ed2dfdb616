"""Choosing the files that may hold a slice, and reading their rows with polars, as they are stored."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter

import polars as pl
import psutil

from poly_pipeline.answers.scanning.slices import Slice, column_names
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import show_bytes
from poly_pipeline.base.spans import ALL_TIME, DAY, Span
from poly_pipeline.model.carried_tables import CARRIED
from poly_pipeline.model.schema import TEXT
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.key_index import may_hold
from poly_pipeline.store.parts import Part, in_groups
from poly_pipeline.store.soundness import require_undamaged
from poly_pipeline.store.table import StoredTable

# A result exists twice while it becomes a DataFrame, and the user needs room to work with it.
_SHARE_OF_FREE_MEMORY = 0.4
_MOST_INDEXED_VALUES = 2_000  # With more values than this, nearly every file may hold one.
_BYTES_OF_TEXT, _BYTES_OF_A_NUMBER = 80, 8
_MANY_ROWS = 500_000  # Checking the files of so many takes long enough that later commands should remember it.

# An expression is worked out as the files are read. Turning long texts into numbers there saves time and memory.
Columns = Sequence[str | pl.Expr]
Query = Callable[[pl.LazyFrame], pl.LazyFrame]


class TooLarge(PipelineError):
    """A result would take more memory than the limit allows."""

    def __init__(self, size: str, limit: float) -> None:
        super().__init__(
            f"That is {size} in memory, and the limit is {show_bytes(limit)}. Ask for one market or wallet, a shorter "
            "window or fewer columns, or let DuckDB aggregate it from disk: Reader.connect() or `poly-pipeline sql`."
        )


class StoredRows:
    """Reads the files of one listing of a folder. Each file's checksum is compared as it is opened."""

    def __init__(self, coverage: Coverage, max_bytes: int | None) -> None:
        self.coverage = coverage
        self._max_bytes = max_bytes
        self._probed: dict[Hashable, list[Part]] = {}

    def memory_limit(self) -> float:
        """Return the most bytes that a result may take."""
        return self._max_bytes or _SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available

    def parts(self, wanted: Slice) -> list[Part]:
        """Return the parts that may hold rows of the slice, judged by their times and their key filters."""
        self.coverage.require_sound(wanted.table, wanted.window)
        parts = [part for part in self.coverage.parts(wanted.table) if part.rows]
        if wanted.window != ALL_TIME:
            parts = [part for part in parts if not part.has_time or wanted.window.overlaps(_time_of_rows(part))]
        if wanted.table in CARRIED:  # Such a day cannot be cut, and must not show what came after the window.
            parts = [part for part in parts if part.end <= wanted.window.end]
        if wanted.days is not None:
            parts = [part for part in parts if part.day in wanted.days]
        if wanted.seconds is not None:
            seconds = sorted(wanted.seconds)
            parts = [part for part in parts if bisect_left(seconds, part.start) < bisect_left(seconds, part.extent.end)]
        for columns, values in wanted.where.items():
            if not len(values):
                return []
            if set(column_names(columns)) <= set(wanted.table.indexed) and len(values) <= _MOST_INDEXED_VALUES:
                # A report asks about the same wallet or market several times.
                probe = (wanted.table, frozenset(values), tuple(part.name for part in parts))
                if probe not in self._probed:
                    self._probed[probe] = may_hold(StoredTable(self.coverage.lake, wanted.table), parts, values)
                parts = self._probed[probe]
        return parts

    def read(self, wanted: Slice, columns: Columns | None = None) -> pl.DataFrame:
        """Return the stored rows of the slice. Raise TooLarge if they would not fit in memory."""
        chosen = list(columns or wanted.table.schema)
        found = [wanted.table.empty().select(chosen)]
        row_bytes, limit = bytes_of_a_row(kind == TEXT for kind in found[0].dtypes), self.memory_limit()
        most_rows = int(limit // row_bytes)
        # Rows of a time are counted quickly. Those of a wallet or a market take as long to count as to read.
        if not wanted.where and sum(part.rows for part in self.parts(wanted)) > most_rows:
            count = sum(counted.item() for counted in self.gather(wanted, lambda rows: rows.select(pl.len())))
            if count > most_rows:
                raise TooLarge(f"{count:,} rows of {wanted.table.name}, about {show_bytes(count * row_bytes)}", limit)
        for some in self.gather(wanted, lambda rows: rows.select(chosen)):
            found.append(some)
            if sum(map(len, found)) > most_rows:
                raise TooLarge(f"more rows of {wanted.table.name} than fit", limit)
        return pl.concat(found)

    def read_in_batches(self, wanted: Slice, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """Yield the stored rows of the slice in time order, about one full part at a time."""
        names = list(columns or wanted.table.schema)
        for group in in_groups(self.parts(wanted), attrgetter("rows")):
            yield from self._gather(wanted, group, lambda rows: rows.select(names))

    def gather(self, wanted: Slice, query: Query) -> Iterator[pl.DataFrame]:
        """Yield the query's result on the stored rows of the slice, for a few files at a time."""
        return self._gather(wanted, self.parts(wanted), query)

    def _gather(self, wanted: Slice, parts: Sequence[Part], query: Query) -> Iterator[pl.DataFrame]:
        stored, filters = StoredTable(self.coverage.lake, wanted.table), wanted.filters()
        if sum(part.rows for part in parts) > _MANY_ROWS:
            require_undamaged(stored, parts)
        return stored.gather(parts, lambda rows: query(rows.filter(pl.lit(True), *filters)))


def bytes_of_a_row(is_text_by_column: Iterable[bool]) -> int:
    """Return about how much memory a row takes, given which of its columns are text."""
    return sum(_BYTES_OF_TEXT if is_text else _BYTES_OF_A_NUMBER for is_text in is_text_by_column)


def _time_of_rows(part: Part) -> Span:
    """Return the time in which the part's rows lie. A row of a summed table stands for any time of its day."""
    day = Span(part.day, part.day + DAY)
    return day & part.extent if part.is_in_row_order else day
