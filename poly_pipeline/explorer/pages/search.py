"""Markets and events by their words, id, slug or URL, and a wallet by its address."""

from contextlib import suppress

import polars as pl
import streamlit as st

from poly_pipeline.answers.valuing import as_they_stood
from poly_pipeline.errors import PipelineError
from poly_pipeline.explorer import table
from poly_pipeline.explorer.markup import link, show_message, show_title
from poly_pipeline.explorer.visit import Visit, parameter
from poly_pipeline.query.lookup import search_markets, wallet_address
from poly_pipeline.query.reading import Reading

_LISTED = 100


def show(visit: Visit) -> None:
    show_title("Search", visit.made_up, text := parameter("q"))
    if text is None:
        show_message("Type words of a question or an event, an id, a slug, a Polymarket URL or a wallet's address.")
        return
    with suppress(PipelineError):
        address = wallet_address(text, visit.manifest.focus)
        st.html(f'<p class="words">Wallet {link(address, "wallet", id=address)}</p>')
        return
    found, count = visit.ask(_search, text)
    shown = f" These are the {_LISTED} largest." * (count > _LISTED)
    show_message(f"{count:,} {'market matches' if count == 1 else 'markets match'}.{shown}")
    table.show_table(
        "search",
        found.select(pl.exclude(pl.List(pl.String))),
        *(table.MARKET, table.EVENT, table.STATE),
        table.number("Lifetime shares", "volume", ",.0f"),
    )


def _search(reading: Reading, text: str) -> tuple[pl.DataFrame, int]:
    found, count = search_markets(reading, text, _LISTED)
    return as_they_stood(reading, found), count
