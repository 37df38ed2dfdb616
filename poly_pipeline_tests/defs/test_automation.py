import json
import time

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

from poly_pipeline.definitions import defs
from poly_pipeline.defs import runs
from poly_pipeline.defs.naming import Naming
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, busy_world, csv_text, write

Status = dg.DagsterRunStatus
new_fills, (hourly_update, daily_update) = defs.sensors[0], defs.schedules


@pytest.fixture
def instance(tmp_path):
    (tmp_path / "home").mkdir()
    with dg.instance_for_test(temp_dir=str(tmp_path / "home")) as opened:
        yield opened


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
def test_nothing_starts_while_a_run_is_live_but_a_silent_one_is_given_up(serve, instance, monkeypatch, job):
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
    monkeypatch.setattr(runs, "FIRST_PAUSE", 0)
    time.sleep(0.02)
    assert len(tick(rig, instance, stuck_after=0.01).run_requests) == 1
    assert instance.get_run_by_id(run.run_id).status == Status.FAILURE


def test_the_pause_doubles_with_each_failure_and_ends_with_a_success(serve, instance):
    rig, pauses = serve(busy_world()), []
    for _ in range(3):
        create_run_for_test(instance, job_name="update", status=Status.FAILURE)
        pauses.append(runs.OurRuns(instance, rig.new_run(), Naming(), None).backoff().until - time.time())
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
