"""Prices by time, and the price that a taker would have got."""

import math
from datetime import timedelta

import polars as pl

from poly_pipeline.answers.figures.market_data import candles, interval_of, markets
from poly_pipeline.answers.planning.completeness import LIFE, require_whole_life, require_window
from poly_pipeline.answers.planning.lookup import by_ids
from poly_pipeline.answers.planning.subjects import Question, choose
from poly_pipeline.answers.scanning.daily_rows import Pieces
from poly_pipeline.answers.scanning.scan import Reading, Where
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.base.spans import END_OF_TIME, Span, bridged, parse_duration, to_datetime
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.schema import SECOND, TIME
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.store.lookups.market_table import MarketTable

Duration = str | float | timedelta

_MOST_FILLED_ROWS = 5_000_000
_NEAR = 3_600  # seconds between two windows that are read as one


def prices(reading: Reading, question: Question, interval: str, *, fill: bool, side: int | None = None) -> pl.DataFrame:
    """Each interval's last price, in a column for each outcome: both of one market, or one side of each of several."""
    if all(names is None for names in (question.market, question.event, question.tag, question.series)):
        raise PipelineError("Prices are given for a market, an event, a tag or a series: name one.")
    bars = candles(reading, question, interval).select("market_id", "timestamp", "close")
    chosen = markets(reading, question)
    if fill:
        bars = _filled(reading, bars, chosen, interval_of(interval), choose(reading, question, CANDLES).window)
    is_one = chosen.height == 1 and question.event is None
    sides = [0, 1] if is_one and side is None else [side or 0]
    labels = chosen.select("market_id", *(outcome_label(each, is_one=is_one).alias(str(each)) for each in sides))
    columns = [
        bars.join(labels, on="market_id").select(
            "timestamp", label=str(each), price=(each - pl.col("close")).abs().round(12)
        )
        for each in sides
    ]
    names = [label for each in sides for label in labels[str(each)]]
    return pl.concat(columns).pivot("label", on_columns=names, index="timestamp", values="price").sort("timestamp")


def outcome_label(side: int, *, is_one: bool = False) -> pl.Expr:
    """Whose price it is. Among several markets that is the market's name, and its outcome unless that is Yes or No."""
    answer = pl.col(f"answer{side + 1}").fill_null(f"outcome {side + 1}")
    if is_one:
        return answer + pl.when(pl.col("answer1") == pl.col("answer2")).then(pl.lit(f" {side + 1}")).otherwise(
            pl.lit("")
        )
    name = pl.coalesce("group_item_title", "question", "market_id")
    name = pl.when(answer.is_in(["Yes", "No"]) | (answer == name)).then(name).otherwise(name + ": " + answer)
    return (
        pl.when(name.is_duplicated() | (name == "timestamp"))
        .then(name + " (" + pl.col("market_id") + ")")
        .otherwise(name)
    )


def last_prices_before(reading: Reading, second: int, ids: pl.Series) -> pl.DataFrame:
    """`market_id` and `close`, of the first outcome, for those of the markets that have traded."""
    is_binary, found = pl.col("token_id").is_null(), DAILY_CLOSE.empty().select("market_id", "close")
    for rows in Pieces(reading, DAILY_CLOSE, Span(0, second)).each({"market_id": ids}) if second else ():
        found = pl.concat([found, rows.filter(is_binary).select(found.columns)]).unique("market_id", keep="last")
    return found


def _filled(reading: Reading, bars: pl.DataFrame, markets: pl.DataFrame, every: str, window: Span) -> pl.DataFrame:
    """With each price carried in from before the window, and on to the market's end or the window's."""
    resolutions = reading.rows(
        RESOLUTIONS, where={"condition_id": markets["condition_id"].drop_nulls()}, is_optional=True
    )
    ends = markets.join(resolutions.select("condition_id", resolved_at="timestamp"), on="condition_id", how="left")
    bars = pl.concat([_carried_in(reading, bars, ends, every, window), bars]).unique(
        ["market_id", "timestamp"], keep="last"
    )
    lives = (
        bars.group_by("market_id").agg(first=pl.min("timestamp"), newest=pl.max("timestamp")).join(ends, on="market_id")
    )
    closed = pl.when(pl.col("closed") & pl.col("closed_at").is_null() & pl.col("resolved_at").is_null()).then("newest")
    last = pl.lit(to_datetime(window.end - 1), TIME)
    until = pl.max_horizontal("newest", pl.min_horizontal(last, "closed_at", "resolved_at", closed))
    steps = lives.select(
        ((until - pl.col("first")) / (pl.col("first").dt.offset_by(every) - pl.col("first"))).sum()
    ).item()
    if steps > _MOST_FILLED_ROWS:
        raise PipelineError(
            f"Filling in would make {steps:,.0f} prices. Ask for a longer interval or a shorter window."
        )
    grid = lives.select("market_id", timestamp=pl.datetime_ranges("first", until, every)).explode("timestamp")
    filled = grid.join(bars, on=["market_id", "timestamp"], how="left", maintain_order="left")
    return filled.with_columns(pl.col("close").forward_fill())


def _carried_in(reading: Reading, bars: pl.DataFrame, markets: pl.DataFrame, every: str, window: Span) -> pl.DataFrame:
    if not window.start:
        return bars.clear()
    start = pl.lit(to_datetime(window.start), TIME)
    opening = bars.filter(pl.col("timestamp") <= start)["market_id"].implode()
    has_ended = (pl.min_horizontal("closed_at", "resolved_at") < start).fill_null(False)
    waiting = markets.filter(~has_ended, ~pl.col("market_id").is_in(opening))
    found = last_prices_before(reading, window.start, waiting["market_id"])
    unpriced = waiting.join(found, on="market_id", how="anti")
    require_whole_life(reading, DAILY_CLOSE, window, unpriced, "the last price before the start")
    return found.select("market_id", start.dt.truncate(every).alias("timestamp"), "close")


def taker_prices(reading: Reading, rows: pl.DataFrame, delay: Duration, within: Duration) -> pl.Series:
    """For each row's `token_id`, `side` and `timestamp`, the price of the next aggressor who traded that way."""
    if (focus := reading.coverage.manifest.focus).wallets:
        raise CannotKnow(
            f"This folder keeps only {focus}, so it lacks other takers' trades. `poly-pipeline sync --market MARKET "
            "-d ANOTHER_FOLDER` fetches them."
        )
    # Within one second the order of events is not the row's to know.
    soonest, patience = SECOND + max(1, _seconds(delay, "delay")), _seconds(within, "within")
    asked = rows.select("token_id", maker_direction="side", soonest=soonest).with_row_index("place")
    known = asked.drop_nulls()
    spans = bridged((Span(each, each + patience + 1) for each in known["soonest"].unique()), _NEAR)
    tokens = known["token_id"].unique()
    ids = MarketTable(reading.lake).labels(tokens)["market_id"]
    is_listed = len(ids) == len(tokens)
    chosen = by_ids(reading, ids.unique().to_list(), ["market_id", *LIFE]) if is_listed else None
    if focus.markets and (others := set(tokens) - set(focus.keys)):
        cure = reading.lake.command(f"sync --market {min(others)}")
        raise CannotKnow(f"This folder keeps only {focus}. {cure} adds the market of that token.")
    where: Where = {"token_id": tokens, **({"market_id": ids.unique()} if is_listed else {})}
    columns, found = ["timestamp", "token_id", "maker_direction", "price", "is_taker_order"], [TRADES.empty()]
    for span in spans:
        reading.depend_on(TRADES, span)
        require_window(reading, TRADES, reading.until_moment(span), chosen)
        found.append(reading.rows(TRADES, span, where, columns, is_optional=True).filter("is_taker_order"))
    takers = pl.concat(each.select(columns) for each in found).drop_nulls("price").with_columns(soonest=SECOND)
    firsts = takers.unique(["token_id", "maker_direction", "soonest"], keep="first", maintain_order=True)
    joined = known.sort("soonest").join_asof(
        firsts,
        on="soonest",
        by=["token_id", "maker_direction"],
        strategy="forward",
        tolerance=patience,
        check_sortedness=False,
    )
    return asked.join(joined.select("place", "price"), on="place", how="left", maintain_order="left")["price"]


def _seconds(duration: Duration, name: str) -> int:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    seconds = parse_duration(duration) if isinstance(duration, str) else duration
    if seconds is None or not 0 <= seconds < END_OF_TIME:
        raise PipelineError(
            f"`{name}` is a length of time, such as 30 (seconds), '5m' or a timedelta, not {duration!r}."
        )
    return math.ceil(seconds)
