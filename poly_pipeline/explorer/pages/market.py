"""One market."""

from urllib.parse import quote

import polars as pl

from poly_pipeline.answers import summaries
from poly_pipeline.answers.figures import market_data
from poly_pipeline.answers.figures.prices import last_prices_before
from poly_pipeline.answers.planning.lookup import event_markets
from poly_pipeline.answers.planning.subjects import Question, choose
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.explorer import naming, trading
from poly_pipeline.explorer.charts import BLUE, colours_of
from poly_pipeline.explorer.page import Elsewhere, Figure, Link, Page
from poly_pipeline.explorer.table import Row, cents
from poly_pipeline.explorer.visit import Visit
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE


def build(page: Page, reading: Reading, visit: Visit) -> None:
    found = market_data.existing_markets(reading, Question(market=visit.named("market")))
    market = found.row(0, named=True)
    if found.height > 1:
        raise Elsewhere(visit.link("event", id=market["event_id"]))
    page.title = market["question"] or market["market_id"]
    page.details += [Link(*naming.event_of(visit, market)[:2]), *links_of(visit, market, "market", market["slug"])]
    if market["resolved"]:
        page.figures.append(Figure("Result", summaries.state(market).removeprefix("resolved: "), "result"))
    else:
        page.details.insert(0, Link(summaries.state(market).capitalize()))
    try:
        _add_trading(page, reading, visit, found)
    finally:
        if market["description"]:
            with page.section("Rules") as section:
                section.text = market["description"]


def links_of(visit: Visit, market: Row, kind: str, slug: str | None) -> list[Link]:
    tags = [Link(f"#{tag}", visit.link("", tag=tag)) for tag in market["tags"] or ()]
    return [*tags, *[Link("On Polymarket", f"https://polymarket.com/{kind}/{quote(slug or '', safe='')}")] * bool(slug)]


def _add_trading(page: Page, reading: Reading, visit: Visit, found: pl.DataFrame) -> None:
    market = found.row(0, named=True)
    volume = market_data.volume(reading, question := visit.question(market=market["market_id"]))
    for close in last_prices_before(reading, choose(reading, question, DAILY_CLOSE).window.end, found["market_id"])[
        "close"
    ]:
        page.figures.append(Figure(f"Last price of {market['answer1']}", cents(close)))
    page.figures += trading.volume_figures(volume, summaries.volume_column(reading, question))
    colours = colours_of(event_markets(reading, market["event_id"] or "")["market_id"])
    trading.add_prices(
        page, reading, question, volume, found.with_columns(colour=pl.lit(colours.get(market["market_id"], BLUE)))
    )
    trading.add_volume(page, reading, question, volume, is_half=reading.coverage.manifest.ledger)
    if reading.coverage.manifest.ledger:
        trading.add_open_interest(page, reading, question)
        trading.add_holders(page, reading, visit, question)
    trading.add_largest_trades(page, reading, visit, question)
