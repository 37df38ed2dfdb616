import json
import shutil
from dataclasses import replace

import polars as pl
import pytest

from poly_pipeline.base.spans import HOUR, show_time
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.sandbox.wire import Response
from poly_pipeline.store import parts
from poly_pipeline.store.table import StoredTable
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, busy_world, csv_text, write
from poly_pipeline_tests.harness import SOURCES

WINDOW = ("--start", V1_ERA, "--end", V1_ERA + 4 * HOUR)


def verified_hours(rig):
    return sum(each["verified_seconds"] for each in json.loads(rig.cli("status", "--json").stdout)["ranges"]) / HOUR


def report(output):
    """Start of the range -> (missing, extra)."""
    rows = [line.split() for line in output.splitlines() if line.startswith("202") and " UTC" not in line]
    return {f"{row[0]} {row[1]}": (int(row[4]), int(row[5])) for row in rows}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["sqd", "goldsky"])
def test_a_hole_and_doubled_rows_are_named_and_repaired(serve, source):
    rig = serve(busy_world(hours=4, matches=400), start=None, source=source)
    fills = rig.world.fills
    lost = [fill for fill in fills if 1.2 * HOUR < fill.second - V1_ERA < 1.5 * HOUR]
    doubled = [fill for fill in fills if fill.second > V1_ERA + 2 * HOUR][:6]
    write(rig.fills_csv, csv_text([*(fill for fill in fills if fill not in lost), *doubled]))
    write(
        rig.cursor_file,
        json.dumps({"last_timestamp": fills[-1].second, "last_id": None, "sticky_timestamp": None}),
    )
    rig.run()
    faults = {show_time(V1_ERA + HOUR): (len(lost), 0), show_time(V1_ERA + 2 * HOUR): (0, 6)}
    assert report(rig.cli("verify", *WINDOW, expect=1).stdout) == faults
    assert verified_hours(rig) == 2

    assert report(rig.cli("verify", *WINDOW, "--repair").stdout) == faults
    rig.assert_holds(fills)
    assert verified_hours(rig) == 4
    assert len(next(rig.lake.backups.rglob("replaced-rows-*.csv")).read_text().splitlines()) == 1 + 6
    assert (
        rig.table("daily_volume")
        .sort("market_id")
        .equals(rig.beside("fresh", start=V1_ERA).run().table("daily_volume").sort("market_id"))
    )
    rig.cli("verify", *WINDOW)
    rig.cli("verify", "--offline")


@pytest.mark.parametrize("held_from", ["sqd", "goldsky"])
def test_sources_are_compared_on_what_both_know(serve, held_from):
    rig = serve(busy_world(start=V2_ERA, hours=0.5), source=held_from).run(end=V2_ERA + 1800)
    for against in SOURCES:
        assert "They agree" in rig.cli("verify", "--against", against).stdout


def test_a_changed_fee_is_a_difference_and_a_subgraph_may_not_repair_the_chains_rows(serve):
    rig = serve(busy_world(start=V2_ERA, hours=0.5)).run(end=V2_ERA + 1800)
    before, index = rig.contents(), next(n for n, fill in enumerate(rig.world.fills) if fill.is_v1)
    rig.world.fills[index] = replace(rig.world.fills[index], fee=12345)
    output = rig.cli("verify", "--against", "goldsky", "--repair", expect=1).stdout
    assert list(report(output).values()) == [(1, 1)]
    assert "fewer exchanges" in output
    assert rig.contents() == before
    rig.cli("verify", "--repair", "--force")
    rig.assert_same_as(rig.beside("fresh").run(end=V2_ERA + 1800))


def test_a_sample_takes_hours_never_verified_first(serve):
    rig = serve(busy_world(hours=6)).run(end=V1_ERA + 6 * HOUR)
    for expected in (2, 4, 6, 6):
        rig.cli("verify", "--hours", 2)
        assert verified_hours(rig) == expected


def test_a_source_that_fails_is_not_agreement(serve_synced):
    rig = serve_synced(busy_world())
    rig.sandbox.intercept = lambda request, answer: Response(503) if "timestamps" in request.route else answer(request)
    assert "Not all was compared" in rig.cli("verify", expect=1).output
    assert verified_hours(rig) == 0


def test_time_that_is_not_held_is_a_difference_within_the_window(serve):
    rig = serve(busy_world(hours=4)).run(start=V1_ERA + HOUR)
    assert "never fetched" in rig.cli("verify", *WINDOW, expect=1).stdout
    rig.cli("verify", *WINDOW, "--repair")
    rig.assert_holds(rig.world.fills)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


HARM = {
    "deleted": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:500]),
    "one bit": flip_a_bit,
    "copied": lambda path: shutil.copy(path, path.with_name(f"{path.stem} copy.parquet")),
}


@pytest.mark.very_slow
@pytest.mark.parametrize("harm", HARM)
@pytest.mark.parametrize("table", ["order_filled", "trades", "candles", "markets"])
def test_offline_names_a_damaged_file_and_the_next_run_makes_it_again(serve, monkeypatch, table, harm):
    monkeypatch.setattr(parts, "MOST_ROWS", 150)
    rig = serve(busy_world(matches=150)).run()
    before, files = rig.contents(), sorted((rig.folder / "lake" / table).rglob("*.parquet"))
    victim = files[len(files) // 2]
    HARM[harm](victim)
    assert victim.stem in rig.cli("verify", "--offline", expect=1).stdout
    if table == "order_filled" and harm != "copied":
        assert len(json.loads(rig.cli("status", "--json").stdout)["holes"]) == 1
    assert rig.run().contents() == before
    assert rig.table("markets").height == len(rig.world.markets)
    assert "agree with each other" in rig.cli("verify", "--offline").stdout


def test_a_run_refetches_a_part_that_is_cut_without_being_told(serve_synced):
    rig = serve_synced(busy_world())
    table = StoredTable(rig.lake, ORDER_FILLED)
    HARM["cut"](table.path(table.parts()[0].name))
    rig.run().assert_holds(rig.world.fills)


@pytest.mark.parametrize(("table", "column"), [("trades", "price"), ("wallet_flows", "sold_usd")])
def test_offline_finds_a_table_that_disagrees_with_its_input(serve_synced, table, column):
    rig = serve_synced(busy_world())
    before = rig.contents()
    rig.rewrite(table, lambda rows: rows.with_columns(pl.col(column) * 2))
    assert "does not match" in rig.cli("verify", "--offline", "--repair").stdout
    assert rig.contents() == before


@pytest.mark.parametrize("name", ["goldsky/orderFilled.csv", "processed/trades.csv", "markets.csv"])
@pytest.mark.parametrize("harm", [flip_a_bit, HARM["deleted"], lambda path: write(path, path.read_bytes() + b"more\n")])
def test_offline_finds_a_csv_file_that_disagrees_with_the_lake(serve_synced, name, harm):
    rig = serve_synced(busy_world(matches=50))
    before = rig.contents()
    harm(rig.folder / name)
    assert name.rpartition("/")[2] in rig.cli("verify", "--offline", expect=1).stdout
    assert rig.run().contents() == before
