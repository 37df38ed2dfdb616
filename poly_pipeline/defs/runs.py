"""What the sensor and the schedules need to know of Dagster's runs, and the pruning of their history.

A tick also ends a run whose process has died, since an instance need not have our launcher, which would.
"""

import shutil
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import dagster as dg
from dagster._core.storage.event_log import SqliteEventLogStorage

from poly_pipeline.base.errors import DOCTOR
from poly_pipeline.base.spans import DAY, HOUR, show_time
from poly_pipeline.defs.launcher import (
    CUT_OFF_TAG,
    PROCESS_IS_GONE,
    PROCESS_TAG,
    has_lost_its_process,
    note_of_this_process,
)
from poly_pipeline.defs.site import Site
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.runner import PUBLISHED
from poly_pipeline.pipeline.steps import ASSETS
from poly_pipeline.store.state import State

AUTOMATIC = {"poly_pipeline/automatic": "true"}
FOLDER_TAG = "poly_pipeline/folder"
FAILED_ASSETS = "failed assets"  # in the metadata of a failure
LONGEST_START = 60
FIRST_PAUSE, LONGEST_PAUSE = 60, HOUR
FAILURES_KEPT_FOR = 7 * DAY

_Status = dg.DagsterRunStatus
_FINISHED = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]
_LIVE = [status for status in _Status if status not in _FINISHED]
_PRUNED_AT_ONCE = 10
# A failing Gamma or bucket must not hold up the fills.
_BESIDE_THE_FILLS = {PUBLISHED, *(name for name, asset in ASSETS.items() if asset.table is MARKETS)}
_REASON_TAG = "dagster/failure_reason"


class Backoff(NamedTuple):
    """How many runs in a row have failed, until when to start no other, and what the last one said."""

    failures: int = 0
    until: float = 0
    cause: str = ""


def claim(context: dg.OpExecutionContext, run: Run) -> None:
    """Tag Dagster's run with its folder and its process, by which a tick can tell that it is ours, and alive."""
    tags = {FOLDER_TAG: str(run.lake.root)}
    run_id = context.run.run_id
    if context.job_def.executor_def.name == "in_process":
        tags[PROCESS_TAG] = note_of_this_process(run_id)
    if context.instance.has_run(run_id):
        context.instance.add_run_tags(run_id, tags)


class OurRuns:
    """The Dagster runs that work on this data folder.

    Other code locations share the instance, and their runs are not ours to wait for, end or delete.
    """

    def __init__(self, instance: dg.DagsterInstance, run: Run, site: Site, location: str | None) -> None:
        self._instance, self._run, self._site, self._location = instance, run, site, location

    def reason_to_wait(self) -> str | None:
        """Return a message that names a run which is still at work, or None. Fail any run whose process is gone.

        A run that has gone silent may be hung or only slow, so it is left alone, and no longer waited for: two runs at
        once do no harm.
        """
        for record in self._records(dg.RunsFilter(statuses=_LIVE)):
            run = record.dagster_run
            # A schedule is not told its code location, so it ignores a run that is not yet tagged with a folder.
            if FOLDER_TAG not in run.tags and run.remote_job_origin and self._location is None:
                continue
            if has_lost_its_process(self._instance, run):
                self._instance.add_run_tags(run.run_id, {CUT_OFF_TAG: run.run_id})
                self._instance.report_run_failed(run, PROCESS_IS_GONE)
            elif run.status == _Status.QUEUED and run.job_name != self._site.name("backfill"):
                return f"Run {run.run_id[:8]} is waiting in Dagster's queue."
            elif run.job_name != self._site.name("backfill") and time.time() < (until := self._wait_until(record)):
                return (
                    f"Run {run.run_id[:8]} is still live ({run.status.value.lower()}). If it stays silent, another "
                    f"starts beside it at {show_time(int(until))} UTC."
                )
        return None

    def backoff(self) -> Backoff:
        """Return the pause after the latest failed runs of `update`, which doubles with each failure in a row.

        A run that was started by hand can end the pause. If it fails, that may be for what was typed, and is ignored.
        """
        ended = dg.RunsFilter(job_name=self._site.name("update"), statuses=[_Status.SUCCESS, _Status.FAILURE])
        since_success = takewhile(lambda each: each.dagster_run.is_failure, self._records(ended, limit=20))
        failed = [each for each in since_success if AUTOMATIC.items() <= each.dagster_run.tags.items()]
        if not failed:
            return Backoff()
        run = failed[0].dagster_run
        cause, assets = self._cause(run)
        was_cut_off = run.tags.get(CUT_OFF_TAG) == run.run_id or run.tags.get(_REASON_TAG) == "START_TIMEOUT"
        doublings = 0 if assets and _BESIDE_THE_FILLS.issuperset(assets) else len(failed) - 1
        pause = 0 if was_cut_off else min(FIRST_PAUSE * 2**doublings, LONGEST_PAUSE)
        return Backoff(len(failed), (failed[0].end_time or failed[0].update_timestamp.timestamp()) + pause, cause)

    def _wait_until(self, record: dg.RunRecord) -> float:
        """Return the time until which a run is waited for if it stays silent. A run that works logs its progress."""
        run = record.dagster_run
        limit = self._run.settings.stuck_after
        newest = self._instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        heard = max([record.update_timestamp.timestamp(), *(event.timestamp for event in newest)])
        return heard + (min(LONGEST_START, limit) if run.status == _Status.STARTING else limit)

    def prune(self) -> None:
        """Delete the oldest runs that the sensor and the schedules started. Runs started by hand are kept."""
        ended = dg.RunsFilter(tags=AUTOMATIC, statuses=[_Status.SUCCESS, _Status.CANCELED])
        old = self._records(dg.RunsFilter(tags=AUTOMATIC, statuses=[_Status.FAILURE]), _PRUNED_AT_ONCE, ascending=True)
        old = [record for record in old if time.time() - record.update_timestamp.timestamp() > FAILURES_KEPT_FOR]
        if self._instance.get_runs_count(ended) > self._run.settings.keep_runs:
            old += self._records(ended)[self._run.settings.keep_runs :][-_PRUNED_AT_ONCE:]
        for record in old:
            self._delete(record.dagster_run.run_id)

    def _records(self, filters: dg.RunsFilter, limit: int | None = None, ascending: bool = False) -> list[dg.RunRecord]:
        found = self._instance.get_run_records(filters, limit, ascending=ascending)
        return [record for record in found if self._is_ours(record.dagster_run)]

    def _is_ours(self, run: dg.DagsterRun) -> bool:
        if FOLDER_TAG in run.tags:
            return run.tags[FOLDER_TAG] == str(self._run.lake.root)
        origin = run.remote_job_origin
        if origin and self._location not in (None, origin.repository_origin.code_location_origin.location_name):
            return False
        # The run has not begun yet. "Materialize all" in the UI runs the same assets under another job name.
        if run.job_name == self._site.name("update"):
            return True
        return bool(self._site.ours(run.asset_selection or ()) & ASSETS.keys())

    def _cause(self, run: dg.DagsterRun) -> tuple[str, list[str] | None]:
        """Return a failed run's message and the assets that failed. The assets are None if no op reported a failure."""
        for kind in (dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE):
            for record in self._instance.get_records_for_run(run.run_id, of_type=kind, limit=1).records:
                event = record.event_log_entry.get_dagster_event()
                ours = getattr(event.event_specific_data, "user_failure_data", None)
                if ours is None:
                    return str(event.message), None
                named = ours.metadata[FAILED_ASSETS].value.split(", ") if FAILED_ASSETS in ours.metadata else []
                return ours.description.removesuffix(DOCTOR).strip(), named
        return "See the run's page.", None

    def _delete(self, run_id: str) -> None:
        self._instance.delete_run(run_id)
        # Dagster leaves a deleted run's emptied database, logs and step outputs behind.
        for folder in (Path(self._instance.storage_directory()), self._run.lake.state_path(State.STEP_OUTPUTS)):
            shutil.rmtree(folder / run_id, ignore_errors=True)
        if isinstance(events := self._instance.event_log_storage, SqliteEventLogStorage):
            for path in Path(events.path_for_shard(run_id)).parent.glob(f"{run_id}.db*"):
                with suppress(OSError):
                    path.unlink()
