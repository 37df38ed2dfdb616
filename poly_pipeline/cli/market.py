"""`market`."""

from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.answers import holdings, market_data
from poly_pipeline.answers.summaries import state
from poly_pipeline.answers.valuing import with_chain_payouts
from poly_pipeline.cli import answering, terminal
from poly_pipeline.cli.terminal import say, warn
from poly_pipeline.errors import PipelineError
from poly_pipeline.query.choice import Question
from poly_pipeline.query.lookup import search_markets
from poly_pipeline.query.reading import Reading, read
from poly_pipeline.store.lake import Lake
from poly_pipeline.text import dollars

LISTED_MATCHES = 15
LISTED_HOLDERS = 10


def show_market(
    text: str, plot: Path | None, start: str | None, end: str | None, as_csv: bool, data_dir: Path | None
) -> None:
    lake = answering.lake_at(data_dir)

    def search(reading: Reading) -> tuple[pl.DataFrame, int]:
        found, count = search_markets(reading, text, LISTED_MATCHES)
        return with_chain_payouts(reading, found), count

    (found, count), notes = read(lake, search)
    if count > 1:
        _list(found, as_csv)
        warn([f"{count:,} markets match {text!r}, the largest first. Name one by its id.", *notes], stderr=as_csv)
        if plot:
            raise PipelineError("Nothing was drawn, since more than one market matches.")
        return
    question = Question(found["market_id"][0], start=start, end=end)
    answering.say_window(start, end)
    if as_csv:
        days, notes = read(lake, lambda reading: market_data.candles(reading, question, "1d"))
        answering.write_csv(days)
        warn(notes, stderr=True)
    else:
        _describe(lake, found.row(0, named=True), question)
    if plot:
        answering.save_plot(lake, question, plot, stderr=as_csv)


def _list(markets: pl.DataFrame, as_csv: bool) -> None:
    rows = [(row["market_id"], state(row), row["question"]) for row in markets.to_dicts()]
    if as_csv:
        answering.write_csv(pl.DataFrame(rows, ["market_id", "state", "question"], orient="row"))
    else:
        terminal.show_table(("id", "state", "question"), rows)


def _describe(lake: Lake, market: dict[str, Any], question: Question) -> None:
    def ask(reading: Reading) -> tuple[dict[str, object], pl.DataFrame | None]:
        figures = _figures(reading, market, question)
        if not reading.coverage.manifest.ledger:
            return figures, None
        if (locked := holdings.open_interest(reading, Question(question.market))).height:
            of_event = " in its whole event" * (locked["neg_risk_id"][-1] is not None)
            figures["open interest"] = f"{dollars(locked['usd'][-1])}{of_event}, now"
        return figures, holdings.holders(reading, Question(question.market))

    (figures, holders), notes = read(lake, ask)
    say(f"{market['question']}{' (made-up data)' * lake.manifest().made_up}", "bold")
    facts = {
        "id": market["market_id"],
        "slug": market["slug"],
        "condition": market["condition_id"],
        "outcomes": " / ".join(map(str, [market["answer1"], market["answer2"], *(market["more_answers"] or [])])),
        "state": state(market),
    }
    terminal.show_facts(facts | figures | answering.rests_on(lake))
    if holders is not None and holders.height:
        say()
        say(f"Top holders, of {holders['wallet'].n_unique():,}:")
        answering.show_frame(holders.head(LISTED_HOLDERS).select("wallet", "outcome", "shares"))
    warn(notes)


def _figures(reading: Reading, market: dict[str, Any], question: Question) -> dict[str, object]:
    candles, volume = market_data.candles(reading, question, "1m"), market_data.volume(reading, question)
    if candles.is_empty():
        reading.note(f"It has no priced fill here. {reading.coverage.how_to_get()}")
        return {}
    first, last = candles.row(0, named=True), candles.row(-1, named=True)
    return {
        "fills held": f"{first['timestamp']:%Y-%m-%d %H:%M} to {last['timestamp']:%Y-%m-%d %H:%M} UTC",
        f"price of {market['answer1']}": f"last {last['close']:.3f}, first {first['open']:.3f}, "
        f"low {min(candles['low']):.3f}, high {max(candles['high']):.3f}",
        "volume": f"{dollars(sum(volume['taker_usd']))} on the takers' side, {volume['shares'].sum():,.0f} shares, "
        f"{volume['matches'].sum():,} matches{' (of whole UTC days)' * bool(question.start or question.end)}",
    }
