"""`market`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.answers.figures import holdings, market_data
from poly_pipeline.answers.figures.prices import last_prices_before
from poly_pipeline.answers.planning.lookup import search_markets
from poly_pipeline.answers.planning.subjects import Question, choose
from poly_pipeline.answers.scanning.scan import Reading, read
from poly_pipeline.answers.summaries import state, volume_column
from poly_pipeline.answers.valuing import as_they_stood
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.text import dollars
from poly_pipeline.cli import answering, terminal
from poly_pipeline.cli.terminal import say, warn
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.store.lake import Lake

LISTED_MATCHES = 15
LISTED_HOLDERS = 10


def show_market(
    text: str, plot: Path | None, start: str | None, end: str | None, as_csv: bool, data_dir: Path | None
) -> None:
    lake = answering.lake_at(data_dir)

    def search(reading: Reading) -> tuple[pl.DataFrame, int]:
        found, count = search_markets(reading, text, LISTED_MATCHES)
        return as_they_stood(reading, found), count

    (found, count), _ = read(lake, search)
    if count > 1:
        _list(found, as_csv)
        warn([f"{count:,} markets match {text!r}, the largest first. Name one by its id."], stderr=as_csv)
        if plot:
            raise PipelineError("Nothing was drawn, since more than one market matches.")
        return
    question = Question(found["market_id"][0], start=start, end=end)
    if as_csv:
        days, reading = read(lake, lambda reading: market_data.candles(reading, question, "1d"))
        answering.say_heading(reading, question, stderr=True)
        answering.write_csv(days)
        answering.say_notes(reading, stderr=True)
    else:
        _describe(lake, question)
    if plot:
        answering.save_plot(lake, question, plot, stderr=as_csv)


def _list(markets: pl.DataFrame, as_csv: bool) -> None:
    rows = [(row["market_id"], state(row), row["question"]) for row in markets.to_dicts()]
    if as_csv:
        answering.write_csv(pl.DataFrame(rows, ["market_id", "state", "question"], orient="row"))
    else:
        terminal.show_table(("id", "state", "question"), rows)


def _describe(lake: Lake, question: Question) -> None:
    def ask(reading: Reading) -> tuple[dict[str, Any], dict[str, object], pl.DataFrame | None]:
        volume, holders = market_data.volume(reading, question), None
        market = market_data.existing_markets(reading, question).row(0, named=True)
        figures = _figures(reading, market, question, volume)
        if reading.coverage.manifest.ledger:
            with _noting_a_refusal(reading, "open interest"):
                figures |= _open_interest(holdings.open_interest(reading, Question(question.market), or_of_events=True))
            with _noting_a_refusal(reading, "holders"):
                holders = holdings.holders(reading, Question(question.market))
        return market, figures, holders

    (market, figures, holders), reading = read(lake, ask)
    say(f"{market['question']}{' (made-up data)' * lake.manifest().made_up}", "bold")
    answering.say_heading(reading, question, stderr=False)
    facts = {
        "id": market["market_id"],
        "slug": market["slug"],
        "condition": market["condition_id"],
        "outcomes": " / ".join(map(str, [market["answer1"], market["answer2"], *(market["more_answers"] or [])])),
        "state": state(market),
        **({"series": market["series"]} if market["series"] else {}),
        **({"starts": f"{market['starts_at']:%Y-%m-%d %H:%M} UTC"} if market["starts_at"] else {}),
    }
    terminal.show_facts(facts | figures)
    if holders is not None and holders.height:
        say()
        say(f"Top holders, of {holders['wallet'].n_unique():,}:")
        answering.show_frame(holders.head(LISTED_HOLDERS).select("wallet", "outcome", "shares"))
    answering.say_notes(reading, stderr=False)


@contextmanager
def _noting_a_refusal(reading: Reading, kind: str) -> Iterator[None]:
    try:
        yield
    except CannotKnow as refusal:
        reading.note(Note(kind, str(refusal), is_warning=False))


def _open_interest(days: pl.DataFrame) -> dict[str, object]:
    if days.is_empty():
        return {}
    return {f"open interest{' of its event' * (days['neg_risk_id'][-1] is not None)}": dollars(days["usd"][-1])}


def _figures(reading: Reading, market: dict[str, Any], question: Question, volume: pl.DataFrame) -> dict[str, object]:
    candles, priced = market_data.candles(reading, question, "1m"), f"price of {market['answer1']}"
    if candles.is_empty():
        end = choose(reading, question, CANDLES).window.end
        closes = last_prices_before(reading, end, pl.Series([market["market_id"]]))["close"]
        return {"fills held": "none", **({priced: f"last {closes[0]:.3f}"} if len(closes) else {})}
    first, last = candles.row(0, named=True), candles.row(-1, named=True)
    return {
        "fills held": f"{first['timestamp']:%Y-%m-%d %H:%M} to {last['timestamp']:%Y-%m-%d %H:%M} UTC",
        priced: f"last {last['close']:.3f}, first {first['open']:.3f}, "
        f"low {min(candles['low']):.3f}, high {max(candles['high']):.3f}",
        volume_column(reading, question).removesuffix("_usd").replace("_", " "): (
            f"{dollars(sum(volume['taker_usd']))} on the takers' side, {volume['shares'].sum():,.0f} shares, "
            f"{volume['matches'].sum():,} matches"
        ),
    }
