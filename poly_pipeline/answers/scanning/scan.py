"""One answer's reading of a folder: checked rows, the moment that they end at, and notes about them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

import polars as pl
import psutil

from poly_pipeline.answers.planning.caveats import caveats
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.progress import show_bytes
from poly_pipeline.base.spans import ALL_TIME, DAY, END_OF_TIME, Span, show_time
from poly_pipeline.model.catalog import BY_TIME
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.schema import TEXT, Table, during
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.key_index import may_hold
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part, in_groups
from poly_pipeline.store.soundness import require_undamaged
from poly_pipeline.store.table import StoredTable, again_if_replaced

# A result exists twice while it becomes a DataFrame, and the user needs room to work with it.
_SHARE_OF_FREE_MEMORY = 0.4
USUAL_LAG = 300  # of a table behind the fills, while a folder is being updated
_MOST_INDEXED_VALUES = 2_000  # for more, nearly every file may hold one

T = TypeVar("T")
Values = Sequence[str] | pl.Series
Where = dict[str | tuple[str, ...], Values]  # a column, or any of several, has one of these values


class _Earlier(Exception):
    """A table of the answer ends before its moment, so the answer begins again with that end."""


class Reading:
    """All that it gives is from before `moment`: the newest time that each of the answer's tables holds."""

    def __init__(self, lake: Lake, max_bytes: int | None = None, as_of: int | None = None) -> None:
        lake.require_data()
        self.lake, self.coverage, self._max_bytes, self.as_of = lake, Coverage(lake), max_bytes, as_of
        self.moment = min(as_of or END_OF_TIME, self.coverage.end_of(ORDER_FILLED) or END_OF_TIME)
        self.basis: str | None = None  # of P&L, where the answer has any
        self._notes: dict[str, Note] = {}
        self._probed: dict[Hashable, list[Part]] = {}

    @property
    def notes(self) -> list[Note]:
        return list(self._notes.values())

    def note(self, *notes: Note) -> None:
        for note in notes:
            self._notes.setdefault(note.kind, note)

    def answer(self, ask: Callable[["Reading"], T]) -> T:
        while True:
            try:
                return ask(self)
            except _Earlier:
                self._notes.clear()

    def depend_on(self, table: Table, window: Span = ALL_TIME) -> None:
        """The answer is made from this table: it can be no newer, and shares the table's caveats."""
        if why := self.coverage.why_absent(table):
            raise CannotKnow(why)
        self.coverage.require_sound(table, window)
        if table in BY_TIME:
            if (end := self.coverage.end_of(table)) is None:
                raise CannotKnow(f"The folder holds no {table.name} yet. {self.coverage.sync_for(END_OF_TIME)}")
            self.end_by(end)
            if end == self.moment < (self.coverage.end_of(ORDER_FILLED) or 0) - USUAL_LAG:
                text = f"{table.name} is behind the fills, so this is as of {show_time(end)} UTC."
                self.note(Note("lag", text, self.coverage.sync_for(END_OF_TIME), is_warning=False))
        self.note(*caveats(self.coverage, table, self.until_moment(window)))

    def end_by(self, second: int) -> None:
        if second < self.moment:
            self.moment = second
            raise _Earlier

    def until_moment(self, window: Span) -> Span:
        return window & Span(0, self.moment)

    def rows(
        self,
        table: Table,
        window: Span = ALL_TIME,
        where: Where | None = None,
        columns: Sequence[str] | None = None,
        *,
        is_optional: bool = False,
        among: list[Part] | None = None,
    ) -> pl.DataFrame:
        """The answer depends on the table, unless it can do without or has said so itself."""
        self.coverage.require_sound(table, window) if is_optional else self.depend_on(table, window)
        window = self.until_moment(window)
        stored, parts = StoredTable(self.lake, table), self.parts(table, window, where) if among is None else among
        chosen, filters = list(columns or table.schema), conditions(table, window, where)
        row_bytes = sum(80 if table.schema[name] == TEXT else 8 for name in chosen)
        limit = self._max_bytes or _SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available
        count = sum(part.rows for part in parts)
        if count * row_bytes > limit and filters:
            count = sum(
                found.item() for found in stored.gather(parts, lambda rows: rows.filter(filters).select(pl.len()))
            )
        if count * row_bytes > limit:
            raise PipelineError(
                f"That is {count:,} rows of {table.name}, about {show_bytes(count * row_bytes)} in memory, and the "
                f"limit is {show_bytes(limit)}. Ask for one market or wallet, a shorter window or fewer columns, or "
                "let DuckDB aggregate it from disk: Reader.connect() or `poly-pipeline sql`."
            )
        found = stored.gather(parts, lambda rows: rows.filter(pl.lit(True), *filters).select(chosen))
        return pl.concat([table.empty().select(chosen), *found])

    def each_part(
        self, table: Table, window: Span, where: Where | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        """For answers that need not hold all rows at once. Small parts come together."""
        window = self.until_moment(window)
        stored, filters = StoredTable(self.lake, table), conditions(table, window, where)
        for group in in_groups(self.parts(table, window, where), attrgetter("rows")):
            yield from stored.gather(
                group, lambda rows: rows.filter(pl.lit(True), *filters).select(columns or pl.all())
            )

    def scan(self, table: Table) -> pl.LazyFrame:
        """The stored files, whatever the moment."""
        stored, parts = StoredTable(self.lake, table), self.parts(table)
        require_undamaged(stored, parts)
        paths = [stored.path(part.name) for part in parts]
        if not paths:
            return table.empty().lazy()
        return pl.scan_parquet(
            paths, glob=False, hive_partitioning=False, schema=table.schema, missing_columns="insert"
        )

    def parts(self, table: Table, window: Span = ALL_TIME, where: Where | None = None) -> list[Part]:
        """Those that may hold such rows."""
        parts = [part for part in self.coverage.parts(table) if part.rows]
        if window != ALL_TIME:
            parts = [part for part in parts if not part.has_time or window.overlaps(_reach(part))]
        for columns, values in (where or {}).items():
            if not len(values):
                return []
            if set(_each(columns)) <= set(table.indexed) and len(values) <= _MOST_INDEXED_VALUES:
                asked = (table, frozenset(values), tuple(part.name for part in parts))
                if asked not in self._probed:  # a page asks for the same wallet several times
                    self._probed[asked] = may_hold(StoredTable(self.lake, table), parts, values)
                parts = self._probed[asked]
        return parts


def read(
    lake: Lake, ask: Callable[[Reading], T], max_bytes: int | None = None, as_of: int | None = None
) -> tuple[T, Reading]:
    """An answer, and the reading that tells its moment and its notes."""

    @again_if_replaced
    def attempt() -> tuple[T, Reading]:
        reading = Reading(lake, max_bytes, as_of)
        return reading.answer(ask), reading

    try:
        return attempt()
    except FileNotFoundError as error:
        raise PipelineError(f"The folder's files kept changing while they were read ({error}). Ask again.") from None


def conditions(table: Table, window: Span, where: Where | None) -> list[pl.Expr]:
    found = [during(window)] if window != ALL_TIME and "timestamp" in table.schema else []
    for columns, values in (where or {}).items():
        wanted = pl.Series(values, dtype=TEXT).implode()
        found.append(pl.any_horizontal(pl.col(name).is_in(wanted) for name in _each(columns)))
    return found


def _reach(part: Part) -> Span:
    """A day's file answers for any part of its day."""
    day = Span(part.day, part.day + DAY)
    return day & part.extent if part.is_in_row_order else day


def _each(columns: str | tuple[str, ...]) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else columns
