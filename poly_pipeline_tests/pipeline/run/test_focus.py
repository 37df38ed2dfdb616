"""Folders that keep only some wallets, events or markets."""

import random
import re
import shlex
import shutil
import subprocess

import polars as pl
import pytest

import poly_pipeline
from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY
from poly_pipeline.cli import dry_run
from poly_pipeline.settings import load_settings
from poly_pipeline_tests.builders import V1_ERA, M, T, busy_world, iso, market, resolved, swap, world_of
from poly_pipeline_tests.harness import SOURCES, as_rows
from poly_pipeline_tests.ledger import failed_checks
from poly_pipeline_tests.store.test_crashes import VICTIM
from poly_pipeline_tests.store.victim import KILLED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def of_wallets(world, wallets, source="sqd"):
    theirs = {fill.transaction_hash for fill in world.fills if fill.maker in wallets}
    return [f for f in world.fills if (f.maker in wallets if source == "goldsky" else f.transaction_hash in theirs)]


def of_markets(world, ids):
    named = str([each for each in world.markets if each["id"] in ids])
    return [fill for fill in world.fills if str(fill.maker_asset_id or fill.taker_asset_id) in named]


def walks(rig):
    return [each for each in rig.asked("gamma") if "order" in each.query]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.slow
def test_every_source_gives_a_wallets_rows_and_the_folder_remembers_its_focus(serve, source):
    rig = serve(busy_world(matches=80, v1_only=True), source=source, ledger=False, batch_size=7, skip="resolutions")
    first, second = list(dict.fromkeys(fill.maker for fill in rig.world.fills))[:2]
    rig.run(focus_wallets=f"https://polymarket.com/profile/{first}").run()
    rig.assert_holds(of_wallets(rig.world, {first}, source))
    rig.run(focus_wallets=second.upper())
    rig.assert_holds(of_wallets(rig.world, {first, second}, source))
    assert first in rig.cli("status").stdout
    rig.cli("verify")
    rig.cli("verify", "--offline")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_focus_widened_in_any_order_with_kills_is_a_full_folder_filtered(serve, seed):
    chance, rig = random.Random(seed), serve(busy_world(seed, hours=30, matches=60), ledger=False)
    setting, rows_of = [("focus_wallets", of_wallets), ("focus_markets", of_markets)][seed % 2]
    names = [each["id"] for each in rig.world.markets] if seed % 2 else sorted({f.maker for f in rig.world.fills})
    chosen = chance.sample(names, 5)
    for step, some in enumerate((chosen[:1], chosen[1:3], chosen[3:])):
        settings = {setting: ",".join(some)}
        if step == seed % 3:
            dying = [*VICTIM, "sync", "kill", str(chance.randrange(3, 20))]
            assert subprocess.run(dying, env=rig.env(**settings), capture_output=True).returncode == KILLED
        rig.run(**settings)
    rig.assert_holds(rows_of(rig.world, chosen))
    full = (
        rig.beside("full").run().table("trades").join(rig.table("trades"), on=["block_number", "log_index"], how="semi")
    )
    assert rig.table("trades").equals(full)


def two_events():
    one, other = ({"events": [{"id": str(70 + n), "slug": slug}]} for n, slug in enumerate(("cup", "vote")))
    born = {"createdAt": iso(V1_ERA)}
    markets = [
        market(1, (11, 12), **one, **born, **resolved()),
        market(2, (21, 22), **other),
        market(3, (31, 32), **one),
    ]
    return world_of([fill for n in (1, 2, 3) for fill in swap(n, token=10 * n + 1)] + swap(40 * DAY, token=21), markets)


@pytest.mark.alike_cases
@pytest.mark.parametrize("name", ["70", "https://polymarket.com/event/cup/some-market?tid=1"])
def test_an_event_keeps_its_markets_rows_and_gets_a_market_that_it_gains(serve, name):
    rig = serve(two_events(), start=None)
    later = rig.world.markets.pop()
    rig.run(focus_events=name)
    assert rig.table("trades")["market_id"].to_list() == ["1", "1"]
    assert rig.new_run().coverage().folder_time[-1].end < V1_ERA + 5 * DAY
    rig.world.markets.append(later)
    rig.run()
    assert rig.table("trades")["market_id"].to_list() == ["1", "1", "3", "3"]
    assert [row["market_id"] for row in rig.csv("processed/trades.csv")] == ["1", "1", "3", "3"]
    assert (sorted(rig.table("markets")["market_id"]), walks(rig)) == (["1", "3"], [])
    with pytest.raises(PipelineError, match="sync --market 2"):
        Reader(rig.folder).volume("2")


def test_a_market_that_gains_tokens_gets_their_rows(serve):
    rig = serve(two_events())
    rig.run(focus_markets="3")
    rig.world.markets[2]["positionIds"] = ["21", "22"]
    assert rig.run().fills() == as_rows(fill for fill in rig.world.fills if fill.second != V1_ERA + 1)


def test_a_folder_that_lost_its_manifest_finds_its_focus_again(serve):
    rig = serve(two_events())
    before = rig.run(focus_markets="3").fills()
    shutil.rmtree(rig.lake.state)
    rig.lake.manifest_file.unlink()
    assert rig.run().fills() == before
    assert [each.market_id for each in rig.lake.manifest().focus.markets] == ["3"]


@pytest.mark.slow
def test_a_name_must_match_exactly(serve):
    rig = serve(two_events(), ledger=False)
    rig.sandbox.gamma.profiles = [{"name": "Theo4", "proxyWallet": T}, {"name": "Theo44", "proxyWallet": M}]
    assert f"@Theo44 is {M}" in rig.cli("sync", "--wallet", "@theo", expect=1).output
    assert "No single profile" in rig.cli("sync", "--wallet", "@nobody", expect=1).output
    rig.cli("sync", "--wallet", "https://polymarket.com/@theo4")
    assert T in rig.cli("wallet", "@Theo4", "--basis", "new_trades").stdout
    assert f"sync --wallet {M}" in rig.cli("wallet", M, expect=1).output
    assert "sync --market" in rig.cli("market", "2", expect=1).output


def test_without_prices_a_wallets_open_position_is_marked_at_gammas_now_and_flagged_before(serve):
    rig = serve(two_events(), focus_wallets=T, ledger=False, skip="market_prices")
    rig.world.markets[2] |= {"outcomePrices": '["0.9", "0.1"]', "updatedAt": iso(V1_ERA + 39 * DAY)}
    reader = Reader(rig.run().folder)
    now, then = (reader.pnl(T, market="3", end=end).iloc[0] for end in (None, (V1_ERA // DAY + 2) * DAY))
    assert (now["pnl_usd"], then["pnl_usd"]) == pytest.approx((30, 0))
    assert "stale" in then["flag"]


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        ({}, {"focus_wallets": T}, "Just query it"),
        ({"focus_markets": "1"}, {"focus_wallets": T}, "a folder of its own"),
        (None, {"focus_wallets": ",".join(f"0x{n:040x}" for n in range(501))}, "can keep 500"),
        (None, {"focus_wallets": "theo"}, "not a wallet address"),
        (None, {"focus_events": "nothing"}, "Polymarket knows no event"),
    ],
)
def test_a_focus_that_cannot_be_is_refused_and_changes_nothing(serve, first, then, message):
    rig = serve(two_events())
    before = (rig if first is None else rig.run(**first)).lake.manifest().focus, rig.fills()
    with pytest.raises(PipelineError, match=message):
        rig.run(**then)
    assert (rig.lake.manifest().focus, rig.fills()) == before


def test_a_dry_run_tells_the_size_and_stores_nothing(serve):
    rig = serve(busy_world(hours=8, matches=2000))
    said = dict(line.split("  ", 1) for line in rig.cli("sync", "--dry-run").stdout.splitlines()[:-1])
    assert int(said["rows"].split()[-1].replace(",", "")) == pytest.approx(len(rig.world.fills), rel=0.3)
    assert {"time span", "disk", "takes"} < said.keys()
    assert "market 500001" in rig.cli("sync", "--dry-run", "--market", "500001").stdout
    assert not rig.folder.exists()
    assert "Nothing to fetch" in rig.run().cli("sync", "--dry-run").stdout


@pytest.mark.parametrize(("limit", "is_asked"), [(1e3, True), (1e9, False)])
def test_only_a_large_fetch_is_asked_about(serve, monkeypatch, limit, is_asked):
    rig, asked = serve(busy_world(hours=72)), []
    monkeypatch.setattr(dry_run, "ASK_ABOVE", limit)
    monkeypatch.setattr("click.confirm", lambda *_, abort: asked.append(abort))
    with rig.applied():
        dry_run.confirm_large_changes(load_settings())
    assert asked == [True] * is_asked


def test_sync_from_python_is_quiet_and_returns_a_summary(serve, capfd):
    rig = serve(two_events())
    with rig.applied():
        summary = poly_pipeline.sync(event=["cup"], data_dir=rig.folder.with_name("cup"), csv=False)
        with pytest.raises(PipelineError, match="no setting 'strat'"):
            poly_pipeline.sync(strat="1d")
    assert (summary.added["trades"], summary.rows["markets"], summary.data_dir.name) == (4, 2, "cup")
    assert not [check for check in summary.failed_checks if "freshness" not in check]
    assert capfd.readouterr() == ("", "")


def test_a_purchase_that_the_source_left_out_shows_in_a_wallets_folder_and_the_advice_mends_it(serve):
    full = serve(busy_world(hours=72, matches=150, ledger=True), ledger=True).run()
    trades = full.table("activity").filter(kind="trade")
    held = full.table("activity").group_by("wallet", "token_id").agg(left=pl.sum("shares"))
    bought = trades.join(held, on=["wallet", "token_id"]).filter(pl.col("shares") > pl.col("left") + 1)
    wallet, transaction = bought.sort("timestamp").select("wallet", "transaction_hash").row(-1)
    world, rig = full.world, full.beside("wallet", focus_wallets=wallet, start=None)
    whole = world.fills, world.logs
    world.fills, world.logs = ([each for each in logs if each.transaction_hash != transaction] for logs in whole)
    rig.run()
    assert failed_checks(rig) == {"no_negative_balance"}
    assert "the balance is negative" in rig.cli("wallet", wallet).output

    world.fills, world.logs = whole
    said = rig.cli("verify", "--offline", expect=1).output
    assert "sync" not in said
    rig.cli(*shlex.split(re.search("`poly-pipeline (verify --repair.*?) -d", said)[1]))
    rig.cli("verify", "--offline")
    assert rig.table("activity").filter(wallet=wallet).equals(full.table("activity").filter(wallet=wallet))
