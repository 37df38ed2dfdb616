"""An event's outcomes together."""

from dataclasses import replace

import polars as pl

from poly_pipeline.answers import market_data, rankings
from poly_pipeline.explorer import table, trading
from poly_pipeline.explorer.charts import MOST_LINES
from poly_pipeline.explorer.filters import filtered
from poly_pipeline.explorer.markup import link, show_figures, show_message, show_title
from poly_pipeline.explorer.visit import Visit, named, section
from poly_pipeline.query.choice import Question


def show(visit: Visit) -> None:
    question = Question(event=named("event"))
    markets = visit.ask(market_data.markets, question)
    first = markets.row(0, named=True)
    tags = (link(f"#{tag}", "", tag=tag) for tag in first["tags"] or ())
    show_title(first["event_title"] or first["event_slug"] or question.event, visit.made_up, *tags)
    question = filtered(question, with_tag=False)
    volume, moves = (
        visit.ask(market_data.volume, question),
        visit.ask(rankings.markets, question, "volume", markets.height),
    )
    show_figures({"Outcomes": f"{markets.height:,}"} | trading.volume_figures(volume))
    outcomes = (
        markets.select(pl.exclude(pl.List(pl.String)))
        .join(moves.drop("question"), on="market_id", how="left")
        .with_columns(pl.col("volume_usd").fill_null(0))
        .sort("last_price", "volume_usd", "market_id", descending=True, nulls_last=True)
    )
    drawn = outcomes.filter(pl.col("market_id").is_in(moves["market_id"].head(MOST_LINES).implode()))["market_id"]
    trading.show_prices(visit, replace(question, market=drawn.to_list() or None), volume)
    if moves.height > MOST_LINES:
        show_message(f"The chart has the {MOST_LINES} most traded of {markets.height:,} outcomes.")
    with section("Outcomes"):
        table.show_table(
            "outcomes",
            outcomes,
            *(table.SHORT_MARKET, table.price("Last price", "last_price"), table.money("Volume", "volume_usd")),
            *(table.MOVE, table.STATE),
        )
    trading.show_market_sections(visit, question, volume, table.SHORT_MARKET)
