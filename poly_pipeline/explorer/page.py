"""What a page is made of. It holds data alone, and templates/ turns that into HTML, where all text stays text."""

import re
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple, TypeVar

import polars as pl

from poly_pipeline.answers.asking import Answered
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.base.notes import Note
from poly_pipeline.explorer.charts import Chart
from poly_pipeline.explorer.table import Table

T = TypeVar("T")


class Link(NamedTuple):
    text: str
    url: str | None = None


class Figure(NamedTuple):
    title: str
    text: str
    tone: str = ""  # A class in style.css.
    meaning: str = ""  # It is shown when the pointer rests on the figure.


@dataclass
class Section:
    """A part of a page under a heading. It shows a chart, a table, lines, a calendar, text or a refusal."""

    title: str
    is_half: bool = False  # It shares a row with the next section.
    chart: Chart | None = None
    table: Table | None = None
    lines: list[Figure] = field(default_factory=list)
    calendar: dict[str, dict[str, str]] = field(default_factory=dict)  # Each day's state, by month.
    text: str = ""
    caption: str = ""
    refusal: str = ""
    download: pl.DataFrame | None = None  # The rows behind its lines.
    key: str = ""  # Its name in URLs, which the page gives it.


@dataclass
class Page:
    """A title, a row of figures and some sections."""

    title: str
    details: list[Link] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    # The values that each parameter can take, with their titles. The default comes first.
    choices: dict[str, dict[str, str]] = field(default_factory=dict)
    numbers: dict[str, str] = field(default_factory=dict)  # The title of each parameter that takes a number.
    offers_tags: bool = True
    offers_periods: bool = True
    refusal: str = ""
    plan: Plan | None = None  # The plan of the answer that the page shows, once there is one.
    notes: list[Note] = field(default_factory=list)

    def add(self, section: Section) -> None:
        """Add a section at the end of the page, under a key that no other has."""
        taken, plain = {each.key for each in self.sections}, slug(section.title)
        keys = chain([plain], (f"{plain}-{number}" for number in count(2)))
        section.key = next(key for key in keys if key not in taken)
        self.sections.append(section)

    def present(self, answered: Answered[T]) -> T:
        """Take the page's moment and notes from this answer, and return the answer's value for laying out."""
        self.plan, self.notes = answered.plan, answered.notes
        return answered.value


class Elsewhere(Exception):
    """Raised to redirect the browser, when another URL has what was asked for."""

    def __init__(self, url: str) -> None:
        self.url = url


def slug(text: str) -> str:
    """Return the text in lower case, with a hyphen for each run of other characters than letters and digits."""
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
