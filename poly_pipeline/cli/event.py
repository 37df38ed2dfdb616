"""The command `event`."""

import sys
from dataclasses import replace
from pathlib import Path

from poly_pipeline.answers.asking import Answered, ask
from poly_pipeline.answers.folder import read_folder
from poly_pipeline.answers.headline import partial_since
from poly_pipeline.answers.planning.word_search import search_events
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports.event import EventReport, event_report
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.text import dollars, plural
from poly_pipeline.cli import answering
from poly_pipeline.cli.json_output import write_json
from poly_pipeline.cli.terminal import say
from poly_pipeline.store.locations import lake_at

LISTED_MATCHES = 15


def show_event(text: str, question: Question, *, plot: Path | None, as_json: bool, data_dir: str | None) -> None:
    """Print the outcomes of the event that the text names. Raise PipelineError, with a list, if several match."""
    lake = lake_at(data_dir)
    matches = read_folder(lake, lambda folder: search_events(folder, text, LISTED_MATCHES))
    if not matches.is_sure:
        listed = "".join(f"\n  {event_id}  {title}" for event_id, title in matches.rows.rows())
        raise PipelineError(f"{matches.count_in_all:,} events match {text!r}. Name one by its id:{listed}")
    question = replace(question, event=matches.rows["event_id"][0])
    answered = ask(lake, question, event_report)
    if as_json:
        write_json(answered, answered.value)
    elif sys.stdout.isatty():
        _show_outcomes(answered)
    else:
        answering.show_rows(answered, answered.value.outcomes.drop("state"))
    if plot:
        answering.save_plot(lake, question, plot, stderr=True)


def _show_outcomes(answered: Answered[EventReport]) -> None:
    report, plan = answered.value, answered.plan
    say(report.event["event_title"] or report.event["event_slug"], "bold")
    answering.say_heading(plan, stderr=False)
    outcomes = report.outcomes.select("market_id", "outcome", "price_of", "price", report.volume_column, "state")
    answering.show_frame(outcomes.drop("price_of") if (outcomes["price_of"] == "Yes").all() else outcomes)
    total = f"{dollars(report.volume.volume_usd)}, in {plural(report.volume.matches, 'trade')}"
    say()
    say(f"Total volume{partial_since(plan, report.is_volume_whole)}: {total}.")
    answering.say_notes(answered.notes, stderr=False)
