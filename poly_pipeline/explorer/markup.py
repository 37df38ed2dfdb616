"""Text as HTML. Nothing from a folder or a URL is ever given to Streamlit as Markdown."""

import re
from collections.abc import Mapping
from html import escape
from urllib.parse import urlencode

import streamlit as st


class Html(str):
    """Markup of our own. Any other value is text."""


def as_html(value: object) -> str:
    return value if isinstance(value, Html) else escape("" if value is None else str(value))


def link(text: object, page: str, **parameters: object) -> Html:
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    target = f"/{page}?{query}".removesuffix("?")
    return Html(f'<a href="{escape(target)}">{as_html(text)}</a>')


def wallet_link(address: str, **parameters: object) -> Html:
    return link(f"{address[:6]}…{address[-4:]}", "wallet", id=address, **parameters)


def show_title(text: object, *details: object) -> None:
    line = "".join(f"<span>{as_html(detail)}</span>" for detail in details if detail)
    st.html(f'<h1>{as_html(text)}</h1><p class="details">{line}</p>')


def show_figures(figures: Mapping[str, str]) -> None:
    cards = (f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>" for name, value in figures.items())
    st.html(f"<dl>{''.join(cards)}</dl>")


def show_message(text: str, kind: str = "aside") -> None:
    """`kind` is a class in style.css. Messages put commands between backticks."""
    body = re.sub("`([^`]+)`", r"<code>\1</code>", escape(text))
    st.html(f'<p class="{kind}">{body}</p>')
