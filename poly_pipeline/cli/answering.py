"""Printing the answers of the query code: as tables, as CSV and as plots."""

import sys
from collections.abc import Callable
from datetime import datetime
from itertools import starmap
from pathlib import Path

import polars as pl

from poly_pipeline.answers.spreadsheets import as_csv
from poly_pipeline.cli.terminal import console, show_table, warn
from poly_pipeline.coverage.folder import Coverage
from poly_pipeline.query.choice import Question
from poly_pipeline.query.reading import Reading, read
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import Moment, midnight, parse_time, show_time
from poly_pipeline.store.lake import Lake
from poly_pipeline.text import dollars, printable


def lake_at(data_dir: Path | None) -> Lake:
    return Lake(load_settings(data_dir=data_dir).data_dir)


def rests_on(lake: Lake) -> dict[str, object]:
    """A fact to show, for a folder with a focus. What is not confirmed also comes as a warning."""
    footing = Coverage(lake).footing
    shown = "guided by Polymarket's index, and not confirmed" if footing.unconfirmed else footing
    return {"rests on": shown} if lake.manifest().focus else {}


def show_answer(
    data_dir: Path | None, question: Question, ask: Callable[[Reading, Question], pl.DataFrame], *, by_day: bool = False
) -> None:
    """A table on a terminal, and CSV in a pipe."""
    say_window(question.start, question.end, by_day=by_day)
    rows, notes = read(lake_at(data_dir), lambda reading: ask(reading, question))
    (show_frame if sys.stdout.isatty() else write_csv)(rows)
    warn(notes, stderr=True)
    for name, fact in rests_on(lake_at(data_dir)).items():
        console(stderr=True).print(f"This {name}: {fact}", soft_wrap=True)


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


def save_plot(lake: Lake, question: Question, path: Path, *, stderr: bool) -> None:
    from poly_pipeline.answers import plots

    read(lake, lambda reading: plots.draw(reading, question))[0].save(path)
    console(stderr=stderr).print(printable(f"Wrote {path}."), soft_wrap=True)


def say_window(start: Moment | None, end: Moment | None, *, by_day: bool = False) -> None:
    """Names the window that was read from `--start` and `--end`, so that 3m is not taken for three months."""
    edges = {word: parse_time(moment) for word, moment in (("from", start), ("to", end)) if moment is not None}
    if shown := [f"{word} {show_time(midnight(second) if by_day else second)}" for word, second in edges.items()]:
        console(stderr=True).print(f"Window: {' '.join(shown)} UTC.", soft_wrap=True)
