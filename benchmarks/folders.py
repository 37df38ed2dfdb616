"""Data folders, filled through the engine's own commits but with no source."""

import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet

from benchmarks import data
from benchmarks.bench import expect
from benchmarks.logs import logs_of
from poly_pipeline.base.spans import Span
from poly_pipeline.markets.freshness import note_refreshed
from poly_pipeline.markets.walks import locked_market_table
from poly_pipeline.model.events.decoding import Decoded, decode
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import as_time
from poly_pipeline.pipeline.ingest import row_buffer
from poly_pipeline.pipeline.poly_data.exports import update_csv_files
from poly_pipeline.pipeline.run.run import Run, open_run
from poly_pipeline.pipeline.run.start import settle_start
from poly_pipeline.settings import Settings
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.table import StoredTable

BLOCKS_AT_ONCE = 2_800


def new_folder(
    folder: Path, start: int = data.DAY_ONE, *, markets: int = 0, ledger: bool = False, traded: bool = True
) -> Path:
    """It knows data.py's traded markets, and so many of the newest. Whatever was there is deleted."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(_with_markets(folder.parent, traded), folder)
    run = _run(folder, start=start, ledger=ledger)
    settle_start(run)
    exchanges = tuple(sorted(run.scope(FILLS).contracts))
    run.lake.change_manifest(lambda manifest: replace(manifest, exchanges=exchanges, ledger=ledger))
    for first in range(data.NEWEST_MARKET - markets, data.NEWEST_MARKET, 100_000):
        MarketTable(run.lake).upsert(data.markets(np.arange(first, min(first + 100_000, data.NEWEST_MARKET))), "listed")
    return folder


def store(folder: Path, first: int, blocks: int, *, every: int = 1) -> int:
    """That many blocks of fills, with the other events that the folder keeps. Returns the first block not stored."""
    run = _run(folder)
    for done in range(0, blocks, BLOCKS_AT_ONCE):
        start, count = first + done * every, min(BLOCKS_AT_ONCE, blocks - done)
        fills, span = data.fills(start, count, every=every), Span(*map(data.time_of, (start, start + count * every)))
        found = decode(logs_of(fills, ledger=True), run.events()) if run.keeps_ledger else {FILLS: Decoded(fills)}
        for event, rows in found.items():
            row_buffer.store(run, event, run.request((event,)).batch(event, span, [rows]))
    return first + blocks * every


def store_rows(folder: Path, event: Event, span: Span, rows: pl.DataFrame) -> None:
    run = _run(folder)
    row_buffer.store(run, event, run.request((event,)).batch(event, span, [Decoded(rows)]))


def store_thin_parts(folder: Path, span: Span, count: int) -> None:
    """As many files as a long history makes, each with a few rows."""
    run, sample = _run(folder), data.fills(data.FIRST_BLOCK, 1).head(5)
    request = run.request((FILLS,))
    with StoredTable(run.lake, ORDER_FILLED).transaction() as table:
        for piece in span.split(count):
            place = {"timestamp": as_time(pl.lit(piece.start, pl.Int64)), "block_number": data.block_at(piece.start)}
            batch = request.batch(FILLS, piece, [Decoded(ORDER_FILLED.conform(sample.with_columns(**place)))])
            table.write(batch.as_part(), batch.rows)


def parts_of(folder: Path, table: str = "*") -> list[Path]:
    return list(folder.glob(f"lake/{table}/date=*/*.parquet"))


def rows_of(folder: Path, table: str) -> int:
    return sum(pyarrow.parquet.read_metadata(path).num_rows for path in parts_of(folder, table))


def expect_rows(folder: Path, table: str, rows: int) -> None:
    expect(f"rows of {table} in {folder}", rows_of(folder, table), rows)


def bytes_of(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def _run(folder: Path, **settings: object) -> Run:
    return open_run(Settings(_env_file=None, data_dir=folder, source="sqd", **settings))


@cache
def _with_markets(scratch: Path, traded: bool) -> Path:
    lake = Lake(scratch / ("traded-markets" if traded else "no-markets"), for_one_run=True)
    lake.change_manifest(lambda manifest: replace(manifest, adopted=True))
    if traded:
        MarketTable(lake).upsert(data.markets(np.sort(data.traded_markets())), "listed")
    with locked_market_table(lake):  # as after the day's first run
        note_refreshed(lake)
        update_csv_files(lake, MARKETS)
    return lake.root
