"""The plain ways that ours are compared with. They run without the pipeline's imports and allocator settings."""

from pathlib import Path

import duckdb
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


def as_of_join(lake: str, *horizons: str) -> None:
    """Each proposed market's last price at each horizon, and nothing else."""
    found = duckdb.sql(f"""
        WITH asked AS (
            SELECT market_id, timestamp - to_seconds(unnest([{", ".join(horizons)}])) AS before, payout1
            FROM '{lake}/markets/*/*.parquet' JOIN '{lake}/oracle_logs/*/*.parquet' USING (condition_id)
        ), prices AS (
            SELECT market_id, timestamp, CASE nonusdc_side WHEN 'token1' THEN price ELSE 1 - price END AS price
            FROM '{lake}/trades/*/*.parquet' WHERE NOT is_taker_order AND price BETWEEN 0 AND 1
        )
        SELECT asked.*, price FROM asked ASOF LEFT JOIN prices
            ON prices.market_id = asked.market_id AND prices.timestamp < before
    """).df()
    print(found["market_id"].nunique(), found["price"].count(), round(found["price"].sum()))


if __name__ == "__main__":
    run_the_named_job(plain_trades, full_scan, as_of_join)
