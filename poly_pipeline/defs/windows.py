"""On Celery, what is missing is first fetched in windows, each by whichever worker is free.

A window that fails does not fail its op. The op that makes the tables plans anew, and fetches or reports what is left.
"""

import logging
import os
import socket
from collections.abc import Iterator
from typing import Any

import dagster as dg

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.defs.metadata import GROUP_OF_CELERY
from poly_pipeline.defs.op_work import opened_run
from poly_pipeline.defs.site import Site
from poly_pipeline.pipeline.ingest import fetch
from poly_pipeline.pipeline.ingest.guide import add_moments_or_scan
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.ingest.plan import all_holes, plan_fills
from poly_pipeline.store.commit import join_small_parts
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)

WINDOWS = "fetched_windows"
_DESCRIPTION = "No table: it fetches what the events lack on all Celery workers at once, before the tables are made."


def build_graph(site: Site) -> dg.GraphDefinition:
    """Build the graph that plans the windows, fetches each in its own op, and counts the rows.

    Only descriptions of time, and counts of rows, pass between its ops.
    """

    def op(name: str, out: Any) -> Any:
        return dg.op(name=site.op(name), out=out, required_resource_keys=site.resource_keys)

    def plan_windows(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[Hole]]:
        windows = []
        with opened_run(context, site) as run:
            try:
                plan_fills(run)
                windows = fetch.windows(run, add_moments_or_scan(run, all_holes(run)))
            except PipelineError as error:
                log.warning("%s", error)
        for index, window in enumerate(windows):
            yield dg.DynamicOutput(window, str(index))

    def fetch_window(context: dg.OpExecutionContext, window: Hole) -> dg.Output[int]:
        with opened_run(context, site) as run:
            fetch.fetch(run, [window])
            for event in window.events:
                join_small_parts(StoredTable(run.lake, event.table), [window.span])
        worker = dg.MetadataValue.text(f"{socket.gethostname()}:{os.getpid()}")
        return dg.Output(run.added.total(), metadata={"rows added": run.added.total(), "worker": worker})

    def count_rows(counts: list[int]) -> dg.Output[None]:
        return dg.Output(None, metadata={"rows added": sum(counts), "windows": len(counts)})

    plan = op("plan_windows", dg.DynamicOut(Hole, io_manager_key=site.steps_io))(plan_windows)
    fetch_one = op("fetch_window", dg.Out(int, io_manager_key=site.steps_io))(fetch_window)
    count = op("count_rows", dg.Out(dg.Nothing))(count_rows)

    @dg.graph(name=site.op(WINDOWS))
    def fetched_windows() -> Any:
        return count(plan().map(fetch_one).collect())

    return fetched_windows


def build_asset(graph: dg.GraphDefinition, site: Site) -> dg.AssetsDefinition:
    return dg.AssetsDefinition.from_graph(
        graph,
        keys_by_output_name={"result": site.key(WINDOWS)},
        descriptions_by_output_name={"result": _DESCRIPTION},
        group_name=site.name(GROUP_OF_CELERY),
    )
