"""Real input, served through the sandbox to the main job."""

import csv
import json
import shutil

import polars as pl
import pytest

from poly_pipeline.model.events.contracts import EXCHANGES
from poly_pipeline.model.events.order_filled import V1_FILL
from poly_pipeline.sandbox.world import Fill, World
from poly_pipeline_tests.builders import order, placed, world_of
from poly_pipeline_tests.markets.test_failing_gamma import take_down


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def first_fills(real):
    rows = read_csv(real / "poly_data/orderFilled.csv")
    numbers = ("makerAssetId", "takerAssetId", "makerAmountFilled", "takerAmountFilled")
    on = EXCHANGES[0].address
    fills = [
        Fill(
            int(r["timestamp"]),
            0,
            0,
            on,
            r["transactionHash"],
            "",
            r["maker"],
            r["taker"],
            *(int(r[n]) for n in numbers),
        )
        for r in rows
    ]
    return World(placed(fills), load(real / "gamma/market_240380.json"))


def as_given(log, block, second, index):
    """The sandbox serves the log's own topics and data, and reads none of the zeros."""
    is_v1 = log["topics"][0] == V1_FILL.topic
    place = (second, block, index, log["address"], log["transactionHash"])
    return Fill(*place, "", "", "", 0, 0, 0, 0, 0, is_v1, (log["topics"], log["data"]))


@pytest.mark.parametrize("source", ["sqd", "goldsky"])
@pytest.mark.slow
def test_the_first_121_fills_give_poly_datas_trades(serve, real, source):
    rig = serve(first_fills(real), source=source)
    rig.main_job()
    floats = ("price", "usd_amount", "token_amount")

    def comparable(rows):
        return sorted(tuple(round(float(v), 9) if k in floats else v for k, v in row.items()) for row in rows)

    ours, theirs = rig.csv("processed/trades.csv"), read_csv(real / "poly_data/trades.csv")
    assert list(ours[0]) == list(theirs[0])
    assert comparable(ours) == comparable(theirs)
    assert [row["timestamp"] for row in ours] == [row["timestamp"] for row in theirs]
    assert theirs[0] in ours
    original = (real / "poly_data/orderFilled.csv").read_text().splitlines()
    assert sorted(rig.fills_csv.read_bytes().decode().split("\n")[:-1]) == sorted(original)


@pytest.mark.very_slow
def test_real_logs_decode_to_polymarkets_own_values(serve, real):
    v1 = [json.loads(line) for line in (real / "logs/v1_sqd_stream.jsonl").read_text().splitlines()]
    v2, neg_risk = load(real / "logs/v2_rpc_with_expected.json"), load(real / "logs/v2_negrisk_with_expected.json")
    fills = [
        as_given(log, block["header"]["number"], block["header"]["timestamp"], log["logIndex"])
        for block in v1
        for log in block["logs"]
    ]
    known_block, known_time = int(v2["logs"][0]["blockNumber"], 16), int(v2["logs"][0]["blockTimestamp"], 16)
    v2_logs = [*v2["logs"], *(case["log"] for case in neg_risk)]
    for log in v2_logs:
        block = int(log["blockNumber"], 16)
        fills.append(as_given(log, block, known_time - (known_block - block) * 3 // 2, int(log["logIndex"], 16)))
    rig = serve(World(fills))
    rig.main_job()
    trades = rig.table("trades")
    assert trades.height == 18 + 14 + 2

    def found(transaction, **where):
        rows = trades.filter(transaction_hash=transaction, **where)
        return sorted((r["maker_direction"], r["token_id"], r["token_amount"], r["price"]) for r in rows.to_dicts())

    def reported(rows):
        return [
            pytest.approx(row, abs=1e-9)
            for row in sorted((r["side"], r["token_id"], r["size"], r["price"]) for r in rows)
        ]

    for transaction, rows in v2["data_api_rows"].items():
        for wallet in {row["wallet"] for row in rows}:
            assert found(transaction, maker=wallet) == reported(row for row in rows if row["wallet"] == wallet)
        # Polymarket lists the aggressor first.
        assert found(transaction, is_taker_order=True) == reported(rows[:1])
    assert sum(map(len, v2["data_api_rows"].values())) == 14
    for case in neg_risk:
        assert found(case["log"]["transactionHash"], is_taker_order=True) == reported([case["expected"]])

    fees = {
        (int(log["blockNumber"], 16), int(log["logIndex"], 16)): int(log["data"][258:322], 16) / 1e6 for log in v2_logs
    }
    ours = {(block, index): fee for block, index, fee in trades.select("block_number", "log_index", "fee_usd").rows()}
    assert {key: ours[key] for key in fees} == fees
    assert 1.18408 in fees.values()
    # In each V1 transaction the aggressor's shares are those of the resting orders.
    shares = trades.head(18).group_by("transaction_hash", "is_taker_order").agg(pl.col("token_amount").sum().round(6))
    assert (
        shares.group_by("transaction_hash").agg(pl.col("token_amount").n_unique())["token_amount"].to_list() == [1] * 6
    )


@pytest.mark.very_slow
def test_every_real_market_loads_and_poly_datas_six_come_out_as_they_stand(serve, real):
    names = ("oldest_500", "mixed_open_closed_2026-02", "market_240380")
    objects = [market for name in names for market in load(real / f"gamma/{name}.json")]
    objects += load(real / "gamma/keyset_2026-11_trimmed.json")["markets"]
    rig = serve(world_of([order(0)], objects), markets="all")
    rig.main_job()
    markets = rig.table("markets")
    assert sorted(markets["market_id"]) == sorted({market["id"] for market in objects})
    assert set(markets["question"]) == {market["question"] for market in objects}
    ours = {row["id"]: row for row in rig.csv("markets.csv")}
    assert len(ours) == markets.height
    theirs = read_csv(real / "poly_data/markets.csv")
    assert [ours[row["id"]] for row in theirs] == theirs
    assert list(ours["12"]) == list(theirs[0])

    old = markets.filter(pl.col("market_id").is_in([market["id"] for market in objects[:500]]))
    assert old["closed"].all()
    assert old["resolved"].sum() == 430
    assert set(old["payout1"].drop_nulls()) == {0, 1}
    assert old["token1"].null_count() == 4
    assert old["more_tokens"].is_not_null().sum() == 27
    resolved = dict(markets.select("market_id", "resolved").rows())
    for market in objects:
        prices = [float(price) for price in json.loads(market["outcomePrices"])]
        if status := market.get("umaResolutionStatus"):
            assert resolved[market["id"]] == (status == "resolved")
        elif not market["closed"] or max(prices) < 0.99:
            assert resolved[market["id"]] == (market["closed"] and prices == [0.5, 0.5])


@pytest.mark.very_slow
def test_poly_datas_files_are_adopted(serve, real):
    rig = serve(first_fills(real), start=None)
    for name, place in (("orderFilled", "goldsky"), ("trades", "processed"), ("markets", ".")):
        (rig.folder / place).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(real / f"poly_data/{name}.csv", rig.folder / place / f"{name}.csv")
    assert "Adopted 121 fills" in rig.main_job()
    rig.assert_holds(rig.world.fills)
    assert (
        rig.table("order_filled")["block_number"].null_count() == 111
    )  # the rest are at its ends, or next to a silence of days
    theirs = read_csv(real / "poly_data/markets.csv")
    assert sorted(rig.csv("markets.csv")[:6], key=lambda row: row["id"]) == sorted(theirs, key=lambda row: row["id"])
    kept = next(rig.lake.backups.rglob("trades.csv"))
    assert kept.read_bytes() == (real / "poly_data/trades.csv").read_bytes()


def test_the_real_fills_become_trades_with_gamma_down(serve, real):
    rig = serve(first_fills(real))
    take_down(rig, "403")
    assert "Gamma" in rig.main_job(expect=1)
    rig.assert_holds(rig.world.fills)
    assert rig.table("daily_volume")["matches"].sum() == 57
