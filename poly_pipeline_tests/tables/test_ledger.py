"""The ledger on the real contracts' logs, against the chain's own balances."""

import json
import random
import re
import subprocess
from collections import defaultdict
from dataclasses import replace
from itertools import groupby

import polars as pl
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.catalog import EVENTS
from poly_pipeline.engine.checks import CHECKS
from poly_pipeline.engine.inputs import RecipeInputs
from poly_pipeline.events.contracts import NO_WALLETS, NOBODY
from poly_pipeline.events.event import KEY
from poly_pipeline.events.transfers import TRANSFERRED
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.world import World
from poly_pipeline.spans import DAY, HOUR, parse_time
from poly_pipeline.store import parts
from poly_pipeline.store.table import StoredTable
from poly_pipeline.tables.activity import ACTIVITY
from poly_pipeline.tables.laws import FILLS_MATCH_TRANSFERS
from poly_pipeline_tests.harness import CHAIN_SOURCES, PROJECT, Rig
from poly_pipeline_tests.recorded import EXPECTED, WALLETS, recorded_world
from poly_pipeline_tests.store.test_crashes import VICTIM
from poly_pipeline_tests.store.victim import KILLED

LAST_DAY = EXPECTED["days"][-1]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Made once, by the main job. Tests may only read it."""
    with Sandbox(recorded_world()) as sandbox:
        rig = Rig(sandbox, tmp_path_factory.mktemp("ledger") / "data", {"start": sandbox.world.start, "ledger": True})
        rig.output = rig.main_job()
        yield rig


def assert_equals_the_chain(rig, wallets=WALLETS):
    activity = rig.table("activity").with_columns((pl.col("cash_usd", "shares") * 1e6).round())
    for day in EXPECTED["days"]:
        until = activity.filter(pl.col("timestamp").dt.epoch("s") < parse_time(day["date"]) + DAY)
        cash = dict(until.group_by("wallet").agg(pl.sum("cash_usd")).rows())
        shares = until.group_by("wallet", "token_id").agg(pl.sum("shares")).filter(pl.col("shares") != 0).rows()
        assert cash == {wallet: day["cash"][wallet] for wallet in wallets}
        assert sorted(shares) == sorted((wallet, *held) for wallet in wallets for held in day["shares"][wallet].items())
    assert sorted(rig.sql("SELECT wallet, token_id, round(shares * 1e6), complete FROM balances")) == [
        (*row, True) for row in sorted(shares)
    ]


def failed_checks(rig):
    run = rig.new_run()
    return {check.name for check in CHECKS if check.asset in ("activity", "balances") and not check.look(run).passed}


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
    assert round(Reader(whole.folder).open_interest("800091")["usd"].iloc[-1] * 1e6) == found["80101"]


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
    for number, end in enumerate(
        range(rig.world.start + 5 * HOUR, rig.world.start + 4 * DAY, 5 * HOUR if source == "sqd" else 30 * HOUR)
    ):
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
    assert "POLY_LEDGER=true" in rig.shown()["activity"]["off"].value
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
    with pytest.warns(UserWarning, match="whole only from 2026-04-22"):
        Reader(rig.folder).holders("800000")
    assert "were not checked" in rig.cli("verify", "--offline").stdout
    rig.run(start=rig.world.start).assert_same_as(whole)


def test_the_laws_catch_every_missing_log_but_for_the_kinds_that_the_docs_list(serve, monkeypatch):
    """Each transaction again for each of its stored logs, without that log, as a transaction of its own."""
    world, by_transaction, reported = recorded_world(), defaultdict(list), defaultdict(set)
    tables = {
        (each.address or None, kind.topic): event.name
        for event in EVENTS
        for kind in event.logs
        for each in kind.contracts
        if not event.fact
    }
    for log in world.logs:
        if table := tables.get((log.address, log.topics[0])) or tables.get((None, log.topics[0])):
            by_transaction[log.transaction_hash].append((table, log))
    last, harmed, places = world.logs[-1], {}, {}
    for each in (each for each in EXPECTED["transactions"] if "noise" not in each["action"]):
        action = "match" if "match" in each["action"] else each["action"].split(",")[0]
        # Other transfers of cash are not stored, or repeat a pool's own log.
        logs = [pair for pair in by_transaction[each["hash"]] if pair[0] != "pool_payouts" or "withdrawal" in action]
        for table, gone in logs:
            number = len(harmed) + 1
            harmed[transaction := f"0x{number:064x}"] = action, table
            places[transaction] = gone.block, gone.log_index
            place = {"second": last.second + 2 * number, "block": last.block + number, "transaction_hash": transaction}
            world.logs += [log._replace(**place) for _, log in logs if log is not gone]

    def report(inputs, fault, *transactions, report=RecipeInputs.report):
        reported[fault].update(*transactions)
        report(inputs, fault, *transactions)

    monkeypatch.setattr(RecipeInputs, "report", report)
    rig = serve(World([], world.markets, logs=world.logs), ledger=True, csv=False).run()
    of_matches = {key for key, kind in harmed.items() if kind in (("match", "order_filled"), ("match", "transfers"))}
    assert len(of_matches) > 1000
    assert of_matches <= reported[FILLS_MATCH_TRANSFERS]
    caught = set().union(*reported.values())
    assert caught <= harmed.keys()
    losers = [token for (token,) in rig.sql("SELECT token_id FROM tokens WHERE payout = 0")]
    is_gift = ~pl.any_horizontal(
        pl.col("operator", "sender", "receiver").is_in([*NO_WALLETS, *rig.table("pools")["pool"]])
    )
    is_worthless = (pl.col("receiver") == NOBODY) & ~pl.col("is_batch") & pl.col("token_id").is_in(losers)
    cannot_show = {
        "fee_refunds": pl.col("asset_id") == "0",
        "pool_payouts": pl.col("amount") > 0,
        "redemptions": pl.col("payout") == 0,
        "transfers": is_gift | is_worthless | (pl.col("amount").fill_null(0) == 0),
    }
    excused = {
        key
        for table, test in cannot_show.items()
        for key in rig.table(table).filter(test.all().over(KEY)).select(KEY).rows()
    }
    assert [(harmed[key], places[key]) for key in harmed.keys() - caught if places[key] not in excused] == []
    assert "fills_match_transfers" in failed_checks(rig)
    assert "A log is probably missing" in rig.cli("verify", "--offline", "--table", "activity", expect=1).stdout


@pytest.mark.slow
def test_the_command_that_a_broken_law_advises_mends_it(serve):
    world, topics = recorded_world(), [kind.topic for kind in TRANSFERRED.logs]
    split = next(each["hash"] for each in EXPECTED["transactions"] if each["action"] == "split")
    world.logs[:] = [log for log in world.logs if not (log.transaction_hash == split and log.topics[0] in topics)]
    rig = serve(world, ledger=True, csv=False).run()
    shown = rig.cli("verify", "--offline", "--table", "activity", expect=1).stdout
    advised = re.search(r"`poly-pipeline (verify --repair .*?) -d", shown)[1].split()
    mended = replace(serve(recorded_world(), ledger=True, csv=False), folder=rig.folder)
    mended.cli(*advised)
    assert failed_checks(mended) == set()
    assert_equals_the_chain(mended)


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


@pytest.mark.very_slow
@pytest.mark.parametrize(
    ("action", "check"),
    [("split", "equal_supply"), ("redeem", "payouts_match"), ("transfer single", "no_negative_balance")],
)
def test_other_missing_logs_break_other_laws(serve, action, check):
    world, topics = recorded_world(), [kind.topic for kind in TRANSFERRED.logs]
    chosen = {each["hash"] for each in EXPECTED["transactions"] if each["action"] == action}
    chosen = sorted(chosen)[:12] if action == "transfer single" else chosen
    world.logs[:] = [log for log in world.logs if not (log.transaction_hash in chosen and log.topics[0] in topics)]
    assert check in failed_checks(serve(world, ledger=True, csv=False).run())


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
    with pytest.warns(UserWarning, match="whole only from 2026-04-22"):
        assert not Reader(rig.folder).holders("800000")["complete"].any()
    with pytest.warns(UserWarning, match="whole only from 2026-04-22"):
        assert not Reader(rig.folder).open_interest("800000")["complete"].any()


def test_no_contract_is_a_holder(whole):
    assert not set(whole.table(ACTIVITY.name)["wallet"]) & {*NO_WALLETS, *EXPECTED["contracts"]}
