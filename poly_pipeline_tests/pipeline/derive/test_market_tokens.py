"""`market_tokens` follows every change to the markets and the resolutions, and no answer uses it while it is behind."""

import random
import shutil

import pandas as pd
import pytest
from polars.testing import assert_frame_equal

from poly_pipeline import Reader
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.stored_tokens import are_tokens_current
from poly_pipeline.answers.sql import database
from poly_pipeline.base.spans import DAY, HOUR, parse_time
from poly_pipeline.model.market_parsing import parse_markets
from poly_pipeline.pipeline.derive import market_tokens
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline.sandbox.transaction import Condition
from poly_pipeline.store import files
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline_tests.builders import V1_ERA, YES, iso, market, resolved, swap, world_of
from poly_pipeline_tests.harness import fingerprint
from poly_pipeline_tests.pipeline.derive.stopping import stopped_at_each_call
from poly_pipeline_tests.pipeline.ingest.test_disturbed import flip
from poly_pipeline_tests.story import START, Story

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
INPUTS = ("order_filled", "markets", "missing_markets", "resolutions")
FAR_APART = (1, 2, 20_001)  # The last is in another file.


def payouts(rig):
    """What the files say, having checked that they give the same at the folder's end as the view works out."""
    assert are_tokens_current(Coverage(rig.lake))
    reader = Reader(rig.folder, as_of=Folder.open(rig.lake).end)
    of_files, of_view = reader.table("market_tokens").collect(), reader.connect().sql("FROM market_tokens").pl()
    assert_frame_equal(of_files, of_view, check_row_order=False)
    return dict(rig.table("market_tokens").filter(outcome_index=0).select("market_id", "payout").rows())


def change_on_gamma(rig, number, **fields):
    MarketTable(rig.lake).upsert(parse_markets([market(number, **fields)]), "listed")


@pytest.fixture
def three_markets(serve_synced):
    world = world_of([*swap(0), *swap(HOUR, token=YES + 2)], list(map(market, FAR_APART)))
    return serve_synced(world, markets="all", csv=False, skip="profiles,wallet_days")


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.very_slow) for n in range(1, 12))])
def test_updates_leave_what_one_run_leaves(serve, seed):
    start, chance = parse_time("2026-06-25"), random.Random(seed)
    rig = serve(made_up_world(seed, start, start + 8 * DAY, 60, markets=12, ledger=True), csv=False)
    for end in (*sorted(chance.sample(range(start + DAY, start + 8 * DAY), 2)), None):
        rig.steps(*INPUTS, "market_tokens", end=end)
        payouts(rig)
    at_once = rig.beside("at once")
    at_once.steps(*INPUTS, "market_tokens")
    assert rig.table("market_tokens").equals(at_once.table("market_tokens"))
    assert rig.table("market_tokens")["is_paid_on_chain"].any()


def test_only_a_changed_market_is_worked_out_and_only_its_file_written(three_markets, monkeypatch):
    rig, work_out, asked = three_markets, market_tokens.work_out_tokens, []

    def noting(session, markets):
        asked.extend(markets["market_id"])
        return work_out(session, markets)

    monkeypatch.setattr(market_tokens, "work_out_tokens", noting)
    before = fingerprint(rig.folder / "lake" / "market_tokens")
    change_on_gamma(rig, 20_001, volume="5")
    for prices in (("1", "0"), ("0", "1")):
        change_on_gamma(rig, 2, **resolved(prices))
        rig.steps("market_tokens")
        assert payouts(rig) == {"1": None, "2": int(prices[0]), "20001": None}
    after = fingerprint(rig.folder / "lake" / "market_tokens")
    assert asked == ["2", "2"]
    assert [path.stem for path in after if after[path] != before[path]] == ["ids-000000000"]


def test_a_resolution_reaches_the_markets_that_it_implies_and_leaves_with_its_file(serve):
    story = Story()
    winner, loser = (Condition.in_module(2 << 248 | 7 << 120 | 2 << 104 | place << 8) for place in (0, 1))
    story.list_on_gamma(winner)
    story.list_on_gamma(loser, conditionId="0x" + "5a" * 32)
    story.buy(START + HOUR, winner, 0, 100, 40)
    story.resolve(START + DAY, winner)
    rig = serve(story.world(START + 2 * DAY, gamma_lag=2 * DAY), start=START, markets="all", csv=False)
    rig.steps(*INPUTS, "market_tokens", end=START + 2 * HOUR)
    assert payouts(rig) == {"1": None, "2": None}
    rig.steps(*INPUTS, "market_tokens")
    assert payouts(rig) == {"1": 1, "2": 0}
    shutil.rmtree(rig.folder / "lake" / "resolutions")
    rig.steps("market_tokens")
    assert payouts(rig) == {"1": None, "2": None}


@pytest.mark.alike_cases
@pytest.mark.parametrize("fault", ["behind", "absent", "damaged", "no record", "no hashes"])
def test_answers_do_without_it_and_the_next_run_mends_it(three_markets, fault):
    rig, folder = three_markets, three_markets.folder / "lake" / "market_tokens"
    if fault == "no hashes":
        shutil.rmtree(rig.lake.state / "hashes")
    change_on_gamma(rig, 1, **resolved())
    if fault != "behind":
        rig.steps("market_tokens")
    if fault == "absent":
        shutil.rmtree(folder)
    elif fault == "damaged":
        flip(min(folder.rglob("*.parquet")), 10)
    elif fault == "no record":
        (rig.lake.state / "market_tokens.settled.json").unlink()
    reader = Reader(rig.folder)
    assert reader.pnl("0x" + "cd" * 20, market="1")["pnl_usd"].to_list() == [40]
    if fault != "damaged":
        assert reader.table("market_tokens").collect()["payout"].sum() == 1
    rig.steps("market_tokens")
    assert payouts(rig) == {"1": 1, "2": None, "20001": None}


def test_an_update_that_is_stopped_at_any_write_is_finished_by_the_next(three_markets):
    rig = three_markets
    for number in (1, 20_001):
        change_on_gamma(rig, number, **resolved())
    writes = 0
    for stopped in stopped_at_each_call(rig, market_tokens.update_market_tokens, files, "move"):
        writes += 1
        assert Reader(stopped.folder).table("market_tokens").collect()["payout"].sum() == 2
        market_tokens.update_market_tokens(stopped.lake)
        assert stopped.table("market_tokens")["payout"].sum() == 2
    assert writes > 4


def test_a_past_moment_is_the_same_with_the_table_and_without(serve):
    """Gamma closes one market in mid-second, and pays another an hour before the chain does."""
    story, closes = Story(), START + DAY
    on_gamma, on_chain = story.market(), story.market()
    for condition in (on_gamma, on_chain):
        story.buy(START + HOUR, condition, 0, 100, 40)
    story.resolve(closes + 2 * HOUR, on_chain)
    world = story.world(START + 2 * DAY)
    world.markets[0] |= resolved(at=closes) | {"closedTime": iso(closes).replace("Z", ".7Z")}
    world.markets[1] |= resolved(at=closes + HOUR)
    rig = serve(world, start=START, csv=False).run(skip="profiles,wallet_days")
    bare = shutil.copytree(rig.folder, rig.folder.with_name("bare"))
    shutil.rmtree(bare / "lake" / "market_tokens")
    for as_of, paid in ((closes, 0), (closes + 1, 1), (closes + HOUR + 1, 2), (closes + 3 * HOUR, 2)):
        ours, theirs = Reader(rig.folder, as_of=as_of), Reader(bare, as_of=as_of)
        assert ours.table("market_tokens").collect()["payout"].sum() == paid
        pd.testing.assert_frame_equal(ours.pnl(market="1"), theirs.pnl(market="1"))


def test_top_markets_takes_its_payouts_from_the_files_alone(three_markets, monkeypatch):
    change_on_gamma(three_markets, 1, **resolved(at=V1_ERA + 60))
    three_markets.steps("market_tokens")
    monkeypatch.delattr(database.Database, "__init__")
    assert "1,Question 1?,60,0.6,1,0.4,Yes,true" in three_markets.cli("top", "markets").stdout
