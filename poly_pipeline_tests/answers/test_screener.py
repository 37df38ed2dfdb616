"""`wallet_days` and every column of `Reader.wallets` equal a plain calculation from `Reader.pnl`."""

import csv
import io
import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.answers.carrying import positions, walk
from poly_pipeline.base.spans import DAY, HOUR, midnight, parse_time
from poly_pipeline.pipeline.derive import carried
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline_tests.builders import V1_ERA, M, T, market, resolved, swap, world_of
from poly_pipeline_tests.explorer.test_serving import serving
from poly_pipeline_tests.harness import Rig

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
START = parse_time("2026-09-27T09:23:00")  # A week and a month begin in the days that follow.
END = START + 6 * DAY


@pytest.fixture(scope="module", autouse=True)
def as_if_it_were_large():
    """Snapshots, several blocks of wallets and several rounds of days, which only a large folder would have."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(carried, "FEWEST_ROWS", 1)
        patch.setattr(positions, "_WALLETS_IN_A_BLOCK", 16)
        patch.setattr(walk, "ROWS_AT_ONCE", 250)
        patch.setattr("poly_pipeline.store.parts.GROUP_ROWS", 100)
        yield


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    world = made_up_world(7, START, END, 450, markets=18, cash=True)
    del world.markets[3::5]  # Gamma does not list these.
    with Sandbox(world, chunks=ONE_CHUNK) as sandbox:
        settings = {"start": START, "ledger": True, "csv": False, "workers": 1, "skip": "profiles"}
        yield Rig(sandbox, tmp_path_factory.mktemp("screener") / "data", settings).run()


def seconds(times):
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


def plain_figures(reader, start, end, basis, **filters):
    """The columns of `Reader.wallets`, and each wallet's P&L by day, from `Reader.pnl` and `Reader.trades`."""
    closes = [*range(midnight(start) + DAY, end, DAY), end]
    so_far = {close: reader.pnl(start=start, end=close, basis=basis, **filters) for close in closes}

    def by_day(column):
        totals = pd.DataFrame({close: rows.groupby("wallet")[column].sum() for close, rows in so_far.items()}).fillna(0)
        return totals - totals.shift(axis="columns", fill_value=0)

    days, volumes = by_day("pnl_usd").round(6), by_day("volume_usd").round(6)
    found = so_far[end].groupby("wallet")[["pnl_usd", "volume_usd", "fee_usd"]].sum().reindex(days.index).fillna(0)
    traded = found["volume_usd"].where(found["volume_usd"] > 0)
    found["roi"] = found["pnl_usd"] / traded
    curve = days.cumsum(axis="columns")
    found["max_drawdown_usd"] = (curve.cummax(axis="columns").clip(lower=0) - curve).max(axis="columns")
    found["sharpe"] = days.mean(axis="columns") / days.std(axis="columns").replace(0, np.nan) * 365**0.5
    found["active_days"] = (volumes > 0).sum(axis="columns")
    resting = reader.trades(start=start, end=end, role="maker", **filters).groupby("maker")["usd_amount"].sum()
    found["maker_share"] = resting.reindex(found.index).fillna(0) / traded
    found["first_day"] = seconds(reader.trades(end=end).groupby("maker")["timestamp"].min().dt.floor("D"))

    query = "SELECT DISTINCT condition_id, epoch(resolved_at) FROM tokens WHERE payout >= 0"
    paid = reader.connect().sql(query).fetchall()
    results = [so_far[end].head(0)]
    for close in closes:
        if ended := [name for name, at in paid if max(start, midnight(close - 1)) <= at < close]:
            lives = so_far[close] if basis == "new_trades" else reader.pnl(end=close, basis=basis, **filters)
            results.append(lives[lives["condition_id"].isin(ended) & (lives["volume_usd"] > 0)])
    is_won = pd.concat(results).set_index("wallet")["pnl_usd"].round(6).gt(0).groupby("wallet")
    found["win_rate"], found["markets_ended"] = is_won.mean(), is_won.size().reindex(found.index).fillna(0)
    return found, days


def assert_equals_plain(reader, start, end, basis, **filters):
    ours = reader.wallets(start=start, end=end, basis=basis, **filters).set_index("wallet")
    expected, days = plain_figures(reader, start, parse_time(ours.attrs["period"]["end"]), basis, **filters)
    ours["first_day"] = seconds(ours["first_day"])
    # A wallet with no row stood still, and one that only has a row here was only rewarded.
    assert not days.drop(ours.index, errors="ignore").to_numpy().any()
    assert not ours.drop(expected.index, errors="ignore")[["pnl_usd", "volume_usd", "markets_ended"]].to_numpy().any()
    both = ours.index.intersection(expected.index)
    assert len(both) > 1
    pd.testing.assert_frame_equal(
        ours.loc[both, expected.columns], expected.loc[both], check_dtype=False, atol=3e-6, rtol=1e-5
    )
    return ours, days


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    "seed",
    [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow if n < 6 else pytest.mark.very_slow) for n in range(3, 30))],
)
def test_any_window_filter_and_basis(full, seed):
    chance = random.Random(seed)
    start = chance.randrange(START + DAY, END - 2 * DAY)
    end = chance.randrange(start + 2 * DAY, END + HOUR)
    start, end = (chance.choice([second, midnight(second)]) for second in (start, min(end, END)))
    basis = ["ledger", "trades", "ledger", "new_trades"][seed % 4]
    filters = [
        {},
        {"tag": ["politics", "sports"]},
        {"tag": "economy"},
        {},
        {},
        {"market": full.table("markets")["market_id"][:2]},
    ][seed % 6]
    reader = Reader(full.folder, as_of=end if seed % 5 == 2 else None)
    ours, _ = assert_equals_plain(reader, start, end, basis, **filters)
    if filters:
        assert ours["rewards_usd"].isna().all()
    else:
        rewards = reader.payments(start=start, end=end).groupby("wallet")["usd"].sum()
        assert ours["rewards_usd"][lambda usd: usd > 0].to_dict() == pytest.approx(rewards.to_dict())


def test_the_stored_days_are_those_of_the_flows_on_either_basis(full):
    for rig, basis in ((full, "ledger"), (full.beside("no ledger", ledger=False).run(), "trades")):
        reader = Reader(rig.folder)
        _, expected = assert_equals_plain(reader, START, END, basis)
        query = f"SELECT wallet, epoch(date)::BIGINT + {DAY} AS close, pnl_usd FROM wallet_days WHERE complete"
        stored = reader.connect().sql(query).df().pivot(index="wallet", columns="close", values="pnl_usd")
        assert list(stored.columns) == list(expected.columns[1:-1])
        assert (stored.fillna(0) - expected[stored.columns]).abs().max(axis=None) < 3e-6
        assert rig.table("snapshots")["date"].n_unique() == 3


@pytest.mark.alike_cases
@pytest.mark.parametrize("ledger", [False, True])
def test_a_token_that_gamma_does_not_list_is_marked_as_in_a_wallets_own_pnl(serve, ledger):
    world = made_up_world(7, START, END, 150, markets=8, cash=ledger)
    del world.markets[::2]
    rig = serve(world, ledger=ledger, csv=False).run()
    assert rig.table("trades")["market_id"].has_nulls()
    assert not rig.table("daily_marks")["token_id"].has_nulls()
    reader = Reader(rig.folder)
    for start in (None, midnight(START) + 3 * DAY, START + 4 * DAY + HOUR):
        ranked = reader.wallets(start=start).set_index("wallet")["pnl_usd"]
        each_by_itself = reader.pnl(list(ranked.index), start=start).groupby("wallet")["pnl_usd"].sum()
        of_everyone = reader.pnl(start=start).groupby("wallet")["pnl_usd"].sum()
        for expected in (each_by_itself, of_everyone):
            assert ranked.sub(expected, fill_value=0).abs().max() < 1e-5


def test_a_folder_gives_the_same_figures_before_any_run_has_made_its_days(full, tmp_path):
    bare = shutil.copytree(full.folder, tmp_path / "bare")
    for name in ("wallet_days", "daily_marks", "snapshots", "first_days"):
        shutil.rmtree(bare / "lake" / name)
    for period in ({}, {"start": START + 4 * DAY + HOUR}, {"start": midnight(START) + 2 * DAY, "end": END - DAY}):
        for call in ("wallets", "pnl"):
            with_days, without = (getattr(Reader(folder), call)(**period) for folder in (full.folder, bare))
            pd.testing.assert_frame_equal(with_days, without, check_exact=call == "wallets", atol=1e-7)
    with pytest.raises(PipelineError, match=r"wallet_days has not been made yet.*sync"):
        Reader(bare).table("wallet_days")


def test_whole_days_read_no_flows(full, monkeypatch):
    monkeypatch.delattr(walk.Walk, "days")
    assert len(Reader(full.folder).wallets(start=midnight(START) + DAY))


def listing(rig, *arguments):
    return list(csv.DictReader(io.StringIO(rig.cli("top", *arguments).stdout)))


@pytest.mark.parametrize(("by", "column"), [("roi", "roi"), ("win-rate", "win_rate"), ("sharpe", "sharpe")])
def test_a_ranking_by_a_ratio_has_a_minimum_and_says_so(full, by, column):
    everyone = Reader(full.folder).wallets().dropna(subset=column)
    enough = everyone[(everyone["volume_usd"] >= 1_000) & (everyone["markets_ended"] >= (5 if by == "win-rate" else 0))]
    usual = json.loads(full.cli("top", "wallets", "--by", by, "-n", 99, "--json").stdout)
    assert 0 < len(enough) < len(everyone)
    assert [row[column] for row in usual["rows"]] == sorted(enough[column], reverse=True)
    assert "at least $1,000.00 of volume" in usual["notes"][0]["text"]
    lifted = ("--by", by, "--min-volume", 0, "--min-markets", 0, "--ascending", "-n", 99, "--json")
    lowest_first = json.loads(full.cli("top", "wallets", *lifted).stdout)
    assert ([row[column] for row in lowest_first["rows"]], lowest_first["notes"]) == (sorted(everyone[column]), [])


def test_the_command_the_leaderboard_and_a_wallets_page_agree(full):
    start = START + DAY + HOUR
    figures = Reader(full.folder).wallets(start=start)
    third = figures.iloc[2]
    totals = json.loads(full.cli("wallet", third["wallet"], "--start", start, "--json").stdout)["totals"]
    shared = ["pnl_usd", "roi", "win_rate", "markets_ended", "max_drawdown_usd", "sharpe", "active_days", "maker_share"]
    assert [totals[name] for name in shared] == pytest.approx(third[shared].tolist(), abs=2e-6)
    assert totals["first_day"] == str(third["first_day"].date())
    with serving(full.lake) as get:
        page = get(f"/wallet?id={third['wallet']}&start={start}").text
        url = f"/leaderboard?start={start}&by=roi&order=ascending&min_volume=200&min_markets=1"
        board = list(csv.DictReader(io.StringIO(get(f"{url}&download=wallets").text)))
        assert "is a whole number" in get("/leaderboard?min_volume=lots").text
    assert ">3 of " in page
    assert f">{third['sharpe']:.2f}<" in page
    options = ("--by", "roi", "--ascending", "--min-volume", 200, "--min-markets", 1, "-n", 99)
    ranked = listing(full, "wallets", "--start", start, *options)
    assert 2 < len(ranked) < len(figures)
    assert [{name: row[name] for name in ranked[0]} for row in board] == ranked


def test_a_slow_rank_waits_until_it_is_asked_for(full, monkeypatch):
    monkeypatch.setattr("poly_pipeline.answers.figures.leaderboard._QUICK_ROWS", 1)
    url = f"/wallet?id={Reader(full.folder).wallets()['wallet'][0]}"
    with serving(full.lake) as get:
        assert "Work out its rank" in get(url).text
        assert ">1 of " in get(f"{url}&rank=yes").text


def test_a_market_is_won_over_its_whole_life_with_both_its_outcomes(serve):
    """T loses on Yes long before the period, and gains less on No within it."""
    fills = [*swap(0, 100, 80, token=11), *swap(3 * DAY, 100, 70, token=12), *swap(5 * DAY, token=21)]
    markets = [market(1, (11, 12), **resolved(("0", "1"), V1_ERA + 4 * DAY)), market(2, (21, 22))]
    reader = Reader(serve(world_of(fills, markets)).run().folder)
    found = reader.wallets(start=V1_ERA + 3 * DAY - HOUR).set_index("wallet")
    assert found.loc[[T, M], ["win_rate", "markets_ended"]].to_numpy().tolist() == [[0, 1], [1, 1]]
    assert reader.wallets(start=V1_ERA + 4 * DAY + 1)["win_rate"].isna().all()


def test_a_folder_that_began_late_has_no_days_and_no_first_day(serve):
    rig = serve(world_of([*swap(0), *swap(2 * DAY)]), start=V1_ERA + DAY).run()
    reader = Reader(rig.folder)
    for refused in (reader.wallets, lambda: reader.table("wallet_days")):
        with pytest.raises(PipelineError, match=r"cannot know.*sync --opening"):
            refused()
    assert reader.wallets(basis="new_trades")["first_day"].isna().tolist() == [True, True]


def test_top_events_count_a_child_event_with_its_game(serve):
    game, totals = {"id": "7", "slug": "game", "title": "=A v B"}, {"id": "8", "slug": "more", "parentEventId": "7"}
    markets = [market(1, (11, 12), events=[game]), market(2, (21, 22), events=[totals])]
    markets.append(market(3, (31, 32), events=[{"id": "9", "slug": "vote"}]))
    fills = [*swap(0, 100, 30, token=11), *swap(1, 100, 40, token=21), *swap(2, 100, 50, token=31)]
    rig = serve(world_of(fills, markets)).run()
    rows = [(row["event_slug"], float(row["volume_usd"]), row["markets"]) for row in listing(rig, "events")]
    assert rows == [("game", 70, "2"), ("vote", 50, "1")]
    assert json.loads(rig.cli("event", "game", "--json").stdout)["volume"]["volume_usd"] == 70
