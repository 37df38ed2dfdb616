"""The command `market`."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import polars as pl

from poly_pipeline.answers.asking import Answered, Refusal, ask
from poly_pipeline.answers.figures import market_states
from poly_pipeline.answers.figures.proposals import describe_proposal
from poly_pipeline.answers.folder import read_folder
from poly_pipeline.answers.headline import partial_since
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.word_search import search_markets
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports.market import MarketReport, market_days, market_report
from poly_pipeline.answers.reports.search import SearchResults, search_results
from poly_pipeline.answers.reports.trading import OpenInterest, volume_column
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import time_in_words
from poly_pipeline.base.text import cents, dollars, plural
from poly_pipeline.cli import answering, terminal
from poly_pipeline.cli.json_output import write_json
from poly_pipeline.cli.terminal import say, warn
from poly_pipeline.store.locations import lake_at

LISTED_MATCHES = 15
LISTED_HOLDERS = 10


def show_market(
    text: str, question: Question, *, plot: Path | None, as_csv: bool, as_json: bool, data_dir: str | None
) -> None:
    """Print the market that the text names or, if several match, a list of them."""
    lake = lake_at(data_dir)
    matches = read_folder(lake, lambda folder: search_markets(folder, text, LISTED_MATCHES))
    found, count = matches.rows, matches.count_in_all
    if not matches.is_sure:
        _show_matches(ask(lake, Question(as_of=question.as_of), search_results, found), count, as_csv, as_json)
        if matches.may_be_a_mistyped_id:
            raise PipelineError(f"No market matches {text!r} as an id. Those above have it in their question.")
        advice = f"The search for {text!r} found {plural(count, 'market')}, the largest first. Name one by its id."
        warn([advice], stderr=as_csv or as_json)
        if plot:
            raise PipelineError("Nothing was drawn, since no single market was named.")
        return
    question = replace(question, market=found["market_id"][0])
    if as_csv:
        days = ask(lake, question, market_days)
        answering.show_rows(days, days.value, as_csv=True)
    else:
        _show_report(ask(lake, question, market_report), as_json=as_json)
    if plot:
        answering.save_plot(lake, question, plot, stderr=as_csv or as_json)


def _show_matches(matches: Answered[SearchResults], count: int, as_csv: bool, as_json: bool) -> None:
    results = matches.value
    rows = results.rows.select("market_id", "state", "question", "price")
    if results.has_volume:
        rows = rows.with_columns(results.rows["volume_usd"].alias(volume_column(results.is_volume_whole)))
    if as_json:
        write_json(matches, {"matches": count, "rows": rows})
    elif as_csv:
        answering.write_csv(rows)
    else:
        answering.say_heading(matches.plan, stderr=False)
        answering.show_frame(rows)


def _show_report(answered: Answered[MarketReport], *, as_json: bool) -> None:
    report = answered.value
    market, trading = report.market, report.trading
    if as_json:
        write_json(answered, report)
        return
    say(market["question"], "bold")
    answering.say_heading(answered.plan, stderr=False)
    terminal.show_facts(_facts(report) | _figures(report, answered.plan))
    if isinstance(trading.holders, pl.DataFrame) and trading.holders.height:
        say()
        say(f"Top holders, of {trading.holders['wallet'].n_unique():,}:")
        answering.show_frame(trading.holders.head(LISTED_HOLDERS).select("wallet", "name", "outcome", "shares"))
    answering.say_notes(answered.notes, stderr=False)
    for part in (trading.open_interest, trading.holders):
        if isinstance(part, Refusal):
            say(part.refused, "dim")


def _facts(report: MarketReport) -> dict[str, object]:
    market = report.market
    facts = {
        "id": market["market_id"],
        "slug": market["slug"],
        "condition": market["condition_id"],
        "outcomes": " / ".join(map(str, market_states.outcomes_of(market))),
        "state": report.state,
    }
    if report.ending:
        facts.update([report.ending])
    if proposal := describe_proposal(market):
        facts["oracle"] = proposal
    if market["series"]:
        facts["series"] = market["series"]
    if market["starts_at"]:
        facts["starts"] = f"{_in_words(market['starts_at'])} UTC"
    return facts


def _figures(report: MarketReport, plan: Plan) -> dict[str, object]:
    trading = report.trading
    prices, volume, locked = trading.prices, trading.volume, trading.open_interest
    figures: dict[str, object] = {}
    if report.last_prices:
        figures["last prices"] = ", ".join(f"{name} {cents(price)}" for name, price in report.last_prices.items())
    if prices:
        figures[f"price of {report.market['answer1']}"] = (
            f"first {cents(prices.first)}, low {cents(prices.low)}, high {cents(prices.high)}"
        )
        figures["traded"] = " to ".join(_in_words(each) for each in (prices.first_at, prices.last_at)) + " UTC"
        figures["volume" + partial_since(plan, trading.is_volume_whole)] = (
            f"{dollars(volume.volume_usd)}, in {plural(volume.matches, 'trade')} of {volume.shares:,.0f} shares"
        )
    else:
        figures["traded"] = "not in this period"
    if isinstance(locked, OpenInterest):
        figures["open interest of its event" if locked.is_of_event else "open interest"] = dollars(locked.usd)
    return figures


def _in_words(time: datetime) -> str:
    return time_in_words(int(time.timestamp()))
