"""Putting a site's definitions together. It reads the settings, and never the data folder."""

import dagster as dg

from poly_pipeline.defs import automation, days, execution, jobs, windows
from poly_pipeline.defs.assets import build_assets
from poly_pipeline.defs.resources import GoldskyResource, PipelineResource
from poly_pipeline.defs.site import Site


def assemble(site: Site, *, sets_executor: bool = False) -> dg.Definitions:
    executor, goldsky = execution.executor(site), GoldskyResource()
    update, graph = jobs.build_update(site, executor), windows.build_graph(site) if site.on_celery else None
    return dg.Definitions(
        assets=[build_assets(site), days.build_spec(site), *([windows.build_asset(graph, site)] if graph else [])],
        jobs=[update, jobs.build_backfill(site, executor, graph)],
        sensors=[automation.build_sensor(update, site)],
        schedules=automation.build_schedules(update, site),
        resources={
            site.name("pipeline"): PipelineResource(goldsky=goldsky),
            site.name("goldsky"): goldsky,
            **execution.io_managers(site),
        },
        executor=executor if sets_executor else None,
    )
