"""The plain ways that ours are compared with. They run without the pipeline's imports and allocator settings."""

from pathlib import Path

import polars as pl

from benchmarks.timing import run_the_named_job

_IDS_AS_TEXT = dict.fromkeys(("makerAssetId", "takerAssetId"), pl.String)


def plain_trades(folder: str) -> None:
    """poly_data v1's method, written plainly: read the whole CSV, join, write."""
    root = Path(folder)
    fills = pl.read_csv(root / "goldsky/orderFilled.csv", schema_overrides=_IDS_AS_TEXT)
    markets = pl.read_csv(root / "markets.csv", infer_schema=False)
    sides = markets.unpivot(["token1", "token2"], index="id", variable_name="nonusdc_side", value_name="token")
    buys = pl.when(pl.col("makerAssetId") == "0")
    fills = fills.with_columns(
        token=buys.then("takerAssetId").otherwise("makerAssetId"),
        usd_amount=buys.then("makerAmountFilled").otherwise("takerAmountFilled") / 1e6,
        token_amount=buys.then("takerAmountFilled").otherwise("makerAmountFilled") / 1e6,
    )
    trades = fills.join(sides, on="token", how="left", maintain_order="left").select(
        pl.from_epoch("timestamp"),
        pl.col("id").alias("market_id"),
        "maker",
        "taker",
        "nonusdc_side",
        buys.then(pl.lit("BUY")).otherwise(pl.lit("SELL")).alias("maker_direction"),
        buys.then(pl.lit("SELL")).otherwise(pl.lit("BUY")).alias("taker_direction"),
        (pl.col("usd_amount") / pl.col("token_amount")).alias("price"),
        "usd_amount",
        "token_amount",
        "transactionHash",
    )
    trades.write_csv(root / "baseline_trades.csv")


def full_scan(folder: str) -> None:
    for path in Path(folder).glob("*/*.parquet"):
        pl.read_parquet(path).to_pandas()


if __name__ == "__main__":
    run_the_named_job(plain_trades, full_scan)
