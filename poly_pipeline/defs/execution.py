"""The executor on which ops run, and the IO managers that pass values between them."""

from typing import Any

import dagster as dg
import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.defs.metadata import view_of
from poly_pipeline.defs.site import Site
from poly_pipeline.pipeline.steps import ASSETS
from poly_pipeline.settings import load_settings
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.state import State


class TablesIOManager(dg.IOManager):
    """An IO manager that gives downstream assets our tables as polars LazyFrames. Our assets write their own files."""

    def __init__(self, site: Site, resources: Any) -> None:
        self._site, self._resources = site, resources

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """Do nothing, since the rows are in the lake already."""

    def load_input(self, context: dg.InputContext) -> pl.LazyFrame:
        from poly_pipeline.answers.reader import Reader

        asset, reader = ASSETS[context.asset_key.path[-1]], Reader(self._site.open(self._resources).lake.root)
        if view := view_of(asset):
            with reader.connect() as connection:
                whole: pl.DataFrame = connection.table(view.name).pl()
            return whole.lazy()
        rows = reader.table(asset.table.name)
        return rows.filter("looked_up") if asset.name == "missing_markets" else rows


def io_managers(site: Site) -> dict[str, Any]:
    """Return the IO managers by resource key: one for the tables, and on Celery one for the ops' outputs."""

    @dg.io_manager(required_resource_keys=site.resource_keys)
    def tables(context: dg.InitResourceContext) -> TablesIOManager:
        return TablesIOManager(site, context.resources)

    if not site.on_celery:
        return {site.tables_io: tables}
    shared = Lake(load_settings(**site.settings).data_dir).state_path(State.STEP_OUTPUTS)
    return {site.tables_io: tables, site.steps_io: dg.FilesystemIOManager(base_dir=str(shared))}


def executor(site: Site) -> dg.ExecutorDefinition:
    """Return Celery's executor if the site uses Celery, and otherwise the in-process one."""
    if not site.on_celery:
        return dg.in_process_executor
    try:
        from dagster_celery import celery_executor
    except ImportError:
        raise PipelineError('POLY_CELERY_URL needs the extra: pip install ".[celery]"') from None
    # The variable is given by name, so that a password in the URL is not stored with each run.
    redis = {"env": "POLY_CELERY_URL"}
    on_celery: dg.ExecutorDefinition = celery_executor.configured({"broker": redis, "backend": redis}, name="celery")
    return on_celery
