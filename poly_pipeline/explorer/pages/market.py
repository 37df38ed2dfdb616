"""The page of one market."""

import polars as pl

from poly_pipeline.answers.asking import ask_folder
from poly_pipeline.answers.figures import market_states
from poly_pipeline.answers.figures.proposals import describe_proposal, milestones
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.lookup import event_markets
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.subjects import find_markets
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports.market import MarketCharts, MarketTrading, market_report_with_charts
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.explorer import naming, trading
from poly_pipeline.explorer.charts import BLUE, colours_of
from poly_pipeline.explorer.page import Elsewhere, Figure, Link, Page, Section
from poly_pipeline.explorer.table import Row, cents
from poly_pipeline.explorer.visit import Visit


def build(page: Page, folder: Folder, visit: Visit) -> None:
    """Fill in the page of the market that the URL names. A name that stands for several leads to their event."""
    named = find_markets(folder, Question(market=visit.named("market")))
    assert named is not None
    if named.height > 1:
        raise Elsewhere(visit.link("event", id=named["event_id"][0]))
    question = visit.question(market=named["market_id"][0])
    try:
        answered = ask_folder(folder, question, market_report_with_charts)
    except CannotKnow as refusal:
        # The folder may still know what the market is, and how it ended.
        page.refusal = str(refusal)
        described = ask_folder(folder, Question(market=question.market), market_states.existing_markets)
        market = page.present(described).row(0, named=True)
        _add_heading(page, visit, market)
    else:
        report, charts = page.present(answered)
        market = report.market
        _add_heading(page, visit, market)
        _add_trading(page, visit, answered.plan, market, report.trading, charts)
    if market["description"]:
        page.add(Section("Rules", text=market["description"]))


def _add_heading(page: Page, visit: Visit, market: Row) -> None:
    page.title = market["question"] or market["market_id"]
    state = market_states.describe_state(market)
    if market["resolved"]:
        page.figures.append(Figure("Result", state.removeprefix("resolved: "), "result"))
    else:
        page.details.append(Link(state.capitalize()))
    if proposal := describe_proposal(market):
        page.details.append(Link(proposal[0].upper() + proposal[1:]))
    event = naming.event_of(visit, market)
    page.details.append(Link(event.text, event.url))
    page.details += naming.tags_and_source(visit, market["tags"], "market", market["slug"])


def _add_trading(
    page: Page, visit: Visit, plan: Plan, market: Row, traded: MarketTrading, charts: MarketCharts
) -> None:
    if traded.last_price is not None:
        page.figures.append(Figure(f"Last price of {market['answer1']}", cents(traded.last_price)))
    page.figures += trading.volume_figures(traded.volume, is_whole=traded.is_volume_whole)
    colours = colours_of(event_markets(plan.folder, market["event_id"] or "")["market_id"])
    trading.add_prices(
        page, charts.prices, [colours.get(market["market_id"], BLUE)], milestones(market, plan.window.end)
    )
    trading.add_volume(page, traded.volume, is_half=traded.open_interest is not None)
    trading.add_open_interest(page, traded.open_interest)
    if isinstance(traded.holders, pl.DataFrame) and traded.holders.height:
        trading.add_holders_by_outcome(page, visit, plan, traded.holders, [market["answer1"], market["answer2"]])
    else:
        trading.add_holders(page, visit, plan, traded.holders)
    trading.add_largest_trades(page, visit, charts.largest_trades)
