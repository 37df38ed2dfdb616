"""What really changed hands, and what the chain says that it pays."""

from collections import Counter
from dataclasses import replace

import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import HOUR
from poly_pipeline.model.events.contracts import FEE_MODULES, MODULES, OLD_FEE_MODULES
from poly_pipeline.model.events.fee_refunds import REFUNDS
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.model.events.token_ids import position_condition
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V2_ERA, YES, M, T, busy_world, logged, market, order, some_hash, world_of
from poly_pipeline_tests.harness import CHAIN_SOURCES
from poly_pipeline_tests.recorded import EXPECTED, WALLETS, recorded_world
from poly_pipeline_tests.release.test_format_1 import released
from poly_pipeline_tests.sources.test_distrust import asks_for_logs


@pytest.mark.parametrize("source", CHAIN_SOURCES)
@pytest.mark.slow
def test_each_wallet_has_the_cash_that_its_matches_moved_and_each_payout_is_the_chains(serve, source):
    rig, moved = serve(recorded_world(), source=source), Counter()
    rig.sandbox.rpc.most_blocks = 10**6
    rig.main_job() if source == "sqd" else rig.run()
    for transaction in EXPECTED["transactions"]:
        moved.update(transaction["cash"] if "match" in transaction["action"] else {})
    cash = "SELECT wallet, round(sum(sold_usd - bought_usd - cash_fee_usd) * 1e6) FROM wallet_flows GROUP BY wallet"
    assert dict(rig.sql(cash)) == {wallet: moved[wallet] for wallet in WALLETS}

    resolved = [each for each in EXPECTED["conditions"] if each["payouts"]]
    fractions = {each["condition_id"]: [n / sum(each["payouts"]) for n in each["payouts"]] for each in resolved}
    stored = rig.sql("SELECT condition_id, payouts, epoch(timestamp) FROM resolutions")
    assert sorted(stored) == sorted(
        (each["condition_id"], fractions[each["condition_id"]], each["resolved_at"]) for each in resolved
    )
    assert sorted(
        rig.sql("SELECT token_id, payout, epoch(resolved_at) FROM tokens WHERE payout IS NOT NULL")
    ) == sorted(
        (token, payout, each["resolved_at"])
        for each in resolved
        if each["market_id"]
        for token, payout in zip(each["tokens"], fractions[each["condition_id"]], strict=True)
    )
    lagging, reader = EXPECTED["lagging_market_id"], Reader(rig.folder)
    assert not rig.table("markets").filter(market_id=lagging)["resolved"].item()
    assert reader.markets(lagging)["resolved"].all() and reader.positions(lagging)["resolved"].all()
    assert "resolved:" in rig.cli("market", lagging).stdout


def refunded_round_trip(old):
    orders = [order(0, M, "BUY", 100, 44, fee=10), order(5, M, "SELL", 100, 46, fee=4.6)]
    orders = [replace(each, transaction_hash=some_hash(f"match {n}")) for n, each in enumerate(orders)]
    refunds = [
        logged(fill, REFUNDS.logs[0], OLD_FEE_MODULES[1], T, M, asset, fill.fee)
        if old
        else logged(fill, REFUNDS.logs[1], FEE_MODULES[0], 1, M, asset, fill.fee, 0)
        for fill, asset in zip(orders, (YES, 0), strict=True)
    ]
    return world_of(orders, logs=refunds)


@pytest.mark.alike_cases
@pytest.mark.parametrize("old", [True, False])
@pytest.mark.parametrize("without", [{"skip": "fee_refunds"}, {"source": "goldsky"}])
def test_fees_are_net_of_refunds_and_flagged_until_those_are_held(serve, old, without):
    rig, columns = serve(refunded_round_trip(old)), ["pnl_usd", "net_shares", "fee_usd", "fees_known"]
    with pytest.warns(UserWarning, match="fees of 1 position, with .* are not known"):
        assert Reader(rig.run(**without).folder).positions()[columns].iloc[0].to_list() == [2, 0, 0, False]
    assert rig.table("trades")["fee_usd"].to_list() == [None, None]
    in_csv = rig.trades_csv.read_bytes()
    assert Reader(rig.run().folder).positions()[columns].iloc[0].to_list() == [2, 0, 0, True]
    assert rig.trades_csv.read_bytes().startswith(in_csv)
    assert rig.table("trades")["fee_usd", "logged_fee_usd"].rows() == [(0, 4.4), (0, 4.6)]


@pytest.mark.parametrize("source", ["sqd", "goldsky"])
def test_unspent_input_counts_in_no_table_and_stays_in_the_csv_file(serve, source):
    match = [order(0, M, "SELL", 100, 60), order(0, T, "BUY", 100, 65, taker=None)]
    rig = serve(world_of([replace(each, transaction_hash=some_hash("one")) for each in match]), source=source).run()
    assert rig.table("daily_volume")["taker_usd"].to_list() == [60]
    assert rig.table("wallet_flows").filter(wallet=T)["bought_usd"].to_list() == [60]
    assert rig.table("trades").filter(maker=T)["usd_amount", "price", "returned_usd"].rows() == [(60, 0.6, 5)]
    assert [(row["usd_amount"], row["price"]) for row in rig.csv("processed/trades.csv") if row["maker"] == T] == [
        ("65.0", "0.65")
    ]
    assert Reader(rig.folder).trades(role="taker")["usd_amount"].sum() == 60


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("results", "payouts"),
    [({1: 1}, [0, 1, 0, 0]), ({0: 0, 1: 0, 2: 0}, [0, 0, 0, 1]), ({0: 0}, [0, None, None, None])],
)
def test_a_native_neg_risk_event_resolves_the_conditions_that_log_nothing(serve, results, payouts):
    yes = [2 << 248 | 0xABC << 120 | 3 << 104 | place << 8 for place in range(4)]
    orders = [order(V2_ERA - order(0).second, token=token) for token in yes]
    logs = [
        logged(
            orders[0],
            RESOLVED.logs[1],
            MODULES[1],
            position_condition(str(yes[place])),
            [won * 10**6, (1 - won) * 10**6],
        )
        for place, won in results.items()
    ]
    rig = serve(world_of(orders, [market(1, (yes[0], yes[0] + 1), version="v2")], logs=logs)).run()
    paid = dict(rig.sql("SELECT token_id, payout FROM tokens"))
    assert [paid[str(token)] for token in yes] == payouts
    assert Reader(rig.folder).positions()["resolved"].to_list() == [payout is not None for payout in payouts]


def test_events_with_the_same_holes_share_their_requests(serve):
    rig = serve(busy_world(), workers=1)
    rig.sandbox.sqd.most_logs = 10**6
    asked = []
    for each in (rig.beside("fills alone", skip="resolutions, Fee_refunds"), rig):
        rig.sandbox.requests.clear()
        asked.append(len(each.run().asked("sqd")))
    assert asked[0] == asked[1]
    assert rig.status()["tables"]["resolutions"]["ranges"] == rig.status()["tables"]["trades"]["ranges"]


@pytest.mark.very_slow
def test_a_skipped_table_takes_what_needs_it_along_and_a_wrong_name_is_refused(serve):
    rig = serve(busy_world())
    rig.main_job(skip="trades")
    assert (rig.table("trades").height, rig.table("candles").height) == (0, 0)
    with pytest.raises(PipelineError, match=r"POLY_SKIP.*candles"):
        rig.run(skip="candels")


def test_a_released_folder_gets_its_trades_before_the_new_events_and_is_told_of_them(serve, tmp_path):
    (rig, facts), trades_by_then = released(serve, tmp_path, "chain"), []

    def fail_for_the_past(request, answer):
        if (
            asks_for_logs(request)
            and rig.world.time_of(request.body["fromBlock"]) < facts["status"]["cursor"]["last_timestamp"] - HOUR
        ):
            trades_by_then.append(rig.table("trades").height)
            return Response(503)
        return answer(request)

    rig.sandbox.intercept = fail_for_the_past
    output = rig.cli("sync", expect=1).output
    assert output.index("After the trades, to fetch from sqd") < output.index("Fetched")
    assert set(trades_by_then) == {rig.table("order_filled").height}
    assert rig.table("wallet_flows")["fills"].sum() == trades_by_then[0]
    assert rig.table("wallet_flows")["unknown_fee_fills"].sum() > 0
    rig.sandbox.intercept = lambda request, answer: answer(request)
    assert rig.run().table("wallet_flows")["unknown_fee_fills"].sum() == 0
