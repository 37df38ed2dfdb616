"""Where steps run, and what passes between them."""

from typing import Any

import dagster as dg
import polars as pl

from poly_pipeline.defs.resources import PipelineResource
from poly_pipeline.errors import PipelineError
from poly_pipeline.settings import load_settings
from poly_pipeline.steps import ASSETS
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.state import State


class TablesIOManager(dg.ConfigurableIOManager):
    """Our assets write their own files. An asset that takes one as an input gets a polars LazyFrame."""

    pipeline: dg.ResourceDependency[PipelineResource]

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """The rows are in the lake already."""

    def load_input(self, context: dg.InputContext) -> pl.LazyFrame:
        from poly_pipeline.answers.reader import Reader

        name = context.asset_key.path[-1]
        rows = Reader(self.pipeline.open().lake.root).table(ASSETS[name].table.name)
        return rows.filter("looked_up") if name == "missing_markets" else rows


def executor_and_io_manager() -> tuple[dg.ExecutorDefinition, dg.FilesystemIOManager]:
    """The run's own process, or Celery's workers when POLY_CELERY_URL is set."""
    try:
        settings = load_settings()
    except PipelineError:
        # The first step reports a wrong setting; failing here would take the whole UI down with it.
        return dg.in_process_executor, dg.FilesystemIOManager()
    if settings.celery_url is None:
        return dg.in_process_executor, dg.FilesystemIOManager()
    return _celery(), dg.FilesystemIOManager(base_dir=str(Lake(settings.data_dir).state_path(State.STEP_OUTPUTS)))


def _celery() -> dg.ExecutorDefinition:
    try:
        from dagster_celery import celery_executor
    except ImportError:
        raise PipelineError('POLY_CELERY_URL needs the extra: pip install ".[celery]"') from None
    # By name, so that a password in the URL is not stored with each run.
    redis = {"env": "POLY_CELERY_URL"}
    executor: dg.ExecutorDefinition = celery_executor.configured({"broker": redis, "backend": redis}, name="celery")
    return executor
