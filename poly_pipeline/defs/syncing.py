"""Running the job `update` in this process, without Dagster's console log."""

import time
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg

from poly_pipeline.base.errors import DOCTOR, PipelineError
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spans import show_duration
from poly_pipeline.defs.assembly import assemble
from poly_pipeline.defs.site import Site
from poly_pipeline.pipeline.runner import PUBLISHED, describe_failed_check
from poly_pipeline.settings import as_settings, load_settings


@dataclass(frozen=True, repr=False)
class Summary:
    """What a run did. `added` and `rows` are counts of rows, by asset."""

    data_dir: Path
    held: str
    added: dict[str, int]
    rows: dict[str, int]
    failed_checks: list[str]
    seconds: float
    published: str | None = None  # This is the fingerprint of the version, if the run published one.

    def __repr__(self) -> str:
        done = f"Done in {show_duration(self.seconds)}. {self.data_dir} has {self.held}."
        return f"{done} It is published as version {self.published}." if self.published else done


def sync(**settings: Any) -> Summary:
    """Fetch what is missing, and bring every table up to date. A failure raises PipelineError.

    Each argument is a setting, named as its POLY_ variable in lower case: `sync(start="7d", data_dir="week")`.
    `wallet`, `event` and `market` set the focus, as the command's flags do.
    """
    with showing_progress(quietly=True):
        summary = run_job(as_settings(settings))
    for check in summary.failed_checks:
        warnings.warn(check, stacklevel=2)
    return summary


def run_job(given: Mapping[str, Any], dagster_home: Path | None = None) -> Summary:
    """Run the job `update` with the settings `given` on top of the environment's, and return its summary.

    Dagster's record of the run is kept only if there is a `dagster_home`.
    """
    began = time.monotonic()
    quiet = {"console": {"config": {"log_level": "CRITICAL"}}}
    settings = load_settings(**given)
    job = assemble(Site(settings=given, publishes=settings.publish_url is not None)).resolve_job_def("update")
    with dg.DagsterInstance.from_config(str(dagster_home)) if dagster_home else nullcontext() as instance:
        result = job.execute_in_process({"loggers": quiet}, instance, raise_on_error=False)
    failed = [
        describe_failed_check(check.check_name, check.asset_key.path[-1], str(check.description))
        for check in result.get_asset_check_evaluations()
        if not check.passed
    ]
    if not result.success:
        _raise_failure(result, failed)
    made: dict[str, Any] = {
        event.asset_key.to_user_string(): event.step_materialization_data.materialization.metadata
        for event in result.get_asset_materialization_events()
        if event.asset_key
    }
    version = made.pop(PUBLISHED)["version"].value if PUBLISHED in made else None
    added = {name: shown["rows added"].value for name, shown in made.items()}
    rows = {name: shown["dagster/row_count"].value for name, shown in made.items()}
    held = made["order_filled"]["range held"].value
    return Summary(settings.data_dir, held, added, rows, failed, time.monotonic() - began, version)


def _raise_failure(result: dg.ExecuteInProcessResult, failed_checks: list[str]) -> None:
    """Raise a PipelineError with the causes of a failed run, or KeyboardInterrupt if it was interrupted."""
    messages = []
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.error and failure.error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt"):
            raise KeyboardInterrupt
        if failure.user_failure_data and failure.user_failure_data.description:
            messages.append(failure.user_failure_data.description)
        else:
            messages.append(failure.error.to_string() if failure.error else str(event.message))
    if not messages:
        raise KeyboardInterrupt
    causes = dict.fromkeys(message.removesuffix(DOCTOR).strip() for message in messages)
    warned = [check for check in failed_checks if not any(check in cause for cause in causes)]
    advice = [DOCTOR] if any(message.endswith(DOCTOR) for message in messages) else []
    raise PipelineError("\n".join([*warned, *causes, *advice]))
