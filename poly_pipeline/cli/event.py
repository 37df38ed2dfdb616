"""The command `event`."""

from pathlib import Path

from poly_pipeline.answers.asking import ask
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports.event import event_report
from poly_pipeline.cli import answering
from poly_pipeline.cli.json_output import write_json
from poly_pipeline.store.locations import lake_at


def show_event(question: Question, *, plot: Path | None, as_json: bool, data_dir: str | None) -> None:
    """Print an event's outcomes with their prices and volume."""
    lake = lake_at(data_dir)
    answered = ask(lake, question, event_report)
    if as_json:
        write_json(answered, answered.value)
    else:
        answering.show_rows(answered, answered.value.outcomes.drop("state"))
    if plot:
        answering.save_plot(lake, question, plot, stderr=True)
