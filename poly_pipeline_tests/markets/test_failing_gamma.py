"""Gamma fails, lies or goes round in circles, and the trades still come."""

import time

import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY
from poly_pipeline.markets import walks
from poly_pipeline.pipeline.ingest import markets
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, YES, busy_world, iso, market, order, resolved, world_of
from poly_pipeline_tests.markets.test_gamma import catalogue, full_walks, later

OUTAGES = {"403": Response(403, b"<html>No</html>"), "503": Response(503), "never": Response(200, delivery="stalled")}


def take_down(rig, outage="503"):
    rig.sandbox.intercept = lambda request, answer: OUTAGES[outage] if request.service == "gamma" else answer(request)


@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.slow
def test_everything_is_made_unlabelled_and_then_the_run_fails_naming_gamma(serve, monkeypatch, outage):
    assert markets.HURRIED_TIMEOUT + markets.HURRIED_RETRY_FOR <= 60
    monkeypatch.setattr(markets, "HURRIED_TIMEOUT", 0.5)
    monkeypatch.setattr(markets, "HURRIED_RETRY_FOR", 1)
    rig = serve(busy_world(), retry_for=10**6)
    take_down(rig, outage)
    output = rig.cli("sync", expect=1).output
    assert "Gamma" in output.partition("Error:")[2]
    assert "poly-pipeline doctor" in output
    assert rig.table("trades")["market_id"].to_list() == [None] * len(rig.world.fills)
    assert rig.table("wallet_flows").height and rig.table("daily_volume").height

    rig.sandbox.intercept = lambda request, answer: answer(request)
    rig.run().assert_same_as(rig.beside("undisturbed").run())


def test_labelled_trades_come_before_the_walk_of_open_markets(serve):
    rig, labelled_by_then = serve(world_of([order(0)], catalogue())), []

    def note(request, answer):
        if request.query.get("order") == ["id"]:
            labelled_by_then.append((rig.table("trades")["market_id"].to_list(), rig.table("wallet_flows").height))
        return answer(request)

    rig.sandbox.intercept = note
    rig.shown()
    assert labelled_by_then[0] == (["1"], 1)
    assert rig.table("markets").height == 900


@pytest.mark.very_slow
def test_markets_alone_still_gives_every_open_market(serve):
    rig = serve(world_of([order(0)], catalogue()))
    rig.main_job("--select", "markets")
    assert rig.table("markets").height == 900


@pytest.mark.usefixtures("short_pauses")
def test_a_token_on_which_gamma_fails_costs_only_its_own_label(serve, caplog):
    old = [market(number, **resolved(at=V1_ERA - DAY)) for number in range(1, 31)]
    rig = serve(world_of([order(0, token=YES + 2 * n) for n in range(30)], old), retry_for=600)
    rig.sandbox.gamma.fails_on = {str(YES + 14)}
    rig.run()
    assert rig.table("trades")["market_id"].is_null().arg_true().to_list() == [7]
    assert f"whenever {YES + 14} is named" in caplog.text


def test_entries_that_are_no_market_are_skipped_with_a_warning(serve, caplog):
    rig = serve(world_of([order(0)], [market(1, volumeNum=10**400)]))
    rig.sandbox.gamma.junk = [None, {"question": "No id?"}, 7]
    assert rig.run().table("trades")["market_id"].to_list() == ["1"]
    assert "3 entries that are no market" in caplog.text


def test_cursors_that_go_round_are_an_error(serve):
    rig = serve(world_of([order(0)]))
    rig.sandbox.gamma.goes_in_circles = True
    with pytest.raises(PipelineError, match="round in a circle"):
        rig.run()


def test_an_update_time_in_2099_does_not_hide_a_resolution(serve):
    rig = serve(world_of([order(0)], [market(1, updatedAt="2099-01-01T00:00:00Z")])).run()
    rig.world.markets[0] = market(1, **resolved())
    assert rig.run().table("markets")["payout1"].to_list() == [1]


def test_a_clock_that_was_a_year_ahead_does_not_stop_the_daily_refresh(serve, monkeypatch):
    rig, now = serve(world_of([order(0), order(0, token=5)])), time.time
    later(monkeypatch, 365 * DAY, now)
    rig.run().run()
    later(monkeypatch, DAY, now)
    rig.sandbox.requests.clear()
    assert full_walks(rig.run())
    assert any("5" in request.query.get("clob_token_ids", []) for request in rig.asked("gamma"))


def test_an_incremental_walk_pauses_at_its_page_limit_and_goes_on_in_later_runs(serve_synced, monkeypatch):
    rig = serve_synced(world_of([order(0)]))
    monkeypatch.setattr(walks, "QUICK_PAGES", 1)
    monkeypatch.setattr(walks, "MOST_PAGES", 2)
    rig.world.markets += [market(n, createdAt=iso(V1_ERA + 1000 * n)) for n in range(2, 501)]
    assert [rig.run().table("markets").height for _ in range(2)] == [301, 500]


def test_unresolved_markets_are_asked_about_daily_whatever_starts_the_run(serve_synced, monkeypatch):
    rig = serve_synced(world_of([order(0)]))
    rig.world.markets[0], rig.sandbox.gamma.unlisted = market(1, **resolved()), {"1"}
    assert rig.run().table("markets")["resolved"].to_list() == [False]
    later(monkeypatch, DAY)
    assert rig.run().table("markets")["resolved"].to_list() == [True]
