"""Our definitions inside a user's own Dagster project."""

import dagster as dg
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from poly_pipeline import Reader
from poly_pipeline.definitions import build_defs
from poly_pipeline.pipeline.steps import ASSETS
from poly_pipeline.store.lake import Lake
from poly_pipeline_tests.builders import M, busy_world, swap, world_of
from poly_pipeline_tests.harness import as_rows

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def their_project(prefix, received):
    """It uses our names for its own things."""

    @dg.asset
    def markets():
        return "theirs"

    @dg.asset(ins={name: dg.AssetIn(key=[*prefix, name]) for name in ("trades", "order_filled", "resolutions")})
    def whales(trades, order_filled, resolutions, markets):
        received.update(trades=trades, order_filled=order_filled, resolutions=resolutions, markets=markets)

    theirs = dg.Definitions(
        assets=[markets, whales],
        jobs=[dg.define_asset_job("everything")],
        resources={"io_manager": dg.InMemoryIOManager()},
        executor=dg.in_process_executor,
    )
    merged = dg.Definitions.merge(theirs, build_defs(key_prefix=prefix))
    dg.Definitions.validate_loadable(merged)
    return merged


def test_an_asset_of_theirs_gets_our_tables_as_lazy_frames(serve):
    rig, received = serve(world_of(swap(0))), {}
    with rig.applied():
        assert their_project(["poly"], received).resolve_job_def("everything").execute_in_process(QUIET).success
    assert received.pop("markets") == "theirs"
    for name, rows in received.items():
        assert isinstance(rows, pl.LazyFrame)
        assert rows.collect().equals(rig.table(name))
    rig.assert_holds(rig.world.fills)


def test_our_sensor_and_schedules_run_only_our_assets(serve):
    prefix = ["raw-data", "poly"]
    rig, merged = serve(world_of(swap(0))), their_project(prefix, {})
    with rig.applied(), dg.instance_for_test() as instance:
        context = dg.build_sensor_context(instance, definitions=merged, resources=merged.resources)
        with context:
            assert merged.resolve_sensor_def("new_fills").evaluate_tick(context).run_requests
        repository = merged.get_repository_def()
        with dg.build_schedule_context(instance, repository_def=repository, resources=merged.resources) as context:
            (request,) = merged.resolve_schedule_def("daily_update").evaluate_tick(context).run_requests
        result = merged.resolve_job_def("update").execute_in_process(request.run_config | QUIET)
    made = {event.asset_key for event in result.get_asset_materialization_events()}
    assert made == {
        dg.AssetKey([*prefix, name]) for name, asset in ASSETS.items() if not rig.new_run().why_not_kept(asset.table)
    }
    rig.assert_holds(rig.world.fills)


@pytest.mark.slow
def test_balances_and_open_interest_are_what_their_names_say(serve):
    rig, received = serve(busy_world(hours=30, matches=40, ledger=True)).run(ledger=True), {}

    @dg.asset
    def theirs(balances, open_interest):
        received.update(balances=balances.collect(), open_interest=open_interest.collect())

    job = dg.Definitions.merge(build_defs(), dg.Definitions([theirs])).resolve_implicit_global_asset_job_def()
    with rig.applied():
        job.execute_in_process(QUIET, asset_selection=[theirs.key])
    for name, rows in received.items():
        assert_frame_equal(rows, Reader(rig.folder).connect().table(name).pl(), check_row_order=False)
        assert "complete" in rows.columns


@pytest.mark.slow
def test_two_folders_share_a_project(serve, instance):
    rig = serve(world_of(swap(0)))
    whole, focused = rig.beside("whole"), rig.beside("focused")
    merged = dg.Definitions.merge(
        build_defs("all", data_dir=whole.folder), build_defs("one", data_dir=focused.folder, wallet=M, sqd_token="hush")
    )
    dg.Definitions.validate_loadable(merged)
    repository = merged.get_repository_def()
    with rig.applied():
        for prefix in ("all", "one"):
            with dg.build_sensor_context(instance, definitions=merged, resources=merged.resources) as context:
                assert merged.resolve_sensor_def(f"{prefix}__new_fills").evaluate_tick(context).run_requests
            with dg.build_schedule_context(instance, repository_def=repository, resources=merged.resources) as context:
                (request,) = merged.resolve_schedule_def(f"{prefix}__daily_update").evaluate_tick(context).run_requests
            job = merged.resolve_job_def(f"{prefix}__update")
            assert job.execute_in_process(request.run_config | QUIET, instance).success
    assert (whole.fills(), focused.fills()) == (as_rows(rig.world.fills), as_rows(rig.world.fills[:1]))
    assert not rig.folder.exists()
    assert "hush" not in "".join(map(dg.serialize_value, instance.get_runs()))


def test_definitions_load_without_reading_the_folder(monkeypatch):
    monkeypatch.setattr(Lake, "_stored_manifest", lambda _: 1 / 0)
    dg.Definitions.validate_loadable(build_defs())
