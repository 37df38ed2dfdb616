"""A folder that begins late, with its opening positions, gives the P&L of a folder that has all history."""

import json
import random
import shutil
from dataclasses import replace
from itertools import groupby

import pandas as pd
import polars as pl
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY, HOUR, midnight, parse_time, to_datetime
from poly_pipeline.pipeline.derive import carried
from poly_pipeline.pipeline.opening_positions import summing
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline.store import files
from poly_pipeline_tests.builders import (
    V1_ERA,
    V1_EXCHANGE,
    V2_EXCHANGE,
    YES,
    iso,
    market,
    order,
    resolved,
    some_hash,
    swap,
    world_of,
)
from poly_pipeline_tests.explorer.test_serving import serving
from poly_pipeline_tests.harness import Rig
from poly_pipeline_tests.pipeline.imports.archive_files import write_archive

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIRST = parse_time("2026-04-05")  # Both the V1 and the V2 exchanges were live, so both archives have these days.
DAYS = 12
END = FIRST + DAYS * DAY
WALLETS = [some_hash(f"wallet {number}")[:42] for number in range(12)]
ARCHIVES = ("hf://datasets/someone/v1", "hf://datasets/someone/v2")
FROM_COSTS = ["entry_price", "realised_usd", "unrealised_usd"]


def churning_world():
    """Markets come and go. Each exchange has a match every two hours, so that no archive looks as if it lacked rows."""
    chance, lives, markets, fills = random.Random(1), {}, [], []
    for number in range(1, 17):
        born = FIRST if number <= 6 else FIRST + chance.randrange(9 * DAY)
        ends = born + chance.randrange(DAY, 10 * DAY)
        # Each exchange always has an open market.
        if number <= 2:
            ends = FIRST + 10 * DAY
        elif number >= 15:
            born, ends = FIRST + 4 * DAY, END + DAY
        lives[number] = (born + 200, ends)
        ending = resolved(chance.choice([("1", "0"), ("0", "1")]), ends) if ends < END else {}
        tags = [{"id": "1", "slug": "politics", "label": "Politics"}] * (number % 3 == 1)
        markets.append(market(number, createdAt=iso(born), tags=tags, **ending))
    for second in range(FIRST + 2 * HOUR - 2, END, 2 * HOUR):
        for parity, on in enumerate((V1_EXCHANGE, V2_EXCHANGE)):
            live = [each for each, (born, ends) in lives.items() if born < second < ends and each % 2 == parity]
            token = YES + 2 * (chance.choice(live) - 1) + chance.randrange(2)
            (maker, taker), shares = chance.sample(WALLETS, 2), chance.randrange(1, 300)
            trade = {"shares": shares, "usd": shares * chance.randrange(5, 95) / 100, "token": token, "on": on}
            sides = chance.sample(["BUY", "SELL"], 2)
            match = [
                order(second - V1_ERA, maker, sides[0], taker=taker, **trade),
                order(second - V1_ERA, taker, sides[1], taker=None, fee=0.25 * parity, **trade),
            ]
            fills += [replace(each, transaction_hash=some_hash(f"{second} {parity}")) for each in match]
    return world_of(fills, markets[:-1])  # Gamma does not list the last.


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opening")
    with Sandbox(world := churning_world(), chunks=ONE_CHUNK) as sandbox:
        for archive, is_v1, pattern in zip(ARCHIVES, (True, False), ("%Y_%m", "%Y_%m_%d"), strict=True):
            by_file = groupby(world.fills, lambda fill, pattern=pattern: to_datetime(fill.second).strftime(pattern))
            sandbox.hub.datasets[archive.removeprefix("hf://datasets/")] = {
                f"OrderFilled/{name}.parquet": write_archive(folder / "a.parquet", list(fills), is_v1).read_bytes()
                for name, fills in by_file
            }
        settings = {"start": None, "csv": False, "workers": 2, "skip": "profiles"}
        yield Rig(sandbox, folder / "full", settings).run(start=FIRST)


@pytest.fixture
def late(full, tmp_path):
    full.sandbox.requests.clear()
    return replace(full, folder=tmp_path / "late")


def cut_by_keep(full, late, start):
    if not late.folder.exists():
        shutil.copytree(full.folder, late.folder)
    late.run(keep=f"{(END - start) // DAY}d")


def imported(full, late, start):
    late.cli("import", full.folder, "--start", start)


def from_archives(full, late, start):
    for archive in ARCHIVES:
        said = late.cli("import", archive, "--start", start, "--opening").output
    assert "The folder knows what wallets owned" in said
    late.run()


def from_source(full, late, start):
    late.run(start=start, opening=True)


WAYS = (cut_by_keep, imported, from_archives, from_source)


def assert_equal(ours, theirs, left_out=()):
    ours, theirs = (each.drop(columns=list(left_out), errors="ignore") for each in (ours, theirs))
    assert len(theirs)
    pd.testing.assert_frame_equal(ours.reset_index(drop=True), theirs.reset_index(drop=True), atol=1e-6, rtol=0)


def assert_same_answers(late, full, start, chance):
    ours, theirs = Reader(late.folder), Reader(full.folder)
    later = chance.randrange(start, END - DAY)
    for window in ({"start": start}, {"start": later, "end": chance.randrange(later + HOUR, END)}):
        assert_equal(ours.wallets(**window), theirs.wallets(**window), ["first_day"])
        assert_equal(ours.pnl(**window), theirs.pnl(**window))
    assert_equal(*(each.wallets(start=later, tag="politics") for each in (ours, theirs)), ["first_day"])
    for asked in ({"tag": "politics"}, {"wallet": chance.choice(WALLETS)}):
        assert_equal(ours.pnl(start=later, **asked), theirs.pnl(start=later, **asked), FROM_COSTS)
    whole_days = pl.col("date") >= to_datetime(start + DAY - 1).date()
    days = [each.table("wallet_days").filter(whole_days).sort("date", "wallet") for each in (late, full)]
    assert_equal(*(each.to_pandas() for each in days))


def killed_at(monkeypatch, count):
    """Makes the `count`th renaming or removal of a file of the opening positions, and each later one, fail."""
    seen = []

    def dying(work):
        def work_or_die(*paths):
            if paths[-1].parent.parent.name.startswith("opening_"):
                seen.append(paths)
                if len(seen) >= count:
                    raise KeyboardInterrupt
            work(*paths)

        return work_or_die

    monkeypatch.setattr(files, "move", dying(files.move))
    monkeypatch.setattr(files, "remove", dying(files.remove))
    return seen


def drawn_cases():
    for seed in range(6):
        for way in WAYS:
            yield pytest.param(way, seed, marks=pytest.mark.very_slow if seed else pytest.mark.slow)


@pytest.mark.parametrize(("way", "seed"), list(drawn_cases()))
def test_each_way_gives_the_full_folders_answers_after_a_kill_too(full, late, monkeypatch, way, seed):
    chance = random.Random(f"{way.__name__} {seed}")
    start = chance.randrange(FIRST + 5 * DAY, FIRST + 9 * DAY)
    start = midnight(start) if way is cut_by_keep else start
    monkeypatch.setattr(carried, "FEWEST_ROWS", chance.choice([40, 10**6]))
    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, AssertionError)):
        patch.setattr("poly_pipeline.store.table._LONGEST_SWAP", 0)
        patch.setattr(summing, "MOST_WAITING_ROWS", 25)
        changes = killed_at(patch, count := chance.randrange(1, 30))
        way(full, late, start)
    assert len(changes) >= count
    way(full, late, start)
    assert late.table("order_filled")["timestamp"].min() >= to_datetime(start)
    assert late.status()["opening"] == {"held_at": start, "missing": []}
    assert_same_answers(late, full, start, chance)
    assert "Opening positions: Known" in late.cli("verify", "--offline").output
    # Markets that had long paid out are not carried.
    ended = full.table("markets").filter(pl.col("closed_at") < to_datetime(start - 3 * DAY))
    assert not set(late.table("opening_positions")["token_id"]) & {*ended["token1"], *ended["token2"]}


@pytest.mark.slow
def test_a_folder_that_keep_has_cut_ten_times_has_the_full_folders_leaderboard(full, late):
    for day in range(1, 11):
        cut_by_keep(full, late, FIRST + day * DAY)
    assert late.table("opening_positions")["held_at"].unique().to_list() == [to_datetime(FIRST + 10 * DAY)]
    assert_same_answers(late, full, FIRST + 10 * DAY, random.Random(0))


@pytest.mark.slow
def test_an_earlier_start_or_a_repair_counts_no_position_twice(full, late):
    chance, first_start, earlier_start = random.Random(2), FIRST + 8 * DAY + 5_000, FIRST + 5 * DAY + 9_000
    from_source(full, late, first_start)
    late.run(start=earlier_start)
    assert_same_answers(late, full, first_start, chance)
    with pytest.raises(PipelineError, match="sync --opening"):
        Reader(late.folder).pnl(start=earlier_start)
    late.run(opening=True).cli("verify", "--repair", "--start", earlier_start)
    assert late.table("opening_positions")["held_at"].unique().to_list() == [to_datetime(earlier_start)]
    assert_same_answers(late, full, earlier_start, chance)
    late.run(start="all")
    assert late.table("opening_positions").is_empty()
    assert_equal(Reader(late.folder).wallets(), Reader(full.folder).wallets())


def test_positions_summed_back_to_the_oldest_open_market_replace_later_ones_that_go_back_further(full, late):
    imported(full, late, END - HOUR)
    start = END - DAY
    late.run(start=start, opening=True)
    assert late.table("opening_positions")["held_at"].unique().to_list() == [to_datetime(start)]
    assert_equal(*(Reader(rig.folder).pnl(start=start) for rig in (late, full)))


@pytest.mark.slow
def test_an_archive_moves_the_start_of_a_folder_that_began_later(full, late):
    start = FIRST + 5 * DAY
    late.run(start=END - DAY)
    from_archives(full, late, start)
    assert_same_answers(late, full, start, random.Random(4))


def test_keep_carries_on_the_positions_that_exist_even_if_they_are_skipped(full, late):
    cut_by_keep(full, late, FIRST + 8 * DAY)
    late.run(keep="2d", skip="profiles,opening_positions")
    assert_equal(*(Reader(rig.folder).pnl(start=END - 2 * DAY) for rig in (late, full)))


def test_only_the_archive_files_since_the_oldest_open_market_are_read_and_none_twice(full, late):
    start = FIRST + 11 * DAY
    was_open = (pl.col("closed_at") >= to_datetime(start)).fill_null(True)
    oldest = full.table("markets").filter(was_open)["created_at"].min()

    def downloaded():
        return sorted({each.route[-18:-8] for each in late.asked("hub") if "/resolve/" in each.route})

    late.cli("import", ARCHIVES[1], "--start", start, "--opening")
    assert "2026_04_05" < downloaded()[0] == f"{oldest:%Y_%m_%d}"
    assert not list(late.lake.state.rglob("*.parquet"))
    late.sandbox.requests.clear()
    assert "still lack" in late.cli("import", ARCHIVES[1], "--start", start, "--opening").output
    assert downloaded() == ["2026_04_16"]  # It is the newest, which may have grown.


def test_the_source_is_asked_only_for_the_exchanges_that_an_archive_lacked(full, late):
    start = FIRST + 9 * DAY
    late.cli("import", ARCHIVES[1], "--start", start, "--opening")
    late.run().sandbox.requests.clear()
    late.run(opening=True)
    asked = str([each.body for each in late.asked("sqd")])
    assert (V1_EXCHANGE.address in asked, V2_EXCHANGE.address in asked) == (True, False)
    assert_equal(*(Reader(rig.folder).pnl(start=start) for rig in (late, full)))


def test_without_an_opening_pnl_is_refused_by_every_face_and_volume_is_not(full, late):
    """Case 161."""
    start = FIRST + 9 * DAY
    late.run(start=start)
    refusal = late.cli("top", "wallets", "--tag", "politics", expect=1).output
    assert all(way_out in refusal for way_out in ("sync --opening", "--basis new_trades", "--by volume"))
    assert (
        "with no `--min-markets`" in late.cli("top", "wallets", "--by", "volume", "--min-markets", 1, expect=1).output
    )
    assert f"sync --wallet {WALLETS[0]}" in late.cli("wallet", WALLETS[0], expect=1).output
    assert "new_trades_pnl_usd" in late.cli("top", "wallets", "--basis", "new_trades").stdout
    ours, theirs = (
        pd.DataFrame(json.loads(rig.cli("top", "wallets", "--by", "volume", "--start", start, "--json").stdout)["rows"])
        for rig in (late, full)
    )
    assert list(ours.columns) == ["wallet", "name", "volume_usd", "fee_usd", "active_days", "maker_share"]
    assert_equal(ours, theirs[ours.columns])
    with serving(late.lake) as get:
        page = get("/leaderboard?start=all").text
        assert ours["wallet"][0] in page
        assert "basis=new_trades" in page
        assert "cannot know those" in get("/leaderboard?start=all&by=pnl").text
    assert "Not known" in late.cli("status").output
    assert "takes about" in late.cli("sync", "--opening", "--dry-run").output


def test_a_wallets_positions_are_what_it_held_and_what_is_not_known_is_null(full, late):
    """Case 162."""
    start, wallet = FIRST + 9 * DAY, WALLETS[0]
    imported(full, late, start)
    ours, theirs = (Reader(rig.folder).positions(wallet=wallet).query("not resolved") for rig in (late, full))
    assert_equal(ours, theirs)
    query = "SELECT wallet, token_id, net_shares, pnl_usd, complete FROM positions WHERE NOT resolved ORDER BY ALL"
    assert late.cli("sql", query).stdout == full.cli("sql", query).stdout
    assert Reader(late.folder).wallets(start=start)["first_day"].isna().all()

    ours, theirs = (json.loads(rig.cli("wallet", wallet, "--start", start, "--json").stdout) for rig in (late, full))
    unknown = dict.fromkeys(["realised_usd", "unrealised_usd", "first_day"])
    assert ours["totals"] == theirs["totals"] | unknown
    bought_before = late.table("opening_positions").filter(pl.col("bought_shares") > 0, wallet=wallet)["token_id"]
    entry_prices = {row["token_id"]: row["entry_price"] for row in theirs["rows"]} | dict.fromkeys(bought_before)
    assert [row["entry_price"] for row in ours["rows"]] == [entry_prices[row["token_id"]] for row in ours["rows"]]
    assert "not of all time" in late.cli("wallet", wallet).output


def test_a_lost_file_makes_the_opening_unknown_until_it_is_summed_again(full, late):
    start = FIRST + 9 * DAY
    imported(full, late, start)
    next(late.stored("opening_positions").folder.rglob("*.parquet")).unlink()
    with pytest.raises(PipelineError, match="sync --opening"):
        Reader(late.folder).wallets(start=start)
    assert "the opening positions are lost" in late.cli("verify", "--offline", expect=1).output
    assert_same_answers(late.run(opening=True), full, start, random.Random(3))


@pytest.mark.alike_cases
@pytest.mark.parametrize(("is_found", "kind"), [(True, "unlisted markets"), (False, "unlisted tokens")])
def test_a_market_that_turns_up_after_the_summing_is_named_and_the_cure_counts_it(serve, is_found, kind):
    fills = [
        *swap(0, 100, 20, token=21),
        *swap(60, token=11),
        *swap(2 * DAY, token=11),
        *swap(4 * DAY, 1, 0.9, token=21),
    ]
    markets = [market(1, (11, 12)), market(2, (21, 22))]
    rig = serve(world_of(fills, markets if is_found else markets[:1]), start=None)
    rig.sandbox.gamma.unlisted = {"2"}
    whole = Reader(rig.beside("whole").run(start=V1_ERA).folder).wallets(start=V1_ERA + DAY)

    def answer():
        found = Reader(rig.folder).wallets(start=V1_ERA + DAY)
        return found["pnl_usd"].tolist(), [note["kind"] for note in found.attrs["notes"] if "unlisted" in note["kind"]]

    rig.run(start=V1_ERA + DAY, end=V1_ERA + 3 * DAY, opening=True)
    assert answer() == ([0, 0], [])
    rig.run()
    assert answer() == ([0, 0], [kind])
    shutil.rmtree(rig.lake.tables / "opening_positions")
    rig.run(opening=True)
    assert answer() == (whole["pnl_usd"].tolist(), []) == ([70, -70], [])
