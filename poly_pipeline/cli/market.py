"""The command `market`."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from poly_pipeline.answers.asking import Answered, Refusal, ask
from poly_pipeline.answers.figures import market_states
from poly_pipeline.answers.figures.proposals import describe_proposal
from poly_pipeline.answers.folder import read_folder
from poly_pipeline.answers.planning.lookup import search_markets
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports.market import MarketReport, MarketTrading, market_days, market_report
from poly_pipeline.answers.reports.trading import OpenInterest
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.text import dollars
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
    found, count = read_folder(lake, lambda folder: search_markets(folder, text, LISTED_MATCHES))
    if count > 1:
        matches = ask(lake, Question(as_of=question.as_of), market_states.search_results, found)
        _show_matches(matches, count, as_csv=as_csv, as_json=as_json)
        warn([f"{count:,} markets match {text!r}, the largest first. Name one by its id."], stderr=as_csv or as_json)
        if plot:
            raise PipelineError("Nothing was drawn, since more than one market matches.")
        return
    question = replace(question, market=found["market_id"][0])
    if as_csv:
        days = ask(lake, question, market_days)
        answering.show_rows(days, days.value, as_csv=True)
    else:
        _show_report(ask(lake, question, market_report), as_json=as_json)
    if plot:
        answering.save_plot(lake, question, plot, stderr=as_csv or as_json)


def _show_matches(matches: Answered[pl.DataFrame], count: int, *, as_csv: bool, as_json: bool) -> None:
    rows = matches.value.select("market_id", "state", "question")
    if as_json:
        write_json(matches, {"matches": count, "rows": rows})
    elif as_csv:
        answering.write_csv(rows)
    else:
        terminal.show_table(("id", "state", "question"), rows.rows())


def _show_report(answered: Answered[MarketReport], *, as_json: bool) -> None:
    report = answered.value
    market, trading = report.market, report.trading
    if as_json:
        write_json(answered, report)
        return
    answering.say_title(answered.plan, market["question"])
    answering.say_heading(answered.plan, stderr=False)
    terminal.show_facts(_facts(report) | _figures(trading, f"price of {market['answer1']}"))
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
    if proposal := describe_proposal(market):
        facts["oracle"] = proposal
    if market["series"]:
        facts["series"] = market["series"]
    if market["starts_at"]:
        facts["starts"] = f"{market['starts_at']:%Y-%m-%d %H:%M} UTC"
    return facts


def _figures(trading: MarketTrading, price_title: str) -> dict[str, object]:
    prices, volume, locked = trading.prices, trading.volume, trading.open_interest
    figures: dict[str, object] = {"fills held": "none"}
    if prices:
        figures["fills held"] = f"{prices.first_at:%Y-%m-%d %H:%M} to {prices.last_at:%Y-%m-%d %H:%M} UTC"
        figures[price_title] = (
            f"last {trading.last_price:.3f}, first {prices.first:.3f}, low {prices.low:.3f}, high {prices.high:.3f}"
        )
        figures["volume" if trading.is_volume_whole else "volume held"] = (
            f"{dollars(volume.volume_usd)} on the takers' side, {volume.shares:,.0f} shares, {volume.matches:,} matches"
        )
    elif trading.last_price is not None:
        figures[price_title] = f"last {trading.last_price:.3f}"
    if isinstance(locked, OpenInterest):
        figures["open interest of its event" if locked.is_of_event else "open interest"] = dollars(locked.usd)
    return figures
