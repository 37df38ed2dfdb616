"""One showing of a page: it asks the query code, and says what each answer lacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Concatenate, ParamSpec, TypeVar

import streamlit as st

from poly_pipeline.errors import PipelineError, explain
from poly_pipeline.explorer.markup import show_message
from poly_pipeline.query.reading import Reading, read
from poly_pipeline.store.lake import Lake

P = ParamSpec("P")
T = TypeVar("T")


class Visit:
    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._noted: set[str] = set()
        self.manifest = lake.manifest()
        self.made_up = "Made-up data" if self.manifest.made_up else None

    def ask(self, answer: Callable[Concatenate[Reading, P], T], /, *arguments: P.args, **options: P.kwargs) -> T:
        """A note is shown once, above the first answer that it is about."""
        with st.spinner("Reading the folder"):
            found, reading = read(self._lake, lambda reading: answer(reading, *arguments, **options))
        notes = list(map(str, reading.notes))
        for note in notes:
            if note not in self._noted:
                show_message(note, "note")
        self._noted.update(notes)
        return found

    def command(self, words: str) -> str:
        return self._lake.command(words)


@contextmanager
def explaining() -> Iterator[None]:
    """What cannot be answered says why, and the page goes on."""
    try:
        yield
    except (PipelineError, OSError) as error:
        show_message(explain(error), "notice")


@contextmanager
def section(title: str) -> Iterator[None]:
    with st.container(key=title.lower().replace(" ", "-"), gap="xsmall"), explaining():
        st.html(f"<h2>{escape(title)}</h2>")
        yield


def parameter(name: str) -> str | None:
    return st.query_params.get(name, "").strip() or None


def named(kind: str) -> str:
    """What the URL says that the page is about."""
    if (name := parameter("id")) is None:
        raise PipelineError(f"This address names no {kind}. Search for one above.")
    return name
