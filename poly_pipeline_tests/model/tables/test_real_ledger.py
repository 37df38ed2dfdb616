"""Polygon's own logs, against values that were read elsewhere. They are not ours to copy, so these can skip."""

import json
from collections import Counter, defaultdict

import polars as pl
import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import parse_time
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.events.contracts import CTF, NOBODY, POOL_FACTORY, USDCE
from poly_pipeline.model.events.decoding import RAW_LOGS, decode
from poly_pipeline.model.events.fee_refunds import REFUNDS
from poly_pipeline.model.events.pool_payouts import PAYMENT
from poly_pipeline.model.events.pools import CREATION
from poly_pipeline.model.events.token_ids import ctf_token
from poly_pipeline.model.market_parsing import parse_markets, token_labels
from poly_pipeline.sandbox.abi import ChainLog, encode
from poly_pipeline.sandbox.world import World
from poly_pipeline_tests.builders import V2_ERA, market, some_hash
from poly_pipeline_tests.ledger import failed_checks
from poly_pipeline_tests.recorded import logs_of


def load(real, name):
    return json.loads((real / "ledger" / name).read_text())


def booked(rig):
    """Each wallet's cash and shares in each transaction, in millionths."""
    found = defaultdict(Counter)
    columns = ("transaction_hash", "wallet", "token_id", "shares", "cash_usd")
    for transaction, wallet, token, shares, cash in rig.table("activity").select(columns).rows():
        found[transaction, wallet].update({"cash": round(cash * 1e6), token: round(shares * 1e6)})
    return {key: without_zeros(changes) for key, changes in found.items()}


def without_zeros(amounts):
    return {name: amount for name, amount in amounts.items() if amount}


def encoded(log, addresses):
    """The source lists arguments in their order, but for those that it does not know. None for a log not stored."""
    emitter = addresses[log["emitter"]]

    def word(value):
        if isinstance(value, list):
            return list(map(word, value))
        return int(value) if str(value).isdigit() else addresses.get(value, value)

    for kind in (kind for event in EVENTS for kind in event.logs):
        if kind.signature.startswith(f"{log['event']}(") and emitter in [each.address for each in kind.contracts]:
            given, unknown = iter(log["args"].values()), ("operator", "parent", "order", "builder", "metadata")
            values = [0 if each.name in unknown else word(next(given)) for each in kind.arguments]
            # A bytes31 fills its word from the left.
            pairs = zip(kind.arguments, values, strict=True)
            return emitter, *encode(kind, *(v.ljust(66, "0") if each.kind == "bytes31" else v for each, v in pairs))
    return None


def test_the_cases_of_2026_give_each_wallet_its_cash_and_shares(serve, real):
    source = load(real, "v2_decoded_cases.json")
    cases = sorted(source["cases"], key=lambda case: case["block"])
    logs = [
        ChainLog(V2_ERA + 2 * place, 10**6 + place, log["logIndex"], case["tx"], *raw)
        for place, case in enumerate(cases)
        for log in case["logs"]
        if (raw := encoded(log, source["addresses"]))
    ]
    (first,) = (case for case in cases if "later" in case)
    tokens, condition = first["logs"][0]["args"]["ids"], first["logs"][1]["args"]["condition"]
    prices = json.dumps(list(map(str, first["later"]["payouts"])))
    settled = market(
        1, tokens, conditionId=condition, closed=True, umaResolutionStatus="resolved", outcomePrices=prices
    )
    rig = serve(World([], [settled], logs=logs), ledger=True, csv=False).run()

    expected = {
        (case["tx"], each["wallet"]): without_zeros({"cash": each["cash"], **each["shares"]})
        for case in cases
        for each in case["expected"]
    }
    assert len({transaction for transaction, _ in expected}) == 22
    assert booked(rig) == expected
    kinds = dict(rig.sql("SELECT transaction_hash, list(DISTINCT kind) FROM activity GROUP BY ALL"))
    for case in (case for case in cases if case["expected"]):
        assert kinds[case["tx"]][0] in ("trade" if "match" in case["kind"] else case["kind"]), case["kind"]
        assert len(kinds[case["tx"]]) == 1

    ((wallet, pnl),) = first["later"]["data_api_realized_pnl"].items()
    assert Reader(rig.folder).positions(wallet=wallet)["pnl_usd"].sum() == pytest.approx(pnl)
    payouts = dict(rig.table("resolutions").select("transaction_hash", "payouts").rows())
    for case in (case for case in cases if "gamma" in case):
        assert payouts[case["tx"]] == list(map(float, case["gamma"]["outcomePrices"]))
    # The V3 matches trade the market that is resolved later, and only the chain says so.
    (match,) = (case for case in cases if case["kind"] == "V3 mint match")
    paid = dict(rig.sql("SELECT token_id, payout FROM tokens"))
    assert [paid[token] for each in match["expected"] for token in each["shares"]] == [1, 0]


def test_a_v1_buyer_ends_with_the_shares_filled_less_the_fee_charged(serve, real):
    logs = logs_of((real / "ledger/v1_2026-01_sqd.jsonl").read_text().splitlines())
    rig, expected = serve(World([], logs=logs), ledger=True, csv=False).run(), Counter()
    charged = dict(rig.table(REFUNDS.name).select("order_hash", "fee_charged").rows())
    for fill in rig.table("order_filled").filter(maker_asset_id="0").to_dicts():
        key = fill["transaction_hash"], fill["maker"], fill["taker_asset_id"]
        expected[key] += fill["taker_amount"] - charged.get(fill["order_hash"], fill["fee"])
    found = booked(rig)
    assert charged and len({transaction for transaction, _, _ in expected}) == 4
    assert {key: found[key[:2]][key[2]] for key in expected} == expected
    assert set(rig.table("activity")["kind"]) == {"trade", "refund", "redemption"}
    assert failed_checks(rig) == set()


def test_one_wallets_net_cash_of_2022_and_2023(serve, real):
    """The file has no transfers, so its shares cannot be booked, and the laws say that logs are missing."""
    logs = logs_of((real / "ledger/wallet_a79a_sqd.jsonl").read_text().splitlines())
    rig = serve(World([], logs=logs), ledger=True, csv=False, skip="candles,daily_volume,wallet_flows").run()
    own = rig.table("activity").filter(wallet="0xa79af3bab636f41f1f7bd1c568857dbdf4650beb")
    assert round(own["cash_usd"].sum(), 6) == -12.658253
    assert {"fills_match_transfers", "equal_supply"} <= failed_checks(rig)


def test_a_merge_and_a_pools_funding_move_the_cash_of_their_receipts(serve, real):
    start = parse_time("2021-01-01")
    logs = [
        ChainLog(
            start + 2 * place,
            10**6 + place,
            int(log["logIndex"], 16),
            *(log[name] for name in ("transactionHash", "address", "topics", "data")),
        )
        for place, receipt in enumerate(load(real, "amm_receipts.json"))
        for log in receipt["logs"]
    ]
    cash = Counter()
    for log in (log for log in logs if (log.address, log.topics[0]) == (USDCE.address, PAYMENT.topic)):
        for topic, sign in zip(log.topics[1:], (-1, 1), strict=True):
            cash[log.transaction_hash, "0x" + topic[26:]] += sign * int(log.data, 16)
    # No real log of a pool's creation is at hand.
    split = [log for log in logs if log.address == CTF.address][-2]
    creation = encode(CREATION, NOBODY, split.topics[1], CTF.address, USDCE.address, [split.topics[3]], 0)
    logs.append(ChainLog(start - 2000, 10**6 - 1000, 0, some_hash("pool"), POOL_FACTORY.address, *creation))
    rig = serve(World([], logs=logs), ledger=True, csv=False, start=start).run()
    expected = {key: amount for key, amount in cash.items() if amount and key[1] != CTF.address}
    assert {key: changes["cash"] for key, changes in booked(rig).items()} == expected
    assert list(dict.fromkeys(rig.table("activity")["kind"])) == ["merge", "liquidity"]
    assert failed_checks(rig) == set()


def test_each_lone_log_decodes(real):
    logs = load(real, "single_logs_2026.json")
    rows = [(1, 1, n, log["transactionHash"], log["address"], log["topics"], log["data"]) for n, log in enumerate(logs)]
    decoded = {
        event.name: found.rows for event, found in decode(pl.DataFrame(rows, RAW_LOGS, orient="row"), EVENTS).items()
    }
    assert {name: rows["log_index"].n_unique() for name, rows in decoded.items() if rows.height} == {
        **dict.fromkeys(("splits", "merges", "conversions", "resolutions"), 1),
        **dict.fromkeys(("redemptions", "transfers"), 2),
    }
    assert decoded["resolutions"]["payouts"].to_list() == [[1, 0]]
    through_adapter = decoded["redemptions"].drop_nulls("amounts")
    assert through_adapter["payout"].item() == sum(through_adapter["amounts"].item())


def test_token_ids_follow_from_conditions(real):
    for each in load(real, "token_id_vectors.json"):
        tokens = [ctf_token(each["condition"], outcome, each["collateral"]) for outcome in range(len(each["tokens"]))]
        assert tokens == each["tokens"]
        listed = parse_markets([market(1, each["gamma_tokens"], conditionId=each["condition"])])
        assert token_labels(listed)["token_id"].to_list() == tokens
