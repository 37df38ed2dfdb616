"""Questions that a partial folder, a late fact or a sum once got wrong."""

import csv
import io
import json
import warnings
from dataclasses import replace

import pandas as pd
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.answers.reports.wallet import TERMS
from poly_pipeline.base.spans import DAY, HOUR, midnight, to_datetime
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline_tests.builders import NO, V1_ERA, YES, T, iso, market, order, resolved, swap, world_of
from poly_pipeline_tests.harness import Rig
from poly_pipeline_tests.recorded import WALLETS, recorded_world

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OTHER, DAY_ONE = "0x" + "ef" * 20, midnight(V1_ERA)


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def sale(second, usd, shares=100, **options):
    """T sells to OTHER."""
    return [
        order(second, OTHER, "BUY", shares, usd, **options),
        order(second, T, "SELL", shares, usd, taker=None, **options),
    ]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with Sandbox(recorded_world(), chunks=ONE_CHUNK) as sandbox:
        yield Rig(sandbox, tmp_path_factory.mktemp("cases") / "full", {"csv": False}).run(
            start=sandbox.world.start, ledger=True
        )


def test_a_folder_that_began_later_refuses_pnl_and_gives_that_of_new_trades_under_another_name(serve):
    rig = serve(
        world_of([*swap(0, usd=20), *swap(2 * DAY, usd=50), *swap(3 * DAY, usd=90)]), start=DAY_ONE + 2 * DAY
    ).run()
    with pytest.raises(PipelineError, match=r'sync --start 2025-06-01.*basis="new_trades"'):
        Reader(rig.folder).pnl(T, market="1", start=DAY_ONE + 2 * DAY)
    new = Reader(rig.folder).pnl(T, basis="new_trades")
    assert (new["pnl_usd"][0], new["basis"][0], new.attrs["basis"]) == (40, "new_trades", "new_trades")
    ranked = rig.cli("top", "wallets", "--basis", "new_trades")
    assert (
        rows_of(ranked)[0]["new_trades_pnl_usd"],
        "bought earlier" in ranked.stderr,
    ) == ("40", True)
    assert "P&L of new trades" in rig.cli("wallet", T, "--basis", "new_trades").stdout
    assert "cannot know" in rig.cli("top", "wallets", expect=1).output
    assert "volume since" in rig.cli("market", "1").stdout
    whole = rig.run(start=DAY_ONE).cli("top", "wallets", "--start", DAY_ONE + 2 * DAY)
    assert (rows_of(whole)[0]["pnl_usd"], "counts order-book trades" in whole.stderr) == ("110", True)


def test_an_answer_knows_nothing_after_its_moment(serve):
    late = market(2, createdAt=iso(V1_ERA + 2 * DAY))
    world = world_of(
        [*swap(0), *swap(DAY, usd=80), *swap(3 * DAY, token=5)], [market(1, **resolved(at=V1_ERA + 2 * DAY)), late]
    )
    rig, cut = serve(world, markets="all"), V1_ERA + HOUR
    for reader in (Reader(rig.run(end=cut).folder), Reader(rig.beside("whole").run().folder, as_of=cut)):
        found = reader.pnl(T)
        assert (found["pnl_usd"][0], found["resolved"][0], found.attrs["as_of"]) == (
            0,
            False,
            to_datetime(cut).isoformat(),
        )
        assert reader.markets()[["market_id", "resolved", "closed"]].to_numpy().tolist() == [["1", False, False]]
        assert reader.markets()[["payout1", "winner", "price1"]].isna().all(axis=None)
        assert reader.connect().sql(
            "SELECT max(payout), (SELECT sum(taker_usd) FROM daily_volume) FROM tokens"
        ).fetchall() == [(None, 60)]
        assert reader.table("trades").collect().height == 2
        with pytest.raises(PipelineError, match="outside this folder"):
            reader.pnl(start=V1_ERA + DAY)
    said = rig.cli("market", "1").stdout
    assert ("to 11:00 UTC" in said, "resolved" in said) == (True, False)


def test_a_window_may_begin_and_end_at_any_second(serve):
    reader = Reader(
        serve(world_of([*swap(0, usd=20), *swap(HOUR + 5, usd=50), *swap(HOUR + 20, usd=70), *swap(3 * HOUR)]))
        .run()
        .folder
    )
    window = {"start": V1_ERA + HOUR, "end": V1_ERA + HOUR + 10}
    assert reader.volume(**window)["taker_usd"].to_list() == [50]
    assert reader.pnl(T, **window)["pnl_usd"].to_list() == [30]
    assert reader.candles(1, **window)["close"].to_list() == [0.5]
    assert reader.candles(1, interval="10s", start=V1_ERA + HOUR)["close"].to_list() == [0.5, 0.7, 0.6]


def test_the_last_price_before_the_start_is_carried_in(serve):
    event = {"events": [{"id": "7", "slug": "cup"}]}
    rig = serve(world_of([*swap(0), *swap(2 * DAY, usd=40, token=YES + 2)], [market(1, **event), market(2, **event)]))
    prices = Reader(rig.run().folder).prices(event="cup", interval="1d", fill=True, start=DAY_ONE + 2 * DAY)
    assert prices.to_numpy().tolist() == [[0.6, 0.4]]
    with pytest.raises(PipelineError, match="last price before the start"):
        Reader(rig.beside("late").run(start=DAY_ONE + DAY).folder).prices(event="cup", fill=True, start=DAY_ONE + DAY)


def test_the_entry_price_is_the_running_average_and_a_rows_columns_add_up(serve, recorded):
    rig = serve(world_of([*swap(0, usd=20), *sale(10, 50), *swap(20, usd=80)])).run()
    assert rows_of(rig.cli("wallet", T, "--csv"))[0]["entry_price"] == "0.8"
    for wallet in WALLETS[:3]:
        listed = pd.read_csv(io.StringIO(recorded.cli("wallet", wallet, "--csv", "--start", "2026-04-21T09:30").stdout))
        total = sum(sign * listed[name] for name, sign in TERMS.items())
        assert (total - listed["pnl_usd"]).abs().max() < 1e-5
        assert listed["settled_usd"].abs().sum() > 0


@pytest.mark.usefixtures("recwarn")  # The search for the last row runs past the folder's end.
def test_price_at_is_the_next_takers_on_the_same_side_or_nothing(serve):
    fills = [*swap(0, usd=20), *sale(40, 25), *swap(50, usd=30, token=NO), *swap(60, usd=35), *swap(5 * HOUR, usd=90)]
    reader = Reader(serve(world_of(fills)).run().folder)
    rows = reader.trades(wallet=T).set_index(pd.Index(list("abcde")))
    assert reader.price_at(rows, delay=30, within="1h").fillna(-1).to_dict() == {
        "a": 0.35,
        "b": -1,
        "c": -1,
        "d": -1,
        "e": -1,
    }
    assert reader.price_at(rows, delay="2m", within="6h")["a"] == 0.9
    with pytest.raises(PipelineError, match="lack `token_id`"):
        reader.price_at(rows.drop(columns="token_id"))


def test_open_interest_has_a_row_for_every_day_and_an_events_is_given_only_as_the_events(recorded):
    by_day = dict(recorded.sql("SELECT date, sum(usd) FROM open_interest GROUP BY 1"))
    changes = recorded.table("collateral_changes")
    for day, locked in by_day.items():
        assert locked == pytest.approx(changes.filter(changes["date"] <= day)["usd"].sum())
    with pytest.raises(PipelineError, match="event='event-80101'"):
        Reader(recorded.folder).open_interest("800091")
    assert "open interest of its event" in recorded.cli("market", "800091").stdout


def test_one_market_of_a_neg_risk_event_has_the_full_folders_figures_or_refuses(recorded):
    conversions = Reader(recorded.folder).activity().query("kind == 'conversion' and cash_usd > 0")
    market_id = conversions["market_id"].dropna().iloc[0]
    ours, theirs = (
        Reader(recorded.beside("one").run(focus_markets=market_id, ledger=True).folder),
        Reader(recorded.folder),
    )
    found = ours.pnl(market=market_id)
    pd.testing.assert_frame_equal(found, Reader(recorded.folder, as_of=found.attrs["as_of"]).pnl(market=market_id))
    event = theirs.markets(market_id)["event_slug"][0]
    for call in (ours.open_interest, ours.volume):
        with pytest.raises(PipelineError, match=f"sync --event {event}"):
            call(event=event)
    assert ours.connect().sql("SELECT bool_or(complete) FROM open_interest").fetchall() == [(False,)]


def test_a_focus_fetches_its_pool_trades_without_the_ledger_and_another_folder_says_that_it_lacks_them(recorded, serve):
    market_id = recorded.table("pool_trades")["market_id"].drop_nulls()[0]
    ours = Reader(recorded.beside("pools").run(focus_markets=market_id).folder).volume(market_id)
    pd.testing.assert_frame_equal(ours, Reader(recorded.folder).volume(market_id))
    old = serve(
        world_of([replace(fill, second=1_672_531_200) for fill in swap(0)], [market(1, createdAt="2023-01-01")])
    ).run()
    with pytest.warns(UserWarning, match="pools, which this folder leaves out"):
        Reader(old.folder).volume()


def test_a_game_comes_with_its_child_events_and_each_price_names_its_outcome(serve):
    game, child = {"id": "7", "slug": "a-b"}, {"id": "8", "slug": "a-b-more-markets", "parentEventId": 7}
    spread = {"groupItemTitle": "Spread -1.5", "events": [game]}
    markets = [
        market(1, outcomes='["A", "B"]', **spread),
        market(2, outcomes='["B", "A"]', **spread),
        market(3, outcomes='["Over", "Under"]', groupItemTitle="O/U 2.5", events=[child]),
    ]
    rig = serve(world_of([fill for n in range(3) for fill in swap(n, token=YES + 2 * n)], markets))
    for each in (rig.run(), rig.beside("game").run(focus_events="a-b")):
        assert list(Reader(each.folder).prices(event="a-b")) == ["Spread -1.5: A", "Spread -1.5: B", "O/U 2.5: Over"]
        assert sorted(row["price_of"] for row in rows_of(each.cli("event", "a-b"))) == ["A", "B", "Over"]


def test_a_market_names_its_winner_its_dispute_and_its_series(serve):
    five = {"outcomes": json.dumps(list("ABCDE")), "clobTokenIds": json.dumps([str(YES), *"2345"])}
    history = {"umaResolutionStatuses": '["proposed", "disputed", "proposed"]'}
    series = {"events": [{"id": "9", "seriesSlug": "btc-5m"}], "eventStartTime": iso(V1_ERA + 300)}
    rig = serve(
        world_of(
            [*swap(0), *swap(1, token=YES + 2)],
            [market(1, **five, **history, **resolved(list("00001"))), market(2, **series)],
        )
    ).run()
    assert "resolved: E won, after a dispute" in rig.cli("market", "1").stdout
    reader = Reader(rig.folder)
    assert reader.markets("1")[["winner", "disputed", "was_disputed"]].iloc[0].to_list() == ["E", False, True]
    assert reader.markets(series="BTC-5m")[["market_id", "starts_at"]].iloc[0].to_list() == [
        "2",
        to_datetime(V1_ERA + 300),
    ]
    assert reader.trades(series="btc-5m")["market_id"].to_list() == ["2", "2"]


def test_a_table_that_trails_by_seconds_and_a_focus_bring_no_note(serve):
    rig = serve(world_of([*swap(0), *swap(100)]), start=None, focus_wallets=T, ledger=False, scan=True)
    rig.run(end=V1_ERA + 90).fetch(end=V1_ERA + 92)
    with warnings.catch_warnings(action="error"):
        assert [note["kind"] for note in Reader(rig.folder).trades(wallet=T).attrs["notes"]] == []
        Reader(rig.folder).connect()
    assert not rig.cli("sql", "FROM trades").stderr
    assert "fee_refunds" not in rig.cli("sync").stdout + rig.cli("status").stdout
