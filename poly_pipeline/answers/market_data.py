"""Markets, fills, trades, prices and volume, as polars frames. The Reader, the commands and the explorer share them."""

import re
from collections.abc import Sequence

import polars as pl

from poly_pipeline.answers.valuing import PAYOUT_INPUTS, with_chain_payouts
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.order_filled import ORDER_FILLED
from poly_pipeline.events.resolutions import RESOLUTIONS
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.query.choice import Question, choose, chosen_markets, listed
from poly_pipeline.query.lookup import by_ids
from poly_pipeline.query.reading import Reading
from poly_pipeline.schema import TIME, Table
from poly_pipeline.spans import END_OF_TIME, parse_duration, to_datetime
from poly_pipeline.tables.candles import CANDLE_COLUMNS, CANDLES
from poly_pipeline.tables.daily_volume import DAILY_VOLUME
from poly_pipeline.tables.trades import TRADES

_MOST_FILLED_ROWS = 5_000_000


def markets(reading: Reading, question: Question, columns: Sequence[str] | None = None) -> pl.DataFrame:
    names, chosen = columns_of(MARKETS, columns), chosen_markets(reading, question)
    read = list(dict.fromkeys([*names, *PAYOUT_INPUTS]))
    if chosen is None:
        return with_chain_payouts(reading, reading.rows(MARKETS, columns=read)).select(names)
    found = chosen.select("market_id").join(
        by_ids(reading, chosen["market_id"].to_list(), read), on="market_id", maintain_order="left"
    )
    return with_chain_payouts(reading, found).select(names)


def fills(reading: Reading, question: Question, columns: Sequence[str] | None = None) -> pl.DataFrame:
    choice = choose(reading, question)
    return reading.rows(ORDER_FILLED, choice.window, choice.where(ORDER_FILLED), columns_of(ORDER_FILLED, columns))


def trades(
    reading: Reading, question: Question, columns: Sequence[str] | None = None, *, with_question: bool = False
) -> pl.DataFrame:
    choice, names = choose(reading, question), columns_of(TRADES, columns)
    if not with_question:
        return reading.rows(TRADES, choice.window, choice.where(TRADES), names)
    rows = reading.rows(TRADES, choice.window, choice.where(TRADES), list(dict.fromkeys([*names, "market_id"])))
    return with_market(reading, rows).select(*names, "question")


def with_market(reading: Reading, rows: pl.DataFrame, columns: Sequence[str] = ("question",)) -> pl.DataFrame:
    """`rows` with these columns of each one's market."""
    found = by_ids(reading, rows["market_id"].drop_nulls().unique().to_list(), ["market_id", *columns])
    return rows.join(found, on="market_id", how="left", maintain_order="left")


def candles(reading: Reading, question: Question, interval: str) -> pl.DataFrame:
    choice = choose(reading, question)
    return resampled(
        reading.rows(CANDLES, choice.window, choice.where(CANDLES)).sort("market_id", "timestamp"), interval
    )


def resampled(candles: pl.DataFrame, interval: str) -> pl.DataFrame:
    bar = pl.col("timestamp").dt.truncate(_interval(interval))
    return candles.group_by("market_id", bar, maintain_order=True).agg(CANDLE_COLUMNS)


def volume(reading: Reading, question: Question) -> pl.DataFrame:
    choice = choose(reading, question)
    return reading.rows(DAILY_VOLUME, choice.window, choice.where(DAILY_VOLUME)).sort("date", "market_id")


def prices(reading: Reading, question: Question, interval: str, *, fill: bool, side: int | None = None) -> pl.DataFrame:
    """Each interval's last price, in a column for each outcome: both of one market, or one side of each of several."""
    if question.market is None and question.event is None and question.tag is None:
        raise PipelineError("Prices are given for a market, an event or a tag: name one.")
    chosen, bars = (
        markets(reading, question),
        candles(reading, question, interval).select("market_id", "timestamp", "close"),
    )
    if fill and bars.height:
        bars = _filled(reading, bars, chosen, _interval(interval), choose(reading, question).window.end)
    is_one = chosen.height == 1 and question.event is None
    sides = [0, 1] if is_one and side is None else [side or 0]
    labels = chosen.select("market_id", *(_outcome_label(each, is_one).alias(str(each)) for each in sides))
    columns = [
        bars.join(labels, on="market_id").select(
            "timestamp", label=str(each), price=(each - pl.col("close")).abs().round(12)
        )
        for each in sides
    ]
    names = [label for each in sides for label in labels[str(each)]]
    return pl.concat(columns).pivot("label", on_columns=names, index="timestamp", values="price").sort("timestamp")


def _outcome_label(side: int, is_one: bool) -> pl.Expr:
    if is_one:
        return pl.col(f"answer{side + 1}").fill_null(f"outcome {side + 1}") + pl.when(
            pl.col("answer1") == pl.col("answer2")
        ).then(pl.lit(f" {side + 1}")).otherwise(pl.lit(""))
    name = pl.coalesce("group_item_title", "question", "market_id")
    return (
        pl.when(name.is_duplicated() | (name == "timestamp"))
        .then(name + " (" + pl.col("market_id") + ")")
        .otherwise(name)
    )


def _filled(reading: Reading, bars: pl.DataFrame, markets: pl.DataFrame, every: str, end: int) -> pl.DataFrame:
    """With each price carried on to the market's end, or to the end of what is held or asked for."""
    resolutions = reading.rows(
        RESOLUTIONS, where={"condition_id": markets["condition_id"].drop_nulls()}, is_optional=True
    )
    ends = markets.join(resolutions.select("condition_id", resolved_at="timestamp"), on="condition_id", how="left")
    last = pl.lit(to_datetime(min(end, reading.coverage.held(CANDLES)[-1].end) - 1), TIME)
    lives = (
        bars.group_by("market_id")
        .agg(first=pl.col("timestamp").min(), newest=pl.col("timestamp").max())
        .join(ends, on="market_id")
    )
    closed = pl.when(pl.col("closed") & pl.col("closed_at").is_null() & pl.col("resolved_at").is_null()).then("newest")
    until = pl.max_horizontal("newest", pl.min_horizontal(last, "closed_at", "resolved_at", closed))
    steps = lives.select(
        ((until - pl.col("first")) / (pl.col("first").dt.offset_by(every) - pl.col("first"))).sum()
    ).item()
    if steps > _MOST_FILLED_ROWS:
        raise PipelineError(
            f"Filling in would make {steps:,.0f} prices. Ask for a longer interval or a shorter window."
        )
    grid = lives.select("market_id", timestamp=pl.datetime_ranges("first", until, every)).explode("timestamp")
    return grid.join(bars, on=["market_id", "timestamp"], how="left", maintain_order="left").with_columns(
        pl.col("close").forward_fill()
    )


def columns_of(table: Table, columns: Sequence[str] | None) -> list[str]:
    chosen = table.schema.names() if columns is None else listed(columns)
    if unknown := [name for name in chosen if name not in table.schema]:
        raise PipelineError(f"{table.name} has no column {unknown[0]!r}. It has: {', '.join(table.schema)}.")
    return chosen


def _interval(text: str) -> str:
    found = re.fullmatch(r"([1-9][0-9]*)? ?(m|min|[hHdDwW])", text.strip())
    if not found:
        raise PipelineError(f"{text!r} is no interval. Give whole minutes, hours, days or weeks: 5m, 1h, 1d, 1w.")
    interval = (found[1] or "1") + found[2][0].lower()
    if (parse_duration(interval) or END_OF_TIME) >= END_OF_TIME:
        raise PipelineError(f"The interval {text[:30]!r} is too long. Give a shorter one, or a larger unit: 1d, 52w.")
    return interval
