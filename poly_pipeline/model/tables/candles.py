"""Candles: the price of each market's first outcome, by the minute."""

import polars as pl

from poly_pipeline.model.schema import ANY_DAY, INTEGER, NUMBER, TEXT, TIME, exact_sum, from_raw, table, to_raw
from poly_pipeline.model.tables.derived import ByDay, Derived, Inputs
from poly_pipeline.model.tables.pool_trades import POOL_TRADES
from poly_pipeline.model.tables.trades import TRADES

CANDLES = table(
    "candles",
    "One row per market and minute with a fill of a resting order or a pool trade, "
    "priced as the first outcome: a fill of the "
    "second at p counts as 1 - p. Fills of zero shares, priced outside 0 to 1, or of unknown markets stay out.",
    ("market_id", TEXT, "Gamma's market id."),
    ("timestamp", TIME, "The start of the minute."),
    (
        "open",
        NUMBER,
        "The first price, in the order of orderFilled.csv. Within a second only chain rows keep true order.",
    ),
    ("high", NUMBER, "The highest price."),
    ("low", NUMBER, "The lowest price."),
    ("close", NUMBER, "The last price, in the same order."),
    ("vwap", NUMBER, "The mean price, weighted by shares."),
    ("shares", NUMBER, "Shares traded, counted once."),
    ("fills", INTEGER, "Resting orders filled."),
    (
        "value_usd",
        NUMBER,
        "Those shares at the first outcome's price: vwap times shares. For volume, see daily_volume.",
    ),
    files=(f"date={ANY_DAY}/candles.parquet",),
    indexed=("market_id",),
)

PRICE_INPUTS = ("timestamp", "market_id", "nonusdc_side", "price", "usd_amount", "token_amount")
IS_BINARY = pl.col("nonusdc_side").is_in(["token1", "token2"]).fill_null(False)

_SHARES, _CASH = to_raw(pl.col("token_amount")), to_raw(pl.col("usd_amount"))
_VALUE = pl.when(pl.col("nonusdc_side") == "token2").then(_SHARES - _CASH).otherwise(_CASH)
FIRST_OUTCOME_PRICE = _VALUE / _SHARES

CANDLE_COLUMNS = (
    pl.col("open").first(),
    pl.col("high").max(),
    pl.col("low").min(),
    pl.col("close").last(),
    (to_raw(pl.col("value_usd")).sum() / to_raw(pl.col("shares")).sum()).alias("vwap"),
    exact_sum("shares"),
    pl.col("fills").sum(),
    exact_sum("value_usd"),
)


def priced_trades(inputs: Inputs, also: pl.Expr | bool = False) -> pl.LazyFrame:
    """Return the trades that set a price, in time order. `is_on_book` is false for those with a pool.

    On an exchange those are the fills of resting orders, and any others for which `also` is true.
    """
    # A folder of some wallets knows no other prices than their own.
    sets_a_price = pl.col("maker").is_in(inputs.focus.wallets) if inputs.focus.wallets else ~pl.col("is_taker_order")
    trades = inputs[TRADES].lazy().filter(sets_a_price | also)
    trades = trades.select(*inputs[POOL_TRADES].columns, is_on_book=pl.lit(True))
    if inputs[POOL_TRADES].height:
        in_pools = inputs[POOL_TRADES].lazy().with_columns(is_on_book=pl.lit(False))
        trades = pl.concat([trades, in_pools]).sort("timestamp", maintain_order=True)
    return trades.filter(pl.col("price").is_between(0, 1))


def candle_rows(inputs: Inputs, every: str = "1m") -> pl.DataFrame:
    """Return each priced trade of a two-outcome market as a candle of its own, for CANDLE_COLUMNS to merge."""
    prices = priced_trades(inputs).filter(IS_BINARY)
    return prices.select(
        "market_id",
        pl.col("timestamp").dt.truncate(every),
        *(FIRST_OUTCOME_PRICE.alias(name) for name in ("open", "high", "low", "close")),
        shares="token_amount",
        value_usd=from_raw(_VALUE),
        fills=pl.lit(1, INTEGER),
    ).collect()


CANDLES_RECIPE = Derived(
    CANDLES,
    2,
    {TRADES: (*PRICE_INPUTS, "is_taker_order")},
    candle_rows,
    optional={POOL_TRADES: PRICE_INPUTS},
    by_day=ByDay(("market_id", "timestamp"), CANDLE_COLUMNS),
    needs_everyone=True,
)
