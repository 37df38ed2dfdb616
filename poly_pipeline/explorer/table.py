"""Tables whose markets and wallets are links, each with a download."""

from collections.abc import Callable
from html import escape
from typing import Any, NamedTuple

import polars as pl
import streamlit as st

from poly_pipeline.answers.spreadsheets import as_csv
from poly_pipeline.answers.summaries import state
from poly_pipeline.explorer.markup import Html, as_html, link, show_message, wallet_link
from poly_pipeline.text import dollars

_MOST_SHOWN = 100

Row = dict[str, Any]


class Column(NamedTuple):
    title: str
    cell: Callable[[Row], object]
    style: str = ""  # a class in style.css


def text(title: str, name: str) -> Column:
    return Column(title, lambda row: row[name])


def number(title: str, name: str, form: str = ",.2f") -> Column:
    return Column(title, lambda row: None if row[name] is None else format(row[name], form), "number")


def price(title: str, name: str) -> Column:
    return number(title, name, ".3f")


def money(title: str, name: str) -> Column:
    return Column(title, lambda row: dollars(row[name]), "number")


def gain(title: str, name: str, show: Callable[[float], str] = dollars) -> Column:
    def cell(row: Row) -> object:
        if (amount := row[name]) is None:
            return "unknown"
        return Html(f'<span class="{"up" if amount > 0 else "down" if amount < 0 else ""}">{show(amount)}</span>')

    return Column(title, cell, "number")


def _market(row: Row) -> object:
    if row["market_id"] is None:
        return "unknown market"
    return link(row["question"] or row["market_id"], "market", id=row["market_id"])


def _event(row: Row) -> object:
    title = row["event_title"] or row["event_slug"]
    is_telling = row["event_id"] and title not in (None, row["question"])  # a lone market's event only repeats it
    return link(title, "event", id=row["event_id"]) if is_telling else None


MARKET = Column("Market", _market, "words")
EVENT = Column("Event", _event, "name")
WALLET = Column("Wallet", lambda row: wallet_link(row["wallet"]))
TIME = Column("Time", lambda row: f"{row['timestamp']:%Y-%m-%d %H:%M}")
OUTCOME = text("Outcome", "outcome")
STATE = Column("State", state)
MOVE = gain("Move", "move", "{:+.3f}".format)
SHORT_MARKET = Column(
    "Market", lambda row: _market(row | {"question": row["group_item_title"] or row["question"]}), "name"
)
EVENT_COLUMNS = ("event_id", "event_slug", "event_title")


def show_table(name: str, rows: pl.DataFrame, *columns: Column) -> None:
    if rows.is_empty():
        show_message("There are none in what the folder holds for this choice.")
        return
    head = "".join(f'<th class="{column.style}">{escape(column.title)}</th>' for column in columns)
    body = "".join(
        "<tr>" + "".join(f'<td class="{each.style}">{as_html(each.cell(row))}</td>' for each in columns) + "</tr>"
        for row in rows.head(_MOST_SHOWN).to_dicts()
    )
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    st.html(f'<div class="rows {name}" tabindex="0">{table}</div>')
    if rows.height > _MOST_SHOWN:
        show_message(f"These are the first {_MOST_SHOWN} of {rows.height:,} rows. The CSV file has them all.")
    offer_download(name, rows)


def offer_download(name: str, rows: pl.DataFrame) -> None:
    st.download_button(
        "Download CSV",
        lambda: as_csv(rows),
        f"{name}.csv",
        "text/csv",
        f"csv-{name}",
        on_click="ignore",
        type="tertiary",
    )
