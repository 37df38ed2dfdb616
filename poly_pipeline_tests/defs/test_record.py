"""Dagster's record is true: of what failed, of what is off, of each table's rows, and of the days held."""

import re
import shlex
import shutil

import dagster as dg
import pytest

from poly_pipeline.base.spans import DAY, HOUR, Span, midnight, show_day
from poly_pipeline.definitions import defs
from poly_pipeline.model.catalog import EVENTS, STORED
from poly_pipeline.pipeline.steps import ASSETS
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, YES, busy_world, market, order, resolved, swap, world_of
from poly_pipeline_tests.defs.test_automation import tick
from poly_pipeline_tests.pipeline.follow.test_follow import follower_of
from poly_pipeline_tests.pipeline.ingest.test_fetch import failing_in
from poly_pipeline_tests.recorded import recorded_world

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
EVENT_NAMED = {event.name: event for event in EVENTS if "everyone" in event.kept_for}
QUICK = ("markets",)
# Each of these fails in a way of its own. The ledger's other events fail as `transfers` does.
UNLIKE = (
    "order_filled",
    "fee_refunds",
    "resolutions",
    "transfers",
    "pools",
    "markets",
    "missing_markets",
    "open_markets",
)


def update_job():
    return defs.resolve_job_def("update")


def execute(rig, instance, after=None, **settings):
    """With `after`, that run is re-executed from its failure."""
    again = after and dg.ReexecutionOptions.from_failure(after, instance)
    with rig.applied(**settings):
        job = dg.reconstructable(update_job)
        with dg.execute_job(job, instance, QUIET, reexecution_options=again) as result:
            made = {event.asset_key.path[-1] for event in result.get_asset_materialization_events()}
            return result, made


def assert_record_equals_status(rig, instance):
    rows = rig.status()["rows"]
    for name, asset in ASSETS.items():
        key, in_status = dg.AssetKey(name), rows.get(asset.table.name, 0)
        records = [*instance.fetch_materializations(key, 1).records, *instance.fetch_observations(key, 1).records]
        newest = max(records, key=lambda record: record.timestamp, default=None)
        if name not in ("missing_markets", "open_markets"):
            assert (newest.asset_event.metadata["dagster/row_count"].value if newest else 0) == in_status, name


def needing(name):
    """The asset, and all that cannot be made without it."""
    return {name}.union(*(needing(each.name) for each in ASSETS.values() if name in each.needs))


def refuse(rig, name):
    marks = {"markets": ["order=createdAt"], "missing_markets": ["clob_token_ids"], "open_markets": ["order=id&"]}
    wanted = marks.get(name) or [log.topic for log in EVENT_NAMED[name].logs]

    def intercept(request, answer):
        is_hit = any(mark in f"{request.target} {request.body}" for mark in wanted)
        return Response(403, b"refused") if is_hit else answer(request)

    rig.sandbox.intercept = intercept


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in QUICK
        else pytest.param(name, marks=pytest.mark.slow if name in UNLIKE else pytest.mark.very_slow)
        for name in (*EVENT_NAMED, "markets", "missing_markets", "open_markets")
    ],
)
def test_an_asset_that_fails_stops_only_what_needs_it_in_dagster_and_in_follow(serve, instance, name):
    era = V1_ERA if name == "fee_refunds" else V2_ERA
    world = recorded_world() if name.startswith("pool") else busy_world(start=era, matches=15, markets=2, ledger=True)
    rig, healthy = serve(world, ledger=True), lambda request, answer: answer(request)
    rig.sandbox.gamma.unlisted = {each["id"] for each in world.markets}
    if (
        name in EVENT_NAMED and name != "order_filled"
    ):  # else it would share its requests, and its fate, with the others
        with rig.applied():
            others = [dg.AssetKey(each) for each in EVENT_NAMED if each != name]
            update_job().execute_in_process(QUIET, instance, asset_selection=others)
    followed = rig.beside("followed")
    if rig.folder.exists():
        shutil.copytree(rig.folder, followed.folder)

    refuse(rig, name)
    result, made = execute(rig, instance)
    assert not result.success
    on = {name for name, asset in ASSETS.items() if not rig.new_run().why_not_kept(asset.table)}
    assert on - made == (needing(name) & on) | (needing("pool_payouts") if name == "pools" else set())
    assert_record_equals_status(rig, instance)
    (follower := follower_of(followed)).update()
    assert "HTTP 403" in follower.trouble
    assert [table.name for table in STORED if rig.table(table.name).height != followed.table(table.name).height] == []

    rig.sandbox.intercept = healthy
    result, made = execute(rig, instance, after=result.run_id)
    assert result.success
    assert made >= needing(name) & on
    assert_record_equals_status(rig, instance)
    rig.assert_same_as(followed.run())


def test_markets_that_a_later_step_looks_up_are_on_the_page_of_markets(serve, instance):
    markets = [market(1), market(2, **resolved(at=V1_ERA - DAY))]
    rig = serve(world_of([order(0), order(1, token=YES + 2)], markets))
    rig.sandbox.gamma.unlisted = {"2"}
    execute(rig, instance)
    assert rig.status()["rows"]["markets"] == 2
    assert_record_equals_status(rig, instance)


@pytest.mark.slow
def test_the_days_that_are_held_show_and_a_backfill_fetches_one(serve, instance):
    rig, first = serve(world_of([fill for day in range(6) for fill in swap(day * DAY)])), midnight(V1_ERA)

    def shown():
        return sorted(instance.get_materialized_partitions(dg.AssetKey("days")))

    def days(*numbers):
        return [show_day(first + number * DAY) for number in numbers]

    for day in (0, 2):
        execute(rig, instance, start=first + day * DAY, end=first + (day + 1) * DAY + HOUR)
    assert shown() == days(0, 2)
    with rig.applied(start=None):
        defs.resolve_job_def("backfill").execute_in_process(QUIET, instance, partition_key=days(1)[0])
    assert shown() == days(0, 1, 2)
    rig.assert_holds(rig.world.fills[:6])
    assert_record_equals_status(rig, instance)
    execute(rig, instance, start=None, keep="2d")
    assert shown() == days(3, 4)
    with (
        rig.applied(start=None, keep="2d"),
        pytest.raises(dg.Failure, match="could not be fetched whole: POLY_KEEP drops it"),
    ):
        defs.resolve_job_def("backfill").execute_in_process(QUIET, instance, partition_key=days(1)[0])


def test_a_window_that_fails_says_truly_what_finishes_it(serve, instance):
    rig = serve(world_of([fill for hour in range(6) for fill in swap(hour * HOUR)]), start=V1_ERA + 4 * HOUR).run()
    failing_in(rig, Span(V1_ERA + HOUR, V1_ERA + 4 * HOUR))
    said = rig.cli("sync", "--start", V1_ERA, "--end", V1_ERA + 4 * HOUR, expect=1).output
    assert "The next run" not in said
    rig.sandbox.intercept = lambda request, answer: answer(request)
    assert "unfinished" in tick(rig.run(), instance).skip_message
    rig.cli(*shlex.split(re.search("run `poly-pipeline (sync --start.*?) -d", said)[1]))
    rig.assert_holds(rig.world.fills)
    assert "unfinished" not in tick(rig, instance).skip_message
