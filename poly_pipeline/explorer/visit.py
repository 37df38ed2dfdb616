"""One request for a page: what its URL asks, and the links that carry that on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from poly_pipeline.answers.question import Question
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, is_whole_day, parse_time, show_day

_WINDOW = ("start", "end")
_FILTERS = (*_WINDOW, "tag", "series", "event", "market")
# The parameters that each page takes, beside those of its tables. They are spelt as the commands' options are.
PARAMETERS = {
    "": _FILTERS,
    "leaderboard": (*_FILTERS, "basis", "by", "order", "min_volume", "min_markets"),
    "search": ("q", *_FILTERS),
    "event": ("id", *_WINDOW),
    "market": ("id", *_WINDOW),
    "wallet": ("id", *_FILTERS, "basis", "rank"),
}
OF_TABLES = ("sort", "rows", "download")
ALL = "all"
_CARRIED = (*_FILTERS, "basis")
# Every page passes these on, even one that they mean nothing to, so that the way back to the overview keeps them.
_REMEMBERED = ("tag", "series")


@dataclass(frozen=True)
class Visit:
    """A page's path and the parameters in its URL."""

    path: str
    parameters: tuple[tuple[str, str], ...]  # They are in the URL's order, without the empty ones.

    def get(self, name: str) -> str | None:
        """Return the last value of a parameter, or None if the URL has none."""
        return next(reversed(self.each(name)), None)

    def each(self, name: str) -> list[str]:
        """Return all values of a parameter."""
        return [value for key, value in self.parameters if key == name]

    def takes(self, name: str) -> bool:
        """Return whether this page understands the parameter."""
        return name in PARAMETERS[self.path]

    @property
    def not_understood(self) -> list[str]:
        """Return the parameters of the address that the page ignores, each as `name=value`."""
        return [f"{name}={value}" for name, value in self.parameters if not self.keeps(name)]

    def keeps(self, name: str) -> bool:
        """Return whether the parameter has a use on this page, if only to be passed on."""
        return self.takes(name) or name in (*OF_TABLES, *_REMEMBERED)

    @property
    def first_day(self) -> str | None:
        """The start, for a date picker. It is None unless the start is a plain date."""
        start = self._date("start")
        return None if start is None else show_day(start)

    @property
    def last_day(self) -> str | None:
        """The last day that is included, for a date picker. It is None unless the end is a plain date."""
        end = self._date("end")
        if end is None:
            return None
        return show_day(end if end == self._date("start") else end - DAY)

    def with_end_for_last_day(self) -> "Visit":
        """Return the visit with the date picker's `through`, which is included, turned into the `end` after it."""
        end = show_day(parse_time(self.get("through") or "") + DAY)
        return self.changed({"through": None, "end": end})

    def _date(self, name: str) -> int | None:
        value = self._time(name)
        with suppress(PipelineError):  # The page itself says what is wrong with it.
            if value is not None and is_whole_day(value):
                return parse_time(value)
        return None

    def named(self, kind: str) -> str:
        """Return the URL's `id`, which names the wallet, market or event that the page is about."""
        if (name := self.get("id")) is None:
            raise PipelineError(f"This address names no {kind}. Search for one above.")
        return name

    def question(self, **subject: Any) -> Question:
        """Return the question that the URL asks about this subject. The same day as start and end means that day."""
        start, end = self._time("start"), self._time("end")
        if self.last_day:
            end = show_day(parse_time(self.last_day) + DAY)
        filters: dict[str, Any] = {name: self.each(name) or None for name in _FILTERS[2:] if self.takes(name)}
        return Question(start=start, end=end, basis=self.get("basis"), **filters | subject)

    def _time(self, name: str) -> str | None:
        value = self.get(name)
        return None if value is None or value.lower() == ALL else value

    def changed(self, changes: Mapping[str, str | None]) -> "Visit":
        """Return the visit with these parameters replaced. None removes one."""
        kept = [(name, value) for name, value in self.parameters if name not in changes]
        return replace(self, parameters=(*kept, *((name, value) for name, value in changes.items() if value)))

    @property
    def url(self) -> str:
        return f"/{self.path}?{urlencode(self.parameters)}".removesuffix("?")

    def link(self, path: str, **given: str | None) -> str:
        """Return the URL of another page, with the given parameters and with each current filter that it takes."""
        own = [(name, value) for name, value in given.items() if value]
        carried = [
            (name, value)
            for name, value in self.parameters
            if name in _CARRIED and name in (*PARAMETERS[path], *_REMEMBERED) and name not in given
        ]
        return Visit(path, (*own, *carried)).url
