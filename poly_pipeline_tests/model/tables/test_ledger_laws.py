"""The ledger's laws show a missing log, with no second source."""

import re
from collections import defaultdict
from dataclasses import replace

import polars as pl
import pytest

from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.events.contracts import NOBODY, SYSTEM_ADDRESSES
from poly_pipeline.model.events.event import KEY
from poly_pipeline.model.events.transfers import TRANSFERRED
from poly_pipeline.model.tables.laws import FILLS_MATCH_TRANSFERS
from poly_pipeline.sandbox.world import World
from poly_pipeline.store.lookups.recipe_inputs import RecipeInputs
from poly_pipeline_tests.ledger import assert_equals_the_chain, failed_checks
from poly_pipeline_tests.recorded import EXPECTED, recorded_world


def without_transfers_of(transactions):
    world, topics = recorded_world(), [kind.topic for kind in TRANSFERRED.logs]
    world.logs[:] = [
        log for log in world.logs if not (log.transaction_hash in transactions and log.topics[0] in topics)
    ]
    return world


def test_the_laws_catch_every_missing_log_but_for_the_kinds_that_the_docs_list(serve, monkeypatch):
    """Each transaction again for each of its stored logs, without that log, as a transaction of its own."""
    world, by_transaction, reported = recorded_world(), defaultdict(list), defaultdict(set)
    tables = {
        (each.address or None, kind.topic): event.name
        for event in EVENTS
        for kind in event.logs
        for each in kind.contracts
        if not (event.fact or event.is_per_wallet or event.name == "reward_transfers")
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
        pl.col("operator", "sender", "receiver").is_in([*SYSTEM_ADDRESSES, *rig.table("pools")["pool"]])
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


@pytest.mark.very_slow
@pytest.mark.parametrize(
    ("action", "check"),
    [("split", "equal_supply"), ("redeem", "payouts_match"), ("transfer single", "no_negative_balance")],
)
def test_other_missing_logs_break_other_laws(serve, action, check):
    chosen = {each["hash"] for each in EXPECTED["transactions"] if each["action"] == action}
    chosen = sorted(chosen)[:12] if action == "transfer single" else chosen
    assert check in failed_checks(serve(without_transfers_of(chosen), ledger=True, csv=False).run())


@pytest.mark.slow
def test_the_command_that_a_broken_law_advises_mends_it(serve):
    split = next(each["hash"] for each in EXPECTED["transactions"] if each["action"] == "split")
    rig = serve(without_transfers_of({split}), ledger=True, csv=False).run()
    shown = rig.cli("verify", "--offline", "--table", "activity", expect=1).stdout
    advised = re.search(r"`poly-pipeline (verify --repair .*?) -d", shown)[1].split()
    mended = replace(serve(recorded_world(), ledger=True, csv=False), folder=rig.folder)
    mended.cli(*advised)
    assert failed_checks(mended) == set()
    assert_equals_the_chain(mended)
