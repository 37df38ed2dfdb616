"""The ledger on the real contracts' logs, against the chain's own balances."""

import json
import random
import subprocess
from collections import defaultdict
from dataclasses import replace
from itertools import groupby

import polars as pl
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY, HOUR, parse_time
from poly_pipeline.model.events.contracts import SYSTEM_ADDRESSES
from poly_pipeline.model.events.transfers import TRANSFERRED
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline.sandbox.world import World
from poly_pipeline.store import parts
from poly_pipeline.store.table import StoredTable
from poly_pipeline_tests.conftest import is_thorough
from poly_pipeline_tests.harness import CHAIN_SOURCES, PROJECT, Rig
from poly_pipeline_tests.ledger import assert_equals_the_chain, failed_checks
from poly_pipeline_tests.recorded import EXPECTED, WALLETS, recorded_world
from poly_pipeline_tests.store.test_crashes import VICTIM
from poly_pipeline_tests.store.victim import KILLED

LAST_DAY = EXPECTED["days"][-1]


@pytest.fixture(scope="module")
def whole(tmp_path_factory, pytestconfig):
    """Made once: by the main job, or in `make test` by its steps, which start sooner. Tests may only read it."""
    with Sandbox(recorded_world(), chunks=ONE_CHUNK) as sandbox:
        rig = Rig(sandbox, tmp_path_factory.mktemp("ledger") / "data", {"start": sandbox.world.start, "ledger": True})
        if is_thorough(pytestconfig):
            rig.main_job()
        else:
            rig.run()
        yield rig


def test_balances_and_cash_equal_the_chains_on_every_day_and_in_every_transaction(whole):
    assert_equals_the_chain(whole)
    moved = defaultdict(dict)
    for transaction, wallet, cash in whole.sql(
        "SELECT transaction_hash, wallet, round(sum(cash_usd) * 1e6) AS n FROM activity GROUP BY ALL HAVING n <> 0"
    ):
        moved[transaction][wallet] = cash
    assert moved == {each["hash"]: each["cash"] for each in EXPECTED["transactions"] if each["cash"]}
    assert failed_checks(whole) == set()
    assert "No balance is negative" in whole.cli("verify", "--offline").stdout


def test_each_action_has_its_kind(whole):
    kinds = dict(whole.sql("SELECT transaction_hash, list(DISTINCT kind) FROM activity GROUP BY ALL"))
    words = {
        "noise": [],
        "match": ["trade", "refund"],
        "redeem": ["redemption"],
        "fund": ["liquidity"],
        "withdrawal": ["liquidity"],
        "AMM": ["pool trade"],
    }
    words |= {kind: [kind] for kind in ("split", "merge", "conversion", "transfer")} | {"": []}
    for each in EXPECTED["transactions"]:
        assert set(kinds.get(each["hash"], [])) <= set(
            next(found for word, found in words.items() if word in each["action"])
        ), each


def test_open_interest_is_the_collateral_that_the_chain_holds(whole):
    found = dict(
        whole.sql(
            "SELECT coalesce(condition_id, event_id), round(arg_max(usd, date) * 1e6) "
            "FROM open_interest WHERE complete GROUP BY ALL"
        )
    )
    locked = {
        each["condition_id"]: each["collateral_locked"] for each in EXPECTED["conditions"] if not each["neg_risk"]
    }
    assert found == locked | {each["event_id"]: each["collateral_locked"] for each in EXPECTED["neg_risk_events"]}
    assert round(Reader(whole.folder).open_interest(event="80101")["usd"].iloc[-1] * 1e6) == found["80101"]


def test_holders_now_and_on_a_past_day(whole):
    reader, (first, *_) = Reader(whole.folder), EXPECTED["conditions"]
    for day, as_of in (
        (LAST_DAY, None),
        (EXPECTED["days"][1], "2026-04-21"),
        (EXPECTED["days"][0], "2026-04-20T23:59:59"),
    ):
        holders = reader.holders(first["market_id"], as_of=as_of)
        expected = {
            (wallet, token): shares
            for wallet, held in day["shares"].items()
            for token, shares in held.items()
            if token in first["tokens"]
        }
        assert (
            dict(
                zip(
                    zip(holders["wallet"], holders["token_id"], strict=True),
                    (holders["shares"] * 1e6).round(),
                    strict=True,
                )
            )
            == expected
        )
    shown = whole.cli("market", first["market_id"], "--plot", "market.svg").stdout
    assert f"${first['collateral_locked'] / 1e6:,.2f}" in shown
    assert reader.holders(first["market_id"])["wallet"][0] in shown


def test_pnl_is_cash_plus_shares_and_transfers_are_valued_and_flagged(whole):
    positions = pl.from_pandas(Reader(whole.folder).positions())
    for wallet in WALLETS:
        own = positions.filter(wallet=wallet)
        worth = LAST_DAY["cash"][wallet] / 1e6 + sum(
            own.filter(token_id=token)["mark"].item() * shares / 1e6
            for token, shares in LAST_DAY["shares"][wallet].items()
        )
        has_transfers = own["flag"].str.contains("transfers").any()
        assert has_transfers == (wallet in EXPECTED["transferring_wallets"])
        assert has_transfers or own["pnl_usd"].sum() == pytest.approx(worth, abs=1e-6)
    # What one wallet gives by transfer, the other gets at the same price.
    assert (
        positions["pnl_usd"] - positions["cash_usd"] - positions["net_shares"] * positions["mark"].fill_null(0)
    ).sum() == pytest.approx(0, abs=1e-6)


def test_pool_trades_give_candles_and_volume(whole):
    pooled = whole.table("pool_trades")
    assert pooled.height == sum(each["action"] in ("AMM buy", "AMM sell") for each in EXPECTED["transactions"])
    assert whole.table("daily_volume")["matches"].sum() == pooled.height + sum(
        "match" in each["action"] for each in EXPECTED["transactions"]
    )
    minutes = (
        pooled.drop_nulls("market_id")
        .filter(pl.col("price") <= 1)
        .select("market_id", pl.col("timestamp").dt.truncate("1m"))
    )
    assert minutes.height and minutes.join(whole.table("candles"), on=minutes.columns, how="anti").is_empty()


@pytest.mark.slow
def test_activity_is_the_same_when_its_files_are_made_side_by_side(serve, whole, monkeypatch):
    monkeypatch.setattr(parts, "MOST_ROWS", 150)
    monkeypatch.setattr(parts, "GROUP_FILES", 1)
    rig = serve(recorded_world(), ledger=True).run()
    assert len(StoredTable(rig.lake, ACTIVITY).parts()) > 6
    assert rig.table("activity").equals(whole.table("activity"))


@pytest.mark.very_slow
@pytest.mark.parametrize("source", CHAIN_SOURCES)
def test_twenty_runs_with_kills_from_any_source_equal_one(serve, whole, source, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT))
    rig, chance = serve(recorded_world(), source=source, ledger=True, workers=2), random.Random(3)
    rig.sandbox.rpc.most_blocks = 10**6
    for number, end in enumerate(range(rig.world.start + 5 * HOUR, rig.world.start + 4 * DAY, 5 * HOUR)):
        if number % 7 == 1:
            killed = subprocess.run(
                [*VICTIM, "run", "kill", str(chance.randrange(10, 70))], env=rig.env(end=end), capture_output=True
            )
            assert killed.returncode == KILLED
        else:
            rig.run(end=end)
    rig.run(end=whole.cursor()["last_timestamp"] - 300)
    for name in ("activity", "pool_trades", "condition_tokens"):
        assert rig.table(name).equals(whole.table(name))
    assert_equals_the_chain(rig)


@pytest.mark.very_slow
def test_it_is_off_by_default_and_fills_in_the_folders_time_when_switched_on(serve, whole):
    rig = serve(recorded_world())
    assert "activity" not in rig.shown()
    assert not any(TRANSFERRED.logs[0].topic in json.dumps(request.body) for request in rig.asked("sqd"))
    with pytest.raises(PipelineError, match="sync --ledger"):
        Reader(rig.folder).holders("800000")
    rig.run(ledger=True).run().assert_same_as(whole)


@pytest.mark.very_slow
def test_a_folder_that_starts_late_looks_up_older_facts_and_says_what_is_incomplete(serve, whole):
    start = parse_time("2026-04-22")
    rig = serve(recorded_world(), ledger=True, start=start).run()
    assert rig.table("activity").equals(whole.table("activity").filter(pl.col("timestamp").dt.epoch("s") >= start))
    born_later = {
        token for (token,) in whole.sql("SELECT token_id FROM condition_tokens WHERE timestamp >= '2026-04-22'")
    }
    assert {
        complete == (token in born_later) for token, complete in rig.sql("SELECT token_id, complete FROM balances")
    } == {True}
    with pytest.raises(PipelineError, match="it begins on 2026-04-22"):
        Reader(rig.folder).holders("800000")
    assert "were not checked" in rig.cli("verify", "--offline").stdout
    rig.run(start=rig.world.start).assert_same_as(whole)


def test_a_folder_whose_only_step_in_a_pool_is_a_defunding_looks_that_pool_up(serve):
    world, actions = recorded_world(), {each["hash"]: each for each in EXPECTED["transactions"]}
    last = [log for log in world.logs if actions.get(log.transaction_hash, {}).get("action") == "AMM defund"][-1]
    rig = serve(world, ledger=True, csv=False, start=last.second, end=last.second + 1).run()
    booked = rig.table("activity").filter(transaction_hash=last.transaction_hash)
    assert set(booked["kind"]) == {"liquidity"}
    assert round(booked["cash_usd"].sum() * 1e6) == sum(actions[last.transaction_hash]["cash"].values())


def test_a_pool_that_is_sent_shares_is_no_wallet_also_on_a_day_when_it_does_nothing(serve, whole):
    world, pool = recorded_world(), whole.table("pools")["pool"][0]
    gift = next(each["hash"] for each in EXPECTED["transactions"] if each["action"] == "transfer single")
    (log,) = (log for log in world.logs if log.transaction_hash == gift)
    created, last = whole.table("pools")["block_number"][0], world.logs[-1]
    later = {"second": last.second + 2 * DAY, "block": last.block + DAY, "transaction_hash": f"0x{1:064x}"}
    logs = [each for each in world.logs if each.block <= created]
    logs.append(log._replace(topics=(*log.topics[:3], f"0x{pool[2:]:0>64}"), **later))
    activity = serve(World([], world.markets, logs=logs), ledger=True, csv=False).run().table("activity")
    sent = activity.filter(transaction_hash=later["transaction_hash"])
    assert sent.select("kind", "counterparty").rows() == [("transfer", pool)]


def test_balances_are_compared_with_a_node(serve, whole):
    ((sampled,),) = whole.sql(
        "SELECT count(DISTINCT (wallet, token_id)) FROM balance_changes WHERE token_id IS NOT NULL"
    )
    assert f"{sampled} of {sampled} sampled" in whole.cli("verify", "--balances").stdout
    world = recorded_world()
    transfer = next(each["hash"] for each in EXPECTED["transactions"] if each["action"] == "transfer single")
    world.logs[:] = [log for log in world.logs if log.transaction_hash != transfer]
    other_node = replace(serve(world), folder=whole.folder)
    shown = other_node.cli("verify", "--balances", expect=1).stdout
    assert any(wallet in shown for wallet in EXPECTED["transferring_wallets"])


@pytest.mark.very_slow
def test_fills_from_an_archive_without_hashes_give_the_same_activity(serve, whole):
    rig = serve(recorded_world(), ledger=True, csv=False).fetch()
    for index in range(len(rig.stored("order_filled").parts())):
        rig.rewrite("order_filled", lambda rows: rows.with_columns(transaction_hash=pl.lit(None, pl.String)), index)
    assert rig.run().table("trades")["transaction_hash"].is_null().all()
    assert rig.table("activity").equals(whole.table("activity"))
    assert failed_checks(rig) == set()


@pytest.mark.slow
def test_many_actions_in_one_transaction_go_to_their_own_wallets(serve):
    """As a relayer sends them: each run of splits, merges, conversions and redemptions becomes one."""
    world, actions = recorded_world(), {each["hash"]: each["action"] for each in EXPECTED["transactions"]}
    logs, joined = [], 0

    def joins(log):
        action = actions.get(log.transaction_hash, "").removeprefix("neg-risk ")
        return action.startswith(("split", "merge", "conversion", "redeem")), log.second // DAY

    for (is_joined, _), group in groupby(world.logs, joins):
        first, *_ = some = list(group)
        place = {"second": first.second, "block": first.block, "transaction_hash": first.transaction_hash}
        logs += (
            [log._replace(**place, log_index=first.log_index + n) for n, log in enumerate(some)] if is_joined else some
        )
        joined += is_joined and len({log.transaction_hash for log in some}) > 1
    rig = serve(World([], world.markets, logs=logs), ledger=True, csv=False).run()
    assert joined > 10
    assert_equals_the_chain(rig)
    assert failed_checks(rig) == set()


@pytest.mark.slow
def test_after_a_hole_nothing_older_is_complete(serve):
    rig = serve(recorded_world(), ledger=True, csv=False).run(end="2026-04-21")
    assert rig.sql("SELECT DISTINCT complete FROM balances UNION SELECT complete FROM open_interest") == [(True,)]
    rig.run(start="2026-04-22", end="2026-04-23")
    with pytest.warns(UserWarning, match="lacks some or all trades"), Reader(rig.folder).connect() as views:
        assert views.sql("SELECT count(*) FROM balances WHERE NOT complete").fetchall() != [(0,)]
    for figure in (Reader(rig.folder).holders, Reader(rig.folder).open_interest):
        with pytest.raises(PipelineError, match=r"cannot know .* to 2026-04-22"):
            figure("800000")


def test_no_contract_is_a_holder(whole):
    assert not set(whole.table(ACTIVITY.name)["wallet"]) & {*SYSTEM_ADDRESSES, *EXPECTED["contracts"]}
