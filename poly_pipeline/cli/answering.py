"""Printing the answers of the query code: as tables, as CSV and as plots."""

import sys
from collections.abc import Callable
from datetime import datetime
from itertools import starmap
from pathlib import Path

import polars as pl

from poly_pipeline.cli.terminal import console, show_table, warn
from poly_pipeline.query.choice import Question
from poly_pipeline.query.reading import Reading, read
from poly_pipeline.query.spreadsheets import as_csv
from poly_pipeline.settings import load_settings
from poly_pipeline.store.lake import Lake
from poly_pipeline.text import dollars, printable


def lake_at(data_dir: Path | None) -> Lake:
    return Lake(load_settings(data_dir=data_dir).data_dir)


def show_answer(data_dir: Path | None, ask: Callable[[Reading], pl.DataFrame]) -> None:
    """A table on a terminal, and CSV in a pipe."""
    rows, notes = read(lake_at(data_dir), ask)
    (show_frame if sys.stdout.isatty() else write_csv)(rows)
    warn(notes, stderr=True)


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
    sys.stdout.buffer.write(as_csv(rows))


def save_plot(lake: Lake, question: Question, path: Path, *, stderr: bool) -> None:
    from poly_pipeline.query import plots

    read(lake, lambda reading: plots.draw(reading, question))[0].save(path)
    console(stderr=stderr).print(printable(f"Wrote {path}."), soft_wrap=True)
