"""Printing what all answers have in common: a heading, rows as a table or as CSV, notes and a plot."""

import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.answers.asking import Answered, ask
from poly_pipeline.answers.headline import beyond_the_headline, headline
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.question import Question
from poly_pipeline.base import spreadsheets
from poly_pipeline.base.notes import Note
from poly_pipeline.base.text import cents, dollars, printable
from poly_pipeline.cli.json_output import write_json
from poly_pipeline.cli.terminal import console, show_table
from poly_pipeline.store.lake import Lake

_SHOWN_IF_FILLED = ("name", "proposed_at", "disputed_at", "proposal_status")


def show_rows(answered: Answered[Any], rows: pl.DataFrame, *, as_json: bool = False, as_csv: bool = False) -> None:
    """Print an answer that is one table: as JSON or CSV if asked, else as a table on a terminal and CSV in a pipe."""
    if as_json:
        write_json(answered, {"rows": rows})
        return
    say_heading(answered.plan, stderr=True)
    if as_csv or not sys.stdout.isatty():
        write_csv(rows)
    else:
        show_frame(rows)
    say_notes(answered.notes, stderr=True)


def say_heading(plan: Plan, *, stderr: bool) -> None:
    """Print the line that says what an answer rests on. It spells the period out, lest 3m be taken for three months."""
    console(stderr=stderr).print(printable(headline(plan.folder, plan)), style="dim", soft_wrap=True)


def say_notes(notes: Iterable[Note], *, stderr: bool) -> None:
    """Print the notes, with the warnings among them in yellow."""
    for note in beyond_the_headline(list(notes)):
        console(stderr=stderr).print(printable(note), style="yellow" if note.is_warning else "dim", soft_wrap=True)


def show_frame(rows: pl.DataFrame) -> None:
    """Print the rows as a table for people. Transaction hashes are too wide to read, and only the CSV has them."""
    rows = rows.drop("transaction_hash", strict=False)
    rows = rows.drop(name for name in _SHOWN_IF_FILLED if name in rows.columns and not rows[name].count())
    numeric = [name for name, kind in rows.schema.items() if kind.is_numeric()]
    cells = ([_cell(name, value) for name, value in row.items()] for row in rows.to_dicts())
    show_table(rows.columns, cells, numeric)


def write_csv(rows: pl.DataFrame) -> None:
    """Print the rows as CSV."""
    if sys.stdout.isatty():  # A file keeps the exact text, but a terminal would obey its escape codes.
        rows = rows.with_columns(pl.col(pl.String).str.replace_all(r"\p{Cc}", " "))
    sys.stdout.buffer.write(spreadsheets.as_csv(rows))


def save_plot(lake: Lake, question: Question, path: Path, *, stderr: bool, of_worth: bool = False) -> None:
    """Draw the plot that suits the question into a file. With `of_worth` that is a wallet's worth, not its P&L."""
    from poly_pipeline.answers import plots

    ask(lake, question, plots.worth_plot if of_worth else plots.plot_for(question)).value.save(path)
    console(stderr=stderr).print(printable(f"Wrote {path}."), soft_wrap=True)


def _cell(column: str, value: object) -> object:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if not isinstance(value, float):
        return value
    if column.endswith(("_usd", "usd_amount")):
        return dollars(value)
    if column in ("price", "first_price", "last_price", "move"):
        return cents(value)
    if column in ("roi", "win_rate", "maker_share"):
        return f"{value:z,.1%}"
    return f"{value:z,.2f}" if column in ("shares", "sharpe") else f"{value:z.3f}"
