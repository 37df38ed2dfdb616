"""Tables: their columns, and how values are written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from poly_pipeline.base.text import cents, dollars, percent

Row = dict[str, Any]
_MOST_COLUMNS_ON_A_PHONE = 4


class Cell(NamedTuple):
    text: str
    url: str | None = None
    tone: str = ""
    colour: str | None = None


class Column(NamedTuple):
    title: str
    name: str  # The column of the rows by which the table is sorted, and which a download has.
    cell: Callable[[Row], Cell]
    style: str = ""  # Classes in style.css.
    also_downloads: tuple[str, ...] = ()  # The other columns of the rows that its cells show.

    @property
    def minor(self) -> "Column":
        """The same column, marked so that a narrow screen leaves it out."""
        return self._replace(style=f"{self.style} minor")


@dataclass(frozen=True)
class Table:
    rows: pl.DataFrame
    columns: Sequence[Column]
    at_first: int = 10  # So many rows are shown until the reader asks for more.
    also_downloads: Sequence[str] = ()  # Further columns of the rows, which only the download has.

    @property
    def is_wide(self) -> bool:
        """True if a narrow screen has no room for its chief columns side by side, and so gives each row a card."""
        return sum("minor" not in column.style for column in self.columns) > _MOST_COLUMNS_ON_A_PHONE

    def in_order(self, order: str | None) -> pl.DataFrame:
        """Return the rows sorted by the column that `order` names. A minus before the name puts the largest first."""
        if not order or (name := order.removeprefix("-")) not in (column.name for column in self.columns):
            return self.rows
        return self.rows.sort(name, descending=name != order, nulls_last=True, maintain_order=True)

    def whole(self, order: str | None) -> pl.DataFrame:
        """Return all rows in that order, with the columns that are shown and those behind them, for a download."""
        shown = (name for each in self.columns for name in (each.name, *each.also_downloads))
        return self.in_order(order).select(list(dict.fromkeys([*shown, *self.also_downloads])))


def tone_of(amount: float | None) -> str:
    """Return the class in style.css that colours a gain or a loss."""
    if not amount or abs(amount) < 1e-6:
        return ""
    return "up" if amount > 0 else "down"


def text(title: str, name: str, style: str = "") -> Column:
    """Return a column that shows its values as they are."""
    return Column(title, name, lambda row: Cell(row[name] or ""), style)


def number(title: str, name: str, show: Callable[[float], str] = "{:z,.2f}".format, *, is_gain: bool = False) -> Column:
    """Return a column of numbers, each written by `show`. A missing one is left blank."""

    def cell(row: Row) -> Cell:
        if row[name] is None:
            return Cell("")
        return Cell(show(row[name]), tone=tone_of(row[name]) if is_gain else "")

    return Column(title, name, cell, "number")


def count(title: str, name: str) -> Column:
    """Return a column of whole numbers, with commas between the thousands."""
    return number(title, name, "{:z,.0f}".format)


def share(title: str, name: str) -> Column:
    """Return a column of fractions, shown as whole percentages."""
    return number(title, name, "{:.0%}".format)


def price(title: str, name: str) -> Column:
    """Return a column of prices, shown in cents."""
    return number(title, name, cents)


def money(title: str, name: str) -> Column:
    """Return a column of dollars."""
    return number(title, name, dollars)


def gain(title: str, name: str) -> Column:
    """Return a column of dollars, coloured by their sign."""
    return Column(title, name, lambda row: Cell(dollars(row[name]), tone=tone_of(row[name])), "number")


def rate_of_return(name: str, decimals: int) -> Column:
    """Return a column of percentages, coloured by their sign."""
    return number("Return", name, partial(percent, decimals=decimals), is_gain=True)


def time(title: str, name: str) -> Column:
    """Return a column of times, to the minute."""
    return Column(title, name, lambda row: Cell(f"{row[name]:%Y-%m-%d %H:%M}" if row[name] else ""), "time")


def _transaction(row: Row) -> Cell:
    found = row["transaction_hash"]
    return Cell(f"{found[:8]}…", f"https://polygonscan.com/tx/{found}") if found else Cell("")


TIME = time("Time", "timestamp")
TRANSACTION = Column("Transaction", "transaction_hash", _transaction).minor
OUTCOME = text("Outcome", "outcome", "name")
MOVE = number("Move", "move", lambda move: f"+{cents(move)}" if round(move, 3) > 0 else cents(move), is_gain=True)
