"""The job `update` in this process, without Dagster's log."""

import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg

from poly_pipeline.definitions import defs
from poly_pipeline.defs.resources import given_settings
from poly_pipeline.errors import DOCTOR, PipelineError
from poly_pipeline.progress_bars import showing_progress
from poly_pipeline.settings import Settings, load_settings
from poly_pipeline.spans import show_duration

_FLAGS = {"wallet": "focus_wallets", "event": "focus_events", "market": "focus_markets"}


@dataclass(frozen=True, repr=False)
class Summary:
    """What a run did. `added` and `rows` are counts of rows, by asset."""

    data_dir: Path
    held: str
    added: dict[str, int]
    rows: dict[str, int]
    failed_checks: list[str]
    seconds: float

    def __repr__(self) -> str:
        return f"Done in {show_duration(self.seconds)}. {self.data_dir} holds {self.held}."


def sync(**settings: Any) -> Summary:
    """Fetch what is missing, and bring every table up to date. A failure raises PipelineError.

    Each argument is a setting, named as its POLY_ variable in lower case: `sync(start="7d", data_dir="week")`.
    `wallet`, `event` and `market` set the focus, as the command's flags do.
    """
    given = {_FLAGS.get(name, name): value for name, value in settings.items()}
    if unknown := sorted(given.keys() - Settings.model_fields.keys()):
        raise PipelineError(f"There is no setting {unknown[0]!r}. There are: {', '.join(Settings.model_fields)}.")
    with showing_progress(quietly=True):
        summary = run_job(load_settings(**given))
    for check in summary.failed_checks:
        warnings.warn(check, stacklevel=2)
    return summary


def run_job(settings: Settings) -> Summary:
    began, quiet = time.monotonic(), {"console": {"config": {"log_level": "CRITICAL"}}}
    with given_settings(settings):
        result = defs.resolve_job_def("update").execute_in_process({"loggers": quiet}, raise_on_error=False)
    failed = [
        f"Check {check.check_name} of {check.asset_key.path[-1]} failed: {check.description}"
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
    added, rows = (
        {name: shown[figure].value for name, shown in made.items() if "off" not in shown}
        for figure in ("rows added", "dagster/row_count")
    )
    held = made["order_filled"]["range held"].value
    return Summary(settings.data_dir, held, added, rows, failed, time.monotonic() - began)


def _raise_failure(result: dg.ExecuteInProcessResult, failed_checks: list[str]) -> None:
    messages = []
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.error and failure.error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt"):
            raise KeyboardInterrupt
        if failure.user_failure_data and failure.user_failure_data.description:
            messages.append(failure.user_failure_data.description)
        elif failure.error and failure.error.cls_name == "DagsterAssetCheckFailedError":
            messages.append("A blocking check failed, so the later tables were not updated.")
        else:
            messages.append(failure.error.to_string() if failure.error else str(event.message))
    if not messages:
        raise KeyboardInterrupt
    causes = dict.fromkeys(message.removesuffix(DOCTOR).strip() for message in messages)
    raise PipelineError("\n".join([*failed_checks, *causes, DOCTOR]))
