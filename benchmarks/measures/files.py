"""Work that needs no source: trades from stored fills, and imports."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import data, lives
from benchmarks.bench import Bench, Figure, memory
from benchmarks.folders import bytes_of, expect_rows, new_folder, parts_of, store
from benchmarks.replies import Prepared
from benchmarks.server import serving
from benchmarks.timing import Timing, baseline, cli, job, timed
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import SECOND
from poly_pipeline.pipeline.poly_data.exports import update_csv_files
from poly_pipeline.pipeline.poly_data.folder import FILLS_FILE, TRADES_FILE
from poly_pipeline.store.lake import Lake

# Not one of `benchmarks.jobs`, whose imports would slow this whole process down.
_BARE_COPY = """
import sys, polars as pl
source, target = sys.argv[1:]
ids = dict.fromkeys(("makerAssetId", "takerAssetId"), pl.String)
(pl.scan_csv(source, schema_overrides=ids) if source.endswith(".csv") else pl.scan_parquet(source)).sink_parquet(target)
"""


def with_csv_files(bench: Bench, fills: int) -> tuple[Path, int]:
    folder, blocks = new_folder(bench.scratch / "data"), bench.blocks(fills)
    store(folder, data.FIRST_BLOCK, blocks)
    for table in (ORDER_FILLED, MARKETS):
        update_csv_files(Lake(folder), table)
    return folder, blocks * data.FILLS_A_BLOCK


def imported(source: Path, rows: int, folder: Path, **where: object) -> Timing:
    shutil.rmtree(folder, ignore_errors=True)
    timing = cli("import", source, folder=folder, **where)
    expect_rows(folder, "order_filled", rows)
    return timing


def _import_and_copy(bench: Bench, source: Path, rows: int, env: dict[str, str]) -> list[Timing]:
    where = {"folder": bench.scratch / "imported", "env": env}
    copy = partial(timed, "-c", _BARE_COPY, source, bench.scratch / "copy.parquet", **where)
    return bench.by_turns(partial(imported, source, rows, **where), copy)


def trades(bench: Bench) -> Iterator[Figure]:
    folder, rows = with_csv_files(bench, 5_000_000)

    def make_trades() -> Timing:
        shutil.rmtree(folder / "lake" / "trades", ignore_errors=True)
        (folder / TRADES_FILE).unlink(missing_ok=True)
        timing = job("steps", "trades", folder=folder, env=env)
        expect_rows(folder, "trades", rows)
        return timing

    with serving(Prepared()) as services:
        env = services.env()
        ours, plain = bench.by_turns(make_trades, partial(baseline, "plain_trades", folder, folder=folder, env=env))
    yield bench.ratio(f"trades and its CSV file, {rows:,} fills / a CSV-only baseline", ours, plain, None)
    detail = f"{ours.peak_bytes / 1e9:.2f} GB against {plain.peak_bytes / 1e9:.2f} GB"
    yield Figure("The same, in peak memory", ours.peak_bytes / plain.peak_bytes, detail, 0.2)


def csv_import(bench: Bench) -> Iterator[Figure]:
    (folder, rows), shuffled = with_csv_files(bench, 5_000_000), bench.scratch / "shuffled.csv"
    pl.read_csv(folder / FILLS_FILE, infer_schema=False).sample(fraction=1, shuffle=True, seed=7).write_csv(shuffled)
    with serving(Prepared()) as services:
        ours, copy = _import_and_copy(bench, folder / FILLS_FILE, rows, services.env())
        disorderly = imported(shuffled, rows, bench.scratch / "imported", env=services.env())
    yield bench.ratio(f"Import of {rows:,} CSV rows / a bare copy to Parquet", ours, copy, 2)
    yield memory("That import", ours, 1)
    yield memory("The same rows shuffled", disorderly, 1, f"{bench.seconds(disorderly):.1f} s")


def archive_import(bench: Bench) -> Iterator[Figure]:
    folder, blocks = new_folder(bench.scratch / "data"), bench.blocks(10_000_000)
    store(folder, data.FIRST_BLOCK, blocks)
    archive = _archive_of(folder)
    rows = blocks * data.FILLS_A_BLOCK
    with serving(Prepared()) as services:
        ours, copy = _import_and_copy(bench, archive, rows, services.env())
    yield bench.ratio(f"Import of {rows:,} archive rows / a bare Parquet copy", ours, copy, 4)
    yield memory("That import", ours, 1)


def opening(bench: Bench) -> Iterator[Figure]:
    """Archive rows from two months before a folder's start, and from just before it, where every market is open."""
    blocks = bench.blocks(10_000_000)
    rows, first = blocks * data.FILLS_A_BLOCK, data.FIRST_BLOCK - 60 * data.BLOCKS_A_DAY
    source = lives.folder_of(bench.scratch / "data", first, blocks, 1)
    archive, folder = _archive_of(source), bench.scratch / "summed"

    def summed(start: int) -> Timing:
        new_folder(folder, start, traded=False)
        shutil.copytree(source / "lake" / MARKETS.name, folder / "lake" / MARKETS.name, dirs_exist_ok=True)
        return cli("import", archive, "--start", start, "--opening", folder=folder, env=env)

    with serving(Prepared()) as services:
        env = services.env(csv=False)
        plain = partial(imported, archive, rows, bench.scratch / "imported", env=env)
        for when, start, at_most in (
            ("two months before", data.DAY_ONE, 0.5),
            ("just before", data.time_of(first + blocks), None),
        ):
            ours, theirs = bench.by_turns(partial(summed, start), plain)
            files = list(folder.glob("lake/opening_positions/*/*"))
            positions, fills = pl.scan_parquet(files).select(pl.len(), pl.sum("fills")).collect().row(0)
            expect_rows(folder, "order_filled", 0)
            detail = (
                f"; {fills / rows:.0%} are open, and give {positions:,} positions in {bytes_of(files) / 1e6:.0f} MB"
            )
            name = f"Summing {rows:,} archive rows from {when} the start / importing them"
            yield bench.ratio(name, ours, theirs, at_most, detail)._replace(peak_bytes=0)
            yield memory("That summing", ours, 2)._replace(peak_bytes=0)


def _archive_of(folder: Path) -> Path:
    """The folder's fills, in a file for each day."""
    archive = folder.with_name("OrderFilled")
    archive.mkdir()
    for day in sorted({path.parent for path in parts_of(folder, "order_filled")}):
        name = day.name.removeprefix("date=").replace("-", "_")
        _as_archive(pl.scan_parquet(sorted(day.glob("*.parquet")))).sink_parquet(archive / f"{name}.parquet")
    return archive


def _as_archive(fills: pl.LazyFrame) -> pl.LazyFrame:
    """The layout of the public archive of V2."""
    buys = pl.when(pl.col("maker_asset_id") == "0")
    cash, shares = (
        buys.then(a).otherwise(b) / 1e6 for a, b in (("maker_amount", "taker_amount"), ("taker_amount", "maker_amount"))
    )
    return fills.select(
        "maker",
        "taker",
        "order_hash",
        "builder",
        id=pl.format("137_{}_{}", "block_number", "log_index"),
        maker_direction=buys.then(pl.lit("BUY")).otherwise(pl.lit("SELL")),
        taker_direction=buys.then(pl.lit("SELL")).otherwise(pl.lit("BUY")),
        token_asset_id=buys.then("taker_asset_id").otherwise("maker_asset_id"),
        metadata="builder",
        timestamp=SECOND,
        token_amount=shares,
        usdc_amount=cash,
        price=cash / shares,
        fee_usdc=pl.col("fee") / 1e6,
    )
