"""A folder is confirmed only as far as it was compared, whatever the index, Gamma and the node do."""

import json
import threading
from itertools import count

import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR, parse_time
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.events.contracts import USDC
from poly_pipeline.pipeline.follow.loop import Follower
from poly_pipeline.pipeline.ingest import balance_proof, volume_proof
from poly_pipeline.sandbox.sqd import CHUNKS
from poly_pipeline.sandbox.wire import as_json
from poly_pipeline.sources.data_api import LONGEST_LAG
from poly_pipeline_tests.pipeline.ingest.test_guided import down, rests_on
from poly_pipeline_tests.story import BANK, EVENT, OTHER, START, WALLET, YES, Story, millionths

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NOW = START + 4 * DAY
EVENT_NAMES = [event.name for event in EVENTS]
# In its status, the index says that it lags, says that it does not, or says nothing.
WHATEVER_IT_ADMITS = pytest.mark.parametrize("admits_lag", [True, False, None])


def shares_held(rig):
    return sorted(shares for (shares,) in rig.sql("SELECT shares FROM balances"))


def lagging(serve, story, admits_lag=False, **focus):
    """A rig whose index and Gamma are three hours behind."""
    rig = serve(story.world(NOW, gamma_lag=3 * HOUR), CHUNKS, start=None, csv=False, **focus)
    rig.sandbox.data_api.lag, rig.sandbox.data_api.admits_lag = 3 * HOUR, admits_lag
    return rig


def catch_up(rig, story, until):
    story.move_on(rig.world, until)
    rig.sandbox.data_api.lag = 0
    rig.sandbox.requests.clear()


@pytest.fixture
def story():
    """An old purchase. Two hours before NOW, a deposit that is all bet on another market."""
    story = Story()
    story.old, story.new = story.market(), story.market()
    story.deposit(START + HOUR, 40)
    story.buy(START + 2 * HOUR, story.old, YES, 100, 40)
    story.deposit(NOW - 2 * HOUR, 60)
    story.buy(NOW - 2 * HOUR + 600, story.new, YES, 70, 60)
    return story


@pytest.mark.alike_cases
@WHATEVER_IT_ADMITS
@pytest.mark.parametrize("focus", [{"focus_events": EVENT}, {"focus_wallets": WALLET}], ids=["event", "wallet"])
def test_what_a_lagging_index_hid_is_there_after_the_next_sync(serve, story, admits_lag, focus):
    rig = lagging(serve, story, admits_lag, **focus).run()
    assert rig.table("order_filled").height == (2 if admits_lag is False else 4)
    catch_up(rig, story, NOW + 900)
    assert (rig.run().table("order_filled").height, rests_on(rig)) == (4, "confirmed")
    assert len(rig.asked("sqd")) < 40
    if "focus_wallets" in focus:
        assert (Reader(rig.folder).statement()["deposits_usd"][0], shares_held(rig)) == (100, [70, 100])


def test_following_asks_again_each_minute_until_the_index_can_no_longer_be_behind(serve, story):
    rig = lagging(serve, story, focus_wallets=WALLET)
    with rig.applied():
        follower = Follower(rig.new_run(stuck_after=10**9).settings)

    def listings_after_moving_to(second):
        story.move_on(rig.world, second)
        rig.sandbox.requests.clear()
        follower.update()
        assert not follower.trouble
        return len(rig.asked("data_api", "/v2/activity/combos"))

    assert [listings_after_moving_to(NOW + seconds) for seconds in (0, 60, 62, 120)] == [1, 1, 0, 1]
    assert len(rig.asked("sqd")) + len(rig.asked("data_api")) + len(rig.asked("rpc")) < 40
    rig.sandbox.data_api.lag = 0
    listings_after_moving_to(NOW + 180)
    assert shares_held(rig) == [70, 100]
    story.move_on(rig.world, later := NOW + LONGEST_LAG)
    rig.run(scan=True, start=NOW, end=later)
    assert listings_after_moving_to(later + 60) == 0


def test_a_gift_that_the_positions_list_only_later_is_found(serve):
    story = Story()
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 50, 20, wallet=OTHER)
    story.transfer(NOW - 2 * HOUR, condition, YES, 7, OTHER, WALLET)
    rig = lagging(serve, story, focus_wallets=WALLET).run()
    catch_up(rig, story, NOW + 900)
    assert (shares_held(rig.run()), rests_on(rig)) == ([7], "confirmed")


def test_a_volume_that_changes_is_compared_again_though_the_index_never_lists_the_trade(serve, story):
    rig = lagging(serve, story, focus_events=EVENT).run()
    catch_up(rig, story, NOW + 900)
    rig.sandbox.data_api.distort = lambda rows: rows[:2]
    assert rig.run().table("order_filled").height == 4


def test_a_new_volume_costs_no_old_part_and_one_that_is_ahead_of_the_folder_no_scan(serve, story, monkeypatch):
    story.buy(NOW + 902, story.old, YES, 5, 2)
    rig = serve(story.world(NOW), CHUNKS, start=None, csv=False, focus_events=EVENT).run()
    catch_up(rig, story, NOW + 900)
    rig.world.markets = story.markets(NOW + 902)
    summed, resting_shares = [], volume_proof._resting_shares
    monkeypatch.setattr(
        volume_proof, "_resting_shares", lambda rows: summed.append(rows.collect()) or resting_shares(rows)
    )
    assert (rests_on(rig.run()), len(rig.asked("sqd")) < 40) == ("confirmed", True)
    assert [rows.height for rows in summed if rows.height] == [2]


def test_a_market_with_no_volume_and_no_listed_trade_is_scanned(serve, story):
    rig = serve(story.world(NOW), start=None, focus_markets="1")
    del rig.world.markets[0]["volume"]
    rig.sandbox.data_api.inactive = {story.old.id}
    assert (rig.run().table("order_filled").height, rests_on(rig)) == (2, "scanned")


def test_a_proof_does_not_confirm_a_wallet_that_joined_while_it_waited(serve, story):
    story.transfer(START + DAY, story.old, 1, 30, OTHER, BANK)
    rig, others = serve(story.world(NOW), CHUNKS, start=None, csv=False, focus_wallets=WALLET), []
    healthy, is_held_up = rig.sandbox.intercept, threading.Lock()

    def let_another_run_store_its_rows(request, answer):
        is_last_balance = request.service == "rpc" and USDC.address in json.dumps(request.body)
        if is_last_balance and is_held_up.acquire(blocking=False):
            with pytest.MonkeyPatch.context() as killed:
                for module in ("steps", "ingest.other_events"):
                    killed.setattr(f"poly_pipeline.pipeline.{module}.confirm_skipped_time", lambda *_: None)
                rig.steps_of(others.pop())
        return healthy(request, answer)

    others.append(rig.new_run(*EVENT_NAMES, focus_wallets=BANK))
    rig.sandbox.intercept = let_another_run_store_its_rows
    rig.steps(*EVENT_NAMES)
    assert (others, rests_on(rig)) == ([], "not confirmed")
    assert (rests_on(rig.run()), shares_held(rig)) == ("confirmed", [30, 70, 100])


def test_a_proof_does_not_confirm_a_part_that_was_replaced_while_it_waited(serve, story, monkeypatch):
    rig, mend = (
        serve(story.world(NOW), CHUNKS, start=None, csv=False, focus_wallets=WALLET),
        balance_proof._fetch_missing_transfers,
    )

    def mend_and_then_lose_a_row(run, stretch, table, also):
        found = mend(run, stretch, table, also)
        with rig.stored("transfers").transaction() as transfers:
            part = next(part for part in transfers.parts() if part.rows)
            transfers.write(part._replace(lineage="another"), transfers.rows_of(part))
        return found

    monkeypatch.setattr(balance_proof, "_fetch_missing_transfers", mend_and_then_lose_a_row)
    assert rests_on(rig.run()) == "not confirmed"


def test_a_table_that_a_kill_left_without_a_found_transaction_gains_it(serve, story):
    rig = serve(story.world(NOW), CHUNKS, start=None, csv=False, focus_wallets=WALLET)
    rig.sandbox.data_api.distort = lambda rows: [row for row in rows if row["timestamp"] != START + 2 * HOUR]
    healthy, rig.sandbox.intercept = rig.sandbox.intercept, down("rpc")
    rig.run()
    rig.steps("transfers", "cash_transfers", scan=True, start=START + HOUR + 1800, end=START + 3 * HOUR)
    rig.sandbox.intercept = healthy
    assert (rig.run().table("order_filled").height, rests_on(rig)) == (4, "confirmed")


@pytest.mark.alike_cases
@pytest.mark.parametrize("state_from", ["2024-01-01", "2026-10-01T12:00"])
def test_a_node_whose_state_begins_late_still_shows_a_later_gift(serve, story, state_from):
    story.buy(START + 4 * HOUR, story.old, YES, 7, 3, wallet=OTHER)
    story.transfer(START + 13 * HOUR, story.old, YES, 7, OTHER, WALLET)
    rig = serve(story.world(NOW), CHUNKS, start=None, csv=False, focus_wallets=WALLET)
    rig.sandbox.rpc.first_state = rig.world.block_at(parse_time(state_from))
    assert (shares_held(rig.run()), rests_on(rig)) == ([70, 107], "confirmed")

    rig.sandbox.rpc.first_state = rig.world.block_at(START + DAY)
    why = rig.beside("too late").run(retry_for=60).status()["rests_on"]["why"]
    assert "Unknown state" in why
    assert "archive node" in why


def test_a_node_that_answers_nothing_for_a_balance_confirms_nothing(serve):
    story = Story()
    story.deposit(START + HOUR, 40)
    rig = serve(story.world(NOW), CHUNKS, start=None, csv=False, focus_wallets=WALLET)
    rig.sandbox.data_api.distort, rig.sandbox.rpc._balances = lambda rows: [], lambda *_: "0x"
    assert "not the balances" in rig.run().status()["rests_on"]["why"]


def test_tips_that_cancel_out_are_asked_for_by_name(serve, story):
    for second, parties in ((START + DAY, (BANK, WALLET)), (START + DAY + HOUR, (WALLET, BANK))):
        with story.at(second) as tip:
            tip.pay(*parties, millionths(5))
    rig = serve(story.world(NOW), CHUNKS, start=None, csv=False, focus_wallets=WALLET)
    rig.sandbox.data_api.tips = {
        log.transaction_hash for log in rig.world.logs if START + DAY <= log.second < NOW - DAY
    }
    assert Reader(rig.run().folder).payments()["usd"].to_list() == [40, 5, -5, 60]


@pytest.mark.parametrize("page", ["empty", "the same"])
def test_an_index_whose_pages_never_end_is_given_up_for_a_scan(serve, story, page):
    rig, cursors = serve(story.world(NOW), start=None, csv=False, focus_wallets=WALLET), count()
    healthy = rig.sandbox.intercept
    row = {"timestamp": START, "type": "TRADE", "token_id": "1", "price": 0.5, "current_size": 1}

    def endless(request, answer):
        if request.service != "data_api" or request.route == "/v2/status":
            return healthy(request, answer)
        paging = {"has_more": True, "next_cursor": str(next(cursors))}
        return as_json({"data": [] if page == "empty" else [row], "pagination": paging})

    rig.sandbox.intercept = endless
    assert (rig.run().table("order_filled").height, rests_on(rig)) == (4, "scanned")
    assert len(rig.asked("data_api")) < 40


def test_a_listing_of_gamma_that_never_ends_fails(serve, story):
    rig, cursors = serve(story.world(NOW), start=NOW - HOUR), count()
    healthy = rig.sandbox.intercept
    rig.sandbox.intercept = lambda request, answer: (
        as_json({"markets": [], "next_cursor": str(next(cursors))})
        if request.service == "gamma"
        else healthy(request, answer)
    )
    assert "do not end" in rig.cli("sync", expect=1).output
    assert len(rig.asked("gamma")) < 200
