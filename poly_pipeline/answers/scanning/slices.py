"""A description of which rows of a table are wanted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from poly_pipeline.base.spans import ALL_TIME, Span
from poly_pipeline.model.catalog import RECIPE_OF
from poly_pipeline.model.schema import SECOND, TEXT, Table, during

# A row must have one of the values in the named column. Where several columns are named, any of them will do.
Where = dict[str | tuple[str, ...], Sequence[str] | pl.Series]


@dataclass(frozen=True)
class Slice:
    """The rows of one table that lie in a window and meet some conditions."""

    table: Table
    window: Span = ALL_TIME
    where: Where = field(default_factory=dict)
    split_at: Collection[int] = ()  # In a summed table, no row may sum time from both sides of one of these seconds.
    days: Collection[int] | None = None  # Only the UTC days that begin at these seconds are read.
    seconds: Collection[int] | None = None  # Only rows of just these seconds are wanted. It is not for a summed table.

    def filters(self) -> list[pl.Expr]:
        """Return the window and the conditions as polars expressions."""
        found = where_filters(self.where)
        if self.window != ALL_TIME and "timestamp" in self.table.schema:
            found.insert(0, during(self.window))
        if self.seconds is not None:
            found.insert(0, SECOND.is_in(self.seconds))
        return found


def where_filters(where: Where) -> list[pl.Expr]:
    """Return one polars expression for each condition."""
    found = []
    for columns, values in where.items():
        wanted = pl.Series(values, dtype=TEXT).implode()
        found.append(pl.any_horizontal(pl.col(name).is_in(wanted) for name in column_names(columns)))
    return found


def column_names(columns: str | tuple[str, ...]) -> tuple[str, ...]:
    """Return the columns that one key of a `Where` names."""
    return (columns,) if isinstance(columns, str) else columns


def is_summed(table: Table) -> bool:
    """Return whether each row of the table sums up a day or a minute, and so cannot simply be filtered by time."""
    return table in RECIPE_OF and RECIPE_OF[table].by_day is not None
