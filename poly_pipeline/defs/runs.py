"""What the sensor and the schedules need to know of Dagster's runs, and the pruning of their history."""

import shutil
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import dagster as dg
from dagster._core.storage.event_log import SqliteEventLogStorage

from poly_pipeline.defs.execution import shared_step_outputs
from poly_pipeline.settings import Settings
from poly_pipeline.spans import HOUR, show_duration

JOB = "update"
AUTOMATIC = {"poly_pipeline/automatic": "true"}

_Status = dg.DagsterRunStatus
_FINISHED = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]
_LIVE = [status for status in _Status if status not in _FINISHED]
FIRST_PAUSE, LONGEST_PAUSE = 60, HOUR
_PRUNED_AT_ONCE = 10


def reason_to_wait(instance: dg.DagsterInstance, settings: Settings) -> str | None:
    """Why no run should start now. A run that has gone silent is ended, since a working one logs its progress."""
    for record in instance.get_run_records(dg.RunsFilter(statuses=_LIVE)):
        run = record.dagster_run
        if not _is_ours(run):
            continue
        newest = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        silence = time.time() - max([record.update_timestamp.timestamp(), *(event.timestamp for event in newest)])
        if silence < settings.stuck_after:
            return f"Run {run.run_id[:8]} is still live ({run.status.value.lower()})."
        with suppress(Exception):  # its process may be long gone, and launchers differ in how they say so
            instance.run_launcher.terminate(run.run_id)
        instance.report_run_failed(run, f"Given up after {show_duration(silence)} of silence (POLY_STUCK_AFTER).")
    return None


def failures_in_a_row(instance: dg.DagsterInstance) -> tuple[int, float]:
    """How many of the latest runs failed, and how many seconds of the pause after them are left."""
    latest = instance.get_run_records(dg.RunsFilter(job_name=JOB, statuses=_FINISHED), limit=10)
    failed = list(takewhile(lambda record: record.dagster_run.status != _Status.SUCCESS, latest))
    if not failed:
        return 0, 0
    ended = failed[0].end_time or failed[0].update_timestamp.timestamp()
    return len(failed), ended + min(FIRST_PAUSE * 2 ** (len(failed) - 1), LONGEST_PAUSE) - time.time()


def prune_history(instance: dg.DagsterInstance, settings: Settings) -> None:
    """Delete the oldest runs that the sensor and the schedules started. Runs started by hand are kept."""
    ours = dg.RunsFilter(tags=AUTOMATIC, statuses=_FINISHED)
    excess = instance.get_runs_count(ours) - settings.keep_runs
    for run in instance.get_runs(ours, limit=min(excess, _PRUNED_AT_ONCE), ascending=True) if excess > 0 else []:
        instance.delete_run(run.run_id)
        # Dagster leaves a deleted run's emptied database, logs and step outputs behind.
        for folder in (Path(instance.storage_directory()), shared_step_outputs(settings)):
            shutil.rmtree(folder / run.run_id, ignore_errors=True)
        if isinstance(events := instance.event_log_storage, SqliteEventLogStorage):
            for path in Path(events.path_for_shard(run.run_id)).parent.glob(f"{run.run_id}.db*"):
                with suppress(OSError):
                    path.unlink()


def _is_ours(run: dg.DagsterRun) -> bool:
    """The job, or "Materialize all" in the UI, which runs the same assets under another name."""
    if run.job_name.startswith("__ASSET_JOB"):
        return not run.asset_selection or dg.AssetKey("order_filled") in run.asset_selection
    return run.job_name == JOB
