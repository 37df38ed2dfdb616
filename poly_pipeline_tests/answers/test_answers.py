"""Candles, volume and P&L."""

import tempfile
from collections import defaultdict
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poly_pipeline import Reader
from poly_pipeline.answers.asking import ask
from poly_pipeline.answers.figures import pnl
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.planner import make_plan
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.session import open_session
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.model.events.contracts import EXCHANGES, addresses
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.pipeline.derive import building
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline.store import parquet, parts
from poly_pipeline.store.table import StoredTable
from poly_pipeline_tests.builders import (
    NO,
    V1_ERA,
    V1_EXCHANGE,
    V2_ERA,
    V2_EXCHANGE,
    YES,
    M,
    T,
    busy_world,
    market,
    mint,
    order,
    resolved,
    swap,
    world_of,
)
from poly_pipeline_tests.harness import Rig

OTHER = "0x" + "ef" * 20


@pytest.fixture
def read(serve):
    return lambda orders, markets=None: Reader(serve(world_of(orders, markets)).run().folder)


def rows(frame, *columns):
    return [tuple(row) for row in frame[list(columns)].to_numpy().tolist()]


def test_fills_of_no_shares_or_over_a_dollar_are_trades_but_no_candles(serve):
    rig = serve(world_of([order(0, shares=0, usd=1), order(1, shares=1, usd=2)])).run()
    assert rig.table("trades")["price"].to_list() == [None, 2]
    assert [row["price"] for row in rig.csv("processed/trades.csv")] == ["", "2.0"]
    assert Reader(rig.folder).candles().empty


def test_a_swap_is_counted_once(read):
    assert rows(read(swap(0)).volume(), "taker_usd", "maker_usd", "shares", "matches") == [(60, 60, 100, 1)]


def test_a_mint_has_two_tokens_and_one_price(read):
    reader = read(mint(0), [market(1, **resolved())])
    assert rows(reader.volume(), "taker_usd", "maker_usd", "shares") == [(60, 40, 100)]
    assert rows(reader.trades(wallet=T), "maker_direction", "outcome", "price") == [("BUY", "Yes", 0.6)]
    assert rows(reader.candles(), "open", "vwap", "shares", "fills") == [(0.6, 0.6, 100, 1)]
    assert rows(reader.positions(), "wallet", "pnl_usd") == [(M, -40), (T, 40)]


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("state", "mark", "pnl"),
    [
        (resolved(("0", "1")), 0, -60),
        (resolved(("0.5", "0.5")), 0.5, -10),
        ({}, 0.9, 30),
        (resolved(("0", "1")) | {"umaResolutionStatus": "proposed"}, 0.9, 30),
    ],
)
def test_the_mark_is_the_payout_once_resolved_and_else_the_last_price(read, state, mark, pnl):
    reader = read([*swap(0), order(DAY, OTHER, "BUY", 10, 1, NO)], [market(1, **state)])
    assert rows(reader.positions(wallet=T), "mark", "pnl_usd", "oversold") == [(mark, pnl, False)]
    assert rows(reader.positions(wallet=M), "net_shares", "oversold") == [(-100, True)]


def test_the_high_is_a_resting_orders_price_not_the_aggressors_mean(read):
    orders = [order(0, M, "SELL", 50, 30), order(0, M, "SELL", 50, 35), order(0, T, "BUY", 100, 65, taker=None)]
    assert rows(read(orders).candles(), "low", "high", "vwap") == [(0.6, 0.7, 0.65)]


def test_the_close_is_the_last_row_of_its_second(read):
    orders = [*(order(0, usd=99) for _ in range(3000)), order(0, usd=50)]
    assert rows(read(orders).candles(), "open", "close") == [(0.99, 0.5)]


@pytest.mark.parametrize(
    ("on", "net_shares", "fee_usd", "pnl"), [(V1_EXCHANGE, 98, 1.2, 38), (V2_EXCHANGE, 100, 2, 38)]
)
def test_a_purchase_fee_is_in_shares_on_v1_and_in_cash_later(read, on, net_shares, fee_usd, pnl):
    positions = read([order(0, fee=2, on=on)], [market(1, **resolved())]).positions()
    assert rows(positions, "net_shares", "fee_usd", "pnl_usd") == [(net_shares, fee_usd, pnl)]


def test_an_unknown_market_counts_in_volume_and_is_marked_at_its_tokens_price(read):
    reader = read([*swap(0), *swap(60, usd=70)], [])
    assert reader.volume()["market_id"].isna().all()
    assert rows(reader.volume(), "taker_usd") == [(130,)]
    assert rows(reader.positions(wallet=T), "mark", "pnl_usd") == [(0.7, 10)]


WALLETS = [M, T, OTHER]
resting = st.tuples(st.sampled_from(WALLETS), st.booleans(), st.integers(1, 500), st.integers(1, 99), st.integers(0, 9))
matches = st.tuples(
    st.sampled_from([0, 1, 59, 60, DAY]),
    st.sampled_from(WALLETS),
    st.sampled_from(["BUY", "SELL"]),
    st.sampled_from([YES, NO]),
    st.sampled_from([V1_EXCHANGE, V2_EXCHANGE]),
    st.lists(resting, min_size=1, max_size=3),
)


def orders_of(drawn):
    orders, second = [], 0
    for pause, aggressor, side, token, on, makers in drawn:
        second += pause
        for wallet, swaps, shares, cents, fee in makers:
            # Against the same side of the other token, two buys mint a pair and two sells merge one.
            terms = ({"BUY": "SELL", "SELL": "BUY"}[side], shares, shares * cents / 100, token)
            terms = terms if swaps else (side, shares, shares * (100 - cents) / 100, YES + NO - token)
            orders.append(order(second, wallet, *terms, taker=aggressor, fee=fee / 1000, on=on))
        shares, usd = sum(each[2] for each in makers), sum(each[2] * each[3] for each in makers) / 100
        orders.append(order(second, aggressor, side, shares, usd, token, taker=None, fee=0.003, on=on))
    return orders


@pytest.mark.very_slow
@settings(max_examples=25)
@given(st.lists(matches, min_size=1, max_size=8), st.sampled_from([("1", "0"), ("0", "1"), ("0.5", "0.5")]))
def test_the_tables_agree_with_a_plain_computation_and_pnl_sums_to_the_fees(drawn, prices):
    orders, payout = orders_of(drawn), dict(zip((YES, NO), map(Fraction, prices), strict=True))
    pnl, volume, ticks, fees = defaultdict(Fraction), defaultdict(lambda: [0, 0, 0, 0]), defaultdict(list), 0
    for fill in orders:
        buys = fill.maker_asset_id == 0
        token = fill.taker_asset_id if buys else fill.maker_asset_id
        amounts = (fill.maker_amount, fill.taker_amount) if buys else (fill.taker_amount, fill.maker_amount)
        cash, shares, fee = (Fraction(amount, 10**6) for amount in (*amounts, fill.fee))
        cost = fee * payout[token] if buys and fill.is_v1 else fee
        pnl[fill.maker, str(token)] += (shares * payout[token] - cash) * (1 if buys else -1) - cost
        fees += cost
        is_aggressor, day = fill.taker in addresses(EXCHANGES), volume[fill.second // DAY]
        day[:] = map(sum, zip(day, [cash, 0, 0, 1] if is_aggressor else [0, cash, shares, 0], strict=True))
        if not is_aggressor:
            ticks[fill.second // 60].append((cash / shares if token == YES else 1 - cash / shares, shares))

    def candle(minute):
        price, shares = [tick[0] for tick in minute], sum(tick[1] for tick in minute)
        return price[0], max(price), min(price), price[-1], sum(p * s for p, s in minute) / shares, shares, len(minute)

    def close_to(expected):
        return [pytest.approx(tuple(map(float, row)), abs=1e-7) for row in expected]

    with (
        Sandbox(world_of(orders, [market(1, **resolved(prices))]), chunks=ONE_CHUNK) as sandbox,
        tempfile.TemporaryDirectory() as folder,
    ):
        reader = Reader(Rig(sandbox, Path(folder), {"start": V1_ERA, "workers": 1, "csv": False}).run().folder)
        positions, candles = reader.positions(), reader.candles()
        assert rows(reader.volume(), "taker_usd", "maker_usd", "shares", "matches") == close_to(volume.values())
    assert rows(candles, "open", "high", "low", "close", "vwap", "shares", "fills") == close_to(
        map(candle, ticks.values())
    )
    assert rows(positions, "wallet", "token_id") == sorted(pnl)
    assert rows(positions, "pnl_usd") == close_to([pnl[key]] for key in sorted(pnl))
    assert positions["pnl_usd"].sum() == pytest.approx(-float(fees), abs=1e-7)


@pytest.mark.very_slow
def test_twenty_runs_with_late_markets_and_resolutions_equal_one(serve, monkeypatch):
    monkeypatch.setattr(parts, "FULL_ROWS", 200)
    start = V2_ERA + 13 * HOUR
    rig = serve(busy_world(start=start, matches=500))
    final = list(rig.world.markets)
    rig.world.markets[:] = [
        each | {"closed": False, "umaResolutionStatus": None, "resolutionStatus": None} for each in final[2:]
    ]
    for run in range(1, 20):
        rig.run(end=start + run * 367)
        if run == 14:
            rig.world.markets[:] = final
    once = rig.beside("once").run()
    rig.run().assert_same_as(once)
    monkeypatch.setattr(building, "_MERGE_AT_ROWS", 1)
    rig.beside("part by part").run().assert_same_as(once)
    assert Reader(rig.folder).positions().equals(Reader(once.folder).positions())
    assert Reader(rig.folder).positions()["resolved"].any()


def test_a_new_minute_reads_only_the_part_that_grew(serve, monkeypatch):
    monkeypatch.setattr(parts, "FULL_ROWS", 100)
    monkeypatch.setattr(parts, "MOST_ROWS", 150)
    rig = serve(busy_world()).run(end=V1_ERA + 7000)
    old = {part.name for part in StoredTable(rig.lake, ORDER_FILLED).parts()[:-1]}
    read, original = [], parquet.scanning
    monkeypatch.setattr(parquet, "scanning", lambda path, *rest: read.append(path) or original(path, *rest))
    rig.run().assert_holds(rig.world.fills)
    assert len(old) > 4
    assert read
    assert not old & {f"{path.parent.name}/{path.name}" for path in read}


def test_pnl_over_time_follows_the_marks_and_ends_at_the_positions_total(read):
    orders = [*swap(0), order(DAY, OTHER, usd=90), order(2 * DAY, OTHER, usd=20), order(3 * DAY, OTHER, token=5)]
    reader = read(orders, [market(1, **resolved(at=V1_ERA + 3 * DAY))])
    assert ask(reader._lake, Question(wallet=T), pnl.by_day).value["pnl_usd"].to_list() == pytest.approx(
        [0, 30, -40, 40]
    )
    assert reader.positions(wallet=T)["pnl_usd"].sum() == 40


@pytest.mark.alike_cases
@pytest.mark.parametrize("later", [2 * HOUR, 2 * DAY])
def test_a_market_first_traded_during_an_answer_about_all_wallets_is_not_shown_as_unknown(serve, later):
    world = world_of([order(0), order(later, token=333)], [market(1), market(2, [333, 444])])
    rig, query = serve(world).run(end=V1_ERA + HOUR), "SELECT DISTINCT token_id, market_id FROM positions ORDER BY ALL"
    with open_session(make_plan(Folder.open(rig.lake), Question(), pnl.PNL_NEEDS)) as session:
        session.database.define("_gamma_markets")
        rig.run()
        assert session.database.relation(query).fetchall() == [(str(YES), "1")]
    assert set(Reader(rig.folder).connect().sql(query).fetchall()) == {(str(YES), "1"), ("333", "2")}
