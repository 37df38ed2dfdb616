"""Sections about the trading in some markets, which several pages share."""

from dataclasses import replace
from datetime import date

import polars as pl

from poly_pipeline.answers.figures import holdings, market_data, rankings
from poly_pipeline.answers.figures.prices import prices
from poly_pipeline.answers.planning.subjects import Question, choose
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.spans import DAY, HOUR, Span, parse_time, show_time, subtract, to_datetime
from poly_pipeline.base.text import dollars
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.charts import Chart
from poly_pipeline.explorer.page import Figure, Page
from poly_pipeline.explorer.table import Column, Table, cents
from poly_pipeline.explorer.visit import Visit
from poly_pipeline.model.schema import exact_sum
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME

_LARGEST_TRADES = 100
_MOST_POINTS = 800
_INTERVALS = {"1m": 60, "5m": 300, "15m": 900, "1h": HOUR, "4h": 4 * HOUR, "1d": DAY}


def volume_figures(volume: pl.DataFrame, column: str = "volume_usd") -> list[Figure]:
    title = "Volume" if column == "volume_usd" else "Volume held"
    return [
        Figure(title, dollars(volume.select(exact_sum("taker_usd")).item())),
        Figure("Matches", f"{volume['matches'].sum():,}"),
    ]


def add_volume(
    page: Page, reading: Reading, question: Question, volume: pl.DataFrame, *, is_half: bool = False
) -> None:
    with page.section("Volume by day", is_half=is_half) as section:
        days, window = (
            volume.group_by("date").agg(Volume=exact_sum("taker_usd")).sort("date"),
            choose(reading, question, DAILY_VOLUME).window,
        )

        def is_partial(day: date) -> bool:
            whole = Span(parse_time(day), parse_time(day) + DAY)
            return bool(subtract(whole, [window]) or reading.coverage.lacking(DAILY_VOLUME, whole))

        section.chart = Chart("bars", days, pale=list(map(is_partial, days["date"])))
        section.caption = "A hatched bar is only part of its day." * any(section.chart.pale)


def add_prices(page: Page, reading: Reading, question: Question, volume: pl.DataFrame, markets: pl.DataFrame) -> None:
    """`markets` are those to draw, each with its `colour`."""
    with page.section("Price") as section:
        window = choose(reading, question, DAILY_VOLUME).window
        first = parse_time(volume["date"][0]) if volume.height and question.start is None else window.start
        seconds = window.end - max(first, window.start)
        interval = next((name for name, length in _INTERVALS.items() if seconds / length <= _MOST_POINTS), "1d")
        drawn = replace(question, market=markets["market_id"].to_list())
        lines = prices(reading, drawn, interval, fill=True, side=0)
        legend = [cents(last) for last in lines.drop("timestamp").select(pl.all().drop_nulls().last()).row(0)]
        section.chart = Chart("prices", lines, markets["colour"].to_list(), legend)
        section.caption = f"The last price of each {interval}, carried on while nothing trades."


def add_open_interest(page: Page, reading: Reading, question: Question) -> None:
    with page.section("Open interest", is_half=True) as section:
        window = choose(reading, question, DAILY_VOLUME).window
        pots = holdings.open_interest(reading, replace(question, start=None), or_of_events=True)
        days = pots.group_by("date").agg(exact_sum("usd").alias("Open interest")).sort("date")
        is_shared = question.event is None and bool(pots["neg_risk_id"].count())
        section.chart = Chart("lines", days.filter(pl.col("date") >= to_datetime(window.start).date()))
        section.caption = (
            "At each day's end." + " It is the whole event's, whose markets share their collateral." * is_shared
        )
        page.figures.append(
            Figure("Open interest" + " of its event" * is_shared, dollars(days[-1, 1] if days.height else 0))
        )


def add_holders(page: Page, reading: Reading, visit: Visit, question: Question, *naming_a_market: Column) -> None:
    """One market's have a table for each outcome."""
    columns = (naming.wallet(visit, reading.coverage.manifest.focus), table.number("Shares", "shares"))
    with page.section("Holders") as section:
        end = choose(reading, question, DAILY_VOLUME).window.end
        rows = holdings.holders(reading, replace(question, start=None, end=None), to_datetime(end))
        caption = f"As of {show_time(end)} UTC." * (end < reading.moment)
        section.table = Table(named(reading, rows), (*naming_a_market, table.OUTCOME, *columns))
        section.caption = caption
    if section.table and not naming_a_market and rows.height:
        page.sections.pop()
        answers = market_data.markets(reading, question).select(pl.concat_list("answer1", "answer2")).item().to_list()
        for outcome in dict.fromkeys([*answers, *rows["outcome"].drop_nulls()]):
            with page.section(f"Holders of {outcome}", is_half=True) as section:
                section.table, section.caption = Table(rows.filter(outcome=outcome), columns), caption


def add_largest_trades(
    page: Page, reading: Reading, visit: Visit, question: Question, *naming_a_market: Column
) -> None:
    with page.section("Largest trades") as section:
        rows = named(reading, rankings.trades(reading, question, _LARGEST_TRADES))
        wallet, side = naming.wallet(visit, reading.coverage.manifest.focus), table.text("Side", "side")
        columns = (
            *(*naming_a_market, wallet.minor if naming_a_market else wallet, side.minor, table.OUTCOME),
            *(
                table.price("Price", "price").minor,
                table.money("Amount", "usd_amount"),
                table.TIME.minor,
                table.TRANSACTION,
            ),
        )
        section.table = Table(rows.with_columns(pl.col("side").str.to_titlecase()), columns)
        section.caption = f"The {_LARGEST_TRADES} largest, each from its taker's side."


def named(reading: Reading, rows: pl.DataFrame) -> pl.DataFrame:
    """With `market`: what each row's market is called within its event."""
    found = market_data.with_market(reading, rows.drop("question", strict=False), ["question", "group_item_title"])
    return found.with_columns(market=pl.coalesce("group_item_title", "question"))
