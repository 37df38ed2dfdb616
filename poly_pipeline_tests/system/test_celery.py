"""A backfill on Celery, with Redis, Postgres and two workers, one of which is killed."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
import pytest

from poly_pipeline_tests.builders import V2_ERA, busy_world
from poly_pipeline_tests.harness import MAIN_JOB, wait_for
from poly_pipeline_tests.system.processes import free_port, kill_family, program, running

PASSWORD = "redis-password-91c3"
MAX_RPS = 5


@pytest.fixture
def postgres(tmp_path):
    # Postgres refuses to run as root, and its user cannot enter pytest's folders.
    owner, port = {"user": "postgres"} if os.geteuid() == 0 else {}, free_port()
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, "postgres")
        create = [program("initdb"), "-D", f"{folder}/db", "-U", "dagster", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, cwd=folder, **owner)
        start = [program("postgres"), "-D", f"{folder}/db", "-p", port, "-h", "127.0.0.1", "-k", folder, "-F"]
        with running(start, tmp_path / "postgres.log", port, cwd=folder, **owner):
            yield f"postgresql+psycopg2://dagster@127.0.0.1:{port}/postgres"


@pytest.mark.system("Redis, Postgres and the extra celery")
def test_a_backfill_survives_a_killed_worker(serve, postgres, tmp_path, monkeypatch):
    home, port = tmp_path / "home", free_port()
    home.mkdir()
    (home / "dagster.yaml").write_text(
        f"telemetry: {{enabled: false}}\nstorage: {{postgres: {{postgres_url: '{postgres}'}}}}"
    )
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    rig = serve(busy_world(start=V2_ERA + 13 * 3600, hours=1.4, matches=800))
    rig.sandbox.sqd.most_logs = 100
    env = rig.env(celery_url=f"redis://:{PASSWORD}@127.0.0.1:{port}/0", max_rps=MAX_RPS)
    redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--requirepass", PASSWORD, "--save", ""]
    worker = [sys.executable, "-m", "celery", "-A", "poly_pipeline.defs.worker", "worker", "--pool", "solo", "-n"]

    with ExitStack() as stack:
        stack.enter_context(running(redis, tmp_path / "redis.log", port))
        instance = stack.enter_context(dg.DagsterInstance.from_config(str(home)))

        def start_worker(name):
            return stack.enter_context(running([*worker, name], tmp_path / f"{name}.log", env=env))

        def events():
            return [entry for run in instance.get_run_ids() for entry in instance.all_logs(run)]

        def windows_done_by():
            outputs = (
                entry.dagster_event
                for entry in events()
                if entry.dagster_event and entry.dagster_event.is_successful_output
            )
            done = (event.step_output_data.metadata for event in outputs if ".fetch_window" in event.step_key)
            return {int(metadata["worker"].value.rpartition(":")[2]) for metadata in done}

        def windows_running():
            steps = instance.get_run_step_stats(instance.get_run_ids()[0])
            return sum(step.status.value == "IN_PROGRESS" and ".fetch_window" in step.step_key for step in steps)

        doomed, survivor = start_worker("doomed"), start_worker("survivor")
        with running(MAIN_JOB, tmp_path / "first.log", env=env) as first:
            wait_for(
                lambda: first.poll() is not None or len(windows_done_by()) == 2, "both workers finish a window", 240
            )
            # Replies are held back until both workers are inside a window, so that the kill hits one.
            gate = threading.Event()
            rig.sandbox.intercept = lambda request, answer: gate.wait(120) and answer(request)
            wait_for(lambda: windows_running() == 2, "both workers are in a window")
            kill_family(doomed)
            gate.set()
        assert sum(rig.fills().values()) < len(rig.world.fills)

        start_worker("fresh")
        with running(MAIN_JOB, tmp_path / "second.log", env=env) as second:
            assert second.wait(400) == 0
        day = [sys.executable, "-m", "dagster", "job", "execute", "-m", "poly_pipeline.definitions", "-j", "backfill"]
        with running(
            [*day, "--tags", '{"dagster/partition": "2026-09-30"}'], tmp_path / "day.log", env=env
        ) as backfill:
            assert backfill.wait(400) == 0
        assert instance.get_materialized_partitions(dg.AssetKey("days")) == {"2026-09-30"}
        assert {doomed.pid, survivor.pid} <= windows_done_by()
        assert PASSWORD not in "".join(map(dg.serialize_value, [*events(), *instance.get_runs()]))
    assert PASSWORD not in Path(tmp_path / "second.log").read_text()

    # One limit for all: two workers with a limit each would reach twice this.
    times = sorted(request.received for request in rig.asked("sqd"))
    assert max(sum(start <= time < start + 3 for time in times) for start in times) <= 3 * MAX_RPS + 4
    rig.assert_holds(rig.world.fills)
    rig.assert_same_as(rig.beside("local").run().run(start="2026-09-30", end="2026-10-01"))
