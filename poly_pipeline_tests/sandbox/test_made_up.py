"""The made-up world with a ledger is one that the real contracts could have logged."""

import time
from collections import Counter

import pytest

from poly_pipeline.base.spans import HOUR, parse_time
from poly_pipeline.model.events.contracts import EXCHANGES
from poly_pipeline.model.events.selection import LogFilter
from poly_pipeline.sandbox.crowd import CANDIDATES, ELECTION, SKILLED, Crowd
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline_tests.builders import V2_ERA, busy_world
from poly_pipeline_tests.ledger import failed_checks

V2_OPENS = parse_time("2026-03-30")


@pytest.mark.very_slow
@pytest.mark.parametrize(("start", "exchanges"), [(V2_OPENS - HOUR, 4), (V2_ERA, 3)])
def test_it_passes_every_law_on_the_exchanges_that_were_live(serve, start, exchanges):
    rig = serve(busy_world(start=start, matches=900, ledger=True), ledger=True, csv=False).run()
    lives = {each.address: each.life for each in EXCHANGES}
    assert all(lives[fill.exchange].start <= fill.second < lives[fill.exchange].end for fill in rig.world.fills)
    assert len({fill.exchange for fill in rig.world.fills}) == exchanges
    assert failed_checks(rig) == set()
    assert set(rig.table("activity")["kind"]) == {"trade", "split", "merge", "conversion", "redemption", "transfer"}
    assert rig.sql("SELECT bool_and(complete), min(shares) > 0 FROM balances") == [(True, True)]
    assert "200 of 200" in rig.cli("verify", "--balances").stdout

    listed = rig.table("markets")
    assert listed["tags"].null_count() == 0
    assert sorted(listed.filter(event_title=ELECTION["title"])["group_item_title"]) == CANDIDATES
    assert listed.filter(event_id=ELECTION["id"])["price1"].sum() == pytest.approx(1, abs=0.01)

    # The collateral of a market is just what its holders can still get.
    held = """
        SELECT market_id, round(sum(shares * coalesce(payout, 0.5)), 6) FROM balances JOIN tokens USING (token_id)
        WHERE market_id < '600000' AND market_id::INTEGER % 2 = 0 GROUP BY ALL
    """
    locked = dict(rig.sql("SELECT market_id, arg_max(usd, date) FROM open_interest GROUP BY ALL"))
    assert len(owed := dict(rig.sql(held))) == 6
    assert {market: locked[market] for market in owed} == owed


def test_skilled_wallets_buy_what_will_rise():
    crowd, gains = Crowd(1, V2_ERA, end := V2_ERA + 2 * HOUR, 12, list(EXCHANGES)), Counter()
    worth = {token: abs(side - each.price(end)) for each in crowd.questions for side, token in enumerate(each.tokens)}
    for second in range(V2_ERA, end, 2):
        for fill in crowd.match(second):
            bought = fill.taker_amount * worth.get(fill.taker_asset_id, 1)
            gains[fill.maker] += bought - fill.maker_amount * worth.get(fill.maker_asset_id, 1)
    assert set(crowd._wallets[SKILLED]) <= {wallet for wallet, _ in gains.most_common(8)}


def test_a_growing_world_logs_the_ledger_of_its_new_fills_too():
    end = int(time.time()) - 600
    world = made_up_world(1, end - HOUR, end, 20, growing=True, ledger=True)
    logs = list(world.between(world.block_at(end), world.head))
    places = [(log.block, log.log_index) for log in logs]
    assert places == sorted(set(places))
    filled = {fill.transaction_hash for fill in world.fills if end <= fill.second and fill.block <= logs[-1].block}
    assert len(filled) > 100
    assert filled <= {log.transaction_hash for log in world.logs}


def test_a_page_ends_with_a_whole_block():
    world, everything = busy_world(ledger=True), [LogFilter(None, [])]
    logs, last = world.page(0, world.head, everything, 100)
    assert logs == list(world.between(0, last))
    assert sum(log.block < last for log in logs) <= 100 < len(logs)
    assert world.page(0, world.head, everything, 10**6)[1] == world.head
