"""Running a piece of work as a Dagster step: its log goes to Dagster's, and its failures become one clear message."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from poly_pipeline.defs import runs
from poly_pipeline.defs.naming import Naming
from poly_pipeline.defs.resources import PipelineResource
from poly_pipeline.errors import DOCTOR, PipelineError, explain
from poly_pipeline.run.opening import Run
from poly_pipeline.steps import STEPS, Step

Context = dg.OpExecutionContext | dg.AssetExecutionContext | dg.AssetCheckExecutionContext


class _Forward(logging.Handler):
    def __init__(self, target: logging.Logger) -> None:
        super().__init__(logging.INFO)
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        self._target.log(record.levelno, record.getMessage())


def priority(step: Step, *, of_checks: bool = False) -> dict[str, int]:
    """Of the steps that are ready, Dagster takes the one with the highest."""
    return {"dagster/priority": -2 * STEPS.index(step) - of_checks}


@contextmanager
def as_step(context: Context, naming: Naming) -> Iterator[Run]:
    ours, forward = logging.getLogger("poly_pipeline"), _Forward(context.log)
    ours.setLevel(min(ours.getEffectiveLevel(), logging.INFO))
    ours.addHandler(forward)
    try:
        yield _run_of(context, naming)
    except (PipelineError, OSError) as error:
        failure = dg.Failure(f"{explain(error)} {DOCTOR}", allow_retries=False)
    else:
        return
    finally:
        ours.removeHandler(forward)
    # With no chain of causes, Dagster shows the message once.
    raise failure from None


def _run_of(context: Context, naming: Naming) -> Run:
    resource: PipelineResource = context.resources.pipeline
    run = resource.for_run()
    if run.id != context.run.run_id:
        run.id, run.is_retry = context.run.run_id, context.run.parent_run_id is not None
        run.assets = naming.ours(context.job_def.asset_layer.executable_asset_keys)
        runs.claim(context.instance, run, in_one_process=context.job_def.executor_def.name == "in_process")
    return run
