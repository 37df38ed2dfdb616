"""What a page is made of. It holds data alone, and templates/ turns that into HTML, where all text stays text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.explorer.charts import Chart
from poly_pipeline.explorer.table import Table


class Link(NamedTuple):
    text: str
    url: str | None = None


class Figure(NamedTuple):
    title: str
    text: str
    tone: str = ""  # a class in style.css


@dataclass
class Section:
    title: str
    is_half: bool = False  # it shares a row with the next
    chart: Chart | None = None
    table: Table | None = None
    lines: list[Figure] = field(default_factory=list)
    calendar: dict[str, dict[str, str]] = field(default_factory=dict)  # by month, each day's state
    text: str = ""
    caption: str = ""
    refusal: str = ""

    @property
    def key(self) -> str:
        return slug(self.title)


@dataclass
class Page:
    title: str
    details: list[Link] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    choices: dict[str, dict[str, str]] = field(
        default_factory=dict
    )  # by parameter, each value's title; the default first
    refusal: str = ""

    @contextmanager
    def section(self, title: str, *, is_half: bool = False) -> Iterator[Section]:
        """One that cannot be answered says why, and the page goes on."""
        self.sections.append(section := Section(title, is_half))
        try:
            yield section
        except PipelineError as error:
            section.refusal = str(error)


class Elsewhere(Exception):
    """Another URL has what was asked for."""

    def __init__(self, url: str) -> None:
        self.url = url


def slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
