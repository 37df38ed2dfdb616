"""Progress of long steps, as log records: lines for a log, and states for whoever draws bars."""

import logging
import time
from typing import NamedTuple

from poly_pipeline.base.spans import show_duration

log = logging.getLogger(__name__)

LINE_EVERY = 10.0  # seconds between a task's lines at level INFO


class ProgressState(NamedTuple):
    """The state of a task at one moment, which a log record carries as its `progress` attribute."""

    task: str
    done: float
    total: float | None
    detail: str
    finished: bool


class Progress:
    """A count of `unit`s towards `total`, which may be unknown or be revised on the way."""

    def __init__(self, task: str, unit: str, total: float | None = None) -> None:
        self.task = task
        self.unit = unit
        self.total = total
        self.done = 0.0
        self.position = ""  # if set, this text is shown in place of the count and the rate
        self._began = self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._report(finished=True)

    @property
    def seconds_left(self) -> float:
        """The time still needed at the pace so far, or 0 while the pace or the total is unknown."""
        if not self.done:
            return 0
        left = max(0, (self.total or 0) - self.done)
        return left * (time.monotonic() - self._began) / self.done

    def advance(self, amount: float) -> None:
        self.done += amount
        self._report(finished=False)

    def _report(self, finished: bool) -> None:
        now = time.monotonic()
        rate = self.done / max(now - self._began, 1e-6)
        detail = self.position or f"{self.done:,.0f} {self.unit}, {rate:,.0f} a second"
        if self.total and rate:
            detail += f", about {show_duration(self.seconds_left)} left"
        level = logging.DEBUG
        if now - self._last_line >= LINE_EVERY and not finished:
            self._last_line = now
            level = logging.INFO
        state = ProgressState(self.task, self.done, self.total, detail, finished)
        log.log(level, "%s: %s", self.task, detail, extra={"progress": state})


def show_bytes(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1e3:,.0f} kB"
