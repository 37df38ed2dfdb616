"""The folder at a glance."""

import time
from typing import Literal

import polars as pl
import streamlit as st

from poly_pipeline.answers import market_data, rankings
from poly_pipeline.explorer import table, trading
from poly_pipeline.explorer.coverage_calendar import day_states, draw_calendar
from poly_pipeline.explorer.filters import filtered, recent_start
from poly_pipeline.explorer.markup import show_figures, show_message, show_title, wallet_link
from poly_pipeline.explorer.visit import Visit, explaining, section
from poly_pipeline.query.choice import Question
from poly_pipeline.query.reading import Reading
from poly_pipeline.spans import DAY, show_duration, show_spans

_LISTED = 10


def show(visit: Visit) -> None:
    held = visit.ask(lambda reading: reading.coverage.folder_time)
    show_title("Overview", visit.made_up, show_spans(held), *map(wallet_link, visit.manifest.focus.wallets))
    if held and not visit.made_up and (lag := time.time() - held[-1].end) > DAY:
        cure = f"{visit.command('sync')} fetches what came since."
        show_message(f"The folder ends {show_duration(lag)} ago. {cure}", "note")
    question = filtered(Question(), visit.ask(recent_start))
    with explaining():
        _show_trading(visit, question)
    with section("Coverage"):
        st.html(draw_calendar(visit.ask(day_states)))
        show_message(f"{visit.command('sync --start DAY')} fetches what is lacking from that day on.")


def _show_trading(visit: Visit, question: Question) -> None:
    volume = visit.ask(market_data.volume, question)
    show_figures(
        trading.volume_figures(volume) | {"Markets traded": f"{volume['market_id'].drop_nulls().n_unique():,}"}
    )
    trading.show_volume(volume)
    first, last = table.price("First price", "first_price"), table.price("Last price", "last_price")
    with section("Top markets"):
        top = visit.ask(_top_markets, question, "volume")
        table.show_table(
            "top-markets", top, table.MARKET, table.money("Volume", "volume_usd"), last, table.MOVE, table.EVENT
        )
    with section("Movers"):
        movers = visit.ask(_top_markets, question, "move")
        table.show_table("movers", movers, table.MARKET, table.MOVE, first, last, table.EVENT)
    trading.show_largest_trades(visit, question, table.MARKET)


def _top_markets(reading: Reading, question: Question, by: Literal["volume", "move"]) -> pl.DataFrame:
    return market_data.with_market(reading, rankings.markets(reading, question, by, _LISTED), table.EVENT_COLUMNS)
