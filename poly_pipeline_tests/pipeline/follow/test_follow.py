import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import HOUR
from poly_pipeline.pipeline.follow import helper, loop
from poly_pipeline.pipeline.follow.loop import Follower
from poly_pipeline.pipeline.ingest import other_events
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, busy_world, swap, world_of
from poly_pipeline_tests.harness import COMMAND, wait_for
from poly_pipeline_tests.inbox import SECRET

NEVER = 10**10


def follower_of(rig, **settings):
    return Follower(rig.new_run(**{"stuck_after": NEVER} | settings).settings)


def down(service):
    return lambda request, answer: Response(503) if request.service == service else answer(request)


def test_small_updates_through_an_outage_leave_what_one_run_leaves(serve, inbox):
    rig = serve(busy_world(matches=60), notify_url=inbox.url)
    last, healthy, follower = rig.world.head, rig.sandbox.intercept, follower_of(rig)
    rig.world.head = rig.world.block_at(V1_ERA + HOUR)
    assert follower.update() == 1

    rig.sandbox.intercept = down("sqd")
    assert [follower.update() for _ in range(7)] == [2, 4, 8, 16, 32, 60, 60]
    follower_of(rig).update()  # as after a restart
    assert inbox.news == ["stopped"]
    assert "HTTP 503" in inbox.messages[0]["message"]

    rig.sandbox.intercept, listings = healthy, len(rig.asked("gamma"))
    for rig.world.head in (last - 600, last - 300, last, last):
        assert follower.update() == 1
    assert inbox.news == ["stopped", "recovered"]
    assert len(rig.asked("gamma")) == listings
    rig.assert_same_as(rig.beside("at once").run())


def test_trades_go_on_while_gamma_is_down_and_the_trouble_lasts_until_it_is_back(serve, inbox, monkeypatch):
    rig = serve(world_of([*swap(0), *swap(HOUR)]), notify_url=inbox.url)
    last, healthy, follower = rig.world.head, rig.sandbox.intercept, follower_of(rig)
    rig.world.head, rig.sandbox.intercept = rig.world.block_at(V1_ERA + 600), down("gamma")
    assert follower.update() == 1
    rig.world.head, asked = last, len(rig.asked("gamma"))
    follower.update()
    assert rig.table("trades")["market_id"].to_list() == [None] * 4
    assert (inbox.news, len(rig.asked("gamma"))) == (["stopped"], asked)

    rig.sandbox.intercept, later = healthy, time.monotonic() + loop.GAMMA_PAUSE
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: later}))
    follower.update()
    assert rig.table("trades")["market_id"].to_list() == ["1"] * 4
    assert inbox.news == ["stopped", "recovered"]


def test_a_source_with_nothing_new_is_a_stall_and_a_message_that_fails_is_sent_again(serve, inbox, caplog):
    now = int(time.time())
    rig = serve(world_of([replace(fill, second=now - HOUR) for fill in swap(0)]), notify_url=inbox.url)
    follower, inbox.status = follower_of(rig, stuck_after=900), 500
    follower.update()
    assert "could not be sent" in caplog.text
    inbox.status = 200
    follower.update()
    follower.update()
    assert ["has stalled" in message["message"] for message in inbox.messages] == [True]
    rig.world.head = rig.world.block_at(now - 10)
    follower.update()
    assert inbox.news == ["stopped", "recovered"]
    assert SECRET not in caplog.text + str(inbox.messages)
    assert not [path for path in rig.folder.rglob("*.json") if SECRET in path.read_text()]


def test_trades_go_on_while_the_helper_is_held_up_and_the_other_tables_then_catch_up(serve, monkeypatch):
    monkeypatch.setattr(helper, "REST_FACTOR", 0)
    rig, beside = serve(world_of([*swap(0), *swap(HOUR), *swap(2 * HOUR)]), stuck_after=NEVER), helper.Helper()
    last, follower = rig.world.head, Follower(rig.new_run().settings, beside)
    rig.world.head = rig.world.block_at(V1_ERA + 600)
    follower.update()
    with rig.stored("wallet_flows").transaction():
        for head in (rig.world.block_at(V1_ERA + HOUR + 600), last):
            rig.world.head = head
            follower.update()
        assert (rig.table("trades").height, rig.table("wallet_flows")["fills"].sum(), beside.is_busy) == (6, 2, True)
    for _ in range(2):
        beside.wait(100)
        follower.update()
    assert (follower.trouble, beside.is_busy) == (None, False)
    rig.assert_same_as(rig.beside("at once").run())


def test_the_helper_goes_on_while_another_event_cannot_be_fetched(serve, monkeypatch):
    monkeypatch.setattr(helper, "REST_FACTOR", 0)
    rig, beside = serve(world_of([*swap(0), *swap(HOUR)]), stuck_after=NEVER), helper.Helper()
    last, follower = rig.world.head, Follower(rig.new_run().settings, beside)
    rig.world.head = rig.world.block_at(V1_ERA + 600)
    follower.update()
    rig.world.head = last
    monkeypatch.setattr(other_events, "look_up_facts", mock.Mock(side_effect=PipelineError("HTTP 503")))
    follower.update()
    beside.wait(100)
    assert "HTTP 503" in follower.trouble
    assert rig.table("wallet_flows")["fills"].sum() == 4


def test_the_helper_raises_a_failure_once_and_then_works_again():
    beside, done = helper.Helper(), []
    beside.offer(lambda: 1 / 0)
    beside.wait(100)
    with pytest.raises(ZeroDivisionError):
        beside.offer(lambda: done.append("too early"))
    beside.offer(lambda: done.append("next"))
    beside.wait(100)
    assert done == ["next"]


def test_a_blocking_check_that_fails_is_a_trouble(serve_synced):
    rig = serve_synced(world_of(swap(0)))
    rig.rewrite("trades", lambda rows: rows[1:])
    (follower := follower_of(rig)).update()
    assert "trades_equal_fills" in follower.trouble


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"end": V1_ERA + 5}, "takes no end"),
        ({"keep": "1d", "ledger": True}, "cannot be used with the ledger"),
        ({"notify_url": f"nowhere://{SECRET}"}, "POLY_NOTIFY_URL is wrong"),
    ],
)
def test_what_waiting_cannot_mend_is_refused_at_once(serve, settings, said):
    output = serve(world_of(swap(0))).cli("sync", "--follow", expect=1, **settings).output
    assert said in output
    assert SECRET not in output


@contextmanager
def following_until_sigterm(rig, command, said, **env):
    """It has made its first update when the block begins, and must end cleanly after it."""
    with said.open("w") as log:
        process = subprocess.Popen(command, env=rig.env() | env, stdout=log, stderr=log)
    try:
        wait_for(lambda: "Following" in said.read_text() or process.poll() is not None, "the first update")
        yield
        process.send_signal(signal.SIGTERM)
        assert process.wait(100) == 0
    finally:
        process.kill()
    assert "Traceback" not in said.read_text()


@pytest.mark.very_slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM to handle")
@pytest.mark.parametrize("is_waiting", [False, True])
def test_sigterm_ends_it_cleanly_and_dagster_is_never_loaded(serve, tmp_path, is_waiting):
    rig = serve(world_of([*swap(0), *swap(HOUR)]), stuck_after=NEVER, retry_for=600)
    last, rig.world.head = rig.world.head, rig.world.block_at(V1_ERA + 600)
    said = tmp_path / "said"
    with following_until_sigterm(rig, [*COMMAND, "sync", "--follow"], said, PYTHONPROFILEIMPORTTIME="1"):
        if is_waiting:
            rig.sandbox.intercept = lambda *_: Response(429, headers={"Retry-After": "300"})
            wait_for(lambda: "Trying again" in said.read_text(), "the outage")
        else:
            rig.world.head = last
            wait_for(lambda: sum(part.rows for part in rig.stored("trades").parts()) == 4, "the new trades")
    messages = [line for line in said.read_text().splitlines() if not line.startswith("import time:")]
    assert messages[-1] == "Stopped. The next run goes on from here."
    assert " dagster" not in said.read_text()
    rig.assert_holds(rig.world.fills[: 2 if is_waiting else 4])


WITH_ENDLESS_HELPER = """
from poly_pipeline.cli.main import main
from poly_pipeline.pipeline.follow.loop import Follower

def sum_up_for_ever(*arguments, sum_up=Follower._update_in_background):
    while True:
        sum_up(*arguments)
        print("The helper is busy.", flush=True)

Follower._update_in_background = sum_up_for_ever
main(["sync", "--follow"])
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM to handle")
def test_sigterm_ends_it_while_the_helper_is_busy(serve, tmp_path):
    rig = serve(world_of([*swap(0), *swap(HOUR)]), stuck_after=NEVER)
    last, rig.world.head = rig.world.head, rig.world.block_at(V1_ERA + 600)
    said = tmp_path / "said"
    with following_until_sigterm(rig, [sys.executable, "-c", WITH_ENDLESS_HELPER], said):
        rig.world.head = last
        wait_for(lambda: "The helper is busy" in said.read_text(), "the helper")
    rig.run().assert_holds(rig.world.fills)
