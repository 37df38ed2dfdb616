"""Running a piece of work as a Dagster step: its log goes to Dagster's, and its failures become one clear message."""

import logging
from collections.abc import Callable
from typing import TypeVar

import dagster as dg

from poly_pipeline.defs.resources import PipelineResource
from poly_pipeline.errors import PipelineError, explain
from poly_pipeline.sync.pipeline import Pipeline

T = TypeVar("T")


class _Forward(logging.Handler):
    def __init__(self, target: logging.Logger) -> None:
        super().__init__(logging.INFO)
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        self._target.log(record.levelno, record.getMessage())


def run_step(log: logging.Logger, resource: PipelineResource, work: Callable[[Pipeline], T]) -> T:
    ours, forward = logging.getLogger("poly_pipeline"), _Forward(log)
    ours.setLevel(min(ours.getEffectiveLevel(), logging.INFO))
    ours.addHandler(forward)
    try:
        return work(resource.for_run())
    except (PipelineError, OSError) as error:
        message = explain(error)
    finally:
        ours.removeHandler(forward)
    # Raised out here, so that Dagster shows the message once and no chain of causes.
    raise dg.Failure(message, allow_retries=False)
