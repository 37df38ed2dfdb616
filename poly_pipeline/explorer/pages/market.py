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
from poly_pipeline.answers.reports.market import (
    MarketCharts,
    MarketReport,
    MarketTrading,
    market_and_ending,
    market_report_with_charts,
)
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.base.text import cents
from poly_pipeline.explorer import naming, trading
from poly_pipeline.explorer.charts import BLUE
from poly_pipeline.explorer.page import Elsewhere, Figure, Link, Page, Section
from poly_pipeline.explorer.table import Row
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
        market, ending = page.present(ask_folder(folder, Question(market=question.market), market_and_ending))
        _add_heading(page, folder, visit, market)
        _add_ending(page, ending)
    else:
        report, charts = page.present(answered)
        market = report.market
        _add_heading(page, folder, visit, market)
        _add_prices(page, report)
        _add_ending(page, report.ending)
        _add_trading(page, visit, answered.plan, market, report.trading, charts)
    if market["description"]:
        page.add(Section("Rules", text=market["description"]))


def _add_heading(page: Page, folder: Folder, visit: Visit, market: Row) -> None:
    page.title = market["question"] or market["market_id"]
    state = market_states.describe_state(market)
    if market["resolved"]:
        result, after_a_dispute, _ = state.removeprefix("resolved: ").partition(", after a dispute")
        page.figures.append(Figure(f"Result{after_a_dispute}", result, "result"))
    else:
        page.details.append(Link(state.capitalize()))
    if proposal := describe_proposal(market):
        page.details.append(Link(proposal[0].upper() + proposal[1:]))
    for event_id in filter(None, (market["event_id"], market["parent_event_id"])):
        if (siblings := event_markets(folder, event_id)).height > 1:
            text = f"{siblings['event_title'][0] or 'Its event'}: all {siblings.height:,} markets"
            page.details.append(Link(text, visit.link("event", id=event_id)))
    page.details += naming.tags_and_source(visit, market["tags"], "market", market["slug"])


def _add_prices(page: Page, report: MarketReport) -> None:
    """Add the first outcome's chance while the market is undecided, and each outcome's last price."""
    market, price = report.market, report.trading.last_price
    if price is not None and not market["resolved"]:
        chance = "under 1%" if price < 0.01 else f"{min(price, 0.99):.0%}"
        page.figures.append(Figure(f"Chance of {market['answer1']}", "over 99%" if price > 0.99 else chance, "result"))
    page.figures += [Figure(f"Last price of {name}", cents(each)) for name, each in report.last_prices.items()]


def _add_ending(page: Page, ending: tuple[str, str] | None) -> None:
    if ending:
        word, time = ending
        page.figures.append(Figure(word.capitalize(), time, "small"))


def _add_trading(
    page: Page, visit: Visit, plan: Plan, market: Row, traded: MarketTrading, charts: MarketCharts
) -> None:
    page.figures += trading.volume_figures(traded.volume, trading.volume_title(plan, is_whole=traded.is_volume_whole))
    trading.add_prices(page, charts.prices, [BLUE], milestones(market, plan.window.end))
    trading.add_volume(page, traded.volume, is_half=traded.open_interest is not None)
    trading.add_open_interest(page, traded.open_interest)
    if isinstance(traded.holders, pl.DataFrame) and traded.holders.height:
        trading.add_holders_by_outcome(page, visit, plan, traded.holders, [market["answer1"], market["answer2"]])
    else:
        trading.add_holders(page, visit, plan, traded.holders)
    trading.add_largest_trades(page, visit, charts.largest_trades)
