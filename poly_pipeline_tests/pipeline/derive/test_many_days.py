"""What makes a long history cheap must not change a row, or hide a change to an old day."""

import shutil

import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.model.catalog import DERIVED
from poly_pipeline.pipeline.derive import update
from poly_pipeline.pipeline.derive.building import Builder
from poly_pipeline.store import listing, parts
from poly_pipeline.store.coverage.layout import Layout
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, YES, M, T, market, order, resolved, swap, world_of


def days(count, first=0):
    return [fill for day in range(first, first + count) for fill in swap(day * DAY)]


def notes(rig):
    return {each.name: [(part.span, dict(part.notes)) for part in rig.stored(each.name).parts()] for each in DERIVED}


def test_files_that_are_made_together_equal_those_made_alone_with_their_notes(serve, monkeypatch):
    # No transfer backs these fills, so each day has a fault. One has an unknown token as well.
    orders = [*days(2), *swap(2 * DAY, token=YES + 100), *days(2, first=4)]
    rig, together, calls = serve(world_of(orders), ledger=True, workers=1), Builder.build_together, []
    monkeypatch.setattr(Builder, "build_together", lambda *given: calls.append(given) or together(*given))
    rig.run()
    assert len(calls) > 4
    assert [each.get("unlabelled") for _, each in notes(rig)["trades"]] == [None, None, 2, None, None]
    assert all("faults" in each for _, each in notes(rig)["activity"])

    calls.clear()
    monkeypatch.setattr(parts, "GROUP_FILES", 1)
    alone = rig.beside("alone").run()
    assert calls == []
    rig.assert_same_as(alone)
    assert notes(rig) == notes(alone)


def test_an_update_compares_only_the_newest_files_with_their_inputs(serve, monkeypatch):
    rig, describe, described = serve(world_of(days(9))).run(end=V1_ERA + 7 * DAY + HOUR), Layout._describe, []

    def counting(layout, extent):
        described.extend([extent.start] * (layout.recipe.name in ("trades", "wallet_flows")))
        return describe(layout, extent)

    monkeypatch.setattr(Layout, "_describe", counting)
    assert len(Reader(rig.run().folder).trades()) == 18
    assert min(described) > V1_ERA + 6 * DAY


@pytest.mark.parametrize("table", ["trades", "wallet_flows"])
def test_an_old_file_that_is_deleted_is_noticed_and_made_again(serve, table):
    rig = serve(world_of(days(4))).run()
    before, stored = rig.contents(), rig.stored(table)
    stored.path(stored.parts()[1].name).unlink()
    with pytest.warns(UserWarning, match="wallet_flows is out of date"):
        Reader(rig.folder).positions()
    assert rig.run().contents() == before


def test_an_old_file_that_is_deleted_during_an_update_is_made_again_by_the_next(serve, monkeypatch):
    rig, build = serve(world_of(days(5))).run(end=V1_ERA + 3 * DAY + HOUR), update._Update.apply
    stored = rig.stored("trades")
    doomed = stored.path(stored.parts()[1].name)

    def deleting(update):
        doomed.unlink()
        build(update)

    with monkeypatch.context() as patched:
        patched.setattr(update._Update, "apply", deleting)
        patched.setattr(listing, "LOOK_EVERY", 0)
        rig.steps("order_filled", "trades")
    rig.run().assert_same_as(rig.beside("fresh").run())


def test_a_repair_that_adds_a_row_to_an_old_days_last_second_reaches_every_table(serve):
    rig = serve(world_of([*days(2), order(DAY, T, shares=7), *days(2, first=2)]))
    lacking = rig.world.fills.pop(4)
    rig.run().world.fills.insert(4, lacking)
    rig.cli("verify", "--repair", "--start", V1_ERA + DAY, "--end", V1_ERA + 2 * DAY)
    rig.run().assert_same_as(rig.beside("fresh").run())


def test_an_old_days_label_that_has_turned_up_is_warned_of_until_it_is_in(serve):
    rig = serve(world_of([*swap(0, token=YES + 2), *days(3, first=1)])).run()
    rig.world.markets.append(market(2))
    rig.steps("markets")
    with pytest.warns(UserWarning, match="trades is out of date"):
        Reader(rig.folder).trades()
    assert rig.run().table("wallet_flows").sort("date")["market_id"].to_list() == ["2"] * 2 + ["1"] * 6


def test_a_replaced_part_that_comes_back_from_a_backup_is_set_aside(serve, tmp_path, caplog):
    rig = serve(world_of(days(3, first=(V2_ERA - V1_ERA) // DAY)), source="goldsky").run()
    stored = rig.stored("order_filled")
    old = stored.path(stored.parts()[1].name)
    shutil.copy(old, tmp_path / "backup")
    before = rig.run(source="sqd").contents()
    shutil.copy(tmp_path / "backup", old)
    assert "overlaps" in rig.cli("sql", "FROM order_filled", expect=1).output
    assert rig.run(source="sqd").contents() == before
    assert "holds time that another part holds" in caplog.text


def test_a_window_that_runs_on_past_old_data_is_partial(serve):
    rig = serve(world_of(days(2))).run()
    with pytest.warns(UserWarning, match="The folder ends at 2025-06-02"):
        Reader(rig.folder).trades(start=V1_ERA, end=V1_ERA + 30 * DAY)


def test_markets_are_partial_until_a_lost_file_of_them_is_fetched_again(serve):
    rig = serve(world_of(days(1), [market(1), market(20_000)])).run()
    stored = rig.stored("markets")
    stored.path(stored.parts()[1].name).unlink()
    rig.steps("missing_markets")
    with pytest.warns(UserWarning, match="some markets are missing"):
        assert len(Reader(rig.folder).markets()) == 1
    assert len(Reader(rig.run().folder).markets()) == 2


def test_a_period_leaves_out_what_had_paid_out_before_it_unless_that_moved(serve):
    ended = [market(number, **resolved(at=V1_ERA + DAY)) for number in (1, 2)]
    orders = [*swap(0), *swap(1, token=YES + 2), *swap(2, token=YES + 4), *swap(3 * DAY, 10, 9, token=YES + 2)]
    rig = serve(world_of(orders, [*ended, market(3)])).run()
    rows = Reader(rig.folder).pnl(start=V1_ERA + 2 * DAY)[["wallet", "market_id"]].to_numpy().tolist()
    assert rows == [[M, "2"], [M, "3"], [T, "2"], [T, "3"]]
