"""Folders that are read only where Polymarket's index points, and then checked against something else."""

import random
import subprocess
import time

import polars as pl
import pytest

from benchmarks.histories import EVENT, WALLET, event_history, wallet_history
from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR, midnight
from poly_pipeline.cli import dry_run
from poly_pipeline.pipeline.ingest import guide
from poly_pipeline.pipeline.quality.asset_checks import CHECKS
from poly_pipeline.pipeline.steps import ASSETS
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import CHUNKS
from poly_pipeline.sandbox.wire import Response
from poly_pipeline.settings import load_settings
from poly_pipeline_tests.builders import V1_ERA, M, T, busy_world, iso, market, order, swap, world_of
from poly_pipeline_tests.harness import CHAIN_SOURCES, Rig, as_rows
from poly_pipeline_tests.recorded import EXPECTED, WALLETS, recorded_world
from poly_pipeline_tests.store.test_crashes import VICTIM
from poly_pipeline_tests.store.victim import KILLED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NOW = int(time.time()) - 2 * DAY


def down(service):
    return lambda request, answer: Response(503) if request.service == service else answer(request)


def failed_checks(rig):
    run = rig.new_run()
    return {
        each.name for each in CHECKS if not run.why_not_kept(ASSETS[each.asset].table) and not each.look(run).passed
    }


def rests_on(rig):
    return rig.status()["rests_on"]["kind"]


def moves(rig, wallet):
    is_own = (pl.col("sender") == wallet) | (pl.col("receiver") == wallet)
    return rig.table("transfers").filter(is_own).select("block_number", "log_index", "token_id", "amount").rows()


def balances(rig):
    return sorted(rig.sql("SELECT wallet, token_id, round(shares * 1e6) FROM balances"))


@pytest.fixture
def wallet(serve):
    """Twelve transactions in two years, on a chain of 90 million blocks."""
    return serve(wallet_history(NOW - 730 * DAY, NOW, 4, 2, NOW).world(NOW), CHUNKS, start=None, focus_wallets=WALLET)


@pytest.fixture
def quiet_market(serve):
    return serve(event_history(NOW - 4 * DAY, NOW - HOUR, 1, 6, NOW).world(NOW), CHUNKS, start=None, focus_events=EVENT)


@pytest.mark.alike_cases
@pytest.mark.parametrize("source", CHAIN_SOURCES)
def test_a_wallet_costs_a_few_requests_for_each_transaction_and_is_confirmed(wallet, source):
    wallet.sandbox.data_api.page_rows = 5
    wallet.run(source=source).assert_holds(wallet.world.fills)
    assert len(wallet.asked(source)) < {"rpc": 250}.get(source, 90)
    assert (rests_on(wallet), wallet.table("resolutions").height) == ("confirmed", 4)
    assert failed_checks(wallet) <= {"freshness", "exchanges_active"}
    assert "the balances equal the chain's" in wallet.cli("status").stdout
    assert Reader(wallet.folder).pnl(WALLET)["pnl_usd"].sum() == pytest.approx(8 * 4)


def test_a_node_that_fails_leaves_the_folder_unconfirmed_in_status_and_answers_until_it_is_back(wallet):
    healthy, wallet.sandbox.intercept = wallet.sandbox.intercept, down("rpc")
    wallet.run()
    assert "not confirmed. The JSON-RPC node" in wallet.cli("status").stdout
    assert "confirmed" in failed_checks(wallet)
    with pytest.warns(UserWarning, match="not confirmed.*sync --scan"):
        assert Reader(wallet.folder).trades(wallet=WALLET).attrs["rests_on"] == "not confirmed"
    wallet.sandbox.intercept = healthy
    assert rests_on(wallet.run()) == "confirmed"


def test_a_node_that_is_no_archive_confirms_a_whole_folder_and_cannot_mend_one(wallet):
    wallet.sandbox.rpc.pruned_before = wallet.world.head - 128
    assert rests_on(wallet.run()) == "confirmed"
    wallet.sandbox.data_api.distort = lambda rows: rows[1:]
    assert "archive node" in wallet.beside("lacking").run().status()["rests_on"]["why"]


def test_a_lost_part_that_is_fetched_again_is_confirmed_again(wallet):
    wallet.sandbox.data_api.distort = lambda rows: rows[1:]
    whole = moves(wallet.run(), WALLET)
    for name in ("transfers", "order_filled", "splits"):
        table = wallet.stored(name)
        table.path(next(part for part in table.parts() if part.rows).name).unlink()
    assert (moves(wallet.run(), WALLET), rests_on(wallet)) == (whole, "confirmed")
    wallet.assert_holds(wallet.world.fills)


@pytest.fixture(scope="module")
def recording():
    with Sandbox(recorded_world(), chunks={0: 440}) as sandbox:
        yield sandbox


def _recorded_cases():
    for place, wallet in enumerate(WALLETS):
        for number, source in enumerate(CHAIN_SOURCES):
            yield pytest.param(wallet, source, marks=pytest.mark.slow if place == number else pytest.mark.very_slow)


@pytest.mark.parametrize(("wallet", "source"), list(_recorded_cases()))
def test_each_recorded_wallet_has_the_chains_balances_and_cash_with_a_kill(recording, tmp_path, wallet, source):
    rig, last = Rig(recording, tmp_path / "data", {"focus_wallets": wallet, "source": source}), EXPECTED["days"][-1]
    dying = [*VICTIM, "sync", "kill", str(random.Random(wallet + source).randrange(10, 150))]
    assert subprocess.run(dying, env=rig.env(), capture_output=True).returncode == KILLED
    assert balances(rig.run()) == sorted((wallet, *held) for held in last["shares"][wallet].items())
    assert round(rig.table("activity").filter(wallet=wallet)["cash_usd"].sum() * 1e6) == last["cash"][wallet]
    assert rests_on(rig) == "confirmed"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_whatever_the_index_drops_repeats_or_delays_the_balances_are_a_scans_or_unconfirmed(serve, seed):
    chance, world = random.Random(seed), busy_world(seed, hours=30, matches=120, markets=3, ledger=True)
    wallet = chance.choice(world.fills).maker
    rig, fates = serve(world, focus_wallets=wallet), {}

    def distort(rows):
        fate = (fates.setdefault(row["transaction_hash"], chance.choice("kkkdrl")) for row in rows)
        late = {"k": [0], "d": [], "r": [0, 0], "l": [HOUR]}
        changed = [row | {"timestamp": row["timestamp"] + by} for row in rows for by in late[next(fate)]]
        return sorted(changed, key=lambda row: row["timestamp"])

    rig.sandbox.data_api.distort, rig.sandbox.data_api.lag = distort, chance.choice([0, 5 * HOUR])
    rig.sandbox.sqd.chunks, rig.sandbox.rpc.pruned_before = {0: 440}, (world.head - 128) * (seed % 3 == 2)
    last, world.head = world.head, world.block_at(world.start + 15 * HOUR)
    rig.run()
    world.head = last
    rig.run()
    scanned = rig.beside("scanned").run(scan=True)
    assert rests_on(rig) == ("not confirmed" if seed % 3 == 2 else "confirmed")
    assert rests_on(rig) == "not confirmed" or balances(rig) == balances(scanned)
    rig.run(scan=True).assert_same_as(scanned)
    assert rests_on(rig) == "scanned"


def test_a_wallet_that_joins_keeps_the_rows_that_only_the_proof_found_for_another(serve):
    world = busy_world(hours=30, matches=60, markets=3, ledger=True)
    first, second = list(dict.fromkeys(fill.maker for fill in world.fills))[:2]
    rig = serve(world)
    rig.sandbox.data_api.distort = lambda rows: rows[1:]
    before = moves(rig.run(focus_wallets=first), first)
    assert moves(rig.run(focus_wallets=second), first) == before
    assert balances(rig) == balances(rig.beside("scanned").run(scan=True, focus_wallets=f"{first},{second}"))


def test_a_quiet_market_is_read_at_its_trades_and_confirmed_by_gammas_volume(quiet_market):
    quiet_market.run().assert_holds(quiet_market.world.fills)
    assert len(quiet_market.asked("sqd")) < 45
    assert "confirms that the volume equals Polymarket's" in quiet_market.cli("status").stdout


@pytest.mark.parametrize("fault", ["drops one", "is inactive"])
@pytest.mark.slow
def test_a_market_whose_shares_are_not_gammas_volume_is_scanned(quiet_market, fault):
    index = quiet_market.sandbox.data_api
    index.distort = lambda rows: rows[2:]
    index.inactive = {quiet_market.world.markets[0]["conditionId"]} if fault == "is inactive" else set()
    quiet_market.run().assert_holds(quiet_market.world.fills)
    assert rests_on(quiet_market) == "scanned"


def test_a_volume_that_lags_leaves_the_newest_time_unconfirmed_until_it_catches_up(serve):
    history = event_history(NOW - 4 * DAY, NOW - DAY, 1, 4, NOW)
    history.buy(history.open_market(NOW), [NOW - 5 * HOUR])
    rig = serve(history.world(NOW), CHUNKS, start=None, focus_events=EVENT)
    rig.world.markets[0]["volume"] = "40"
    assert "does not count the newest trades" in rig.run().status()["rests_on"]["why"]
    rig.world.markets[0]["volume"] = "50"
    assert rests_on(rig.run()) == "confirmed"


@pytest.mark.slow
def test_what_is_older_than_the_index_reaches_or_too_dense_for_it_is_scanned(quiet_market, monkeypatch):
    monkeypatch.setattr(guide, "trades_listed_since", lambda: NOW - 2 * DAY)
    quiet_market.sandbox.data_api.distort = lambda rows: [row for row in rows if row["timestamp"] >= NOW - 2 * DAY]
    quiet_market.run().assert_holds(quiet_market.world.fills)
    assert (
        min(span[0] for part in quiet_market.stored("order_filled").parts() for span in part.skipped) >= NOW - 2 * DAY
    )
    monkeypatch.setattr(guide, "_is_too_costly", lambda pages, _: pages > 1)
    quiet_market.sandbox.data_api.page_rows = 1
    quiet_market.sandbox.requests.clear()
    quiet_market.beside("dense").run().assert_holds(quiet_market.world.fills)
    assert len(quiet_market.asked("data_api", "/v2/trades")) == 2


def test_without_the_data_api_it_says_how_long_a_scan_takes_and_scans_and_a_terminal_asks(serve, caplog, monkeypatch):
    rig, asked = serve(world_of([*swap(0), *swap(2 * DAY)]), focus_wallets=T), []
    rig.sandbox.intercept = down("data_api")
    monkeypatch.setattr("click.confirm", lambda *_, abort: asked.append(abort))
    with rig.applied():
        dry_run.confirm_large_changes(load_settings())
    assert asked == [True]
    assert rests_on(rig.run()) == "scanned"
    assert "Without it every block is read, which takes about" in caplog.text
    assert rig.table("trades").filter(maker=T).height == 2
    assert "prices_held" in failed_checks(rig)


def test_a_market_lives_until_it_closes_and_a_placeholder_not_at_all(serve):
    event, born = {"events": [{"id": "7", "slug": "cup"}]}, {"createdAt": iso(V1_ERA)}
    closed = {"closed": True, "closedTime": iso(V1_ERA + DAY), "umaResolutionStatus": "proposed"}
    markets = [market(1, **event, **born, **closed), market(2, **event, **born, clobTokenIds=None)]
    rig = serve(world_of([*swap(0), *swap(400 * DAY, token=99)], markets), CHUNKS, start=None, focus_events="cup")
    for folder in (rig.run(), rig.beside("ledger").run(ledger=True)):
        assert folder.fills() == as_rows(rig.world.fills[:2])
        assert folder.new_run().coverage().folder_time[-1].end == midnight(V1_ERA) + 4 * DAY


def test_a_wallets_position_is_marked_at_the_markets_price_and_not_at_its_own_last_trade(serve):
    other = "0x" + "ef" * 20
    later = [order(DAY, M, "SELL", 100, 90, taker=other), order(DAY, other, "BUY", 100, 90, taker=None)]
    rig = serve(world_of([*swap(0), *later, *swap(3 * DAY, 10, 8, token=99)]), focus_wallets=T, ledger=False)
    reader, day = Reader(rig.run().folder), midnight(V1_ERA)
    found = reader.pnl(T, market="1", start=day + DAY, end=day + 2 * DAY).iloc[0]
    assert (found["pnl_usd"], found.isna()["flag"]) == (pytest.approx(30), True)
    assert reader.pnl(T, market="1", start=day + 2 * DAY)["pnl_usd"].sum() == pytest.approx(0)
    rig.sandbox.requests.clear()
    assert not rig.run().asked("data_api", "/v2/prices-history")
