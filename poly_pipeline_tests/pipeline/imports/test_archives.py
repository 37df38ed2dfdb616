import csv
from collections import Counter
from dataclasses import replace

import polars as pl
import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, END_OF_TIME, HOUR, Span, midnight, parse_time
from poly_pipeline.model.events.contracts import EXCHANGES
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.pipeline.imports import archive_reading, archives, silences, sorting
from poly_pipeline.sandbox.world import Fill
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, V2_EXCHANGE, M, busy_world, order, placed, swap, world_of
from poly_pipeline_tests.harness import as_row, cli, read_table, stored_fills
from poly_pipeline_tests.pipeline.imports.archive_files import archive_rows, save, write_archive
from poly_pipeline_tests.store.victim import shrink_limits

TWO_DAYS = busy_world(start=V1_ERA + 13 * HOUR, matches=150).fills
FIRST_DAY = midnight(V1_ERA)
OVERLAP = parse_time("2026-04-20T10:00")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    shrink_limits(monkeypatch.setattr)
    monkeypatch.setattr(archive_reading, "ROWS_AT_ONCE", 50)
    monkeypatch.setattr(sorting, "_MOST_PILES", 2)


def without_hashes(fills):
    return Counter((*as_row(fill)[:-1], None) for fill in fills)


def assert_holds(folder, fills):
    assert stored_fills(folder) == without_hashes(fills)
    places = read_table(folder, "order_filled").select("block_number", "log_index").rows()
    assert places == [(fill.block, fill.log_index) for fill in fills]


def holes(folder, start, days):
    return Coverage(Lake(folder)).holes(FILLS, [Span(midnight(start), midnight(start) + days * DAY)])


def test_the_first_real_fills_import_to_the_same_amounts(tmp_path, real):
    with (real / "poly_data/orderFilled.csv").open(newline="") as file:
        lines = list(csv.reader(file))[1:]
    fills = [
        Fill(int(at), int(at) // 2, index, "", "", "", maker, taker, int(given), int(got), int(gave), int(took))
        for index, (at, maker, given, gave, taker, got, took, _) in enumerate(lines)
    ]
    cli("import", write_archive(tmp_path / "OrderFilled/2022_11.parquet", fills))
    assert len(lines) == 121
    assert stored_fills(tmp_path / "data") == Counter((*line[:-1], None) for line in lines)


@pytest.mark.parametrize("form", ["sorted", "shuffled", "capitals", "dictionaries", "a copy", "split"])
def test_any_order_or_spelling_gives_the_chain_s_rows(tmp_path, form):
    rows = archive_rows(TWO_DAYS)
    files = {
        "sorted": [rows],
        "shuffled": [rows.sample(fraction=1, shuffle=True, seed=1)],
        "capitals": [rows.with_columns(pl.col("maker", "taker").str.to_uppercase())],
        "dictionaries": [rows.with_columns(pl.col(pl.String).cast(pl.Categorical))],
        "a copy": [rows, rows],
        "split": [rows[::2], rows[1::2]],
    }[form]
    for number, part in enumerate(files):
        save(tmp_path / f"set/OrderFilled/{number}.parquet", part)
    for other in ("daily_aligned/1", "CTF/splits", "OrderFilled/._0"):
        save(tmp_path / f"set/{other}.parquet", rows.select("id"))
    cli("import", tmp_path / "set")
    assert_holds(tmp_path / "data", TWO_DAYS)
    assert holes(tmp_path / "data", V1_ERA, 2) == [Span(TWO_DAYS[-1].second, FIRST_DAY + 2 * DAY)]
    assert "added 0" in cli("import", tmp_path / "set").output


def test_start_and_end_cut_it_and_a_later_import_brings_the_rest(tmp_path):
    file, start, end = write_archive(tmp_path / "a.parquet", TWO_DAYS), TWO_DAYS[50].second, TWO_DAYS[300].second
    assert "has no rows from" in cli("import", file, "--end", "2024-01-01", expect=1).output
    cli("import", file, "--start", start, "--end", end)
    assert_holds(tmp_path / "data", [fill for fill in TWO_DAYS if start <= fill.second < end])
    assert holes(tmp_path / "data", V1_ERA, 2) == [Span(FIRST_DAY, start), Span(end, FIRST_DAY + 2 * DAY)]
    cli("import", file)
    assert_holds(tmp_path / "data", TWO_DAYS)


@pytest.mark.parametrize("names", [["v1", "v2"], ["v2", "v1"], [""]], ids=["v1 first", "v2 first", "together"])
def test_the_overlap_is_the_union_and_is_whole_only_with_both(tmp_path, names):
    fills = busy_world(start=OVERLAP, matches=150).fills
    assert {fill.is_v1 for fill in fills} == {True, False}
    for name in ("v1", "v2"):
        write_archive(tmp_path / f"sets/{name}/OrderFilled/2026_04.parquet", fills, name == "v1")
    for name in names:
        assert holes(tmp_path / "data", OVERLAP, 1)[0].start == midnight(OVERLAP)
        cli("import", tmp_path / "sets" / name)
    assert_holds(tmp_path / "data", fills)
    first_end = min(max(fill.second for fill in fills if fill.is_v1 == is_v1) for is_v1 in (True, False))
    assert holes(tmp_path / "data", OVERLAP, 1) == [Span(first_end, midnight(OVERLAP) + DAY)]
    assert read_table(tmp_path / "data", "order_filled")["exchange"].to_list() == [fill.exchange for fill in fills]


def test_a_sync_fetches_what_a_day_lacks_in_a_long_silence(serve, tmp_path):
    rig = serve(world_of([order(second) for second in range(0, DAY, 1000)]), start=None)
    kept = [fill for fill in rig.world.fills if not V1_ERA + 3.4 * HOUR < fill.second < V1_ERA + 8.6 * HOUR]
    assert "long silences" in rig.cli("import", write_archive(tmp_path / "fills.parquet", kept)).output
    assert rig.run().table("order_filled")["block_number"].to_list() == [fill.block for fill in rig.world.fills]


def test_a_sync_fetches_only_days_that_are_absent_empty_or_lack_v3(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(silences, "_BUSY_SINCE", END_OF_TIME)  # these days have four fills each
    first, v3 = V2_ERA - V1_ERA, EXCHANGES[-1]
    days = [[*swap(first + n * DAY, on=V2_EXCHANGE, fee=1), *swap(first + n * DAY + 9, on=v3)] for n in range(5)]
    rig = serve(world_of([fill for day in days for fill in day]), start=None)
    fills = rig.world.fills
    for number, rows in {0: fills[:4], 3: fills[12:14], 4: fills[16:]}.items():
        write_archive(tmp_path / f"set/{number}.parquet", rows, v1=False)
    save(tmp_path / "set/2.parquet", archive_rows(fills, v1=False).clear())
    rig.cli("import", tmp_path / "set")
    assert holes(rig.folder, V2_ERA, 5) == [
        Span(midnight(V2_ERA) + DAY, midnight(V2_ERA) + 4 * DAY),
        Span(fills[-1].second, midnight(V2_ERA) + 5 * DAY),
    ]
    assert rig.cursor()["last_timestamp"] == midnight(V2_ERA) + DAY - 1
    rig.run()
    hashes = [
        *[""] * 4,
        *(fill.transaction_hash for fill in fills[4:16]),
        "",
        "",
        *(fill.transaction_hash for fill in fills[18:]),
    ]
    assert [row["transactionHash"] for row in rig.csv("goldsky/orderFilled.csv")] == hashes
    assert rig.table("trades")["fee_usd"].to_list() == [1, 1, 0, 0] * 5

    again = rig.beside("again")
    assert "6 rows of orderFilled.csv have no transactionHash" in again.cli("import", rig.fills_csv).output
    assert again.fills() == rig.fills()

    rig.cli("verify", "--start", "all", "--repair")
    rig.run().assert_holds(fills)


def test_a_v1_purchase_s_fee_is_unknown(tmp_path):
    cli("import", write_archive(tmp_path / "a.parquet", placed([*swap(0, fee=0.5), *swap(1)])))
    assert read_table(tmp_path / "data", "order_filled")["fee"].to_list() == [500_000, None, 0, 0]


ALL_DAY = placed([fill for second in range(0, 2 * DAY, 240) for fill in swap(FIRST_DAY - V1_ERA + second)])
CUT_AT = FIRST_DAY + 23 * HOUR + 600


@pytest.mark.alike_cases
@pytest.mark.parametrize("with_next_day", [False, True])
@pytest.mark.parametrize("mended_by", ["a fuller file", "a sync"])
def test_a_day_that_stops_early_is_held_only_up_to_its_last_row(serve, tmp_path, with_next_day, mended_by):
    rig = serve(world_of(ALL_DAY), start=None)
    day, following = ([fill for fill in ALL_DAY if midnight(fill.second) == FIRST_DAY + n * DAY] for n in (0, 1))
    cut = [fill for fill in day if fill.second < CUT_AT][:-1]  # even inside a second
    write_archive(tmp_path / "set/1.parquet", cut)
    following = following if with_next_day else []
    write_archive(tmp_path / "set/2.parquet", following) if following else None
    rig.cli("import", tmp_path / "set")
    assert_holds(rig.folder, cut + following)
    assert holes(rig.folder, V1_ERA, 1) == [Span(cut[-1].second, FIRST_DAY + DAY)]
    if mended_by == "a fuller file":
        write_archive(tmp_path / "set/1.parquet", day)
        rig.cli("import", tmp_path / "set")
        assert_holds(rig.folder, day + following)
        assert bool(holes(rig.folder, V1_ERA, 1)) != with_next_day
    assert rig.fetch().table("order_filled")["log_index"].to_list() == [fill.log_index for fill in ALL_DAY]


@pytest.mark.parametrize("focus", [[], ["--wallet", M]])
def test_a_revised_file_brings_the_rows_that_a_held_day_lacks(tmp_path, focus):
    cli("import", write_archive(tmp_path / "a.parquet", ALL_DAY[:100] + ALL_DAY[140:]), *focus)
    assert "added 40" in cli("import", write_archive(tmp_path / "a.parquet", ALL_DAY)).output
    assert_holds(tmp_path / "data", ALL_DAY)
    assert "added 0" in cli("import", tmp_path / "a.parquet").output


def in_the_last_row(name, value):
    return lambda rows: rows.with_columns(rows[name].clone().scatter(rows.height - 1, value))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.drop("id"), "lacks the columns id"),
        (lambda rows: rows.with_columns(pl.col("maker_asset_id").cast(pl.Float64)), "maker_asset_id is of type"),
        (lambda rows: rows.with_columns(pl.col("block_timestamp") * 1000), "Unix seconds"),
        (lambda rows: rows.with_columns(pl.col("token_amount", "usdc_amount") * 1e6), "whole units"),
        (lambda rows: rows.rename({"token_amount": "usdc_amount", "usdc_amount": "token_amount"}), "own price"),
        (in_the_last_row("price", 0.001), "own price"),
        (in_the_last_row("usdc_amount", float("nan")), "no amount"),
        (in_the_last_row("maker", None), "maker is not an address"),
        (in_the_last_row("id", "1_2_3"), "137_BLOCK_LOGINDEX"),
        (lambda rows: pl.concat([rows, rows.tail(1).with_columns(fee_usdc=9.0)]), "two different rows"),
    ],
)
def test_a_bad_file_is_refused_before_any_is_stored(tmp_path, change, cause):
    save(tmp_path / "set/1.parquet", archive_rows([replace(fill, second=fill.second - 9 * DAY) for fill in TWO_DAYS]))
    save(tmp_path / "set/2.parquet", change(archive_rows(TWO_DAYS)))
    output = cli("import", tmp_path / "set", expect=1).output
    assert cause in output
    assert "2.parquet" in output
    assert not stored_fills(tmp_path / "data")
    assert Lake(tmp_path / "data").manifest().start is None


def test_a_download_that_is_cut_short_is_refused(tmp_path):
    file = write_archive(tmp_path / "a.parquet", TWO_DAYS)
    file.write_bytes(file.read_bytes()[:-100])
    assert "Download it again" in cli("import", file, expect=1).output
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(("module", "step"), [(archive_reading, "fills_of"), (archives, "_publish")])
def test_an_import_that_is_stopped_goes_on(tmp_path, monkeypatch, module, step):
    for day in (FIRST_DAY, FIRST_DAY + DAY):
        write_archive(tmp_path / f"set/{day}.parquet", [fill for fill in TWO_DAYS if midnight(fill.second) == day])
    work, calls = getattr(module, step), []

    def stop_the_fourth(*arguments):
        calls.append(step)
        if len(calls) == 4:
            raise PipelineError("stopped")
        return work(*arguments)

    monkeypatch.setattr(module, step, stop_the_fourth)
    cli("import", tmp_path / "set", expect=1)
    cli("import", tmp_path / "set")
    assert_holds(tmp_path / "data", TWO_DAYS)
