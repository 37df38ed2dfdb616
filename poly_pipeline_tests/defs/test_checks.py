"""Each check passes on sound data, and fails on its own fault."""

import time

import dagster as dg
import polars as pl
import pytest

from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.definitions import defs
from poly_pipeline.model.catalog import is_ledger, kept_for
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS_RECIPE
from poly_pipeline.pipeline.quality.asset_checks import CHECKS
from poly_pipeline.pipeline.steps import ASSETS
from poly_pipeline.store.table import StoredTable
from poly_pipeline_tests.builders import V1_ERA, YES, busy_world, market, order, swap, world_of
from poly_pipeline_tests.recorded import recorded_world


def execute(rig, selection=None, **settings):
    job = defs.resolve_job_def("update")
    if selection is not None:
        job = job.get_subset(asset_selection=set(), asset_check_selection=selection)
    with rig.applied(**settings):
        return job.execute_in_process(
            {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}, raise_on_error=False
        )


def failed(result):
    return {check.check_name: check for check in result.get_asset_check_evaluations() if not check.passed}


def only(name):
    return {
        key
        for key in defs.resolve_asset_graph().asset_check_keys
        if key.name == name and key.asset_key.path[0] in ("order_filled", "trades")
    }


def test_a_sound_run_passes_every_check_and_tells_its_story(serve):
    rig = serve(busy_world(start=int(time.time()) - 3 * HOUR))
    rig.world.markets[-1]["question"] = "![x](http://127.0.0.1:9/x.png) <b>|"
    result = execute(rig)
    assert result.success
    assert (len(result.get_asset_check_evaluations()), failed(result)) == (20, {})
    for spec in (spec for spec in defs.resolve_all_asset_specs() if spec.key.path[-1] != "days"):
        assert spec.freshness_policy
        assert spec.description.startswith("One row per")
        assert spec.kinds
        assert spec.group_name != "default"
        assert all(column.description for column in spec.metadata["dagster/column_schema"].columns)
    shown = {
        event.asset_key.to_user_string(): event.step_materialization_data.materialization.metadata
        for event in result.get_asset_materialization_events()
    }
    assert shown.keys() == {
        name for name, asset in ASSETS.items() if not is_ledger(asset.table) and "everyone" in kept_for(asset.table)
    }
    for name in ("order_filled", "resolutions", "fee_refunds", "trades", "candles", "daily_volume", "wallet_flows"):
        assert shown[name]["rows added"].value == shown[name]["dagster/row_count"].value == rig.table(name).height
        assert {"range held", "lag at this run"} <= shown[name].keys()
        assert isinstance(shown[name]["preview"], dg.TableMetadataValue)
    assert shown["markets"]["preview"].records[-1].data["question"] == rig.world.markets[-1]["question"]


def test_a_hole_is_reported(serve):
    rig = serve(busy_world()).run(end=V1_ERA + 600).run(start=V1_ERA + HOUR, end=V1_ERA + 2 * HOUR)
    assert "10:10:00 to 2025-06-01 11:00:00" in failed(execute(rig, only("no_hole")))["no_hole"].description


@pytest.mark.parametrize("source", ["sqd", "goldsky"])
def test_a_doubled_key_blocks_the_trades(serve, source):
    rig = serve(busy_world(), source=source).fetch()
    rig.rewrite("order_filled", lambda rows: pl.concat([rows.head(1), rows]))
    result = execute(rig)
    assert "1 keys twice" in failed(result)["unique_keys"].description
    assert not result.success
    assert not StoredTable(rig.lake, TRADES).parts()


def test_another_events_hole_warns_and_its_doubled_key_fails_the_run(serve):
    rig, check = serve(recorded_world()), {dg.AssetCheckKey(dg.AssetKey("resolutions"), "exactly_once")}
    rig.run(end=rig.world.start + HOUR).fetch()
    result = execute(rig, check)
    assert (result.success, failed(result)["exactly_once"].description[:8]) == (True, "Missing:")
    with_rows = [part.rows > 0 for part in rig.run().stored("resolutions").parts()].index(True)
    rig.rewrite("resolutions", lambda rows: pl.concat([rows.head(1), rows]), with_rows)
    result = execute(rig, check)
    assert "1 keys twice" in failed(result)["exactly_once"].description
    assert not result.success


def test_the_ledgers_checks_run_where_it_is_on(serve):
    rig = serve(recorded_world(), ledger=True)
    found = sorted((each.asset_key.path[-1], each.check_name) for each in execute(rig).get_asset_check_evaluations())
    kept = (check for check in CHECKS if "everyone" in kept_for(ASSETS[check.asset].table))
    assert found == sorted((check.asset, check.name) for check in kept)
    with_rows = [part.rows > 0 for part in rig.stored("splits").parts()].index(True)
    rig.rewrite("splits", lambda rows: pl.concat([rows.head(1), rows]), with_rows)
    result = execute(rig, {dg.AssetCheckKey(dg.AssetKey("splits"), "exactly_once")})
    assert "1 keys twice" in failed(result)["exactly_once"].description


def test_a_lost_trade_fails_the_run(serve_synced):
    rig = serve_synced(busy_world())
    rig.rewrite("trades", lambda rows: rows[1:])
    result = execute(rig, only("trades_equal_fills"))
    assert list(failed(result)) == ["trades_equal_fills"]
    assert not result.success


def test_old_data_unknown_tokens_and_odd_prices_warn_but_do_not_fail(serve):
    rig = serve(world_of([order(0, shares=1, usd=2), order(1, token=5)]))
    result = execute(rig)
    assert result.success
    assert failed(result).keys() == {"freshness", "unlabelled_share", "prices_in_range"}
    assert not failed(execute(rig, only("prices_in_range")))


@pytest.mark.parametrize(("late_fills", "found"), [(0, "no fills"), (1, "against"), (40, None)])
def test_the_alarm_names_a_new_exchange_when_fills_dry_up(serve, late_fills, found):
    orders = [
        *(order(second) for second in range(0, DAY, 300)),
        *(order(DAY + 4 * HOUR + n) for n in range(late_fills)),
    ]
    rig = serve(world_of(orders, [market(1)]), end=V1_ERA + DAY + 5 * HOUR)
    rig.world.head += 6 * HOUR
    alarm = failed(execute(rig.fetch(), only("exchanges_active"))).get("exchanges_active")
    assert alarm is None if found is None else found in alarm.description and "new exchange" in alarm.description


def test_after_a_run_that_adds_nothing_each_asset_has_a_preview_and_its_own_figures(serve):
    rig = serve(world_of([*swap(0), order(1, token=YES + 2)], [market(number) for number in (1, 2, 3)]))
    rig.sandbox.gamma.unlisted = {"2"}
    shown = rig.run().shown()
    assert all(
        shown[name]["preview"].records for name in ("markets", "order_filled", "trades", "candles", "wallet_flows")
    )
    assert [record.data["market_id"] for record in shown["missing_markets"]["preview"].records] == ["2"]
    assert [shown[name]["dagster/row_count"].value for name in ("markets", "missing_markets")] == [3, 1]
    assert "range held" not in shown["markets"]


def test_the_launchpad_shows_start_and_end_and_takes_unix_seconds_unquoted(serve):
    rig, job = serve(busy_world(), start=None), defs.resolve_job_def("update")
    resources = job.run_config_schema.config_type.fields["resources"].config_type
    assert {"start": "", "end": ""}.items() <= resources.fields["pipeline"].default_value["config"].items()
    with rig.applied():
        job.execute_in_process({"resources": {"pipeline": {"config": {"start": V1_ERA, "end": V1_ERA + 600}}}})
    assert rig.cursor()["last_timestamp"] == V1_ERA + 599


def test_the_graph_shows_markets_upstream_of_trades_and_each_recipes_version():
    graph = defs.resolve_asset_graph()
    assert dg.AssetKey("markets") in graph.get(dg.AssetKey("trades")).parent_keys
    assert graph.get(dg.AssetKey("wallet_flows")).code_version == str(WALLET_FLOWS_RECIPE.version)


def test_the_heart_is_a_group_of_its_own_and_previews_lead_with_what_people_read(serve):
    heart = {spec.key.path[-1] for spec in defs.resolve_all_asset_specs() if spec.group_name == "trade_history"}
    assert heart == {"markets", "order_filled", "trades"}
    shown = serve(busy_world(matches=20, ledger=True), ledger=True).shown()
    assert list(shown["trades"]["preview"].records[0].data)[:3] == ["timestamp", "market_id", "outcome"]
    assert next(iter(shown["markets"]["preview"].records[0].data)) == "question"
    rows = [record.data for each in shown.values() for record in each["preview"].records]
    assert max(len(" ".join(map(str, row.values()))) for row in rows) < 160
