"""Tables: their columns, and how values are written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from poly_pipeline.base.text import dollars

Row = dict[str, Any]


class Cell(NamedTuple):
    text: str
    url: str | None = None
    tone: str = ""
    colour: str | None = None


class Column(NamedTuple):
    title: str
    name: str  # in the rows. It is what the table is sorted by, and what a download has.
    cell: Callable[[Row], Cell]
    style: str = ""  # classes in style.css

    @property
    def minor(self) -> "Column":
        """A narrow screen leaves it out."""
        return self._replace(style=f"{self.style} minor")


@dataclass(frozen=True)
class Table:
    rows: pl.DataFrame
    columns: Sequence[Column]
    at_first: int = 10  # rows shown

    def in_order(self, order: str | None) -> pl.DataFrame:
        """By the column of that name, and from the top down with a minus before it."""
        if not order or (name := order.removeprefix("-")) not in (column.name for column in self.columns):
            return self.rows
        return self.rows.sort(name, descending=name != order, nulls_last=True, maintain_order=True)

    def whole(self, order: str | None) -> pl.DataFrame:
        return self.in_order(order).select(column.name for column in self.columns)


def cents(price: float | None) -> str:
    return "" if price is None else f"{100 * price:.1f}".removesuffix(".0") + "¢"


def tone_of(amount: float | None) -> str:
    return "" if not amount or abs(amount) < 1e-6 else "up" if amount > 0 else "down"


def text(title: str, name: str, style: str = "") -> Column:
    return Column(title, name, lambda row: Cell(row[name] or ""), style)


def number(title: str, name: str, show: Callable[[float], str] = "{:,.2f}".format, *, is_gain: bool = False) -> Column:
    def cell(row: Row) -> Cell:
        return Cell("") if row[name] is None else Cell(show(row[name]), tone=tone_of(row[name]) * is_gain)

    return Column(title, name, cell, "number")


def count(title: str, name: str) -> Column:
    return number(title, name, "{:,.0f}".format)


def price(title: str, name: str) -> Column:
    return number(title, name, cents)


def money(title: str, name: str) -> Column:
    return number(title, name, dollars)


def gain(title: str, name: str) -> Column:
    return Column(title, name, lambda row: Cell(dollars(row[name]), tone=tone_of(row[name])), "number")


def _transaction(row: Row) -> Cell:
    found = row["transaction_hash"]
    return Cell(f"{found[:8]}…", f"https://polygonscan.com/tx/{found}") if found else Cell("")


TIME = Column("Time", "timestamp", lambda row: Cell(f"{row['timestamp']:%Y-%m-%d %H:%M}"), "time")
TRANSACTION = Column("Transaction", "transaction_hash", _transaction).minor
OUTCOME = text("Outcome", "outcome", "name")
MOVE = number("Move", "move", lambda move: "+" * (move > 0) + cents(move), is_gain=True)
