"""P&L for a period, rankings, events and prices."""

import csv
import io
from collections import defaultdict
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY, midnight, show_day
from poly_pipeline.model.market_parsing import parse_markets
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline_tests.builders import V1_ERA, M, T, busy_world, iso, market, order, resolved, swap, world_of
from poly_pipeline_tests.harness import Rig

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FIRST, DAYS, CUT = midnight(V1_ERA) + DAY, 6, 3


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    with Sandbox(busy_world(5, FIRST, 24 * DAYS, 400, v1_only=True), chunks=ONE_CHUNK) as sandbox:
        rig = Rig(sandbox, tmp_path_factory.mktemp("week") / "data", {"start": FIRST}).run()
        rig.shorter = rig.beside("shorter", end=FIRST + CUT * DAY).run()
        yield rig


def plain_worth(rig, moment):
    """Each wallet's cash and shares in each market, fill by fill, at the prices known before `moment`."""
    closes = rig.table("daily_close").filter(pd.Timestamp(moment, unit="s").date() > rig.table("daily_close")["date"])
    marks, market_of = dict(closes.sort("date")["market_id", "close"].rows()), {}
    for each in parse_markets(rig.world.markets).to_dicts():
        market_of |= {int(each["token1"]): (each["market_id"], 0), int(each["token2"]): (each["market_id"], 1)}
        if each["resolved"] and each["closed_at"].timestamp() < moment:
            marks[each["market_id"]] = each["payout1"]
    worth = defaultdict(float)
    for fill in (fill for fill in rig.world.fills if fill.second < moment):
        market_id, side = market_of[fill.maker_asset_id or fill.taker_asset_id]
        gives, gets = (
            abs(side - marks[market_id]) if asset else 1 for asset in (fill.maker_asset_id, fill.taker_asset_id)
        )
        worth[fill.maker, market_id] += ((fill.taker_amount - fill.fee) * gets - fill.maker_amount * gives) / 1e6
    return worth


def pnl(rig, first, end, wallets=None):
    found = Reader(rig.folder).pnl(wallets, start=FIRST + first * DAY, end=FIRST + end * DAY)
    if wallets:
        assert (found["realised_usd"] + found["unrealised_usd"]).tolist() == pytest.approx(found["pnl_usd"].tolist())
    return defaultdict(float, found.set_index(["wallet", "market_id"])["pnl_usd"].to_dict())


@settings(max_examples=4)
@given(st.lists(st.integers(0, DAYS), min_size=3, max_size=3, unique=True).map(sorted), st.booleans())
def test_pnl_equals_a_plain_computation_and_two_periods_add_up(week, days, is_named):
    first, middle, end = days
    wallets = sorted({fill.maker for fill in week.world.fills}) if is_named else None
    whole, early, late = (pnl(week, *period, wallets) for period in ((first, end), (first, middle), (middle, end)))
    before, after = (plain_worth(week, FIRST + day * DAY) for day in (first, end))
    assert after.keys() >= whole.keys()
    assert [whole[key] for key in after] == pytest.approx([after[key] - before[key] for key in after], abs=1e-5)
    assert [whole[key] for key in after] == pytest.approx([early[key] + late[key] for key in after], abs=1e-5)


def test_pnl_is_the_same_on_a_folder_that_ends_with_the_period(week):
    assert pnl(week.shorter, 1, CUT) == pytest.approx(pnl(week, 1, CUT))


def listing(rig, *arguments):
    return list(csv.DictReader(io.StringIO(rig.cli(*arguments).stdout)))


def test_the_top_wallets_are_those_of_reader_pnl(week):
    period = {"start": show_day(FIRST + DAY), "end": show_day(FIRST + 5 * DAY)}
    totals = Reader(week.folder).pnl(**period).groupby("wallet")[["pnl_usd", "volume_usd"]].sum()
    for by in ("pnl", "volume"):
        rows = listing(
            week, "top", "wallets", "--by", by, "-n", 5, *(f"--{name}={day}" for name, day in period.items())
        )
        assert {row["wallet"]: float(row[f"{by}_usd"]) for row in rows} == pytest.approx(
            totals[f"{by}_usd"].nlargest(5).to_dict()
        )


@pytest.fixture(scope="module")
def vote(tmp_path_factory):
    """T buys Ann at 0.40 and 0.60 and sells half at 0.80. Bob is bought at 0.30, and loses on the second day."""
    event = {"events": [{"id": "7", "slug": "vote", "title": "The big ballot"}], "tags": [{"slug": "politics"}]}
    markets = [
        market(1, (11, 12), groupItemTitle="=Ann", **event),
        market(2, (21, 22), groupItemTitle="Bob", **event, **resolved(("0", "1"), V1_ERA + DAY)),
        market(3, (31, 32), createdAt=iso(V1_ERA), category="Sports"),
    ]
    sale = [order(3 * DAY, M, "BUY", 100, 80, 11), order(3 * DAY, T, "SELL", 100, 80, 11, taker=None)]
    buys = [(0, 100, 40, 11), (1, 100, 30, 21), (2, 1000, 500, 31), (DAY, 100, 60, 11)]
    fills = [fill for second, shares, usd, token in buys for fill in swap(second, shares, usd, token=token)]
    with Sandbox(world_of(fills + sale, markets), chunks=ONE_CHUNK) as sandbox:
        yield Rig(sandbox, tmp_path_factory.mktemp("vote") / "data", {"start": V1_ERA}).run()


def test_realised_pnl_goes_by_average_cost(vote):
    found = Reader(vote.folder).pnl(T, tag="Politics").set_index("market_id")
    assert found[["pnl_usd", "realised_usd", "unrealised_usd"]].round(6).to_numpy().tolist() == [
        [60, 30, 30],
        [-30, -30, 0],
    ]
    (ann,) = (row for row in listing(vote, "wallet", T, "--open", "--csv") if row["market_id"] != "3")
    assert (ann["entry_price"], ann["net_shares"]) == ("0.5", "100")


@pytest.mark.parametrize(
    ("by", "expected"), [("tag", {"politics": 30, "Sports": 0}), ("market", {"1": 60, "2": -30, "3": 0})]
)
def test_a_wallet_is_summed_up(vote, by, expected):
    rows = listing(vote, "wallet", T, "--by", by, "--csv")
    assert {next(iter(row.values())): float(row["pnl_usd"]) for row in rows} == expected
    assert "$30.00" in vote.cli("wallet", T, "--by", "event").stdout


def test_top_markets_and_trades(vote):
    assert [row["market_id"] for row in listing(vote, "top", "markets")] == ["3", "1", "2"]
    mover = listing(vote, "top", "markets", "--by", "move")[0]
    assert (mover["market_id"], float(mover["move"])) == ("1", 0.4)
    trades = listing(vote, "top", "trades", "--event", "vote", "-n", 2)
    assert [(row["wallet"], row["side"], float(row["usd_amount"])) for row in trades] == [
        (T, "SELL", 80),
        (T, "BUY", 60),
    ]


def test_an_event_lists_and_plots_its_outcomes_and_its_title_is_searched(vote):
    rows = listing(vote, "event", "https://polymarket.com/event/vote", "--plot", "event.svg")
    assert [list(row.values()) for row in rows] == [
        ["1", "'=Ann", "0.8", "180", "", "Yes", "", "", ""],
        ["2", "Bob", "0.3", "30", "0", "Yes", "", "", "not held"],
    ]
    assert "The big ballot" in Path("event.svg").read_text(encoding="utf-8")
    assert "found 2 markets" in vote.cli("market", "big", "ballot").stdout
    assert [row["close"] for row in listing(vote, "market", "1", "--csv")] == ["0.4", "0.6", "0.8"]


def test_prices_are_filled_forward_and_never_past_a_markets_end(vote):
    reader = Reader(vote.folder)
    prices = reader.prices(event="vote", interval="1d", fill=True, side="no").fillna(-1)
    assert prices.to_dict("list") == {"=Ann": [0.6, 0.4, 0.4, 0.2], "Bob": [0.7, 0.7, -1, -1]}
    assert reader.prices("1", interval="1d").to_dict("list") == {"Yes": [0.4, 0.6, 0.8], "No": [0.6, 0.4, 0.2]}
    assert reader.trades(tag="sports", question=True)["question"].nunique() == 1
    with pytest.raises(PipelineError, match="tag or category 'polotics'"):
        reader.volume(tag="polotics")
