"""Every asset but order_filled, which is a graph."""

from collections.abc import Callable

import dagster as dg
from pydantic import Field

from poly_pipeline.defs.metadata import GROUP, column_docs, materialization
from poly_pipeline.defs.resources import PipelineResource
from poly_pipeline.defs.step import run_step
from poly_pipeline.polymarket.schemas import (
    CANDLES,
    DAILY_CLOSE,
    DAILY_VOLUME,
    MARKETS,
    PNL_CAVEAT,
    TRADES,
    WALLET_FLOWS,
    Table,
)
from poly_pipeline.sync.daily import sync_daily
from poly_pipeline.sync.markets import sync_markets
from poly_pipeline.sync.missing_markets import sync_missing_markets
from poly_pipeline.sync.pipeline import Pipeline
from poly_pipeline.sync.trades import sync_trades

Result = dg.MaterializeResult[None]


class LookupConfig(dg.Config):
    refresh_unresolved: bool = Field(
        default=False, description="Also ask again about traded markets that are unresolved."
    )


def _materialize(
    context: dg.AssetExecutionContext, resource: PipelineResource, table: Table, work: Callable[[Pipeline], int]
) -> Result:
    return dg.MaterializeResult(
        metadata=run_step(context.log, resource, lambda run: materialization(run.lake, table, work(run)))
    )


@dg.asset(
    description=f"{MARKETS.description} From Gamma; also written to markets.csv.",
    group_name=GROUP,
    kinds={"parquet", "csv"},
    metadata=column_docs(MARKETS),
)
def markets(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Result:
    fills_follow = dg.AssetKey("order_filled") in context.job_def.asset_layer.executable_asset_keys
    return _materialize(context, pipeline, MARKETS, lambda run: sync_markets(run, fills_follow=fills_follow))


@dg.asset(
    deps=[markets, "order_filled"],
    description="One row per market looked up for a traded token that no listing brought. They join the markets "
    "table, and are written to missing_markets.csv.",
    group_name=GROUP,
    kinds={"parquet", "csv"},
    metadata=column_docs(MARKETS),
)
def missing_markets(context: dg.AssetExecutionContext, config: LookupConfig, pipeline: PipelineResource) -> Result:
    refresh = config.refresh_unresolved
    return _materialize(context, pipeline, MARKETS, lambda run: sync_missing_markets(run, refresh_unresolved=refresh))


@dg.asset(
    deps=["order_filled", markets, missing_markets],
    description=f"{TRADES.description} Also written to processed/trades.csv.",
    group_name=GROUP,
    kinds={"polars", "parquet", "csv"},
    metadata=column_docs(TRADES),
)
def trades(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Result:
    return _materialize(context, pipeline, TRADES, lambda run: sync_trades(run.lake, run.settings.csv))


def _from_trades(table: Table, *beside: Table, note: str = "") -> dg.AssetsDefinition:
    def work(run: Pipeline) -> int:
        for other in beside:
            sync_daily(run.lake, other)
        return sync_daily(run.lake, table)

    @dg.asset(
        name=table.name,
        deps=[trades],
        description=f"{table.description} {note}".strip(),
        group_name=GROUP,
        kinds={"polars", "parquet"},
        metadata=column_docs(table),
    )
    def daily_asset(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Result:
        return _materialize(context, pipeline, table, work)

    return daily_asset


candles = _from_trades(CANDLES, DAILY_CLOSE, note="Also keeps daily_close, each day's last price.")
daily_volume = _from_trades(DAILY_VOLUME)
wallet_flows = _from_trades(WALLET_FLOWS, note=f"The view positions turns it into P&L. {PNL_CAVEAT}")
