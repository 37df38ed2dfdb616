"""What is timed in a process of its own: `python -m benchmarks.jobs NAME ARGUMENT...` prints the seconds it took."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl
from poly_pipeline.polymarket.aggregates import AGGREGATES
from poly_pipeline.sync import fetch
from poly_pipeline.sync.daily import sync_daily
from poly_pipeline.sync.markets import sync_markets
from poly_pipeline.sync.missing_markets import sync_missing_markets
from poly_pipeline.sync.pipeline import Pipeline
from poly_pipeline.sync.plan import plan
from poly_pipeline.sync.trades import sync_trades

from poly_pipeline.settings import load_settings

_IDS_AS_TEXT = dict.fromkeys(("makerAssetId", "takerAssetId"), pl.String)


def baseline_trades(folder: str) -> None:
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


def bare_copy(source: str, target: str) -> None:
    pl.scan_csv(source, schema_overrides=_IDS_AS_TEXT).sink_parquet(target)


def order_filled() -> None:
    pipeline = Pipeline(load_settings())
    planned = plan(pipeline)
    fetch.finish(pipeline, planned, fetch.fetch(pipeline, planned.missing).failures)


def trades() -> None:
    sync_trades(Pipeline(load_settings()).lake, csv=True)


def all_steps() -> None:
    """The main job's work without Dagster."""
    pipeline = Pipeline(load_settings())
    sync_markets(pipeline)
    order_filled()
    sync_missing_markets(pipeline)
    trades()
    for aggregate in AGGREGATES.values():
        sync_daily(pipeline.lake, aggregate.table)


JOBS: dict[str, Callable[..., None]] = {
    job.__name__: job for job in (baseline_trades, bare_copy, order_filled, trades, all_steps)
}

if __name__ == "__main__":
    began = time.perf_counter()
    JOBS[sys.argv[1]](*sys.argv[2:])
    print(time.perf_counter() - began)
