import gzip
import json
import logging
import lzma
import random
import re

import pyarrow as pa
import pytest

from poly_pipeline import Reader
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import HOUR, Span
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.schema import SECOND
from poly_pipeline.pipeline.imports.csv_files import import_fills
from poly_pipeline.pipeline.imports.csv_input import CsvFile
from poly_pipeline.pipeline.imports.csv_stage import ImportStage
from poly_pipeline.pipeline.poly_data.formats import FILL_COLUMNS, FILL_HEADER
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.scope import held, skipped_time
from poly_pipeline.store.table import StoredTable
from poly_pipeline_tests.builders import (
    HEADER,
    V1_ERA,
    busy_world,
    csv_text,
    in_subgraph_order,
    order,
    placed,
    world_of,
    write,
)
from poly_pipeline_tests.harness import as_row, as_rows, cli, fingerprint, read_table, stored_fills
from poly_pipeline_tests.store.victim import shrink_limits

FILLS = in_subgraph_order(busy_world(start=V1_ERA + 13 * HOUR, matches=150).fills)
TEXT = csv_text(FILLS)
PACK = {".xz": lzma.compress, ".gz": gzip.compress, ".zst": lambda data: pa.compress(data, "zstd", asbytes=True)}
SAVED = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "bom": "\ufeff" + TEXT,
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "capitals": TEXT.upper(),
    "padded": TEXT.replace(",", ", "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in TEXT.splitlines()),
    "empty rows": TEXT.replace("\n", "\n\n,,,,,,,\n  \n", 3) + "\n\n",
    "title": "sep=,\nFills, exported by André\n\n".encode("cp1252") + TEXT.encode(),
    "no last newline": TEXT[:-1],
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(TEXT.splitlines())),
    "columns reversed": "".join(",".join(line.split(",")[::-1]) + "\n" for line in TEXT.splitlines()),
    "thousands": re.sub(r",(\d{1,3})(\d{3})(\d{3}),", r',"\1,\2,\3",', TEXT),
    "two files joined": csv_text(FILLS[:50]) + csv_text(FILLS[50:]),
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    shrink_limits(monkeypatch.setattr)


def rows_in_order(folder):
    return read_table(folder, "order_filled").with_columns(SECOND).select(FILL_COLUMNS).cast(str).rows()


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_rows(tmp_path, form):
    cli("import", write(tmp_path / "fills.csv", SAVED[form]))
    assert rows_in_order(tmp_path / "data") == list(map(as_row, FILLS))


@pytest.mark.parametrize("suffix", PACK)
def test_an_archive_is_read_whole_or_not_at_all(tmp_path, suffix):
    packed = PACK[suffix](TEXT.encode())
    archive = write(tmp_path / f"fills.csv{suffix}", packed[: len(packed) * 9 // 10])
    assert "cut short" in cli("import", archive, expect=1).output
    assert not stored_fills(tmp_path / "data")
    output = cli("import", write(archive, packed)).output
    assert stored_fills(tmp_path / "data") == as_rows(FILLS)
    assert f"{Span(FILLS[0].second, FILLS[-1].second)} is now in the folder" in output
    assert "unverified" in output
    assert "filtered" not in output


@pytest.mark.parametrize("disorder", ["reversed", "shuffled", "one late", "one early"])
def test_rows_are_sorted_into_place_and_equal_ones_are_all_kept(tmp_path, disorder):
    fills = [*FILLS[:100], *FILLS[90:]]
    fills = {
        "reversed": fills[::-1],
        "shuffled": random.Random(2).sample(fills, len(fills)),
        "one late": [*fills[1:], fills[0]],
        "one early": [fills[-1], *fills[:-1]],
    }[disorder]
    cli("import", write(tmp_path / "fills.csv", csv_text(fills)))
    assert rows_in_order(tmp_path / "data") == [as_row(fill) for fill in sorted(fills, key=lambda fill: fill.second)]
    assert held(StoredTable(Lake(tmp_path / "data"), ORDER_FILLED).parts()) == [Span(FILLS[0].second, FILLS[-1].second)]
    cli("verify", "--offline")


def test_importing_twice_changes_nothing(tmp_path):
    file = write(tmp_path / "fills.csv", TEXT)
    cli("import", file)
    before = fingerprint(tmp_path / "data")
    assert "added 0" in cli("import", file).output
    assert fingerprint(tmp_path / "data") == before


@pytest.mark.alike_cases
@pytest.mark.parametrize("import_first", [True, False])
def test_a_last_second_that_is_cut_and_overlaps_the_lake_is_not_doubled(serve, tmp_path, import_first):
    rig = serve(busy_world())
    fills = rig.world.fills
    cut = next(index for index in range(300, 400) if fills[index - 1].second == fills[index].second)
    file = write(tmp_path / "fills.csv", csv_text(fills[:cut]))
    if not import_first:
        rig.run(start=fills[cut].second)
    rig.cli("import", file)
    rig.run(start=None).assert_holds(fills)
    assert rig.table("trades")["fee_usd"].null_count() == sum(fill.second < fills[cut].second for fill in fills)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        (2, "6.58E+76", "'6.58E+76': a spreadsheet has rounded it"),
        (2, "658186196575688" + "0" * 62, "a spreadsheet has rounded it"),
        (3, "1.23457E+11", "a spreadsheet has rounded it"),
        (3, "12.5", "not a whole number"),
        (0, "01/02/2024", "Unix seconds"),
        (0, "1748772000000", "Unix seconds"),
        (1, "0x12", "40 hex digits"),
        (7, "0x12,34", "9 cells"),
    ],
)
def test_a_bad_value_is_refused_with_its_line_and_cause(tmp_path, column, value, cause):
    lines = TEXT.replace("\n", "\n  \n", 1).splitlines()
    cells = lines[249].split(",")
    lines[249] = ",".join([*cells[:column], value, *cells[column + 1 :]])
    file = write(tmp_path / "fills.csv", "\n".join(lines))
    output = cli("import", file, expect=1).output
    assert "line 250" in output
    assert cause in output
    assert f'--skip-bad-lines FILE -d "{tmp_path / "data"}"' in output
    assert not stored_fills(tmp_path / "data")

    cli("import", "--skip-bad-lines", file)
    assert stored_fills(tmp_path / "data").total() == len(FILLS) - 1
    assert value.lower() in next((tmp_path / "data/backup").rglob("*.txt")).read_text().lower()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(TEXT[:-20], "cut short"), ("", "no header"), (HEADER + "\n", "no rows"), ("id,question\n1,Who?\n", "no header")],
    ids=["torn", "empty", "header only", "another file"],
)
def test_a_file_that_is_no_whole_order_filled_csv_is_refused(tmp_path, content, cause):
    assert cause in cli("import", write(tmp_path / "fills.csv", content), expect=1).output
    assert not stored_fills(tmp_path / "data")


def test_an_import_resumes_where_it_was_stopped(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    lake, file = Lake(tmp_path / "data"), write(tmp_path / "fills.csv.gz", gzip.compress(TEXT.encode()))
    add, taken = ImportStage.add, []

    def add_unless_third(stage, rows, **options):
        taken.append(rows.height)
        if len(taken) == 3:
            raise PipelineError("stopped")
        add(stage, rows, **options)

    monkeypatch.setattr(ImportStage, "add", add_unless_third)
    with pytest.raises(PipelineError, match="stopped"):
        import_fills(lake, CsvFile(file, FILL_HEADER))
    import_fills(lake, CsvFile(file, FILL_HEADER))
    assert f"after line {1 + sum(taken[:2])}" in caplog.text
    assert sum(taken) - taken[2] == len(FILLS)
    assert rows_in_order(lake.root) == list(map(as_row, FILLS))


def test_a_file_that_looks_filtered_is_warned_of(tmp_path):
    output = cli("import", write(tmp_path / "fills.csv", csv_text(placed([order(0), order(HOUR)])))).output
    assert "looks filtered: it holds only 1 tokens" in output
    assert f'verify --repair -d "{tmp_path / "data"}"`, with --start' in output


@pytest.mark.parametrize("source", ["sqd", "goldsky"])
def test_the_next_sync_fetches_what_a_file_lacks_in_a_long_silence(serve, tmp_path, source):
    rig = serve(world_of([order(second) for second in range(0, 12 * HOUR, 1000)]), start=None, source=source)
    kept = [fill for fill in rig.world.fills if not V1_ERA + 3.4 * HOUR < fill.second < V1_ERA + 8.6 * HOUR]
    assert "long silences" in rig.cli("import", write(tmp_path / "fills.csv", csv_text(kept))).output
    with pytest.warns(UserWarning, match="An imported file may lack rows"):
        Reader(rig.folder).fills(start=V1_ERA + HOUR)
    rig.run(start=V1_ERA).assert_holds(rig.world.fills)
    assert not skipped_time(StoredTable(rig.lake, ORDER_FILLED).parts())
    assert [part for part in StoredTable(rig.lake, ORDER_FILLED).parts() if part.source == "import"]


@pytest.mark.parametrize("step", [1, -1], ids=["in order", "later file first"])
def test_two_files_split_inside_a_second_lose_nothing(serve, tmp_path, step):
    rig = serve(world_of([order(second) for second in (0, 10, 10, 10, 10, 20, 30)]), start=None)
    fills = rig.world.fills
    halves = [write(tmp_path / f"{name}.csv", csv_text(half)) for name, half in (("a", fills[:3]), ("b", fills[3:]))]
    for file in [*halves[::step], *halves]:
        rig.cli("import", file)
    assert rig.fills() == as_rows(fills)
    assert json.loads(rig.cli("status", "--json").stdout)["holes"] == [[V1_ERA + n, V1_ERA + n + 1] for n in (0, 10)]
    rig.run(start=V1_ERA).assert_holds(fills)
