"""Each day's last price."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.schema import DAY_OF_ROW, NUMBER, TEXT, TIME, table
from poly_pipeline.model.tables.candles import FIRST_OUTCOME_PRICE, IS_BINARY, PRICE_INPUTS, priced_trades
from poly_pipeline.model.tables.derived import DAY_FILES, ByDay, Derived, Inputs
from poly_pipeline.model.tables.pool_trades import POOL_TRADES
from poly_pipeline.model.tables.trades import TRADES

DAILY_CLOSE = table(
    "daily_close",
    "One row per market, or token of an unknown market, and UTC day: the day's last price, by the rules of candles. "
    "Positions are marked from it.",
    schema.MARKET,
    ("token_id", TEXT, "Set only where the market is unknown, or has more than two outcomes."),
    schema.UTC_DAY,
    ("close", NUMBER, "The last price: of token_id where that is set, else of the market's first outcome."),
    ("traded_at", TIME, "When that trade was."),
    ("book_close", NUMBER, "The same without trades against pools. Once a market has one of these, it sets the mark."),
    ("book_traded_at", TIME, "When that trade on the order book was."),
    files=DAY_FILES,
    indexed=("market_id", "token_id"),
    version=6,
)


def _build(inputs: Inputs) -> pl.DataFrame:
    # An order can be filled against the other outcome. In a combo or an unknown market, nothing else links the two.
    is_minted = pl.col("is_taker_order") & (pl.col("token_id") != pl.col("token_id").shift())
    prices = priced_trades(inputs, also=is_minted & ~IS_BINARY)
    token = pl.when(~IS_BINARY).then("token_id")
    return prices.select(
        "market_id",
        DAY_OF_ROW,
        token_id=token,
        close=FIRST_OUTCOME_PRICE,
        traded_at="timestamp",
        book_close=pl.when("is_on_book").then(FIRST_OUTCOME_PRICE),
        book_traded_at=pl.when("is_on_book").then("timestamp"),
    ).collect()


DAILY_CLOSE_RECIPE = Derived(
    DAILY_CLOSE,
    6,
    {TRADES: (*PRICE_INPUTS, "token_id", "maker", "is_taker_order")},
    _build,
    optional={POOL_TRADES: (*PRICE_INPUTS, "token_id")},
    by_day=ByDay(
        ("market_id", "token_id", "date"),
        (pl.col("close", "traded_at").last(), pl.col("book_close", "book_traded_at").last(ignore_nulls=True)),
    ),
)
