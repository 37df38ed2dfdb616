"""`event`."""

from pathlib import Path

from poly_pipeline.answers import summaries
from poly_pipeline.answers.planning.subjects import Question
from poly_pipeline.cli.answering import lake_at, save_plot, show_answer


def show_event(name: str, plot: Path | None, start: str | None, end: str | None, data_dir: Path | None) -> None:
    question = Question(event=name, start=start, end=end)
    show_answer(data_dir, question, summaries.outcomes)
    if plot:
        save_plot(lake_at(data_dir), question, plot, stderr=True)
