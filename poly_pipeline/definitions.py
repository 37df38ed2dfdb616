"""The Dagster entry point: `dagster asset materialize --select '*' -m poly_pipeline.definitions`."""

from collections.abc import Sequence

import dagster as dg

from poly_pipeline.defs import automation
from poly_pipeline.defs.assets import build_assets
from poly_pipeline.defs.checks import build_checks, undeclared_checks
from poly_pipeline.defs.execution import TablesIOManager, executor_and_io_manager
from poly_pipeline.defs.naming import TABLES_IO, Naming
from poly_pipeline.defs.resources import GoldskyResource, PipelineResource


def build_defs(key_prefix: str | Sequence[str] | None = None) -> dg.Definitions:
    """Definitions to merge into another project. They set no default executor and no default IO manager."""
    prefix = (key_prefix,) if isinstance(key_prefix, str) else tuple(key_prefix or ())
    return _definitions(Naming(prefix, steps_io="poly_pipeline_steps"), stands_alone=False)


def _definitions(naming: Naming, *, stands_alone: bool) -> dg.Definitions:
    executor, steps_io = executor_and_io_manager()
    pipeline = PipelineResource(goldsky=(goldsky := GoldskyResource()))
    job, undeclared = automation.build_job(naming, executor), undeclared_checks()
    return dg.Definitions(
        assets=build_assets(naming, undeclared),
        asset_checks=build_checks(naming, undeclared),
        jobs=[job],
        sensors=[automation.build_sensor(job, naming)],
        schedules=automation.build_schedules(job, naming),
        resources={
            "pipeline": pipeline,
            "goldsky": goldsky,
            naming.steps_io: steps_io,
            TABLES_IO: TablesIOManager(pipeline=pipeline),
        },
        executor=executor if stands_alone else None,
    )


defs = _definitions(Naming(), stands_alone=True)
