"""Sections about the trading in some markets, which several pages share."""

from dataclasses import replace

import polars as pl
import streamlit as st

from poly_pipeline.answers import holdings, market_data, rankings
from poly_pipeline.answers.prices import prices as prices_of
from poly_pipeline.explorer import charts, table
from poly_pipeline.explorer.markup import show_message
from poly_pipeline.explorer.visit import Visit, section
from poly_pipeline.query.choice import Question
from poly_pipeline.query.reading import Reading
from poly_pipeline.schema import exact_sum
from poly_pipeline.spans import DAY, HOUR, parse_time, to_datetime
from poly_pipeline.text import dollars

_LARGEST_TRADES = 25
_MOST_POINTS = 800
_INTERVALS = {"1m": 60, "5m": 300, "15m": 900, "1h": HOUR, "4h": 4 * HOUR, "1d": DAY}


def volume_figures(volume: pl.DataFrame) -> dict[str, str]:
    return {"Volume": dollars(volume.select(exact_sum("taker_usd")).item()), "Matches": f"{volume['matches'].sum():,}"}


def show_volume(volume: pl.DataFrame) -> None:
    with section("Volume by day"):
        days = volume.group_by("date").agg(exact_sum("taker_usd"), pl.col("matches").sum()).sort("date")
        charts.show_bars("Volume", days["date"], days["taker_usd"])
        table.offer_download("volume", days)


def show_prices(visit: Visit, question: Question, volume: pl.DataFrame) -> None:
    with section("Price"):
        seconds = (volume["date"][-1] - volume["date"][0]).total_seconds() + DAY if volume.height else DAY
        interval = next((name for name, length in _INTERVALS.items() if seconds / length <= _MOST_POINTS), "1d")
        prices = visit.ask(prices_of, question, interval, fill=True, side=0)
        charts.show_prices(prices)
        show_message(f"The last price of each {interval}, carried on while nothing trades.")
        table.offer_download("prices", prices.unpivot(index="timestamp", variable_name="outcome", value_name="price"))


def show_market_sections(visit: Visit, question: Question, volume: pl.DataFrame, *naming: table.Column) -> None:
    """`naming` tells several markets apart."""
    left, right = st.columns(2, gap="medium")
    with left:
        show_volume(volume)
    with right, section("Open interest"):
        _show_open_interest(visit, question)
    with section("Holders"):
        holders = visit.ask(_holders, question)
        table.show_table("holders", holders, table.WALLET, *naming, table.OUTCOME, table.number("Shares", "shares"))
    show_largest_trades(visit, question, *naming)


def show_largest_trades(visit: Visit, question: Question, *naming: table.Column) -> None:
    with section("Largest trades"):
        table.show_table(
            "largest-trades",
            visit.ask(_largest_trades, question),
            *(*naming, table.WALLET, table.money("Amount", "usd_amount"), table.price("Price", "price")),
            *(table.text("Side", "side"), table.OUTCOME, table.TIME),
        )


def _largest_trades(reading: Reading, question: Question) -> pl.DataFrame:
    return market_data.with_market(reading, rankings.trades(reading, question, _LARGEST_TRADES), ["group_item_title"])


def _holders(reading: Reading, question: Question) -> pl.DataFrame:
    """At the period's end. A plain date would stand for the end of that day."""
    as_of = None if question.end is None else to_datetime(parse_time(question.end))
    found = holdings.holders(reading, replace(question, start=None, end=None), as_of)
    return market_data.with_market(reading, found, ["question", "group_item_title"])


def _show_open_interest(visit: Visit, question: Question) -> None:
    pots = visit.ask(holdings.open_interest, replace(question, start=None, end=None))
    # A pot has a row only for the days on which it changed.
    change = pl.col("usd") - pl.col("usd").shift(fill_value=0).over("condition_id", "neg_risk_id", order_by="date")
    days = pots.with_columns(usd=change).group_by("date").agg(pl.col("usd").sum()).sort("date")
    days = days.upsample("date", every="1d") if days.height else days
    days = days.with_columns(pl.col("usd").fill_null(0).cum_sum().round(6))
    if question.start is not None:
        days = days.filter(pl.col("date") >= question.start)
    if question.end is not None:
        days = days.filter(pl.col("date") < question.end)
    charts.show_curve("Open interest", days["date"], days["usd"])
    if question.event is None and pots["neg_risk_id"].count():
        show_message("This is the whole event's: its markets share their collateral.")
    table.offer_download("open-interest", days)
