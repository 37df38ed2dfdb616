"""`sync`: the job `update` in this process, with bars and a summary in place of Dagster's log."""

import time
from typing import Any

import dagster as dg

from poly_pipeline.cli.terminal import say, show_table, showing_progress
from poly_pipeline.errors import DOCTOR, PipelineError
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import show_duration


def run_sync(options: dict[str, Any]) -> None:
    settings = load_settings(**options)
    began = time.monotonic()
    config = {
        name: value if isinstance(value, int) else str(value) for name, value in options.items() if value is not None
    }
    result = _run_job(config)
    for check in result.get_asset_check_evaluations():
        if not check.passed:
            say(f"Check {check.check_name} of {check.asset_key.path[-1]} failed: {check.description}", "yellow")
    if not result.success:
        _raise_failure(result)
    made = {
        event.asset_key.to_user_string(): event.step_materialization_data.materialization.metadata
        for event in result.get_asset_materialization_events()
        if event.asset_key
    }
    rows = [
        (name, f"{shown['rows added'].value:,}", f"{shown['dagster/row_count'].value:,}")
        for name, shown in made.items()
        if "off" not in shown
    ]
    say()
    show_table(("asset", "new or changed", "rows"), rows, right=("new or changed", "rows"))
    say()
    held = made["order_filled"]["range held"].value
    say(f"Done in {show_duration(time.monotonic() - began)}. {settings.data_dir} holds {held}.")


def _run_job(config: dict[str, Any]) -> dg.ExecuteInProcessResult:
    from poly_pipeline.definitions import defs

    quiet = {"console": {"config": {"log_level": "CRITICAL"}}}
    with showing_progress():
        return defs.resolve_job_def("update").execute_in_process(
            run_config={"loggers": quiet, "resources": {"pipeline": {"config": config}}}, raise_on_error=False
        )


def _raise_failure(result: dg.ExecuteInProcessResult) -> None:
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
    raise PipelineError("\n".join([*causes, DOCTOR]))
