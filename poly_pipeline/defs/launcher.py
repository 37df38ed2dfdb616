"""A run launcher that can tell when a run's process has died. `dagster.yaml` names it.

With Dagster's own, such a run stays Started for good, holds its place in the queue, and cannot be terminated.
"""

import socket

import dagster as dg
import psutil
from dagster._core.launcher import CheckRunHealthResult, WorkerStatus

PROCESS_TAG = "poly_pipeline/process"
CUT_OFF_TAG = "poly_pipeline/cut_off"
_SERVER_TAG = ".dagster/grpc_info"  # Dagster notes here which code server started the run.
PROCESS_IS_GONE = "Its process is gone: it was killed, or the machine restarted."


class LocalRunLauncher(dg.DefaultRunLauncher):
    """Launches runs as Dagster does, and lets its run monitoring see the processes of those on this machine."""

    @property
    def supports_check_run_worker_health(self) -> bool:
        return True

    def check_run_worker_health(self, run: dg.DagsterRun) -> CheckRunHealthResult:
        if not has_lost_its_process(self._instance, run):
            return CheckRunHealthResult(WorkerStatus.RUNNING)
        self._instance.add_run_tags(run.run_id, {CUT_OFF_TAG: run.run_id})
        return CheckRunHealthResult(WorkerStatus.FAILED, PROCESS_IS_GONE)

    def terminate(self, run_id: str) -> bool:
        run = self._instance.get_run_by_id(run_id)
        if run and not run.is_finished and has_lost_its_process(self._instance, run):
            self._instance.report_run_canceled(run, PROCESS_IS_GONE)
            return True
        return bool(super().terminate(run_id))  # type: ignore[no-untyped-call]


def note_of_this_process(run_id: str) -> str:
    """Return the value of the tag by which a run says that it works in this process."""
    process = psutil.Process()
    return f"{run_id} {process.pid} {process.create_time():.0f} {socket.gethostname()}"


def has_lost_its_process(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Return whether the run's process was on this machine and has ended."""
    owner, *noted = run.tags.get(PROCESS_TAG, "").split(" ", 3)
    if owner == run.run_id:  # A re-execution inherits its parent's tags.
        pid, began, host = noted
        return host == socket.gethostname() and not _is_alive(int(pid), began_by=float(began))
    if not isinstance(instance.run_launcher, LocalRunLauncher) or "localhost" not in run.tags.get(_SERVER_TAG, ""):
        return False
    # It was killed before its first op, or works on Celery. Dagster has noted its process, though not the machine.
    for record in instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.ENGINE_EVENT, limit=9).records:
        event = record.event_log_entry.get_dagster_event()
        if (event.message or "").startswith("Started process for run"):
            return not _is_alive(int(str(event.engine_event_data.metadata["pid"].value)), began_by=record.timestamp)
    return False


def _is_alive(pid: int, began_by: float) -> bool:
    """Return whether a process has this id, other than a later one that was given the same."""
    try:
        process = psutil.Process(pid)
        # A process's start is worked out from the machine's, which can shift by a second or so.
        return bool(process.create_time() < began_by + 5 and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
