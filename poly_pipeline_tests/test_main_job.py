"""The main job as users start it: `dagster asset materialize`, in its own process."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from poly_pipeline.sandbox.server import URL_KEY, flaky
from poly_pipeline.sandbox.wire import as_json
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, busy_world, order, world_of
from poly_pipeline_tests.harness import COMMAND, MAIN_JOB, SOURCES, as_rows, fingerprint, wait_for


@pytest.mark.very_slow
@pytest.mark.parametrize("source", [None, "goldsky"])
def test_two_instalments_with_a_second_of_2300_fills_and_an_idle_run(serve, source):
    seconds = [*range(0, 900, 3), *[900] * 2300, *range(901, 3000, 7)]
    rig = serve(world_of([order(second) for second in seconds]), source=source)
    final_head, rig.world.head = rig.world.head, 1000 + 1500
    rig.main_job()
    reached = rig.cursor()["last_timestamp"]
    assert V1_ERA + 900 < reached < V1_ERA + 1500
    rig.assert_holds([fill for fill in rig.world.fills if fill.second <= reached])
    first_instalment = rig.fills_csv.read_bytes()

    rig.world.head = final_head
    rig.main_job(start=None)
    rig.assert_holds(rig.world.fills)
    assert rig.fills_csv.read_bytes().startswith(first_instalment)
    assert list(rig.cursor()) == ["last_timestamp", "last_id", "sticky_timestamp"]

    before = fingerprint(rig.folder)
    rig.main_job(start=None)
    assert fingerprint(rig.folder) == before


@pytest.mark.slow
def test_a_bare_path_a_space_and_another_time_zone_change_nothing(serve, monkeypatch):
    plain = serve(busy_world(start=V2_ERA + 13 * 3600)).run()
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("TZ", "Pacific/Chatham")
    odd = plain.beside("my [poly] data's folder")
    odd.main_job()
    odd.assert_holds(odd.world.fills)
    odd.assert_same_as(plain)
    assert odd.cli("sql", "select count(*) from trades").stdout.split()[-1] == str(len(odd.world.fills))


def test_order_filled_alone_leaves_its_csv_and_the_cursor_and_takes_a_window_as_run_config(serve):
    rig = serve(busy_world(), start=None)
    window = {"resources": {"pipeline": {"config": {"start": str(V1_ERA), "end": "2025-06-01T11:00"}}}}
    rig.main_job("--select", "order_filled", "--config-json", json.dumps(window))
    assert len(rig.csv("goldsky/orderFilled.csv")) == sum(fill.second < V1_ERA + 3600 for fill in rig.world.fills)
    assert rig.cursor()["last_timestamp"] == V1_ERA + 3599
    assert not rig.asked("gamma")
    assert not rig.trades_csv.exists()


@pytest.mark.very_slow
def test_the_switched_off_subgraph_fails_after_one_request_and_leaves_no_start(serve):
    rig = serve(busy_world(), start=None, source="goldsky", retry_for=600)
    rig.sandbox.goldsky.switched_off = True
    assert "POLY_SOURCE=sqd" in rig.main_job(expect=1)
    assert len(rig.sandbox.requests) == 1
    assert rig.lake.manifest().start is None


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_no_secret_reaches_the_output_or_dagsters_events(serve, tmp_path, monkeypatch, source):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    rig = serve(busy_world(), source=source, sqd_token="sqd-token-77aa1c", timeout=1, retry_for=60, batch_size=50)
    unreliable = flaky(0.2, seed=3)

    def refuse_lookups(request, answer):
        if "clob_token_ids" in request.query:
            return as_json({"error": f"{request.target} is forbidden"}, 403)
        return unreliable(request, answer)

    rig.sandbox.intercept, rig.sandbox.gamma.unlisted = refuse_lookups, {"500000"}
    output = rig.main_job(expect=1)
    assert "Trying again" in output
    assert "/gamma/***/markets" in output
    assert rig.fills() == as_rows(rig.world.fills)
    stored = b"".join(
        path.read_bytes() for folder in (home, rig.folder) for path in folder.rglob("*") if path.is_file()
    )
    assert b"refused the request" in stored
    for secret in (URL_KEY, "sqd-token-77aa1c", rig.sandbox.hypersync.token):
        assert secret not in output
        assert secret.encode() not in stored


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("command", [MAIN_JOB, [*COMMAND, "sync"]], ids=["dagster", "sync"])
def test_ctrl_c_commits_what_was_fetched_with_its_sticky_state(serve, command):
    rig = serve(world_of([order(0), *[order(5)] * 30, order(9)]), source="goldsky", batch_size=10, workers=1)

    def stall_third_page(request, answer):
        is_third = request.service == "goldsky" and len(rig.asked("goldsky")) == 4
        return replace(answer(request), delivery="stalled" if is_third else "whole")

    rig.sandbox.intercept = stall_third_page
    listens = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    process = subprocess.Popen(command, env=rig.env(), stderr=subprocess.PIPE, text=True, preexec_fn=listens)
    wait_for(lambda: len(rig.asked("goldsky")) == 4, "the third page is asked for")
    os.kill(process.pid, signal.SIGINT)
    output = process.communicate(timeout=120)[1]
    assert process.returncode != 0
    assert command == MAIN_JOB or ("Interrupted" in output and "Traceback" not in output), output
    last_id = sorted(fill.subgraph_id for fill in rig.world.fills[1:31])[18]
    assert rig.cursor() == {"last_timestamp": V1_ERA + 4, "last_id": last_id, "sticky_timestamp": V1_ERA + 5}
    assert rig.fills().total() == len(rig.csv("goldsky/orderFilled.csv")) == 20

    rig.run()
    rig.assert_holds(rig.world.fills)
    assert rig.asked("goldsky")[5].body["variables"]["id"] == last_id


@pytest.mark.slow
def test_two_runs_at_once_double_nothing(serve):
    rig = serve(busy_world(start=V2_ERA, hours=30, matches=3000))
    rig.sandbox.sqd.most_logs, rig.sandbox.latency = 100, 0.1
    runs = [subprocess.Popen(MAIN_JOB, env=rig.env(workers=workers), stderr=subprocess.DEVNULL) for workers in (2, 3)]
    assert [run.wait() for run in runs] == [0, 0]
    rig.sandbox.latency = 0
    rig.assert_holds(rig.world.fills)
    rig.assert_same_as(rig.beside("alone").run())
