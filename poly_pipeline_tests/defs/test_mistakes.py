"""What a person who runs Dagster for a team may pick or type, and what its pages then say."""

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from poly_pipeline.base.spans import DAY, HOUR, midnight, show_day
from poly_pipeline.definitions import build_defs, defs
from poly_pipeline.pipeline.quality.asset_checks import CHECKS
from poly_pipeline.pipeline.steps import ASSETS
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, busy_world, swap, world_of
from poly_pipeline_tests.defs.test_automation import tick
from poly_pipeline_tests.defs.test_record import QUIET, execute

FIRST = midnight(V1_ERA)


@pytest.fixture
def rig(serve):
    return serve(world_of([fill for day in range(6) for fill in swap(day * DAY)]), start=None)


def launch(rig, instance, job, typed=None, **options):
    config = QUIET | {"resources": {"pipeline": {"config": typed or {}}}}
    with rig.applied():
        return defs.resolve_job_def(job).execute_in_process(config, instance, raise_on_error=False, **options)


def complaint(result):
    (failure,) = result.get_step_failure_events()
    return failure.step_failure_data.user_failure_data.description


def unsynced(instance):
    graph = defs.resolve_asset_graph()
    resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
    return {name: causes for name in ASSETS if (causes := resolver.get_stale_causes(dg.AssetKey(name)))}


def test_an_old_day_in_an_empty_folder_is_checked_and_starts_no_fetch_of_all_since(rig, instance):
    assert launch(rig, instance, "backfill", partition_key=show_day(FIRST)).success
    assert unsynced(instance) == {}
    for check in (check for check in CHECKS if check.asset in ("order_filled", "trades")):
        key = dg.AssetCheckKey(dg.AssetKey(check.asset), check.name)
        assert instance.get_latest_asset_check_evaluation_record(key).status.value in ("SUCCEEDED", "FAILED"), key
    assert len(tick(rig, instance).run_requests) == 1
    assert launch(rig, instance, "update").success
    assert rig.lake.manifest().start == rig.world.time_of(rig.world.head) - HOUR
    assert rig.table("trades")["transaction_hash"].to_list() == [
        fill.transaction_hash for fill in (*rig.world.fills[:2], *rig.world.fills[-2:])
    ]
    assert unsynced(instance) == {}

    shown = instance.get_latest_materialization_event(dg.AssetKey("snapshots")).asset_materialization.metadata
    assert shown["dagster/row_count"].value == rig.table("snapshots").height
    assert {column.name for column in shown["preview"].schema.columns} <= set(rig.table("snapshots").columns)


def test_a_backfill_fetches_a_typed_window_or_says_where_to_type_it(rig, instance):
    window = {"start": FIRST + DAY, "end": FIRST + 2 * DAY}
    for typed, options in (({}, {}), ({"start": FIRST}, {}), (window, {"partition_key": show_day(FIRST)})):
        assert "Open launchpad" in complaint(launch(rig, instance, "backfill", typed, **options))
    assert not rig.folder.exists()
    assert launch(rig, instance, "backfill", window).success
    assert rig.table("trades")["transaction_hash"].to_list() == [each.transaction_hash for each in rig.world.fills[2:4]]


def test_a_mistyped_date_delays_nothing_and_reddens_nothing_that_is_off(rig, instance):
    for _ in range(3):
        assert "yesterdya" in complaint(launch(rig, instance, "update", {"start": "yesterdya"}))
    assert len(tick(rig, instance).run_requests) == 1
    assert instance.get_asset_records([dg.AssetKey("transfers")]) == []


def test_an_asset_that_is_off_says_how_to_switch_it_on_and_is_no_input_of_one_that_is_on(rig, instance):
    result = launch(rig, instance, "update", asset_selection=[dg.AssetKey("transfers")])
    assert "The ledger is off. Set POLY_LEDGER=true" in complaint(result)
    assert instance.get_asset_records([dg.AssetKey("transfers")]) == []
    run = rig.new_run()
    on = {dg.AssetKey(name) for name, asset in ASSETS.items() if not run.why_not_kept(asset.table)}
    assert all(defs.resolve_asset_graph().get(key).parent_keys <= on for key in on)
    result = launch(rig, instance, "update")
    (line,) = (
        each.user_message for each in instance.all_logs(result.run_id) if "These assets are off" in each.user_message
    )
    assert "did not yield" in line and "transfers" in line and "POLY_LEDGER=true" in line


def test_trades_get_their_markets_when_only_the_failed_assets_are_made_again(serve, instance):
    rig = serve(busy_world(matches=10))
    healthy = rig.sandbox.intercept
    rig.sandbox.intercept = lambda request, answer: Response(503) if request.service == "gamma" else answer(request)
    _, made = execute(rig, instance)
    assert rig.table("trades")["market_id"].is_null().all()
    rig.sandbox.intercept = healthy
    failed = [dg.AssetKey(name) for name in ASSETS.keys() - made]
    assert launch(rig, instance, "update", asset_selection=failed).success
    assert rig.table("trades")["market_id"].null_count() == 0
    rig.assert_same_as(rig.beside("healthy").run())


def test_the_asset_published_is_there_only_with_a_destination():
    for settings, is_there in (({}, False), ({"publish_url": "shared"}, True)):
        job = build_defs(**settings).resolve_job_def("update")
        assert (dg.AssetKey("published") in job.asset_layer.selected_asset_keys) == is_there
