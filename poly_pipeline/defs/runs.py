"""What the sensor and the schedules need to know of Dagster's runs, and the pruning of their history."""

import shutil
import socket
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import dagster as dg
import psutil
from dagster._core.storage.event_log import SqliteEventLogStorage

from poly_pipeline.defs.naming import JOB, Naming
from poly_pipeline.errors import DOCTOR
from poly_pipeline.run.opening import Run
from poly_pipeline.spans import DAY, HOUR, show_duration, show_time
from poly_pipeline.steps import ASSETS, STEPS
from poly_pipeline.store.state import State

AUTOMATIC = {"poly_pipeline/automatic": "true"}
FOLDER_TAG, PROCESS_TAG = "poly_pipeline/folder", "poly_pipeline/process"
FIRST_PAUSE, LONGEST_PAUSE = 60, HOUR
FAILURES_KEPT_FOR = 7 * DAY

_Status = dg.DagsterRunStatus
_FINISHED = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]
_LIVE = [status for status in _Status if status not in _FINISHED]
_PRUNED_AT_ONCE = 10


class Backoff(NamedTuple):
    failures: int = 0
    until: float = 0
    cause: str = ""


def claim(instance: dg.DagsterInstance, run: Run, *, in_one_process: bool) -> None:
    """Tag Dagster's run with its folder and its process, by which a tick can tell that it is ours, and alive."""
    process = psutil.Process()
    tags = {PROCESS_TAG: f"{process.pid} {process.create_time():.0f} {socket.gethostname()}"} if in_one_process else {}
    if instance.has_run(run.id):
        instance.add_run_tags(run.id, {FOLDER_TAG: str(run.lake.root), **tags})


class OurRuns:
    """Other code locations share the instance, and their runs are not ours to wait for, end or delete."""

    def __init__(self, instance: dg.DagsterInstance, run: Run, naming: Naming, location: str | None) -> None:
        self._instance, self._run, self._naming, self._location = instance, run, naming, location

    def reason_to_wait(self) -> str | None:
        """A run whose process is gone is ended, and so is one gone silent, since a working one logs its progress."""
        instance, limit = self._instance, self._run.settings.stuck_after
        for record in self._records(dg.RunsFilter(statuses=_LIVE)):
            run = record.dagster_run
            # A schedule is not told its code location, so it leaves a run that has yet to show whose it is.
            if FOLDER_TAG not in run.tags and run.remote_job_origin and self._location is None:
                continue
            newest = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
            heard = max([record.update_timestamp.timestamp(), *(event.timestamp for event in newest)])
            if _has_lost_its_process(run):
                instance.report_run_failed(run, "Its process is gone: it was killed, or the machine restarted.")
            elif time.time() - heard >= limit:
                with suppress(Exception):  # its process may be long gone, and launchers differ in how they say so
                    instance.run_launcher.terminate(run.run_id)
                silence = show_duration(time.time() - heard)
                instance.report_run_failed(run, f"Given up after {silence} of silence (POLY_STUCK_AFTER).")
            else:
                return (
                    f"Run {run.run_id[:8]} is still live ({run.status.value.lower()}). If it stays silent, it is ended "
                    f"at {show_time(int(heard + limit))} UTC (POLY_STUCK_AFTER). To end it now, choose Terminate on "
                    "its page and tick Force termination."
                )
        return None

    def backoff(self) -> Backoff:
        latest = self._records(dg.RunsFilter(job_name=JOB, statuses=[_Status.SUCCESS, _Status.FAILURE]), limit=20)
        if not (failed := list(takewhile(lambda record: record.dagster_run.status == _Status.FAILURE, latest))):
            return Backoff()
        step, cause = self._cause(failed[0].dagster_run)
        ended = failed[0].end_time or failed[0].update_timestamp.timestamp()
        # The last step fails in the place of Gamma, which must not hold up the fills.
        doublings = 0 if step.endswith(STEPS[-1].name) else len(failed) - 1
        pause = 0 if _has_lost_its_process(failed[0].dagster_run) and not step else FIRST_PAUSE * 2**doublings
        return Backoff(len(failed), ended + min(pause, LONGEST_PAUSE), cause)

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
        # It has not begun yet. "Materialize all" in the UI runs the same assets under another name.
        return run.job_name == JOB or bool(self._naming.ours(run.asset_selection or ()) & ASSETS.keys())

    def _cause(self, run: dg.DagsterRun) -> tuple[str, str]:
        """The step that failed, and what it said."""
        for kind in (dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE):
            for record in self._instance.get_records_for_run(run.run_id, of_type=kind, limit=1).records:
                event = record.event_log_entry.get_dagster_event()
                said = getattr(getattr(event.event_specific_data, "user_failure_data", None), "description", None)
                return event.step_key or "", str(said or event.message).removesuffix(DOCTOR).strip()
        return "", "See the run's page."

    def _delete(self, run_id: str) -> None:
        self._instance.delete_run(run_id)
        # Dagster leaves a deleted run's emptied database, logs and step outputs behind.
        for folder in (Path(self._instance.storage_directory()), self._run.lake.state_path(State.STEP_OUTPUTS)):
            shutil.rmtree(folder / run_id, ignore_errors=True)
        if isinstance(events := self._instance.event_log_storage, SqliteEventLogStorage):
            for path in Path(events.path_for_shard(run_id)).parent.glob(f"{run_id}.db*"):
                with suppress(OSError):
                    path.unlink()


def _has_lost_its_process(run: dg.DagsterRun) -> bool:
    pid, began, machine = run.tags.get(PROCESS_TAG, "0 0 ").split(" ", 2)
    if machine != socket.gethostname():
        return False
    try:
        process = psutil.Process(int(pid))
        # A process's start is worked out from the machine's, which can shift by a second or so.
        return bool(abs(process.create_time() - float(began)) > 5 or process.status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
