"""The period and the tag of a page. They are kept in its URL."""

from dataclasses import replace
from datetime import date

import streamlit as st

from poly_pipeline.events.order_filled import ORDER_FILLED
from poly_pipeline.query.choice import Question
from poly_pipeline.query.reading import Reading
from poly_pipeline.spans import END_OF_TIME, to_datetime

_FILLS_AT_FIRST_SIGHT = 20_000_000


def filtered(question: Question, start: date | None = None, *, with_tag: bool = True) -> Question:
    with st.container(horizontal=True, key="filters"):
        first, end = _day("From", "start", start), _day("Before", "end", None)
        tag = st.text_input("Tag", key="tag", placeholder="any", bind="query-params", width=170) if with_tag else ""
    return replace(question, start=first, end=end, tag=tag.strip() or None)


def recent_start(reading: Reading) -> date | None:
    """A page about all markets opens on a large folder's last days, since it reads every trade of its period."""
    fills = 0
    for part in reversed(reading.coverage.parts(ORDER_FILLED)):
        if (fills := fills + part.rows) > _FILLS_AT_FIRST_SIGHT:
            return to_datetime(part.day).date()
    return None


def _day(label: str, key: str, default: date | None) -> date | None:
    first, last = to_datetime(0).date(), to_datetime(END_OF_TIME).date()
    return st.date_input(label, default, first, last, key, format="YYYY-MM-DD", bind="query-params", width=170)
