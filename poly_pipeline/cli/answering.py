"""Printing the answers of the query code: as tables, as CSV and as plots."""

import sys
from collections.abc import Callable
from datetime import datetime
from itertools import starmap
from pathlib import Path

import polars as pl

from poly_pipeline.answers.figures.pnl import BASES
from poly_pipeline.answers.planning.subjects import Question
from poly_pipeline.answers.scanning.scan import Reading, read
from poly_pipeline.base.spans import END_OF_TIME, parse_time, show_time
from poly_pipeline.base.spreadsheets import as_csv
from poly_pipeline.base.text import dollars, printable
from poly_pipeline.cli.terminal import console, show_table
from poly_pipeline.settings import load_settings
from poly_pipeline.store.lake import Lake


def lake_at(data_dir: Path | None) -> Lake:
    return Lake(load_settings(data_dir=data_dir).data_dir)


def show_answer(data_dir: Path | None, question: Question, ask: Callable[[Reading, Question], pl.DataFrame]) -> None:
    """A table on a terminal, and CSV in a pipe."""
    rows, reading = read(lake_at(data_dir), lambda reading: ask(reading, question))
    say_heading(reading, question, stderr=True)
    (show_frame if sys.stdout.isatty() else write_csv)(rows)
    say_notes(reading, stderr=True)


def say_heading(reading: Reading, question: Question, *, stderr: bool) -> None:
    """What the answer is of. It names the window, so that 3m is not taken for three months."""
    edges = {
        word: parse_time(each) for word, each in (("from", question.start), ("to", question.end)) if each is not None
    }
    window = " ".join(f"{word} {show_time(second)}" for word, second in edges.items())
    if window:
        console(stderr=True).print(f"Window: {window} UTC.", soft_wrap=True)
    lines = [f"As of {show_time(reading.moment)} UTC."] if reading.moment < END_OF_TIME else []
    if reading.basis:
        lines.append(f"P&L basis {reading.basis}: {BASES[reading.basis]}.")
    if focus := reading.coverage.manifest.focus:
        footing = reading.coverage.footing
        shown = "guided by Polymarket's index, and not confirmed." if footing.unconfirmed else footing
        lines.append(f"The folder keeps only {focus}. It is {shown}")
    for line in lines:
        console(stderr=stderr).print(printable(line), soft_wrap=True)


def say_notes(reading: Reading, *, stderr: bool) -> None:
    for note in reading.notes:
        console(stderr=stderr).print(printable(note), style="yellow" if note.is_warning else "dim", soft_wrap=True)


def show_frame(rows: pl.DataFrame) -> None:
    def cell(name: str, value: object) -> object:
        if isinstance(value, float):
            is_dollars = name.endswith(("_usd", "usd_amount"))
            return dollars(value) if is_dollars else f"{value:,.2f}" if name == "shares" else f"{value:.3f}"
        return f"{value:%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime) else value

    rows = rows.drop("transaction_hash", strict=False)  # too wide to read; the CSV has it
    numeric = [name for name, kind in rows.schema.items() if kind.is_numeric()]
    show_table(rows.columns, (list(starmap(cell, row.items())) for row in rows.to_dicts()), numeric)


def write_csv(rows: pl.DataFrame) -> None:
    if sys.stdout.isatty():  # a file keeps the exact text, but a terminal would obey its escape codes
        rows = rows.with_columns(pl.col(pl.String).str.replace_all(r"\p{Cc}", " "))
    sys.stdout.buffer.write(as_csv(rows))


def save_plot(lake: Lake, question: Question, path: Path, *, stderr: bool, worth: bool = False) -> None:
    from poly_pipeline.answers import plots

    read(lake, lambda reading: plots.draw(reading, question, worth=worth))[0].save(path)
    console(stderr=stderr).print(printable(f"Wrote {path}."), soft_wrap=True)
