"""Trades to candles, volume and wallet flows.

Each table is a `summarise` of trades and a `merge` of summaries in time order. Sums are taken in whole millionths,
so a table comes out the same however its trades were batched.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from poly_pipeline.polymarket import exchanges
from poly_pipeline.polymarket.schemas import (
    CANDLES,
    DAILY_CLOSE,
    DAILY_VOLUME,
    INTEGER,
    NUMBER,
    WALLET_FLOWS,
    Table,
    from_raw,
    to_raw,
)

_DAY = pl.col("timestamp").dt.date().alias("date")
_TAKER_ROW = pl.col("is_taker_order")
_SHARES, _CASH = pl.col("token_amount"), pl.col("usd_amount")
_IS_PRICE = ~_TAKER_ROW & pl.col("price").is_between(0, 1)
_IS_BINARY = pl.col("nonusdc_side").is_in(["token1", "token2"]).fill_null(False)
_RAW_VALUE = pl.when(pl.col("nonusdc_side") == "token2").then(to_raw(_SHARES) - to_raw(_CASH)).otherwise(to_raw(_CASH))
_FIRST_OUTCOME_PRICE = _RAW_VALUE / to_raw(_SHARES)
_PRICE_INPUTS = ("timestamp", "market_id", "nonusdc_side", "price", "usd_amount", "token_amount", "is_taker_order")


@dataclass(frozen=True)
class Aggregate:
    table: Table
    inputs: tuple[str, ...]  # the columns of trades that it reads
    keys: tuple[str, ...]
    each_trade: Callable[[pl.LazyFrame], pl.LazyFrame]  # one row of the table for each trade that counts
    combine: tuple[pl.Expr, ...]

    def summarise(self, trades: pl.DataFrame) -> pl.DataFrame:
        return self.regroup(self.each_trade(trades.lazy()))

    def merge(self, earlier: pl.LazyFrame, later: pl.DataFrame) -> tuple[pl.LazyFrame, int]:
        """Both as one, and its rows. Only those of `earlier` that `later` may touch are loaded and grouped again."""
        key = pl.struct(self.keys).hash()
        is_touched = key.is_in(later.select(key).to_series().implode())
        touched = earlier.filter(is_touched).collect(engine="streaming")
        merged = self.regroup(pl.concat([touched, later]).lazy())
        count = earlier.select(pl.len()).collect().item() - touched.height + merged.height
        return pl.concat([earlier.filter(~is_touched), merged.lazy()]), count

    def regroup(self, rows: pl.LazyFrame) -> pl.DataFrame:
        return self.table.conform(rows.group_by(self.keys).agg(self.combine).collect(engine="in-memory"))


def _raw_sum(name: str) -> pl.Expr:
    return to_raw(pl.col(name)).sum()


def _sums(table: Table) -> tuple[pl.Expr, ...]:
    amounts = [from_raw(_raw_sum(name)) for name, dtype in table.schema.items() if dtype == NUMBER]
    return (*amounts, *(pl.col(name).sum() for name, dtype in table.schema.items() if dtype == INTEGER))


def _only(condition: pl.Expr, amount: pl.Expr) -> pl.Expr:
    return pl.when(condition).then(amount).otherwise(0.0)


def _candle(trades: pl.LazyFrame) -> pl.LazyFrame:
    return trades.filter(_IS_PRICE, _IS_BINARY).select(
        "market_id",
        pl.col("timestamp").dt.truncate("1m"),
        *(_FIRST_OUTCOME_PRICE.alias(name) for name in ("open", "high", "low", "close")),
        shares=_SHARES,
        value_usd=from_raw(_RAW_VALUE),
        fills=pl.lit(1, INTEGER),
    )


def _close(trades: pl.LazyFrame) -> pl.LazyFrame:
    return trades.filter(_IS_PRICE).select(
        "market_id", _DAY, token_id=pl.when(~_IS_BINARY).then("token_id"), close=_FIRST_OUTCOME_PRICE
    )


def _volume(trades: pl.LazyFrame) -> pl.LazyFrame:
    return trades.select(
        "market_id",
        _DAY,
        taker_usd=_only(_TAKER_ROW, _CASH),
        maker_usd=_only(~_TAKER_ROW, _CASH),
        shares=_only(~_TAKER_ROW, _SHARES),
        matches=_TAKER_ROW.cast(INTEGER),
    )


def _flow(trades: pl.LazyFrame) -> pl.LazyFrame:
    buys = pl.col("maker_direction") == "BUY"
    return trades.filter(~pl.col("maker").is_in(exchanges.addresses())).select(
        "token_id",
        _DAY,
        "market_id",
        "nonusdc_side",
        "outcome",
        pl.col("fee_usd", "fee_shares").fill_null(0),
        wallet="maker",
        bought_shares=_only(buys, _SHARES),
        bought_usd=_only(buys, _CASH),
        sold_shares=_only(~buys, _SHARES),
        sold_usd=_only(~buys, _CASH),
        cash_fee_usd=_only(pl.col("fee_shares") == 0, pl.col("fee_usd")),
        fills=pl.lit(1, INTEGER),
        unknown_fee_fills=pl.col("fee_usd").is_null().cast(INTEGER),
    )


CANDLE_COLUMNS = (
    pl.col("open").first(),
    pl.col("high").max(),
    pl.col("low").min(),
    pl.col("close").last(),
    (_raw_sum("value_usd") / _raw_sum("shares")).alias("vwap"),
    from_raw(_raw_sum("shares")),
    pl.col("fills").sum(),
    from_raw(_raw_sum("value_usd")),
)

_FLOW_INPUTS = (
    *("timestamp", "maker", "maker_direction", "token_id", "market_id", "nonusdc_side", "outcome"),
    *("usd_amount", "token_amount", "fee_usd", "fee_shares"),
)

AGGREGATES = {
    aggregate.table.name: aggregate
    for aggregate in (
        Aggregate(CANDLES, _PRICE_INPUTS, ("market_id", "timestamp"), _candle, CANDLE_COLUMNS),
        Aggregate(
            DAILY_CLOSE,
            (*_PRICE_INPUTS, "token_id"),
            ("market_id", "token_id", "date"),
            _close,
            (pl.col("close").last(),),
        ),
        Aggregate(DAILY_VOLUME, _PRICE_INPUTS, ("market_id", "date"), _volume, _sums(DAILY_VOLUME)),
        Aggregate(
            WALLET_FLOWS,
            _FLOW_INPUTS,
            ("wallet", "token_id", "date"),
            _flow,
            (pl.col("market_id", "nonusdc_side", "outcome").last(), *_sums(WALLET_FLOWS)),
        ),
    )
}
