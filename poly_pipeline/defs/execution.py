"""Where steps run: in the run's own process, or on Celery workers when POLY_CELERY_URL is set."""

from pathlib import Path

import dagster as dg

from poly_pipeline.errors import PipelineError
from poly_pipeline.settings import Settings, load_settings
from poly_pipeline.store.lake import Lake


def executor_and_io_manager() -> tuple[dg.ExecutorDefinition, dg.FilesystemIOManager]:
    try:
        settings = load_settings()
    except PipelineError:
        # The first step reports a wrong setting; failing here would take the whole UI down with it.
        return dg.in_process_executor, dg.FilesystemIOManager()
    if settings.celery_url is None:
        return dg.in_process_executor, dg.FilesystemIOManager()
    return _celery(), dg.FilesystemIOManager(base_dir=str(shared_step_outputs(settings)))


def shared_step_outputs(settings: Settings) -> Path:
    """Where workers on several machines hand each other the descriptions of windows."""
    return Lake(settings.data_dir).state / "dagster"


def _celery() -> dg.ExecutorDefinition:
    try:
        from dagster_celery import celery_executor
    except ImportError:
        raise PipelineError('POLY_CELERY_URL needs the extra: pip install ".[celery]"') from None
    # By name, so that a password in the URL is not stored with each run.
    redis = {"env": "POLY_CELERY_URL"}
    executor: dg.ExecutorDefinition = celery_executor.configured({"broker": redis, "backend": redis}, name="celery")
    return executor
