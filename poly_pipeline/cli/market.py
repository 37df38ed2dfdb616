"""`market`."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from poly_pipeline.cli.terminal import dollars, say, show_facts, show_table
from poly_pipeline.errors import PipelineError
from poly_pipeline.query.lookup import search_markets
from poly_pipeline.query.reader import Reader
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import show_spans
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import fills_table, held

LISTED_MATCHES = 15
_MOST_BARS = 250
_INTERVALS = {"1m": 1, "5m": 5, "15m": 15, "1h": 60, "4h": 240, "1d": 1440, "1w": 10_080}


def show_market(text: str, plot: Path | None, start: str | None, end: str | None, data_dir: Path | None) -> None:
    lake = Lake(load_settings(data_dir=data_dir).data_dir)
    reader, found = Reader(lake.root), search_markets(lake, text)
    if found.height > 1:
        rows = [(row["market_id"], _state(row), row["question"]) for row in found.head(LISTED_MATCHES).to_dicts()]
        show_table(("id", "state", "question"), rows)
        say(f"{found.height:,} markets match {text!r}, the largest first. Name one by its id.")
        if plot:
            raise PipelineError("Nothing was drawn, since more than one market matches.")
        return
    market = found.row(0, named=True)
    with warnings.catch_warnings(record=True) as notes:
        candles = reader.candles(market["market_id"], start=start, end=end)
        volume = reader.volume(market["market_id"], start=start, end=end)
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
    for note in dict.fromkeys(str(note.message) for note in notes):
        say(note, "yellow")
    if candles.empty:
        holding = show_spans(held(fills_table(lake).parts())) or "nothing"
        message = f"It has no priced fill here. The folder holds {holding}; POLY_START fetches more."
        if plot:
            raise PipelineError(f"Nothing to draw. {message}")
        say(message)
    elif plot:
        from poly_pipeline.cli.plots import plot_market

        minutes = (candles["timestamp"].iloc[-1] - candles["timestamp"].iloc[0]) / pd.Timedelta(minutes=1)
        interval = next((name for name, length in _INTERVALS.items() if minutes / length <= _MOST_BARS), "1w")
        with warnings.catch_warnings(action="ignore"):
            bars = reader.candles(market["market_id"], interval=interval, start=start, end=end)
        plot_market(market, bars, interval, _INTERVALS[interval], made_up, plot)
        say(f"Wrote {plot}.")


def _state(market: dict[str, Any]) -> str:
    if market["resolved"]:
        return (
            f"resolved: {market['answer1']} pays {market['payout1']:g}, {market['answer2']} pays {market['payout2']:g}"
        )
    return "closed, not resolved" if market["closed"] else "open"


def _figures(
    market: dict[str, Any], candles: pd.DataFrame, volume: pd.DataFrame, whole_days: bool
) -> dict[str, object]:
    if candles.empty:
        return {}
    first, last = candles.iloc[0], candles.iloc[-1]
    return {
        "fills held": f"{first['timestamp']:%Y-%m-%d %H:%M} to {last['timestamp']:%Y-%m-%d %H:%M} UTC",
        f"price of {market['answer1']}": f"last {last['close']:.3f}, first {first['open']:.3f}, "
        f"low {candles['low'].min():.3f}, high {candles['high'].max():.3f}",
        "volume": f"{dollars(volume['taker_usd'].sum())} on the takers' side, {volume['shares'].sum():,.0f} shares, "
        f"{volume['matches'].sum():,} matches{' (of whole UTC days)' * whole_days}",
    }
