"""Questions that could get two answers, in small histories whose right figures can be worked out by hand."""

import io
import json
import re

import duckdb
import pandas as pd
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.answers import asking
from poly_pipeline.answers.sql.database import Database
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.model.events.contracts import CTF, POOL_FACTORY, USDCE
from poly_pipeline.model.events.pool_swaps import SWAPPED
from poly_pipeline.model.events.pools import CREATION
from poly_pipeline.pipeline.derive import carried
from poly_pipeline_tests.answers.test_books import MERKLE_DISTRIBUTOR
from poly_pipeline_tests.explorer.test_serving import serving
from poly_pipeline_tests.pipeline.ingest.test_disturbed import flip
from poly_pipeline_tests.story import BANK, NO, OTHER, START, WALLET, YES, Story, millionths

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NOON = START + 12 * HOUR


@pytest.fixture
def story():
    return Story()


@pytest.fixture
def synced(serve, story):
    """Syncs a folder of everyone, or of `wallets`, with the head of the chain so many days after the start."""

    def sync(days=4, wallets=None, **settings):
        kind = {"start": None, "focus_wallets": ",".join(wallets), "scan": True} if wallets else {"start": START}
        return serve(story.world(START + days * DAY), csv=False, **kind | settings).run()

    return sync


def printed(rig, *command):
    return pd.read_csv(io.StringIO(rig.cli(*command).stdout))


def buy_from_a_pool(story, condition, seconds):
    """At 90 cents, at each of these seconds."""
    pool = "0x" + "90" * 20
    with story.at(START + 60) as step:
        step.log(CREATION, POOL_FACTORY.address, BANK, pool, CTF.address, USDCE.address, [condition.id], 0)
    for second in seconds:
        with story.at(second) as step:
            step.log(SWAPPED.logs[0], pool, BANK, millionths(9), 0, YES, millionths(10))


def counted(monkeypatch, owner, name):
    """Returns a list that gets an entry for each call of that function."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or original(*given, **named))
    return calls


def test_rewards_are_those_of_the_window_and_not_of_its_whole_first_day(story, synced):
    story.buy(START + HOUR, story.market(), YES, 100, 60)
    for second, usd in ((NOON - HOUR, 130), (NOON + HOUR, 2)):
        with story.at(second) as step:
            step.pay(MERKLE_DISTRIBUTOR, WALLET, millionths(usd), USDCE.address)
    rig = synced(ledger=True)
    assert Reader(rig.folder).payments(start=NOON)["usd"].tolist() == [2]
    assert printed(rig, "top", "wallets", "--start", NOON, "--by", "rewards")["rewards_usd"][0] == 2
    assert "only rewards and rebates" in rig.cli("sql", "FROM payments WHERE kind = 'deposit'").stderr


def test_a_market_has_the_holders_and_the_open_interest_of_the_windows_end_and_its_csv_has_the_volume(story, synced):
    condition = story.market()
    story.buy(START + HOUR, condition, NO, 100, 90)
    story.buy(START + 2 * DAY, condition, NO, 50, 40)
    rig = synced(ledger=True)
    then = json.loads(rig.cli("market", 1, "--end", START + DAY, "--json").stdout)["trading"]
    assert (then["open_interest"]["usd"], [holder["shares"] for holder in then["holders"]]) == (100, [100, 100])
    assert printed(rig, "market", 1, "--csv")["volume_usd"].tolist() == [90, 40]
    assert "$130.00, in 2 trades" in rig.cli("market", 1).stdout


def test_the_notes_of_a_statement_add_up_over_its_wallets_and_it_opens_one_database(story, synced, monkeypatch):
    story.buy(START + HOUR, story.market(), YES, 10, 6)
    for second, wallet, usd in ((START + DAY, WALLET, 7), (START + DAY + 60, OTHER, 49)):
        with story.at(second) as step:
            step.pay(CTF.address, wallet, millionths(usd))
    reader = Reader(synced(wallets=[WALLET, OTHER]).folder)
    databases = counted(monkeypatch, Database, "__init__")
    both = reader.statement()
    (note,) = (note for note in both.attrs["notes"] if note["kind"] == "unclear payments")
    assert (note["rows"], note["usd"], len(databases)) == (2, 56, 1)
    each = pd.concat([reader.statement(wallet) for wallet in both["wallet"]], ignore_index=True)
    pd.testing.assert_frame_equal(both, each)


@pytest.mark.alike_cases
@pytest.mark.parametrize("period", ["", f"start={START}&end={START + DAY}"], ids=["by day", "by hour"])
def test_a_wallets_folder_lists_its_own_side_and_its_page_plans_once_and_opens_one_database(
    story, synced, monkeypatch, period
):
    story.deposit(START + 60, 500)
    story.buy(START + HOUR, story.market(), YES, 100, 30)
    rig = synced(wallets=[WALLET])
    reader = Reader(rig.folder)
    assert reader.trades()["usd_amount"].tolist() == [30]
    with pytest.warns(UserWarning, match="only the rows of wallet"):
        assert reader.fills(market=1)["maker"].tolist() == [WALLET]
    with serving(rig.lake) as get:
        plans, databases = counted(monkeypatch, asking, "make_plan"), counted(monkeypatch, Database, "__init__")
        page = get(f"/wallet?id={WALLET}&{period}").text
    assert all(f"<h2>{title}</h2>" in page for title in ("Statement", "Open positions", "Activity", "Payments"))
    assert "cannot show" not in page
    assert (len(plans), len(databases)) == (1, 1)


def test_a_move_ends_at_the_payout_once_the_market_is_resolved(story, synced):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 12)
    story.buy(START + DAY + HOUR, condition, YES, 100, 28)
    story.resolve(START + 2 * DAY, condition)
    rig, command = synced(), ["top", "markets", "--by", "move", "--start", START + DAY]
    columns = ["first_price", "last_price", "move", "resolved"]
    assert printed(rig, *command)[columns].iloc[0].tolist() == [0.12, 1, 0.88, True]
    assert printed(rig, *command, "--end", START + 2 * DAY)[columns].iloc[0].tolist() == [0.12, 0.28, 0.16, False]
    with serving(rig.lake) as get:
        assert "100¢, resolved" in get("/").text


def test_daily_views_say_which_days_are_whole_and_a_view_that_the_folder_lacks_refuses(story, synced):
    condition = story.market()
    for second in (NOON + HOUR, NOON + DAY, NOON + 2 * DAY):
        story.buy(second, condition, YES, 100, 12)
    rig = synced(start=NOON, end=NOON + 2 * DAY + HOUR)
    connection = Reader(rig.folder).connect()
    for view in ("daily_volume", "daily_close", "wallet_flows"):
        days = connection.sql(f"SELECT bool_and(complete) FROM {view} GROUP BY date ORDER BY date").fetchall()
        assert days == [(False,), (True,), (False,)]
    for query in ("FROM balances", "SELECT count(*) FROM activity"):
        with pytest.raises(duckdb.Error, match=r"needs the ledger.*sync --ledger"):
            connection.sql(query).fetchall()


def test_the_pnl_of_a_windows_own_movements_has_another_name_than_the_periods(story, synced):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 10)
    story.buy(START + DAY + HOUR, condition, YES, 10, 5)
    reader = Reader(synced().folder)
    assert reader.pnl(WALLET, start=START + DAY)["pnl_usd"].sum() == pytest.approx(40)
    moved = reader.positions(wallet=WALLET, start=START + DAY)
    assert ("pnl_usd" in moved, moved["movements_pnl_usd"].sum()) == (False, 0)


@pytest.mark.alike_cases
@pytest.mark.parametrize("is_sold", [False, True])
def test_a_pnl_from_sampled_prices_reads_about_and_the_true_figure_is_within_its_margin(story, synced, is_sold):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 20)
    story.buy(START + DAY + 20, condition, YES, 10, 7, wallet=OTHER)
    if is_sold:
        story.sell(START + 2 * DAY, condition, YES, 100, 60)
    rig, period = synced(wallets=[WALLET]), ["--start", START + DAY + 40]
    totals = json.loads(rig.cli("wallet", WALLET, *period, "--json").stdout)["totals"]
    true_pnl = -10 if is_sold else 0
    assert 1 < abs(totals["pnl_usd"] - true_pnl) <= totals["margin_usd"] + 1e-6 < 101
    said = f"about ${totals['pnl_usd']:.2f} (±${totals['margin_usd']:.2f})"
    assert f"{said}, of which" in rig.cli("wallet", WALLET, *period).stdout
    assert said in rig.cli("top", "wallets", *period).stderr
    assert said in Reader(rig.folder).pnl(start=period[1]).attrs["notes"][-1]["text"]
    with serving(rig.lake) as get:
        page = get(f"/wallet?id={WALLET}&start={period[1]}").text
    assert re.search(rf"\(±\${totals['margin_usd']:.2f}\)</dt><dd[^>]*>about \${totals['pnl_usd']:.2f}</dd>", page)
    if is_sold:  # over its whole life, no sample is used
        assert json.loads(rig.cli("wallet", WALLET, "--json").stdout)["totals"]["margin_usd"] is None


def test_a_pool_sets_no_mark_once_the_market_has_traded_on_the_order_book(story, synced, monkeypatch):
    monkeypatch.setattr(carried, "FEWEST_ROWS", 1)
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 20)
    story.buy(START + 2 * HOUR, condition, YES, 10, 5, wallet=OTHER)
    buy_from_a_pool(story, condition, [START + 3 * HOUR, START + DAY])  # on the order book's last day, and later
    story.buy(START + 8 * DAY, story.market(START + 7 * DAY), YES, 10, 5, wallet=OTHER)
    without = synced(days=9)
    with_ledger = without.beside("ledger", ledger=True).run()
    assert Reader(with_ledger.folder).candles("1")["close"].tolist() == [0.2, 0.5, 0.9, 0.9]
    for reader in (Reader(without.folder), Reader(with_ledger.folder)):
        for end in (START + 4 * HOUR, START + DAY, None):
            assert reader.pnl(WALLET, end=end, basis="trades")["pnl_usd"].sum() == pytest.approx(30)
    assert with_ledger.table("snapshots").height
    after_a_snapshot = Reader(with_ledger.folder).pnl(start=START + 8 * DAY + HOUR).query("wallet == @WALLET")
    assert after_a_snapshot["pnl_usd"].tolist() == [0]


def test_a_result_over_the_limit_and_a_time_with_no_unit_are_refused(story, synced):
    story.buy(START + HOUR, story.market(), YES, 100, 20)
    rig = synced()
    with pytest.raises(PipelineError, match=r"more rows than fit.*the limit is"):
        Reader(rig.folder, max_bytes=100).pnl()
    assert "Write 3d" in rig.cli("top", "wallets", "--start", 3, expect=1).output


def test_an_open_connection_shows_a_deposit_once_it_is_booked(story, synced):
    condition = story.market()
    story.deposit(START + 60, 500)
    story.buy(START + HOUR, condition, YES, 100, 20)
    story.deposit(START + 2 * DAY, 70)
    story.sell(START + 2 * DAY + 60, condition, YES, 100, 30)
    rig = synced(days=1, wallets=[WALLET])
    connection, query = Reader(rig.folder).connect(), "SELECT kind, usd FROM payments ORDER BY timestamp"
    story.move_on(rig.world, START + 3 * DAY)
    rig.steps("order_filled", "cash_transfers")
    assert connection.sql(query).fetchall() == [("deposit", 500)]  # the sale's cash would pass for a payment
    rig.run()
    assert connection.sql(query).fetchall() == [("deposit", 500), ("deposit", 70)]


def test_the_next_run_makes_a_damaged_key_filter_again(story, synced):
    condition = story.market()
    for day in (0, 8):
        story.buy(START + day * DAY + HOUR, condition, YES, 100, 20)
    rig = synced(days=9)
    folders = ("keys/trades", "keys/wallet_flows", "keys/markets")
    sound = {path: path.read_bytes() for path in (min((rig.lake.state / name).iterdir()) for name in folders)}
    for path in sound:
        flip(path, 40)
    rig.run()
    assert [path.name for path, content in sound.items() if path.read_bytes() != content] == []


@pytest.mark.alike_cases
@pytest.mark.parametrize("days_later", [0, 2])
def test_a_transfer_after_a_trade_in_a_pool_is_no_gain(story, synced, days_later):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 60, wallet=OTHER)
    buy_from_a_pool(story, condition, [START + DAY])
    story.transfer(START + (1 + days_later) * DAY + HOUR, condition, YES, 100, OTHER, WALLET)
    reader = Reader(synced(ledger=True).folder)
    assert reader.pnl(WALLET)["pnl_usd"].tolist() == reader.pnl().query("wallet == @WALLET")["pnl_usd"].tolist() == [0]


def test_a_connection_from_before_any_activity_shows_no_trade_as_a_payment(serve, story):
    story.deposit(START + 60, 500)
    story.buy(START + HOUR, story.market(), YES, 100, 20)
    rig = serve(story.world(START + DAY), start=None, csv=False, focus_wallets=WALLET, scan=True)
    rig.steps("order_filled", "cash_transfers", "sponsored_rewards")
    connection = Reader(rig.folder).connect()
    rig.run()
    assert connection.sql("FROM payments").fetchall() == []
    assert Reader(rig.folder).payments()["usd"].tolist() == [500]


def test_a_wrong_setting_for_fetching_stops_no_question(story, synced):
    story.buy(START + HOUR, story.market(), YES, 100, 20)
    assert WALLET in synced().cli("top", "wallets", workers=0).stdout


def test_the_newest_sample_is_not_called_exact_because_the_one_before_it_was_the_same(story, synced):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 20)
    story.buy(START + DAY, condition, YES, 10, 3, wallet=OTHER)
    totals = json.loads(synced(wallets=[WALLET]).cli("wallet", WALLET, "--json").stdout)["totals"]
    assert (totals["pnl_usd"], totals["margin_usd"]) == (10, 10)
