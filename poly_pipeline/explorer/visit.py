"""One request for a page: what its URL asks, and the links that carry that on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from poly_pipeline.answers.figures.pnl import BEST_KNOWN
from poly_pipeline.answers.planning.subjects import Question
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, is_whole_day, parse_time, show_day
from poly_pipeline.model.events.order_filled import ORDER_FILLED

_WINDOW = ("start", "end")
_FILTERS = (*_WINDOW, "tag", "series", "event", "market")
# The parameters that each page takes, beside those of its tables. They are spelt as the commands' options are.
PARAMETERS = {
    "": _FILTERS,
    "leaderboard": (*_FILTERS, "basis", "by"),
    "search": ("q", *_FILTERS),
    "event": ("id", *_WINDOW),
    "market": ("id", *_WINDOW),
    "wallet": ("id", *_FILTERS, "basis"),
}
OF_TABLES = ("sort", "rows", "download")
ALL = "all"
_CARRIED = (*_FILTERS, "basis")
_FILLS_AT_FIRST_SIGHT = 20_000_000


@dataclass(frozen=True)
class Visit:
    path: str
    parameters: tuple[tuple[str, str], ...]  # in the URL's order, without empty ones

    def get(self, name: str) -> str | None:
        return next(reversed(self.each(name)), None)

    def each(self, name: str) -> list[str]:
        return [value for key, value in self.parameters if key == name]

    def takes(self, name: str) -> bool:
        return name in PARAMETERS[self.path]

    @property
    def not_understood(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.parameters if not self.takes(name) and name not in OF_TABLES]

    def named(self, kind: str) -> str:
        """What the URL says that the page is about."""
        if (name := self.get("id")) is None:
            raise PipelineError(f"This address names no {kind}. Search for one above.")
        return name

    def question(self, **subject: Any) -> Question:
        """The same day twice means that day."""
        start, end = (None if (each := self.get(name) or ALL).lower() == ALL else each for name in _WINDOW)
        if start and end and is_whole_day(start) and is_whole_day(end) and parse_time(start) == parse_time(end):
            end = show_day(parse_time(end) + DAY)
        filters: dict[str, Any] = {name: self.each(name) or None for name in _FILTERS[2:] if self.takes(name)}
        return Question(start=start, end=end, basis=self.get("basis") or BEST_KNOWN, **filters | subject)

    def opening_on_recent_days(self, reading: Reading) -> "Visit":
        """A page about all markets reads every trade of its period, so on a large folder it opens on the last days."""
        fills, end = 0, self.question().end
        for part in reversed(reading.parts(ORDER_FILLED)) if self.get("start") is None else ():
            fills += part.rows * (end is None or part.start < parse_time(end))
            if fills > _FILLS_AT_FIRST_SIGHT:
                return self.changed({"start": show_day(part.day)})
        return self

    def changed(self, changes: Mapping[str, str | None]) -> "Visit":
        kept = [(name, value) for name, value in self.parameters if name not in changes]
        return replace(self, parameters=(*kept, *((name, value) for name, value in changes.items() if value)))

    @property
    def url(self) -> str:
        return f"/{self.path}?{urlencode(self.parameters)}".removesuffix("?")

    def link(self, path: str, **given: str | None) -> str:
        """To another page, with those of the filters that it takes."""
        carried = (each for each in self.parameters if each[0] in _CARRIED and each[0] in PARAMETERS[path])
        return Visit(
            path,
            (
                *((name, value) for name, value in given.items() if value),
                *(each for each in carried if each[0] not in given),
            ),
        ).url
