import time

import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.pipeline.ingest.markets import refresh_unresolved
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests import builders
from poly_pipeline_tests.builders import NO, V1_ERA, V2_EXCHANGE, YES, iso, order, resolved, some_hash, world_of
from poly_pipeline_tests.harness import fingerprint

POSITION = 1 << 248 | 0xABC << 104


def market(number, *tokens, **fields):
    return builders.market(number, *tokens, **{"createdAt": iso(V1_ERA - 10**7 + 60 * number)} | fields)


def catalogue():
    return [
        market(n, **(resolved(at=V1_ERA + n * 60) if n % 3 == 0 else {}), version="v2" if n % 7 == 0 else "v1")
        for n in range(1, 901)
    ]


def lookups(rig):
    return [r.query for r in rig.asked("gamma") if {"clob_token_ids", "position_ids"} & r.query.keys()]


def full_walks(rig):
    return [request for request in rig.asked("gamma") if request.query.get("order") == ["id"]]


def later(monkeypatch, seconds, now=time.time):
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


@pytest.mark.parametrize("scope", ["recent", "all"])
def test_900_markets_of_both_versions_and_states_arrive(serve, scope):
    old = market(1000, **resolved(at=V1_ERA - 1))
    rig = serve(world_of([order(0)], [*catalogue(), old]), markets=scope).run()
    assert [row["id"] for row in rig.csv("markets.csv")] == [*map(str, range(1, 901)), *["1000"] * (scope == "all")]
    assert rig.table("markets")["token1"].null_count() == 0


def test_an_earlier_start_brings_the_markets_closed_since(serve):
    rig = serve(world_of([order(0)], [market(1), market(2, **resolved(at=V1_ERA - DAY))])).run()
    assert rig.table("markets").height == 1
    assert rig.run(start=V1_ERA - DAY).table("markets").height == 2


def test_an_interrupted_walk_resumes(serve):
    rig = serve(world_of([order(0)], catalogue()))
    rig.sandbox.intercept = lambda request, answer: Response(503) if len(full_walks(rig)) == 5 else answer(request)
    with pytest.raises(PipelineError):
        rig.steps("markets")
    stopped_at = full_walks(rig)[-1].query["after_cursor"]
    rig.sandbox.requests.clear()
    rig.steps("markets")
    assert [request.query["after_cursor"] == stopped_at for request in full_walks(rig)] == [True, False]
    assert rig.table("markets").height == 900


def test_later_runs_take_only_what_is_new_and_store_only_real_changes(serve, monkeypatch):
    rig = serve(world_of([order(0)], catalogue())).run()
    for each in rig.world.markets:
        each["updatedAt"] = each["updatedAt"] if each["closed"] else iso(V1_ERA + DAY)
    before = fingerprint(rig.folder)
    rig.sandbox.requests.clear()
    assert fingerprint(rig.run().folder) == before
    assert len(rig.asked("gamma")) == 3

    # Created before the newest one that is held, as a cached page would have hidden it.
    rig.world.markets.append(market(5000, createdAt=rig.world.markets[-5]["createdAt"]))
    rig.world.markets[0]["question"] = "Renamed?"
    assert rig.steps("markets")["markets"] == 1
    later(monkeypatch, DAY)
    assert rig.steps("markets")["markets"] == 1
    assert rig.csv("markets.csv")[0]["question"] == "Renamed?"


def test_a_market_served_twice_is_one_row_and_doubles_no_trade(serve):
    renamed = market(1, question="New title?", createdAt=iso(V1_ERA), updatedAt=iso(V1_ERA + 1))
    rig = serve(world_of([order(0)], [*catalogue(), renamed, market(2000, tokens=(YES, NO))])).run()
    assert rig.table("markets").filter(market_id="1")["question"].to_list() == ["New title?"]
    assert rig.table("trades")["market_id"].to_list() == ["1"]


def test_payouts_appear_and_a_stale_page_does_not_take_them_back(serve_synced, monkeypatch):
    rig = serve_synced(world_of([order(0)]))
    assert rig.table("markets")["payout1"].to_list() == [None]
    rig.world.markets[0] = market(1, **resolved(("0", "1")))
    assert rig.run().table("markets").select("resolved", "payout1", "payout2").rows() == [(True, 0, 1)]
    rig.world.markets[0] = market(1)
    assert rig.run().table("markets")["resolved"].to_list() == [True]


def test_the_daily_refresh_asks_about_traded_unresolved_markets_alone(serve):
    rig = serve(world_of([order(0)], [market(1), market(2)])).run()
    rig.world.markets[0], rig.sandbox.gamma.unlisted = market(1, **resolved()), {"1"}
    assert refresh_unresolved(rig.new_run()) == 1
    assert {tuple(request.query["id"]) for request in rig.asked("gamma") if "id" in request.query} == {("1",)}
    assert rig.table("markets").select("resolved", "looked_up").rows() == [(True, False), (False, False)]


@pytest.mark.parametrize("arrives_by", ["listing", "lookup"])
def test_a_sale_of_an_unknown_token_is_kept_and_labelled_later(serve, arrives_by):
    rig = serve(world_of([order(0, side="SELL", token=NO)], [])).run()
    row = rig.csv("processed/trades.csv")[0]
    assert (row["market_id"], row["nonusdc_side"], row["maker_direction"], row["price"]) == ("", "", "SELL", "0.6")
    rig.world.markets.append(market(1))
    rig.sandbox.gamma.unlisted = {"1"} if arrives_by == "lookup" else set()
    row = rig.run().csv("processed/trades.csv")[0]
    assert (row["market_id"], row["nonusdc_side"]) == ("1", "token2")
    assert [len(rig.csv(name)) for name in ("markets.csv", "missing_markets.csv")] == (
        [0, 1] if arrives_by == "lookup" else [1, 0]
    )


def test_each_late_market_reaches_its_trade_among_many_unknown_tokens(serve):
    tokens = [int(some_hash(str(number)), 16) for number in range(200)]
    rig = serve(world_of([order(0, token=token) for token in tokens], [])).run()
    for number in range(1, 4):
        rig.world.markets.append(market(number, tokens=(tokens[number * 50], number)))
        assert rig.run().table("trades")["market_id"].count() == number


def test_a_renamed_outcome_reaches_old_trades(serve_synced):
    rig = serve_synced(world_of([order(0)]))
    rig.world.markets[0] = market(1, outcomes='["Otters", "Herons"]')
    assert rig.run().table("trades")["outcome"].to_list() == ["Otters"]
    rig.assert_same_as(rig.beside("fresh").run())


def test_lookups_come_in_batches_of_one_kind_of_id(serve):
    old = resolved(at=V1_ERA - DAY)
    markets = [*(market(n, **old) for n in range(1, 101)), market(200, (POSITION, POSITION + 1), version="v2", **old)]
    orders = [*(order(0, token=YES + 2 * n) for n in range(100)), order(0, token=POSITION + 1, on=V2_EXCHANGE)]
    rig = serve(world_of(orders, markets)).run()
    assert rig.table("trades")["market_id"].null_count() == 0
    assert len(rig.csv("missing_markets.csv")) == 101
    assert len(lookups(rig)) == 8


def test_an_unknown_token_is_asked_about_ever_less_often(serve, monkeypatch):
    rig, asked = serve(world_of([order(0), order(100)], [])), []
    for minutes, end in [(0, 50), (0, 50), (0, None), (11, None), (30, None), (52, None), (HOUR // 60 * 3, None)]:
        later(monkeypatch, 60 * minutes)
        rig.sandbox.requests.clear()
        asked.append(bool(lookups(rig.run(end=end and V1_ERA + end))))
    assert asked == [True, True, False, True, False, True, False]


def test_token_ids_and_answers_stay_text(serve):
    rig = serve(world_of([order(0, token=YES), order(0, token=NO)], [market(1, outcomes='["NA", "None"]')])).run()
    assert rig.table("trades").select("token_id", "outcome").rows() == [(str(YES), "NA"), (str(NO), "None")]
    assert [(row["makerAssetId"], row["takerAssetId"]) for row in rig.csv("goldsky/orderFilled.csv")] == [
        ("0", str(YES)),
        ("0", str(NO)),
    ]
    assert [rig.csv("markets.csv")[0][name] for name in ("answer1", "answer2", "token2")] == ["NA", "None", str(NO)]
