"""Showing the pipeline's log as progress bars and lines."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from poly_pipeline.base.progress import ProgressState
from poly_pipeline.base.text import printable


@contextmanager
def showing_progress(*, quietly: bool = False) -> Iterator[None]:
    """Show the pipeline's log on stderr while the block runs.

    Progress is drawn as bars on a terminal or in a notebook, and as an occasional line elsewhere. With `quietly`, the
    only lines shown are warnings and errors.
    """
    screen = Console(stderr=True, markup=False, emoji=False, highlight=False)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.fields[detail]}", markup=False),
    )
    logger = logging.getLogger("poly_pipeline")
    has_bars = screen.is_terminal or screen.is_jupyter
    with progress.Progress(*columns, console=screen, transient=True, disable=not has_bars) as bars:
        handler = _ProgressHandler(bars, logging.WARNING if quietly else logging.INFO)
        former_level = logger.level
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(former_level)


class _ProgressHandler(logging.Handler):
    def __init__(self, bars: progress.Progress, least_level: int) -> None:
        super().__init__()
        self._bars = bars
        self._least_level = least_level
        self._tasks: dict[str, progress.TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        state: ProgressState | None = getattr(record, "progress", None)
        if state and not self._bars.disable:
            self._draw(state)
        elif record.levelno >= self._least_level:
            is_warning = record.levelno >= logging.WARNING
            text = printable(record.getMessage())
            if is_warning:
                text = f"Warning: {text}"
            self._bars.console.print(text, style="yellow" if is_warning else None, soft_wrap=True)

    def _draw(self, state: ProgressState) -> None:
        if state.finished:
            if state.task in self._tasks:
                self._bars.remove_task(self._tasks.pop(state.task))
            return
        if state.task not in self._tasks:
            self._tasks[state.task] = self._bars.add_task(state.task, total=None, detail="")
        task = self._tasks[state.task]
        self._bars.update(task, completed=state.done, total=state.total, detail=state.detail)
