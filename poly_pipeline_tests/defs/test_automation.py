import json
import os
import re
import socket
import time
import uuid

import dagster as dg
import pytest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.test_utils import create_run_for_test

from poly_pipeline.definitions import defs
from poly_pipeline.defs import runs
from poly_pipeline.defs.launcher import LocalRunLauncher
from poly_pipeline.defs.site import Site
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, busy_world, csv_text, write

Status = dg.DagsterRunStatus
new_fills, (hourly_update, daily_update) = defs.sensors[0], defs.schedules


def tick(rig, instance, cursor=None, **settings):
    with (
        rig.applied(**settings),
        dg.build_sensor_context(instance, cursor=cursor, definitions=defs, resources=defs.resources) as context,
    ):
        return new_fills.evaluate_tick(context)


def on_schedule(schedule, rig, instance):
    with (
        rig.applied(),
        dg.build_schedule_context(
            instance, repository_def=defs.get_repository_def(), resources=defs.resources
        ) as context,
    ):
        return schedule.evaluate_tick(context)


def test_everything_starts_switched_off():
    assert {each.default_status.value for each in (new_fills, hourly_update, daily_update)} == {"STOPPED"}
    assert new_fills.minimum_interval_seconds == 30


def test_it_requests_a_run_just_while_something_is_missing_and_its_cursor_is_the_file(serve, instance):
    rig = serve(busy_world())
    first = tick(rig, instance)
    assert len(first.run_requests) == 1
    assert not rig.folder.exists()

    truth = rig.run().cursor()
    ahead = json.dumps(truth | {"last_timestamp": 2_000_000_000})
    rig.cursor_file.write_text(ahead)
    idle = tick(rig, instance, cursor=ahead)
    assert idle.skip_message.startswith("Up to date")
    assert json.loads(idle.cursor) == rig.cursor() == truth

    rig.world.head += 5
    assert len(tick(rig, instance, cursor=ahead).run_requests) == 1


def test_a_source_that_is_down_is_a_readable_skip_that_still_mends_the_cursor(serve, instance):
    rig = serve(busy_world(), retry_for=600).run()
    rig.cursor_file.unlink()
    rig.sandbox.intercept = lambda *_: Response(503)
    result = tick(rig, instance)
    assert "HTTP 503" in result.skip_message
    assert json.loads(result.cursor) == rig.cursor()


def test_a_poly_data_folder_is_left_for_the_run_to_adopt(serve, instance):
    rig = serve(busy_world(), start=None)
    write(rig.fills_csv, csv_text(rig.world.fills))
    cursor = write(rig.cursor_file, f'{{"last_timestamp": {V1_ERA}, "last_id": null, "sticky_timestamp": null}}')
    result = tick(rig, instance)
    assert (len(result.run_requests), result.cursor) == (1, cursor.read_text())
    assert not rig.lake.exists()


@pytest.mark.parametrize("job", ["update", "__ASSET_JOB"])
def test_nothing_starts_while_a_run_is_live_but_a_silent_one_is_neither_waited_for_nor_ended(serve, instance, job):
    rig, run = (
        serve(busy_world()),
        create_run_for_test(instance, job_name=job, status=Status.STARTED, asset_selection={dg.AssetKey("trades")}),
    )
    for result in (
        tick(rig, instance),
        on_schedule(hourly_update, rig, instance),
        on_schedule(daily_update, rig, instance),
    ):
        assert f"{run.run_id[:8]} is still live" in result.skip_message
    time.sleep(0.02)
    assert len(tick(rig, instance, stuck_after=0.01).run_requests) == 1
    assert instance.get_run_by_id(run.run_id).status == Status.STARTED


def test_the_pause_doubles_with_each_failure_and_ends_with_a_success(serve, instance):
    rig, pauses = serve(busy_world()), []
    for _ in range(3):
        run_id = str(uuid.uuid4())
        exited = runs.AUTOMATIC | {runs.PROCESS_TAG: f"{run_id} {os.getpid()} 1 {socket.gethostname()}"}
        create_run_for_test(instance, "update", run_id, status=Status.FAILURE, tags=exited)
        pauses.append(runs.OurRuns(instance, rig.new_run(), Site(), None).backoff().until - time.time())
    assert pauses == pytest.approx([60, 120, 240], abs=20)
    assert "Backing off after 3 failed runs" in tick(rig, instance).skip_message
    create_run_for_test(instance, job_name="update", status=Status.SUCCESS)
    assert len(tick(rig, instance).run_requests) == 1


def test_only_the_daily_schedule_asks_about_unresolved_markets(serve, instance):
    rig = serve(busy_world()).run()
    for schedule, asks in ((hourly_update, False), (daily_update, True)):
        (request,) = on_schedule(schedule, rig, instance).run_requests
        with rig.applied():
            assert defs.resolve_job_def("update").execute_in_process(request.run_config).success
        assert any("id" in each.query for each in rig.asked("gamma")) == asks


def test_old_automatic_runs_are_deleted_with_their_files(serve, instance, tmp_path):
    by_hand = create_run_for_test(instance, job_name="update", status=Status.SUCCESS)
    made = [
        create_run_for_test(instance, job_name="update", status=Status.SUCCESS, tags=runs.AUTOMATIC) for _ in range(13)
    ]
    for run in made:
        instance.report_engine_event("something", run)
        write(tmp_path / "home/storage" / run.run_id / "output", "window")
    tick(serve(busy_world()), instance, keep_runs=10)
    assert set(instance.get_run_ids()) == {run.run_id for run in [by_hand, *made[3:]]}
    assert [bool(list((tmp_path / "home").rglob(f"{run.run_id}*"))) for run in made] == [False] * 3 + [True] * 10


def test_runs_of_another_code_location_are_left_alone(serve, instance):
    rig = serve(busy_world())
    elsewhere = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("theirs"), "repository"), "update")
    others = [
        create_run_for_test(instance, job_name="update", status=Status.STARTED, remote_job_origin=elsewhere),
        create_run_for_test(instance, job_name="__ASSET_JOB", status=Status.STARTED),
        create_run_for_test(instance, job_name="update", status=Status.STARTED, tags={runs.FOLDER_TAG: "/another"}),
    ]
    for location in ("ours", None):
        assert runs.OurRuns(instance, rig.new_run(stuck_after=1e-9), Site(), location).reason_to_wait() is None
    assert [instance.get_run_by_id(run.run_id).status for run in others] == [Status.STARTED] * 3


@pytest.mark.parametrize(
    ("status", "minutes", "waits"), [("STARTING", 0, True), ("STARTING", 2, False), ("QUEUED", 90, True)]
)
def test_a_queued_run_is_always_waited_for_and_one_that_never_starts_a_minute(
    serve, instance, time_machine, status, minutes, waits
):
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("ours"), "repository"), "update")
    rig, run = (
        serve(busy_world()),
        create_run_for_test(instance, "update", status=Status[status], remote_job_origin=origin),
    )
    time_machine.move_to(time.time() + 60 * minutes)
    assert bool(runs.OurRuns(instance, rig.new_run(), Site(), "ours").reason_to_wait()) == waits
    assert instance.get_run_by_id(run.run_id).status == Status[status]


def test_a_run_whose_own_process_is_gone_is_ended_but_not_its_re_execution(serve, instance):
    rig, parent = serve(busy_world()), str(uuid.uuid4())
    tags = {runs.PROCESS_TAG: f"{parent} {os.getpid()} 1 {socket.gethostname()}"}  # that pid began much later
    create_run_for_test(instance, "update", parent, status=Status.STARTED, tags=tags)
    assert len(tick(rig, instance).run_requests) == 1
    assert instance.get_run_by_id(parent).status == Status.FAILURE
    child = create_run_for_test(instance, "update", status=Status.STARTING, tags=tags)
    assert "is still live" in tick(rig, instance).skip_message
    assert instance.get_run_by_id(child.run_id).status == Status.STARTING


def test_a_failing_gamma_does_not_lengthen_the_pause(serve, instance):
    rig = serve(busy_world(matches=10))
    rig.sandbox.intercept = lambda request, answer: Response(503) if request.service == "gamma" else answer(request)
    with rig.applied():
        for _ in range(2):
            defs.resolve_job_def("update").execute_in_process(
                instance=instance, raise_on_error=False, tags=runs.AUTOMATIC
            )
    failures, until, cause = runs.OurRuns(instance, rig.new_run(), Site(), None).backoff()
    assert (failures, "Gamma" in cause) == (2, True)
    assert until <= time.time() + runs.FIRST_PAUSE


def test_tables_that_are_behind_start_a_run_also_with_an_end(serve, instance):
    rig = serve(busy_world(), end=V1_ERA + 600)
    rig.steps("order_filled", "markets")
    assert len(tick(rig, instance).run_requests) == 1
    assert tick(rig.run(), instance).skip_message.startswith("Up to date")


def test_a_tick_on_an_empty_folder_does_not_prevent_adoption(serve, instance):
    rig = serve(busy_world(), start=None)
    tick(rig, instance)
    write(rig.fills_csv, csv_text(rig.world.fills[:50]))
    rig.run().assert_holds(rig.world.fills)


def test_ticks_tell_the_true_cause_and_when_they_try_again(serve, instance):
    rig = serve(busy_world(), timeout=77, retry_for=600)
    rig.sandbox.intercept = lambda *_: Response(503)
    assert re.search(r"HTTP 503\. Check .* next tick, in 30 s", tick(rig, instance).skip_message)
    with rig.applied(retry_for=0):
        defs.resolve_job_def("update").execute_in_process(instance=instance, raise_on_error=False, tags=runs.AUTOMATIC)
    create_run_for_test(instance, job_name="update", status=Status.CANCELED)
    assert re.search(r"after 1 failed run, until 20\d\d.*HTTP 503", tick(rig, instance).skip_message)
    assert all(each.description for each in (new_fills, hourly_update, daily_update))


def test_failed_runs_are_kept_for_a_week(serve, instance, monkeypatch):
    rig, statuses = serve(busy_world()), [Status.FAILURE] + [Status.SUCCESS] * 12
    failure, *_ = [
        create_run_for_test(instance, job_name="update", status=each, tags=runs.AUTOMATIC) for each in statuses
    ]
    tick(rig, instance, keep_runs=10)
    assert instance.has_run(failure.run_id)
    monkeypatch.setattr(runs, "FAILURES_KEPT_FOR", -5)
    tick(rig, instance, keep_runs=10)
    assert not instance.has_run(failure.run_id)


def test_the_launcher_terminates_a_run_whose_process_is_gone_and_leaves_a_live_one(instance):
    launcher, found = LocalRunLauncher(), []
    launcher.register_instance(instance)
    for began in (time.time(), 1):
        run_id = str(uuid.uuid4())
        tags = {runs.PROCESS_TAG: f"{run_id} {os.getpid()} {began} {socket.gethostname()}"}
        run = create_run_for_test(instance, "backfill", run_id, status=Status.STARTED, tags=tags)
        found.append(launcher.check_run_worker_health(run).status.value)
    assert found == ["RUNNING", "FAILED"]
    assert launcher.terminate(run_id)
    assert instance.get_run_by_id(run_id).status == Status.CANCELED
