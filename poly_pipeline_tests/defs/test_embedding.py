"""Our definitions inside a user's own Dagster project."""

import dagster as dg
import polars as pl

from poly_pipeline.definitions import build_defs
from poly_pipeline.steps import ASSETS
from poly_pipeline_tests.builders import swap, world_of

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
    assert made == {dg.AssetKey([*prefix, name]) for name in ASSETS}
    rig.assert_holds(rig.world.fills)
