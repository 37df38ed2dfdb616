"""A wallet's account on the real contracts' logs, with deposits, wraps and rewards added."""

import io
import json
from collections import Counter

import pandas as pd
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.answers.figures.statement import LINES
from poly_pipeline.base.spans import DAY
from poly_pipeline.base.text import dollars
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFER
from poly_pipeline.model.events.contracts import (
    CASH_TOKENS,
    DISPERSE,
    FEE_WALLET,
    NOBODY,
    PUSD,
    PUSD_VAULT,
    SPONSORS,
    USDC,
    USDCE,
    addresses,
)
from poly_pipeline.model.events.sponsored_rewards import DISTRIBUTION
from poly_pipeline.model.payers import with_known
from poly_pipeline.sandbox.abi import ChainLog
from poly_pipeline.sandbox.holdings import Holdings
from poly_pipeline.sandbox.made_up import made_up_world, market_maker
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline.sandbox.transaction import ADAPTER, Condition, Transaction
from poly_pipeline.sandbox.wire import as_json
from poly_pipeline.sandbox.world import World
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, T, some_hash
from poly_pipeline_tests.harness import CHAIN_SOURCES, Rig
from poly_pipeline_tests.recorded import EXPECTED, WALLETS, recorded_world

BANK, NEW_PAYER, SPONSOR = "0x" + "ba" * 20, "0x" + "9a" * 20, SPONSORS[0].address
PAYERS = {kind: payer for payer, kind in with_known().items()}
USD = 10**6


def payments_of(wallet):
    """Transactions as lists of transfers, each with the payments that it makes."""
    e, p = USDCE.address, PUSD.address
    wrap = [(wallet, p, 50_000 * USD, e), (NOBODY, wallet, 50_000 * USD, p), (p, PUSD_VAULT, 50_000 * USD, e)]
    return [
        ([(BANK, wallet, 100_000 * USD, e), *wrap], [("deposit", 100_000, BANK)]),
        ([(BANK, p, 7 * USD, e), (NOBODY, wallet, 7 * USD, p)], [("deposit", 7, None)]),
        ([(wallet, p, 9 * USD, e), (NOBODY, wallet, 9 * USD, p)], []),
        ([(BANK, wallet, 5 * USD, USDC.address), (wallet, BANK, 5 * USD, e)], []),
        ([(wallet, p, 40 * USD, p), (PUSD_VAULT, BANK, 40 * USD, e)], [("withdrawal", -40, None)]),
        ([(wallet, BANK, 11 * USD, e), (BANK, wallet, 0, e)], [("withdrawal", -11, BANK)]),
        *(
            ([(payer, wallet, 1_500_001, p), (payer, FEE_WALLET, USD, p)], [(kind, 1.500001, payer)])
            for kind, payer in PAYERS.items()
        ),
        ([(SPONSOR, wallet, 2 * USD, p), wallet], [("sponsored reward", 2, SPONSOR)]),
        ([(SPONSOR, wallet, 3 * USD, p)], [("unclear", 3, SPONSOR)]),
        ([(DISPERSE, wallet, 4 * USD, p)], [("unclear", 4, DISPERSE)]),
        ([(NEW_PAYER, wallet, 6 * USD, p)], [("deposit", 6, NEW_PAYER)]),
    ]


def paying_world():
    """The deposits come before the recording, and the rest is spread over its blocks."""
    world, added = recorded_world(), []
    places = [(world.start - 600, world.logs[0].block - 300), *sorted({log[:2] for log in world.logs})[20::16]]
    for number, wallet in enumerate(WALLETS):
        for place, (transfers, _) in zip(places, payments_of(wallet), strict=False):
            transaction = Transaction(*place, 1000 + 10 * number, some_hash(f"{wallet} {place}"))
            for each in transfers:
                transaction.log(DISTRIBUTION, SPONSOR, wallet, 2 * USD) if each == wallet else transaction.pay(*each)
            added += transaction.logs
    return World([], world.markets, logs=[*world.logs, *added])


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Sandbox(paying_world(), chunks=ONE_CHUNK) as sandbox:
        settings = {"focus_wallets": ",".join(WALLETS), "csv": False, "scan": True}
        yield Rig(sandbox, tmp_path_factory.mktemp("statement") / "wallets", settings).run()


@pytest.fixture(scope="module")
def days(rig):
    return Reader(rig.folder).statement(by="day")


def millionths(amounts):
    return (amounts * USD).round().astype(int)


def test_only_what_the_ledger_does_not_explain_is_a_payment(rig):
    found = Reader(rig.folder).payments().astype({"counterparty": object}).replace({float("nan"): None})
    expected = [(wallet, *payment) for wallet in WALLETS for _, made in payments_of(wallet) for payment in made]
    assert Counter(found[["wallet", "kind", "usd", "counterparty"]].itertuples(index=False)) == Counter(expected)
    assert rig.cli("sql", "SELECT count(*) FROM payments").stdout.split()[-1] == str(len(expected))


def test_each_day_adds_up_to_the_millionth_and_its_cash_is_the_chains(rig, days):
    moved = sum(sign * millionths(days[name]) for name, sign in LINES.items())
    assert (millionths(days["opening_usd"]) + moved).to_list() == millionths(days["closing_usd"]).to_list()
    holdings, paid = Holdings(rig.world), Reader(rig.folder).payments()
    assert set(days["wallet"]) == set(WALLETS)
    for day in days.itertuples():
        block = rig.world.block_at(int(day.end.timestamp())) - 1
        assert round(day.cash_usd * USD) == sum(
            holdings.at((each, day.wallet, None), block) for each in addresses(CASH_TOKENS)
        )
        traded = [0, *(each["cash"][day.wallet] for each in EXPECTED["days"] if each["date"] <= f"{day.start:%F}")]
        paid_in = paid[(paid["wallet"] == day.wallet) & (paid["timestamp"] < day.end)]["usd"].sum()
        assert round((day.cash_usd - paid_in) * USD) == traded[-1]
    assert set(days[days["transferred_usd"] != 0]["wallet"]) == set(EXPECTED["transferring_wallets"])


def test_two_periods_add_up_to_their_whole_and_its_pnl_is_that_of_pnl(rig, days):
    reader, wallet, cut = Reader(rig.folder), EXPECTED["transferring_wallets"][0], "2026-04-21T13:14:15"
    before, after, whole = (reader.statement(wallet, **each).iloc[0] for each in ({"end": cut}, {"start": cut}, {}))
    assert (before["opening_usd"], before["closing_usd"]) == (0, after["opening_usd"])
    assert after["closing_usd"] == whole["closing_usd"]
    for name in (*LINES, "fee_usd", "maker_rebates_usd"):
        # Each part of the day that is cut rounds the worth of its transfers to a millionth.
        rounding = 1.001e-6 if name in ("transferred_usd", "pnl_usd") else 1e-9
        assert before[name] + after[name] == pytest.approx(whole[name], abs=rounding)
    assert after["pnl_usd"] == pytest.approx(reader.pnl(wallet, start=cut)["pnl_usd"].sum(), abs=1e-4)
    assert (f"{after['first_day']:%F}", after["first_funder"]) == ("2026-04-19", BANK)
    daily = days[days["wallet"] == wallet]["time_weighted_return"]
    assert (1 + daily).prod() - 1 == pytest.approx(whole["time_weighted_return"])


def test_the_command_shows_the_account_and_wallet_points_to_it(rig, tmp_path):
    said = rig.cli("statement", WALLETS[0], "--plot", tmp_path / "worth.png").stdout
    assert all(text in said for text in ("$100,013.00", "-$51.00", "maker rebates", "Unclear payments", BANK))
    assert (tmp_path / "worth.png").stat().st_size
    assert len(rig.cli("statement", WALLETS[0], "--by", "month").stdout.splitlines()) == 2
    assert "$9.50, on top of the P&L" in rig.cli("wallet", WALLETS[0]).stdout


def test_the_lots_gains_and_what_is_still_held_add_up_to_the_pnl(rig):
    lots = pd.read_csv(io.StringIO(rig.cli("statement", "--lots").stdout), dtype={"token_id": str})
    assert (lots["disposed"] >= lots["acquired"].fillna("")).all()
    held = Reader(rig.folder).positions().astype({"market_id": float})
    # A conversion carries cost from one market into others, so each wallet's plain markets that are sold out will do.
    plain = [float(each["id"]) for each in rig.world.markets if not each["negRisk"]]
    ended = (
        held[held["market_id"].isin(plain)]
        .groupby(["wallet", "market_id"])
        .filter(lambda rows: not rows["net_shares"].any() and rows["token_id"].notna().all())
    )
    gains = ended[["wallet", "token_id", "market_id"]].merge(lots.drop(columns="market_id"))
    ours, theirs = (
        rows.groupby(["wallet", "market_id"])[name].sum() for rows, name in ((gains, "gain_usd"), (ended, "pnl_usd"))
    )
    assert len(theirs) > 3
    assert ours.to_dict() == pytest.approx(theirs.to_dict(), abs=1e-5)


def test_cost_goes_first_in_first_out_through_a_split_and_a_conversion_to_the_resolution(serve):
    first, second, third = event = [Condition.on_ctf(ADAPTER, 256 + place) for place in range(3)]
    steps = [
        lambda step: [step.prepare(each) for each in event],
        lambda step: [step.split(each, T, 10 * USD) for each in (first, second)],
        lambda step: step.split(first, T, 30 * USD),
        lambda step: step.merge(first, T, 15 * USD),
        lambda step: step.convert([first], [second, third], T, 20 * USD),
        lambda step: [step.resolve(each, int(each is not third)) for each in event],
        lambda step: [
            step.redeem(each, T, [n * USD for n in held], int(each is not third))
            for each, held in zip(event, ([25, 5], [30, 10], [20, 0]), strict=True)
        ],
    ]
    logs = []
    for place, take in enumerate(steps):
        take(step := Transaction(V1_ERA + place * DAY, 50_000_000 + place * 43_200, 0, some_hash(str(place))))
        logs += step.logs
    reader = Reader(serve(World([], logs=logs), ledger=True, start="all").run().folder)
    lots = reader.lots(T)
    assert lots["gain_usd"].sum() == pytest.approx(reader.pnl(T)["pnl_usd"].sum(), abs=1e-9)
    merged = lots[(lots["kind"] == "merge") & (lots["token_id"] == str(first.tokens[0]))]
    assert [(row.acquired.day, row.shares, row.cost_usd) for row in merged.itertuples()] == [(2, 10, 5), (3, 5, 2.5)]
    won = lots[lots["token_id"] == str(third.tokens[0])].iloc[0]
    assert won[["cost_usd", "proceeds_usd"]].to_list() == [5, 20]
    assert set(reader.lots(T, start=V1_ERA + 4 * DAY)["kind"]) == {"resolution"}


def test_a_new_payer_relabels_old_days_and_a_folder_that_began_later_refuses(rig):
    late = rig.beside("late", focus_wallets=WALLETS[0]).run(start="2026-04-21")
    with pytest.raises(PipelineError, match=r"cannot know the wallet's cash.*sync --start all"):
        Reader(late.folder).statement()
    late.run(reward_payers=f"{NEW_PAYER.upper().replace('X', 'x')}:Maker_Rebate").run(start="all")
    assert Reader(late.folder).statement()["maker_rebates_usd"][0] == 7.500001
    assert "ADDRESS:KIND" in late.cli("sync", reward_payers=NEW_PAYER, expect=1).output


@pytest.mark.parametrize(
    "source",
    [pytest.param(each, marks=pytest.mark.slow if each == "sqd" else pytest.mark.very_slow) for each in CHAIN_SOURCES],
)
def test_a_folder_of_everyone_fetches_only_the_payers_transfers_and_ranks_by_the_sum(rig, source):
    everyone = rig.beside(source, focus_wallets=None, scan=None, source=source, ledger=True, start=rig.world.start)
    asked, matching = [], rig.world.matching
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(rig.world, "matching", lambda *given: asked.extend(given[2]) or matching(*given))
        everyone.run()
    for_cash = [each for each in asked if CASH_TRANSFER.topic in each.topics[0]]
    assert for_cash
    assert all(len(each.topics) > 1 and each.topics[1] for each in for_cash)

    def ranked(folder, *options):
        return pd.read_csv(io.StringIO(folder.cli("top", "wallets", *options).stdout)).set_index("wallet")

    assert set(ranked(rig)["rewards_usd"]) == set(ranked(everyone).loc[WALLETS, "rewards_usd"]) == {9.500005}
    totals = ranked(everyone.run(reward_payers=f"{NEW_PAYER}:other"), "--by", "total").loc[
        lambda rows: rows.index.isin(WALLETS)
    ]
    assert (totals["total_usd"] - totals["pnl_usd"]).round(6).to_list() == [15.500005] * 8
    assert totals["total_usd"].is_monotonic_decreasing
    assert "rewards_usd" not in ranked(everyone, "--market", "800000")
    assert "sync --wallet" in everyone.cli("statement", WALLETS[0], expect=1).output
    everyone.cli("verify", "--start", "all")


def test_the_real_logs_of_a_batch_are_holding_rewards(serve, real):
    found = json.loads((real / "ledger" / "holding_reward_logs.json").read_text())
    place = ("blockTimestamp", "blockNumber", "logIndex")
    logs = [
        ChainLog(
            *(int(log[name], 16) for name in place), log["transactionHash"], log["address"], log["topics"], log["data"]
        )
        for log in found
    ]
    paid = Reader(serve(World([], logs=logs), ledger=True).run().folder).payments()
    assert sorted(paid[["wallet", "kind", "usd"]].itertuples(index=False)) == sorted(
        ("0x" + log.topics[2][-40:], "holding reward", int(log.data, 16) / USD) for log in logs
    )


@pytest.mark.slow
def test_the_index_and_the_proof_find_every_payment(rig):
    guided = rig.beside("guided", focus_wallets=WALLETS[0], scan=None)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(rig.sandbox.data_api, "distort", lambda rows: [row for row in rows if row["type"] != "YIELD"])
        assert guided.run().status()["rests_on"]["kind"] == "confirmed"
    pd.testing.assert_frame_equal(Reader(guided.folder).payments(), Reader(rig.folder).payments(WALLETS[0]))


def test_verify_puts_a_wallet_beside_polymarkets_own_figures(serve):
    world = made_up_world(3, V2_ERA, V2_ERA + 2 * DAY, 80, markets=3, cash=True)
    rig = serve(world, start=None, focus_wallets=market_maker(world), scan=True).run()
    said = rig.cli("verify", "--against", "polymarket").stdout
    assert f"{dollars(Reader(rig.folder).statement()['rewards_usd'][0])} " in said
    healthy = rig.sandbox.intercept
    for route, name, wrong in (
        ("user-stats", "position_pnl", "P&L"),
        ("user-stats", "wallet_income", "rewards"),
        ("positions", "current_size", "market"),
    ):

        def distort(request, answer, route=route, name=name):
            reply = healthy(request, answer)
            if not request.route.endswith(route):
                return reply
            body = json.loads(reply.body)
            for row in body["data"] if route == "positions" else [body["data"]["all_time_pnl"]]:
                row[name] = float(row[name]) + 9_000
            return as_json(body)

        rig.sandbox.intercept = distort
        said = rig.cli("verify", "--against", "polymarket", expect=1).stdout
        assert {line.split()[0] for line in said.splitlines() if " NO" in line} == {wrong}


def test_a_position_that_moved_since_the_last_sync_is_no_fault(serve):
    world = made_up_world(3, V2_ERA, V2_ERA + 2 * DAY, 80, markets=3, cash=True)
    rig = serve(world, start=None, focus_wallets=market_maker(world), scan=True).run(end=V2_ERA + DAY)
    healthy = rig.sandbox.intercept
    rig.sandbox.intercept = lambda request, answer: (
        as_json({"data": None}) if request.route.endswith("user-stats") else healthy(request, answer)
    )
    said = rig.cli("verify", "--against", "polymarket", expect=1).stdout  # it has no totals to compare
    assert "has acted" in said
    assert {line.split()[0] for line in said.splitlines() if " NO" in line} == {"P&L"}
