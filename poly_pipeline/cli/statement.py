"""`statement`."""

import sys
from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.answers.figures.lots import disposals
from poly_pipeline.answers.figures.statement import LINES, Step, lines_of, statement
from poly_pipeline.answers.planning.subjects import Question
from poly_pipeline.answers.scanning.scan import read
from poly_pipeline.base.text import dollars, percent
from poly_pipeline.cli import answering, terminal
from poly_pipeline.cli.terminal import say


def show_statement(
    address: str | None,
    *,
    start: str | None,
    end: str | None,
    by: Step | None,
    lots: bool,
    plot: Path | None,
    as_csv: bool,
    data_dir: Path | None,
) -> None:
    lake, question = answering.lake_at(data_dir), Question(wallet=address, start=start, end=end)
    as_csv = as_csv or lots or (by is not None and not sys.stdout.isatty())
    rows, reading = read(lake, lambda each: disposals(each, question) if lots else statement(each, question, by))
    answering.say_heading(reading, question, stderr=as_csv)
    if as_csv:
        answering.write_csv(rows)
    for own in () if as_csv else rows.partition_by("wallet"):
        say()
        say(f"{own['wallet'][0]}{' (made-up data)' * lake.manifest().made_up}", "bold")
        _show_steps(own) if by else _show_account(own.row(0, named=True))
    answering.say_notes(reading, stderr=as_csv)
    if plot:
        answering.save_plot(lake, question, plot, stderr=as_csv, worth=True)


def _show_account(account: dict[str, Any]) -> None:
    lines = [("  " * line.is_part + line.title, dollars(line.usd)) for line in lines_of(account)]
    width = max(len(amount) for _, amount in lines)
    terminal.show_facts({title: amount.rjust(width) for title, amount in lines})
    say()
    terminal.show_facts(
        {
            "time-weighted return": percent(account["time_weighted_return"]),
            "first day": account["first_day"] or "none",
            "first funder": account["first_funder"] or "none that the logs name",
        }
    )


def _show_steps(rows: pl.DataFrame) -> None:
    lines = [name for name in LINES if (rows[name] != 0).any()]
    returns = pl.Series("return", list(map(percent, rows["time_weighted_return"])))
    answering.show_frame(rows.select(pl.col("start").dt.date(), "opening_usd", *lines, "closing_usd", returns))
