"""Progress of long steps, as log records: lines for a log, and snapshots for whoever draws bars."""

import logging
import time
from typing import NamedTuple

from poly_pipeline.base.spans import show_duration

log = logging.getLogger(__name__)

LINE_EVERY = 10.0


class Snapshot(NamedTuple):
    task: str
    done: float
    total: float | None
    detail: str
    finished: bool


class Progress:
    """Counts `unit`s towards `total`, which may be unknown, or revised on the way."""

    def __init__(self, task: str, unit: str, total: float | None = None) -> None:
        self.task, self.unit, self.total = task, unit, total
        self.done, self.position = 0.0, ""
        self._began = self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._report(finished=True)

    @property
    def seconds_left(self) -> float:
        """At the pace so far. 0 while that, or the total, is unknown."""
        return max(0, (self.total or 0) - self.done) * (time.monotonic() - self._began) / self.done if self.done else 0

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
            self._last_line, level = now, logging.INFO
        snapshot = Snapshot(self.task, self.done, self.total, detail, finished)
        log.log(level, "%s: %s", self.task, detail, extra={"progress": snapshot})


def show_bytes(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1e3:,.0f} kB"
