"""`market`."""

from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.cli.terminal import dollars, say, show_facts, show_table, warn
from poly_pipeline.errors import PipelineError
from poly_pipeline.query import answers
from poly_pipeline.query.lookup import search_markets
from poly_pipeline.query.reading import Reading, read
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import show_spans
from poly_pipeline.store.lake import Lake

LISTED_MATCHES = 15
_MOST_BARS = 250
_INTERVALS = {"1m": 1, "5m": 5, "15m": 15, "1h": 60, "4h": 240, "1d": 1440, "1w": 10_080}


def show_market(text: str, plot: Path | None, start: str | None, end: str | None, data_dir: Path | None) -> None:
    lake = Lake(load_settings(data_dir=data_dir).data_dir)

    def search(reading: Reading) -> tuple[pl.DataFrame, int]:
        found, count = search_markets(reading, text, LISTED_MATCHES)
        return answers.markets(reading, found), count

    (found, count), notes = read(lake, search)
    if count > 1:
        show_table(
            ("id", "state", "question"), [(row["market_id"], _state(row), row["question"]) for row in found.to_dicts()]
        )
        say(f"{count:,} markets match {text!r}, the largest first. Name one by its id.")
        warn(notes)
        if plot:
            raise PipelineError("Nothing was drawn, since more than one market matches.")
        return
    market = found.row(0, named=True)

    def figures(reading: Reading) -> tuple[pl.DataFrame, pl.DataFrame, str]:
        choice = answers.choose(reading, market["market_id"], None, start, end)
        holding = show_spans(reading.coverage.folder_time) or "nothing"
        return answers.candles(reading, choice, "1m"), answers.volume(reading, choice), holding

    (candles, volume, holding), notes = read(lake, figures)
    made_up = lake.manifest().made_up
    say(f"{market['question']}{' (made-up data)' * made_up}", "bold")
    facts = {
        "id": market["market_id"],
        "slug": market["slug"],
        "condition": market["condition_id"],
        "outcomes": " / ".join(
            str(answer) for answer in [market["answer1"], market["answer2"], *(market["more_answers"] or [])]
        ),
        "state": _state(market),
    }
    show_facts(facts | _figures(market, candles, volume, whole_days=bool(start or end)))
    warn(notes)
    if candles.is_empty():
        message = f"It has no priced fill here. The folder holds {holding}; POLY_START fetches more."
        if plot:
            raise PipelineError(f"Nothing to draw. {message}")
        say(message)
    elif plot:
        from poly_pipeline.cli.plots import plot_market

        minutes = (candles["timestamp"][-1] - candles["timestamp"][0]).total_seconds() / 60
        interval = next((name for name, length in _INTERVALS.items() if minutes / length <= _MOST_BARS), "1w")
        plot_market(market, answers.resampled(candles, interval), interval, _INTERVALS[interval], made_up, plot)
        say(f"Wrote {plot}.")


def _state(market: dict[str, Any]) -> str:
    if market["resolved"]:
        return (
            f"resolved: {market['answer1']} pays {market['payout1']:g}, {market['answer2']} pays {market['payout2']:g}"
        )
    return "closed, not resolved" if market["closed"] else "open"


def _figures(
    market: dict[str, Any], candles: pl.DataFrame, volume: pl.DataFrame, whole_days: bool
) -> dict[str, object]:
    if candles.is_empty():
        return {}
    first, last = candles.row(0, named=True), candles.row(-1, named=True)
    return {
        "fills held": f"{first['timestamp']:%Y-%m-%d %H:%M} to {last['timestamp']:%Y-%m-%d %H:%M} UTC",
        f"price of {market['answer1']}": f"last {last['close']:.3f}, first {first['open']:.3f}, "
        f"low {min(candles['low']):.3f}, high {max(candles['high']):.3f}",
        "volume": f"{dollars(sum(volume['taker_usd']))} on the takers' side, {volume['shares'].sum():,.0f} shares, "
        f"{volume['matches'].sum():,} matches{' (of whole UTC days)' * whole_days}",
    }
