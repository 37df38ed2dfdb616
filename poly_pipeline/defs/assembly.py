"""Putting a site's definitions together. This reads the settings, but never the data folder."""

import dagster as dg

from poly_pipeline.defs import automation, days, execution, jobs, windows
from poly_pipeline.defs.assets import build_assets
from poly_pipeline.defs.resources import GoldskyResource, PipelineResource
from poly_pipeline.defs.site import Site


def assemble(site: Site, *, sets_executor: bool = False) -> dg.Definitions:
    """Return all of a site's definitions. With `sets_executor`, its executor is also the default one."""
    executor = execution.executor(site)
    goldsky = GoldskyResource()
    update = jobs.build_update(site, executor)
    graph = windows.build_graph(site) if site.on_celery else None
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [build_assets(site), days.build_spec(site)]
    if graph:
        assets.append(windows.build_asset(graph, site))
    return dg.Definitions(
        assets=assets,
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
