"""What is timed in a process of its own: `python -m benchmarks.jobs NAME ARGUMENT...` ends with the time it took."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl
import psutil

from poly_pipeline.cli.main import main
from poly_pipeline.engine.follow import Follower
from poly_pipeline.engine.helper import Helper
from poly_pipeline.engine.run import Run
from poly_pipeline.engine.steps import run_steps
from poly_pipeline.query.reader import Reader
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


def steps(*assets: str) -> None:
    """The main job without Dagster: these assets, or all."""
    run = Run(load_settings())
    run.assets = assets or None
    run_steps(run)


def follow(updates: str) -> None:
    """As `sync --follow`, with no pauses. Prints the memory in use after each update."""
    follower = Follower(load_settings(), helper := Helper())
    for _ in range(int(updates)):
        follower.update()
        if follower.trouble:
            sys.exit(follower.trouble)
        print(psutil.Process().memory_info().rss, flush=True)
    helper.wait(60)


def command(*arguments: str) -> None:
    main(list(arguments), standalone_mode=False)


def wallet(address: str) -> None:
    print(len(Reader().trades(wallet=address)), len(Reader().pnl(address)))


def market(market_id: str) -> None:
    print(len(Reader().trades(market_id)), len(Reader().candles(market_id, interval="1h")))


def trades_of(market_id: str, start: str, end: str) -> None:
    print(len(Reader().trades(market_id, start=start, end=end)))


def page(name: str, *parameters: str) -> None:
    """A page of the explorer, run by Streamlit with no browser."""
    from streamlit.testing.v1 import AppTest

    def script(name: str) -> None:
        from importlib import import_module

        from poly_pipeline.explorer.visit import Visit
        from poly_pipeline.settings import load_settings
        from poly_pipeline.store.lake import Lake

        import_module(f"poly_pipeline.explorer.pages.{name}").show(Visit(Lake(load_settings().data_dir)))

    shown = AppTest.from_function(script, args=(name,), default_timeout=600)
    shown.query_params.update(parameter.split("=") for parameter in parameters)
    if failures := shown.run().exception:
        sys.exit(failures[0].message)


def full_scan(folder: str) -> None:
    for path in Path(folder).glob("*/*.parquet"):
        pl.read_parquet(path).to_pandas()


JOBS: dict[str, Callable[..., None]] = {
    job.__name__: job for job in (baseline_trades, steps, follow, command, wallet, market, trades_of, page, full_scan)
}

if __name__ == "__main__":
    began, used = time.perf_counter(), time.process_time()
    JOBS[sys.argv[1]](*sys.argv[2:])
    print(time.perf_counter() - began, time.process_time() - used)
