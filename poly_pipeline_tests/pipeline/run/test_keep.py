import click
import pytest

from poly_pipeline import PipelineError
from poly_pipeline.answers.reader import Reader
from poly_pipeline.base.spans import DAY, HOUR, midnight
from poly_pipeline.cli.dry_run import confirm_large_changes
from poly_pipeline.model.carried_tables import CARRIED
from poly_pipeline.model.events.contracts import CTF
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.store import files
from poly_pipeline_tests.builders import V1_ERA, M, T, csv_text, logged, some_hash, swap, world_of, write
from poly_pipeline_tests.harness import as_rows, fingerprint

FIRST_DAY = midnight(V1_ERA)


def trading_on(*days):
    fills = [fill for day in days for hour in (0, 1) for fill in swap(day * DAY + hour * HOUR)]
    resolution = logged(fills[0], RESOLVED.logs[0], CTF, some_hash("condition 9"), M, some_hash("question"), 2, [1, 0])
    return world_of(fills, logs=[resolution])


def from_day(rig, day):
    return [fill for fill in rig.world.fills if fill.second >= FIRST_DAY + day * DAY]


def test_old_days_leave_every_table_and_file_and_are_not_fetched_again(serve):
    rig = serve(trading_on(0, 1, 2, 3, 4)).run()
    asked = len(rig.asked("sqd"))
    rig.run(keep="2d").assert_holds(from_day(rig, 2))
    assert not [each for each in rig.asked("sqd")[asked:] if (each.body or {}).get("logs")]
    assert not rig.lake.backups.exists()
    assert len(list(rig.stored("trades").folder.iterdir())) == 3

    ours, theirs = rig.contents(), rig.beside("later", start=FIRST_DAY + 2 * DAY).run().contents()
    # Only a folder that was cut has opening positions, and so the carried tables.
    different = {name for name in ours if ours[name] != theirs[name]} - {table.name for table in CARRIED}
    assert different == {"resolutions"}
    assert rig.table("resolutions").height == 1
    assert (rig.status()["holes"], rig.status()["kept_from"]) == ([], FIRST_DAY + 2 * DAY)
    rig.cli("verify", "--offline")
    assert len(Reader(rig.folder).trades()) == 12
    with pytest.raises(PipelineError, match="sync --start 2025-06-02 --keep all"):
        Reader(rig.folder).trades(start="2025-06-02")

    before = fingerprint(rig.fills_csv.parent)[rig.fills_csv]
    rig.world.head += 100
    rig.run(keep="2d").run(start=None)
    assert fingerprint(rig.fills_csv.parent)[rig.fills_csv] == before

    rig.run().assert_holds(rig.world.fills)
    assert rig.status()["kept_from"] is None


def test_a_new_folder_fetches_only_what_it_keeps_and_moves_on_with_the_days(serve):
    rig = serve(trading_on(0, 1, 2, 5, 6), keep="2d")
    last, rig.world.head = rig.world.head, rig.world.block_at(V1_ERA + 3 * DAY)
    rig.run().assert_holds(from_day(rig, 1)[:8])
    rig.world.head = rig.world.block_at(V1_ERA + 5 * DAY + 5 * HOUR)
    rig.run().assert_holds(from_day(rig, 5)[:4])
    rig.world.head = last
    asked = len(rig.asked("sqd"))
    rig.run().assert_holds(from_day(rig, 5))
    # The last part of day 2 ran on over the empty days 3 and 4.
    fetched = [each.body["fromBlock"] for each in rig.asked("sqd")[asked:] if (each.body or {}).get("logs")]
    assert min(fetched) >= rig.world.block_at(V1_ERA + 5 * DAY)
    assert (rig.status()["start"], rig.status()["holes"]) == (FIRST_DAY + 4 * DAY, [])
    rig.cli("verify", "--offline")


def test_it_is_refused_with_the_ledger(serve):
    rig = serve(trading_on(0, 3)).run()
    with pytest.raises(PipelineError, match="POLY_KEEP cannot be used with the ledger"):
        rig.run(keep="1d", ledger=True)
    rig.assert_holds(rig.world.fills)
    assert not rig.lake.manifest().ledger


def test_imported_rows_stay_until_a_source_has_confirmed_them(serve):
    rig = serve(trading_on(0, 1, 2, 3, 4), start=None)
    rig.cli("import", write(rig.folder.with_name("archive.csv"), csv_text(imported := rig.world.fills[:4])))
    rig.run(source="goldsky").run(source="goldsky", keep="1d")
    assert rig.fills() == as_rows([*imported, *from_day(rig, 3)])
    assert rig.table("trades").height == 12
    assert rig.cli("status", "--json", source="goldsky").stdout.count('"holes": []') == 1

    rig.cli("verify", "--start", FIRST_DAY, "--end", FIRST_DAY + DAY, source="goldsky")
    rig.run(source="goldsky", keep="1d")
    assert rig.fills() == as_rows(from_day(rig, 3))


@pytest.mark.parametrize("table", ["trades", "order_filled"])
def test_a_drop_that_is_cut_short_is_finished_by_the_next_run(serve, monkeypatch, table):
    rig, remove = serve(trading_on(0, 1, 2, 3)).run(), files.remove

    def dying(path):
        remove(path)
        if path.suffix == ".parquet" and path.parent.parent.name == table:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "remove", dying)
        rig.run(keep="1d")
    rig.run(keep="1d").assert_holds(from_day(rig, 2))
    rig.cli("verify", "--offline")


@pytest.mark.parametrize("focus", [{"focus_markets": "1"}, {"focus_wallets": f"{M},{T}"}])
def test_a_folder_with_a_focus_is_never_cut(serve, focus):
    rig = serve(trading_on(0, 1, 4), keep="1d", start=None)
    rig.run(**focus).assert_holds(rig.world.fills)
    rig.run().assert_holds(rig.world.fills)
    assert "would drop" not in rig.cli("sync", "--dry-run").output


def test_a_dry_run_says_what_would_go_and_a_first_cut_asks(serve, monkeypatch):
    rig, questions = serve(trading_on(0, 1, 2, 3, 4)).run(), []
    before = fingerprint(rig.folder)
    assert "would drop 8 fills" in rig.cli("sync", "--keep", "2d", "--dry-run").output
    assert fingerprint(rig.folder) == before

    monkeypatch.setattr(click, "confirm", lambda question, abort: questions.append(abort))
    confirm_large_changes(rig.new_run(keep="2d").settings)
    assert questions == [True]
    rig.run(keep="2d").assert_holds(rig.world.fills[8:])
    confirm_large_changes(rig.new_run(keep="1d").settings)
    assert questions == [True]
