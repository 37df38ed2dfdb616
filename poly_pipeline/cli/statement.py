"""The command `statement`."""

import sys
from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.answers.asking import ask
from poly_pipeline.answers.figures.lots import disposals
from poly_pipeline.answers.figures.pnl_notes import margin_of
from poly_pipeline.answers.figures.statement import LINES, Period, lines_of, statement
from poly_pipeline.answers.question import Question
from poly_pipeline.base.text import dollars, percent
from poly_pipeline.cli import answering, terminal
from poly_pipeline.cli.terminal import say
from poly_pipeline.store.locations import lake_at


def show_statement(
    question: Question,
    *,
    by: Period | None,
    lots: bool,
    plot: Path | None,
    as_csv: bool,
    as_json: bool,
    data_dir: str | None,
) -> None:
    """Print each wallet's account, as a whole or by day or month, or else its disposals."""
    lake = lake_at(data_dir)
    answered = ask(lake, question, disposals) if lots else ask(lake, question, statement, by)
    is_for_a_program = as_json or as_csv or lots or (by is not None and not sys.stdout.isatty())
    if is_for_a_program:
        answering.show_rows(answered, answered.value, as_json=as_json, as_csv=True)
    else:
        answering.say_heading(answered.plan, stderr=False)
        for rows in answered.value.partition_by("wallet"):
            say()
            say(rows["wallet"][0], "bold")
            if by:
                _show_periods(rows)
            else:
                _show_account(rows.row(0, named=True), is_estimate=margin_of(answered.notes) is not None)
        answering.say_notes(answered.notes, stderr=False)
    if plot:
        answering.save_plot(lake, question, plot, stderr=is_for_a_program, of_worth=True)


def _show_account(account: dict[str, Any], *, is_estimate: bool) -> None:
    lines = []
    for line in lines_of(account, is_estimate=is_estimate):
        lines.append((f"  {line.title}" if line.is_part else line.title, line.amount))
    width = max(len(amount) for _, amount in lines)
    terminal.show_facts({title: amount.rjust(width) for title, amount in lines})
    say()
    terminal.show_facts(
        {
            "time-weighted return": percent(account["time_weighted_return"]),
            "first day": account["first_day"] or "none",
            "first deposit from": account["first_funder"] or "not known",
        }
    )


def _show_periods(rows: pl.DataFrame) -> None:
    lines = [name for name in LINES if (rows[name] != 0).any()]
    amounts = ["opening_usd", *lines, "closing_usd"]
    header = ["start", *(name.removesuffix("_usd").replace("pnl", "P&L") for name in amounts), "return"]
    cells = (
        [row["start"].date(), *(dollars(row[name]) for name in amounts), percent(row["time_weighted_return"])]
        for row in rows.to_dicts()
    )
    terminal.show_table(header, cells, right=header[1:])
