"""One market."""

import streamlit as st

from poly_pipeline.answers import market_data, rankings, summaries
from poly_pipeline.explorer import table, trading
from poly_pipeline.explorer.filters import filtered
from poly_pipeline.explorer.markup import as_html, link, show_figures, show_title
from poly_pipeline.explorer.visit import Visit, explaining, named, section
from poly_pipeline.query.choice import Question


def show(visit: Visit) -> None:
    market = visit.ask(market_data.markets, Question(market=named("market"))).row(0, named=True)
    tags = (link(f"#{tag}", "", tag=tag) for tag in market["tags"] or ())
    show_title(
        market["question"] or market["market_id"],
        visit.made_up,
        summaries.state(market),
        table.EVENT.cell(market),
        *tags,
    )
    question = filtered(Question(market=market["market_id"]), with_tag=False)
    with explaining():
        volume, moves = visit.ask(market_data.volume, question), visit.ask(rankings.markets, question, "volume", 1)
        prices = {f"Last price of {market['answer1']}": f"{last:.3f}" for last in moves["last_price"].drop_nulls()}
        show_figures(prices | trading.volume_figures(volume))
        trading.show_prices(visit, question, volume)
        trading.show_market_sections(visit, question, volume)
    if market["description"]:
        with section("Rules"):
            st.html(f'<p class="rules">{as_html(market["description"])}</p>')
