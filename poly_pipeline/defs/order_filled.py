"""order_filled: plan windows, fetch each, finish. Only descriptions of time pass between the steps."""

import os
import socket
from collections.abc import Iterator
from typing import Any

import dagster as dg

from poly_pipeline.defs.metadata import GROUP, column_docs, materialization
from poly_pipeline.defs.resources import PipelineResource
from poly_pipeline.defs.step import run_step
from poly_pipeline.polymarket.schemas import ORDER_FILLED
from poly_pipeline.spans import Span
from poly_pipeline.sync import fetch
from poly_pipeline.sync.pipeline import Pipeline
from poly_pipeline.sync.plan import Plan, plan


@dg.op(out={"planned": dg.Out(Plan), "windows": dg.DynamicOut(list[Span])})
def plan_windows(context: dg.OpExecutionContext, pipeline: PipelineResource) -> Iterator[Any]:
    """Wanted minus held. One window on one machine, whose threads share the work; many for Celery."""
    planned = run_step(context.log, pipeline, plan)
    yield dg.Output(planned, "planned")
    for index, window in enumerate(run_step(context.log, pipeline, lambda run: fetch.windows(run, planned.missing))):
        yield dg.DynamicOutput(window, str(index), "windows")


@dg.op
def fetch_window(
    context: dg.OpExecutionContext, pipeline: PipelineResource, window: list[Span]
) -> dg.Output[fetch.Fetched]:
    """A failed segment is passed on to `finish`, so that the other windows and the CSV file are not held up."""
    fetched = run_step(context.log, pipeline, lambda run: fetch.fetch(run, window))
    worker = dg.MetadataValue.text(f"{socket.gethostname()}:{os.getpid()}")
    return dg.Output(fetched, metadata={"rows added": fetched.added, "worker": worker})


@dg.op(out=dg.Out(dg.Nothing))
def finish(
    context: dg.OpExecutionContext, pipeline: PipelineResource, planned: Plan, fetched: list[fetch.Fetched]
) -> dg.Output[None]:
    """Write the cursor and orderFilled.csv, and fail unless everything wanted is held."""

    def work(run: Pipeline) -> dict[str, Any]:
        fetch.finish(run, planned, [failure for window in fetched for failure in window.failures])
        return materialization(run.lake, ORDER_FILLED, sum(window.added for window in fetched))

    return dg.Output(None, metadata=run_step(context.log, pipeline, work))


@dg.graph_asset(
    description=f"{ORDER_FILLED.description} Also written to goldsky/orderFilled.csv, with cursor_state.json.",
    group_name=GROUP,
    kinds={"parquet", "csv"},
    metadata=column_docs(ORDER_FILLED),
)
def order_filled() -> Any:
    planned, windows = plan_windows()
    return finish(planned, windows.map(fetch_window).collect())
