"""A period's P&L is the same from a snapshot as from all history."""

import random
import shutil

import pandas as pd
import pytest

from poly_pipeline import Reader
from poly_pipeline.answers.planning import snapshots
from poly_pipeline.base.spans import DAY, parse_time
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline_tests.builders import V1_ERA, YES, iso, market, resolved, swap, world_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
START = parse_time("2026-06-20")


@pytest.fixture(autouse=True)
def for_few_rows_too(monkeypatch):
    monkeypatch.setattr(snapshots, "FEWEST_ROWS", 1)


def stored(rig):
    return sorted((rig.lake.state / "snapshots").glob("*"))


def assert_same_without_snapshots(rig, **period):
    found, ranked = Reader(rig.folder).pnl(**period), rig.cli("top", "wallets", "--start", period["start"]).stdout
    aside = shutil.move(rig.lake.state / "snapshots", rig.folder / "aside")
    pd.testing.assert_frame_equal(found, Reader(rig.folder).pnl(**period), atol=1e-7, obj=str(period))
    assert ranked == rig.cli("top", "wallets", "--start", period["start"]).stdout
    shutil.move(aside, rig.lake.state / "snapshots")
    return found


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow if n < 3 else pytest.mark.very_slow) for n in range(1, 9))]
)
def test_any_period_has_the_same_pnl_with_snapshots_and_without(serve, seed):
    settings, chance = [{"ledger": True}, {}, {"skip": "resolutions"}][seed % 3], random.Random(seed)
    rig = serve(made_up_world(seed, START, START + 44 * DAY, 250, markets=9, ledger=True), csv=False, **settings).run()
    rows = [len(pd.read_parquet(path, columns=["market_id"]).dropna()) for path in stored(rig)]
    assert len(rows) > 5
    assert rows[-1] < max(rows)  # markets that have ended are left behind
    for start in (START + 43 * DAY, *(START + chance.randrange(2 * DAY, 43 * DAY) for _ in range(2))):
        end = chance.choice([None, start + chance.randrange(1, 9 * DAY)])
        assert len(assert_same_without_snapshots(rig, start=start, end=end))


def test_a_period_reads_no_day_before_its_snapshot_and_a_late_row_or_a_damaged_snapshot_changes_nothing(serve):
    rig = serve(world_of([*swap(0, usd=20), *swap(1, usd=30), *swap(20 * DAY, usd=50), *swap(40 * DAY, usd=90)]))
    late, period = [rig.world.fills.pop(0) for _ in range(2)], {"start": V1_ERA + 39 * DAY}
    assert Reader(rig.run().folder).pnl(**period)["pnl_usd"].max() == pytest.approx(80)
    before, rig.world.fills[:0] = stored(rig), late
    rig.cli("verify", "--repair", "--start", V1_ERA, "--end", V1_ERA + DAY)
    assert Reader(rig.folder).pnl(**period)["pnl_usd"].max() == pytest.approx(120)
    assert not set(before) & set(stored(rig.run()))

    first_day = (flows := rig.stored(WALLET_FLOWS.name)).path(flows.parts()[0].name)
    for path in (first_day, stored(rig)[-1]):
        (content := bytearray(path.read_bytes()))[10] ^= 1
        path.write_bytes(content)
        assert Reader(rig.folder).pnl(**period)["pnl_usd"].max() == pytest.approx(120)


def test_a_market_that_gamma_reopens_comes_back_into_the_answer(serve):
    fills = [*swap(0, usd=20), *swap(20 * DAY, token=YES + 2), *swap(40 * DAY, token=YES + 2)]
    rig = serve(world_of(fills, [market(1, **resolved(at=V1_ERA + DAY)), market(2)]), skip="resolutions").run()
    assert set(Reader(rig.folder).pnl(start=V1_ERA + 21 * DAY)["market_id"]) == {"2"}
    rig.world.markets[0] |= resolved(at=V1_ERA + 30 * DAY) | {"updatedAt": iso(V1_ERA + 41 * DAY)}
    rig.steps("markets", markets="all")
    assert set(assert_same_without_snapshots(rig, start=V1_ERA + 21 * DAY)["market_id"]) == {"1", "2"}
