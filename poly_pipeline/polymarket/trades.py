"""Fills to trades: one row for each, seen from its maker."""

import polars as pl

from poly_pipeline.polymarket import exchanges
from poly_pipeline.polymarket.markets import LABEL
from poly_pipeline.polymarket.schemas import CASH, INTEGER, ORDER_FILLED, TRADES, from_raw

FILL_INPUTS = [name for name in ORDER_FILLED.schema if name not in ("order_hash", "builder", "subgraph_id")]

_BUYS = pl.col("maker_asset_id") == CASH
TRADED_TOKEN = pl.when(_BUYS).then("taker_asset_id").otherwise("maker_asset_id").alias("token_id")


def to_trades(fills: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    cash = pl.when(_BUYS).then("maker_amount").otherwise("taker_amount")
    shares = pl.when(_BUYS).then("taker_amount").otherwise("maker_amount")
    price = pl.when(shares > 0).then(cash / shares)
    on_v1 = pl.col("exchange").is_in(exchanges.addresses(exchanges.V1)).fill_null(True)
    fee_in_shares, fee = _BUYS & on_v1, pl.col("fee")
    # Whole millionths, so that sums do not depend on the order in which they are taken.
    fee_as_cash = pl.when(fee_in_shares).then((fee * price.fill_null(0)).round().cast(INTEGER)).otherwise(fee)
    trades = fills.lazy().select(
        "timestamp",
        "maker",
        "taker",
        "transaction_hash",
        "block_number",
        "log_index",
        TRADED_TOKEN,
        maker_direction=pl.when(_BUYS).then(pl.lit("BUY")).otherwise(pl.lit("SELL")),
        taker_direction=pl.when(_BUYS).then(pl.lit("SELL")).otherwise(pl.lit("BUY")),
        price=price,
        usd_amount=from_raw(cash),
        token_amount=from_raw(shares),
        fee_usd=from_raw(fee_as_cash),
        fee_shares=from_raw(fee * fee_in_shares.cast(INTEGER)),
        is_taker_order=pl.col("taker").is_in(exchanges.addresses()),
    )
    return with_labels(trades.collect(), labels)


def with_labels(trades: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """`trades` with the market columns taken anew from `labels`, which must hold each token once."""
    bare = trades.drop(LABEL, strict=False)
    return TRADES.conform(bare.join(labels, on="token_id", how="left", validate="m:1", maintain_order="left"))
