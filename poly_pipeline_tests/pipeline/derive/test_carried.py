"""Whatever comes late, the carried tables end as one run would make them, and no answer uses an old day meanwhile."""

import random
import shutil

import pandas as pd
import polars as pl
import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR, parse_time
from poly_pipeline.model.carried_tables import CARRIED
from poly_pipeline.pipeline.derive import carried
from poly_pipeline.pipeline.quality.carried_checks import days_are_current, days_equal_flows
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline.store.table import Transaction
from poly_pipeline_tests.answers.test_screener import assert_equals_plain
from poly_pipeline_tests.builders import V1_ERA, YES, T, iso, market, resolved, swap, world_of
from poly_pipeline_tests.harness import fingerprint
from poly_pipeline_tests.pipeline.derive.stopping import stopped_at_each_call
from poly_pipeline_tests.pipeline.ingest.test_disturbed import flip

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
START = parse_time("2026-06-25T05:00")
BEFORE_THE_DAYS = ("markets", "missing_markets", "resolutions", "trades", "daily_close", "wallet_flows")


@pytest.fixture(autouse=True)
def snapshots_of_few_rows_too(monkeypatch):
    monkeypatch.setattr(carried, "FEWEST_ROWS", 1)


def carried_rows(rig):
    return {table.name: rig.table(table.name).sort(pl.all()).rows() for table in CARRIED}


def assert_heals(rig, start, **settings):
    """The answers are right at once, and the next run leaves what a first run would."""
    fresh = rig.beside(f"fresh {random.random()}").run(**settings)
    for call in ("wallets", "pnl"):
        ours, theirs = (getattr(Reader(each.folder), call)(start=start) for each in (rig, fresh))
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-7, obj=call)
    assert carried_rows(rig) != carried_rows(fresh)
    assert carried_rows(rig.run(**settings)) == carried_rows(fresh)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow if n < 3 else pytest.mark.very_slow) for n in range(1, 12))]
)
def test_updates_with_late_resolutions_leave_what_one_run_leaves(serve, seed):
    chance, end = random.Random(seed), START + 12 * DAY
    world = made_up_world(seed, START, end, 200, markets=9, ledger=True)
    rig = serve(world, csv=False, ledger=seed % 3 != 1)
    for cut in sorted(chance.sample(range(START + DAY, end), 2)):
        # Until the chain's resolutions come, Gamma's word stands.
        rig.run(end=cut, skip="profiles,resolutions" if chance.random() < 0.6 else "profiles")
    assert carried_rows(rig.run()) == carried_rows(rig.beside("at once").run())
    assert rig.table("snapshots").height
    assert_equals_plain(Reader(rig.folder), end - 3 * DAY, end - HOUR, None)


def test_a_late_row_remakes_its_day_and_the_later_ones_alone(serve):
    rig = serve(world_of([*swap(0, usd=20), *swap(9 * DAY, usd=30), *swap(9 * DAY + 5), *swap(20 * DAY, usd=90)]))
    late = [rig.world.fills.pop(2) for _ in range(2)]
    first_day = min(rig.run().folder.glob("lake/wallet_days/*/*"))
    before, rig.world.fills[2:2] = fingerprint(rig.folder)[first_day], late
    rig.cli("verify", "--repair", "--start", V1_ERA + 9 * DAY, "--end", V1_ERA + 10 * DAY, skip="wallet_days")
    assert "is out of date" in days_are_current(rig.new_run()).message
    with pytest.warns(UserWarning, match="wallet_days is out of date"):
        Reader(rig.folder).table("wallet_days")
    assert_heals(rig, V1_ERA + 19 * DAY)
    assert fingerprint(rig.folder)[first_day] == before
    assert days_are_current(rig.new_run()).passed


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("at_first", "later"),
    [
        ({}, resolved(at=V1_ERA + 2 * DAY)),
        (resolved(at=V1_ERA + 2 * DAY), resolved(at=V1_ERA + 15 * DAY)),
        (resolved(at=V1_ERA + 2 * DAY), resolved(("0", "1"), V1_ERA + 2 * DAY)),
        ({}, {"positionIds": ["77", "78"], "version": "v2"}),
    ],
    ids=["a late payout", "a market that reopens", "another result", "more tokens"],
)
def test_a_change_on_gamma_remakes_the_days_that_it_touches(serve, at_first, later):
    fills = [*swap(0, usd=20), *swap(10 * DAY, token=YES + 2), *swap(20 * DAY, token=YES + 2)]
    rig = serve(world_of(fills, [market(1, **at_first), market(2, (YES + 2, YES + 3))]), markets="all").run()
    rig.world.markets[0] |= later | {"updatedAt": iso(V1_ERA + 21 * DAY)}
    with rig.stored("markets").transaction():
        shutil.rmtree(rig.folder / "lake" / "markets")
    (rig.lake.state / "walks.json").unlink()
    rig.steps(*BEFORE_THE_DAYS)
    assert_heals(rig, parse_time("2025-06-02"))


def test_a_resolution_on_the_chain_moves_a_payout_that_gamma_gave_earlier(serve):
    world = made_up_world(1, START, START + 8 * DAY, 120, markets=6, ledger=True)
    ended = min((each for each in world.markets if each.get("closedTime")), key=lambda each: each["closedTime"])
    on_chain = int(pd.Timestamp(ended["closedTime"]).timestamp())
    ended["closedTime"] = iso(on_chain - 2 * DAY)
    rig = serve(world, csv=False).run(end=on_chain - HOUR)
    assert "provisional payout" in rig.table("daily_marks")["mark_source"]
    then = Reader(rig.folder).wallets()
    rig.steps("order_filled", "fee_refunds", "combos", *BEFORE_THE_DAYS)
    assert_heals(rig, parse_time("2026-06-26"))
    assert "provisional payout" not in rig.table("daily_marks")["mark_source"]
    pd.testing.assert_frame_equal(Reader(rig.folder, as_of=then.attrs["as_of"]).wallets(), then)


@pytest.fixture
def three_weeks(serve_synced):
    return serve_synced(world_of([*swap(0, usd=20), *swap(10 * DAY, usd=50), *swap(20 * DAY, usd=90)]))


def test_a_period_reads_no_day_before_its_snapshot_and_passes_over_a_damaged_one(three_weeks):
    rig = three_weeks
    sound, flows = carried_rows(rig), min(rig.folder.glob("lake/wallet_flows/*/*"))
    for path in (flows, max(rig.folder.glob("lake/snapshots/*/*"))):
        flip(path, 10)
        for call in ("wallets", "pnl"):
            found = getattr(Reader(rig.folder), call)(start=V1_ERA + 20 * DAY - 60).set_index("wallet")
            assert found["pnl_usd"][T] == pytest.approx(80)
    flip(flows, 10)
    assert carried_rows(rig.run()) == sound


def test_a_lost_record_rewrites_no_day_and_a_lost_day_is_made_again(three_weeks):
    rig = three_weeks
    days, sound = rig.folder / "lake" / "wallet_days", carried_rows(rig)
    before = fingerprint(days)
    (rig.lake.state / "wallet_days.settled.json").unlink()
    assert fingerprint(rig.run().folder / "lake" / "wallet_days") == before
    sorted(before)[1].unlink()
    assert Reader(rig.folder).wallets()["pnl_usd"].max() == pytest.approx(110)
    assert carried_rows(rig.run()) == sound


def test_a_run_that_is_stopped_at_any_write_is_healed_by_the_next(serve):
    rig = serve(world_of([*swap(0, usd=20), *swap(DAY, usd=50), *swap(2 * DAY, usd=90)])).run(end=V1_ERA + DAY + 60)
    whole = rig.beside("whole").run()
    rig.steps("order_filled", "fee_refunds", "combos", *BEFORE_THE_DAYS)
    writes = 0
    for stopped in stopped_at_each_call(rig, carried.update_carried_tables, Transaction, "replace"):
        writes += 1
        pd.testing.assert_frame_equal(Reader(stopped.folder).wallets(), Reader(whole.folder).wallets())
        carried.update_carried_tables(stopped.lake)
        assert carried_rows(stopped) == carried_rows(whole)
    assert writes > 3


def test_the_check_finds_a_day_that_lacks_volume(three_weeks):
    rig = three_weeks
    rig.rewrite("wallet_days", lambda rows: rows.with_columns(pl.col("volume_usd") - 1), index=1)
    assert (
        "On 2025-06-11 its volume differs from that of wallet_flows by -$2.00"
        in days_equal_flows(rig.new_run()).message
    )


def test_a_folder_of_wallets_has_their_days(serve):
    world = made_up_world(3, START, START + 3 * DAY, 80, markets=3, ledger=True)
    rig = serve(world, start=None, focus_wallets=world.fills[0].maker).run(end=START + DAY).run()
    curve = rig.table("wallet_days")
    assert curve["wallet"].unique().to_list() == [world.fills[0].maker]
    assert curve["pnl_usd"].sum() == pytest.approx(Reader(rig.folder).pnl()["pnl_usd"].sum(), abs=1e-5)
    assert (days_are_current(rig.new_run()).passed, days_equal_flows(rig.new_run()).passed) == (True, True)
