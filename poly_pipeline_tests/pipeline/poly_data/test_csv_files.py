import shutil

import pytest

from poly_pipeline.pipeline.poly_data import csv_mirror
from poly_pipeline.store import parts
from poly_pipeline_tests.builders import V1_ERA, YES, busy_world, iso, market, order, world_of
from poly_pipeline_tests.harness import CSV_FILES

HARM = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut inside its last hash": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "a row added": lambda path: path.write_bytes(path.read_bytes() + path.read_bytes().splitlines(True)[-1]),
    "a digit changed": lambda path: path.write_bytes(path.read_bytes().replace(b"5", b"6", 1)),
}


@pytest.mark.parametrize("harm", HARM)
def test_derived_files_are_mended_from_the_lake(serve_synced, harm):
    rig = serve_synced(busy_world())
    before = rig.contents()
    for name in [*CSV_FILES, "goldsky/cursor_state.json"]:
        HARM[harm](rig.folder / name)
    rig.sandbox.requests.clear()
    assert rig.run().contents() == before
    assert len(rig.asked("sqd")) == 2  # the head, and its time


@pytest.mark.parametrize("lost", ["lake/_state", "lake/manifest.json", "lake/trades", "lake/markets", "lake/candles"])
def test_whatever_else_is_deleted_is_made_again(serve_synced, lost):
    rig = serve_synced(busy_world())
    before, path = rig.contents(), rig.folder / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert rig.run(start=None).contents() == before


def test_a_cursor_past_the_lake_skips_nothing(serve):
    rig = serve(busy_world()).run(end=V1_ERA + 600)
    rig.cursor_file.write_text(f'{{"last_timestamp": {V1_ERA + 5000}, "last_id": null, "sticky_timestamp": null}}')
    rig.run(start=None).assert_holds(rig.world.fills)


def test_without_csv_only_the_cursor_is_written_and_the_files_catch_up_later(serve):
    rig = serve(busy_world()).run(csv=False)
    assert not list(rig.folder.rglob("*.csv"))
    assert rig.cursor()["last_timestamp"] > rig.world.fills[-1].second
    rig.run().assert_holds(rig.world.fills)


def test_a_large_rewrite_for_labels_happens_once_a_day_while_new_rows_still_arrive(serve, monkeypatch):
    monkeypatch.setattr(parts, "FULL_ROWS", 1)
    monkeypatch.setattr(csv_mirror, "LARGE_REWRITE", 100)
    monkeypatch.setattr(csv_mirror, "SMALL_REWRITE", 10)
    rig = serve(world_of([order(0), order(1, token=YES + 2), order(20, token=YES + 4)], []))

    def labels():
        return [row["market_id"] for row in rig.csv("processed/trades.csv")]

    rig.run(end=V1_ERA + 10)
    rig.world.markets.append(market(1, createdAt=iso(V1_ERA)))
    rig.run(end=V1_ERA + 10)
    assert labels() == ["1", ""]

    rig.world.markets += [market(2, createdAt=iso(V1_ERA)), market(3, createdAt=iso(V1_ERA))]
    rig.run()
    assert labels() == ["1", "", "3"]
    assert rig.table("trades")["market_id"].to_list() == ["1", "2", "3"]
    assert "trades.csv" in rig.cli("verify", "--offline").output

    monkeypatch.setattr(csv_mirror, "DAY", 0)
    rig.run()
    assert labels() == ["1", "2", "3"]
    assert [row["id"] for row in rig.csv("markets.csv")] == ["1", "2", "3"]
