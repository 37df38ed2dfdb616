"""What every page has: its URL, the style and the bar on top."""

from collections.abc import Callable
from functools import partial
from html import escape
from importlib.resources import files

import streamlit as st

from poly_pipeline.explorer.markup import link
from poly_pipeline.explorer.pages import event, leaderboard, market, overview, search, wallet
from poly_pipeline.explorer.visit import Visit, explaining, parameter
from poly_pipeline.store.lake import Lake

_PAGES = {
    "overview": overview.show,
    "leaderboard": leaderboard.show,
    "search": search.show,
    "event": event.show,
    "market": market.show,
    "wallet": wallet.show,
}


def show_site(lake: Lake) -> None:
    # Streamlit fetches a named icon or an emoji from the web.
    st.set_page_config(layout="wide", page_icon=files(__package__).joinpath("icon.svg").read_text("utf-8"))
    pages = [
        st.Page(partial(_show_page, lake, show), title=name.title(), url_path=name, default=name == "overview")
        for name, show in _PAGES.items()
    ]
    st.navigation(pages, position="hidden").run()


def _show_page(lake: Lake, show: Callable[[Visit], None]) -> None:
    st.html(f"<style>{files(__package__).joinpath('style.css').read_text('utf-8')}</style>")
    st.html(
        f"<nav><b>poly-pipeline</b>{link('Overview', '')}{link('Leaderboard', 'leaderboard')}"
        f'<form action="/search"><input type="search" name="q" value="{escape(parameter("q") or "")}" '
        'aria-label="Search" placeholder="Search markets, events and wallets"></form></nav>'
    )
    with explaining():
        lake.require_data()
        show(Visit(lake))
    st.html(f"<footer>Read from {escape(str(lake.root))}. Times are UTC.</footer>")
