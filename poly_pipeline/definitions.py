"""The Dagster entry point: `dagster asset materialize --select '*' -m poly_pipeline.definitions`."""

import gc

import dagster as dg

from poly_pipeline.defs import assets, automation, checks, order_filled
from poly_pipeline.defs.execution import executor_and_io_manager
from poly_pipeline.defs.resources import GoldskyResource, PipelineResource

executor, io_manager = executor_and_io_manager()
goldsky = GoldskyResource()

defs = dg.Definitions(
    assets=[
        assets.markets,
        order_filled.order_filled,
        assets.missing_markets,
        assets.trades,
        assets.candles,
        assets.daily_volume,
        assets.wallet_flows,
    ],
    asset_checks=checks.CHECKS,
    jobs=[automation.update],
    sensors=[automation.new_fills],
    schedules=[automation.hourly_update, automation.daily_update],
    resources={"pipeline": PipelineResource(goldsky=goldsky), "goldsky": goldsky, "io_manager": io_manager},
    executor=executor,
)

# What was imported lives for ever. Without this, the collector walks all of it again and again in each run.
gc.freeze()
