"""The measures. Each gets an empty folder, and checks that the work was really done before it reports a figure."""

import gzip
import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import polars as pl
from poly_pipeline.polymarket.exchanges import every_exchange
from poly_pipeline.polymarket.schemas import as_time
from poly_pipeline.store.status import Status, read_status
from poly_pipeline.sync import exports
from poly_pipeline.sync.trades import sync_trades

from benchmarks import data, server
from benchmarks.timing import Run, job, main_job, run_module, typical
from poly_pipeline import Reader
from poly_pipeline.spans import DAY, Span
from poly_pipeline.store.commit import Chunk
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import fills_table, trades_table

REPEATS = 3
MINUTES, MINUTE_BLOCKS = 5, 40


class Figure(NamedTuple):
    name: str
    value: float
    detail: str
    at_most: float | None = None
    at_least: float | None = None
    peak_bytes: int = 0


def _status(folder: Path) -> Status:
    return read_status(Lake(folder), every_exchange())


def _expect(folder: Path, table: str, rows: int) -> None:
    if (found := _status(folder).rows[table]) != rows:
        raise SystemExit(f"{folder} has {found:,} rows of {table}, not {rows:,}")


def _timed(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return median(times)


def _by_turns(one: Iterator[Run], other: Iterator[Run]) -> tuple[list[Run], list[Run]]:
    """Both to their ends, a run of each at a time, so that a machine whose speed drifts slows both alike."""
    pairs = list(zip(one, other, strict=True))
    return [run for run, _ in pairs], [run for _, run in pairs]


def sqd(scratch: Path) -> Iterator[Figure]:
    blocks = 1_000_000 // data.FILLS_A_BLOCK + 1
    prepared, rows, folder = server.prepare_sqd(0, blocks), blocks * data.FILLS_A_BLOCK, scratch / "data"

    def floor() -> None:
        for page in prepared.pages.values():
            for line in gzip.decompress(page).splitlines():
                json.loads(line)

    floor_seconds, full, idle = _timed(floor), [], []
    with server.serving(prepared) as services:
        for _ in range(REPEATS):
            shutil.rmtree(folder, ignore_errors=True)
            data.new_lake(folder)
            for runs in (full, idle):
                runs.append(main_job(folder, services.env(), "order_filled,trades"))
            _expect(folder, "trades", rows)
        everything = main_job(folder, services.env())
    seconds = typical(full).seconds - typical(idle).seconds
    detail = f"{seconds:.1f} s, {rows / seconds:,.0f} rows/s; floor {floor_seconds:.1f} s"
    detail += f"; idle run {typical(idle).seconds:.1f} s"
    detail += f"; the other assets add {everything.seconds - typical(idle).seconds:.1f} s"
    peak = typical([*full, everything]).peak_bytes
    yield Figure("SQD to trades and both CSV files, 1M rows / floor", seconds / floor_seconds, detail, 2.5, None, peak)
    sizes = {
        path.name: sum(file.stat().st_size for file in path.rglob("*.parquet"))
        for path in Lake(folder).tables.iterdir()
    }
    events = (sum(sizes.values()) - sizes["markets"]) / rows
    in_csv = sum(path.stat().st_size for path in folder.glob("*/*.csv")) / rows
    detail = f"all tables but markets {events:.0f}; both event CSV files {in_csv:.0f}"
    yield Figure("order_filled on disk, bytes a row", sizes["order_filled"] / rows, detail, 110)


def _from_goldsky(folder: Path, services: server.Services, events: int, workers: int) -> Run:
    shutil.rmtree(folder, ignore_errors=True)
    settings = {"POLY_SOURCE": "goldsky", "POLY_START": str(data.DAY_ONE), "POLY_WORKERS": str(workers)}
    run = job("order_filled", folder=folder, env=services.env() | settings)
    _expect(folder, "order_filled", events)
    return run


def goldsky(scratch: Path) -> Iterator[Figure]:
    requests, seconds = {}, {}
    with server.serving(server.prepare_goldsky(100_000, uneven=False)) as services:
        for workers in (1, 5):
            seconds[workers] = _from_goldsky(scratch / "data", services, 100_000, workers).seconds
            requests[workers] = services.take_count() / 100
    detail = f"{seconds[1]:.1f} s; with 5 workers {requests[5]:.2f}, in {seconds[5]:.1f} s"
    yield Figure("Goldsky requests per 1,000 events, 100,000 events, 1 worker", requests[1], detail, 1.1)


def workers(scratch: Path) -> Iterator[Figure]:
    events = 400_000
    for uneven, activity in ((False, "even activity"), (True, "9/10 of them in 1/10 of the time")):
        with server.serving(server.prepare_goldsky(events, uneven=uneven)) as services:
            one, five = (_from_goldsky(scratch / "data", services, events, count) for count in (1, 5))
        name, detail = (
            f"5 workers' speed / 1's, {events:,} events, {activity}",
            f"{five.seconds:.1f} s against {one.seconds:.1f} s",
        )
        yield Figure(name, one.seconds / five.seconds, detail, None, 4, five.peak_bytes)


def trades_and_import(scratch: Path) -> Iterator[Figure]:
    lake, rows = data.new_lake(scratch / "data"), 5_000_000 // data.FILLS_A_BLOCK * data.FILLS_A_BLOCK
    data.store(lake, rows)
    exports.update_fills_csv(lake)
    exports.update_market_csvs(lake)

    def make_trades() -> Run:
        shutil.rmtree(trades_table(lake).folder, ignore_errors=True)
        lake.trades_csv.unlink(missing_ok=True)
        run = job("trades", folder=lake.root)
        _expect(lake.root, "trades", rows)
        return run

    baselines = (job("baseline_trades", lake.root, folder=lake.root) for _ in range(REPEATS))
    ours, plain = map(typical, _by_turns((make_trades() for _ in range(REPEATS)), baselines))
    detail = f"{ours.seconds:.1f} s against {plain.seconds:.1f} s"
    yield Figure(
        "trades and its CSV, 5M rows: speed / baseline's",
        plain.seconds / ours.seconds,
        detail,
        None,
        2,
        ours.peak_bytes,
    )
    detail = f"{ours.peak_bytes / 1e9:.2f} GB against {plain.peak_bytes / 1e9:.2f} GB"
    yield Figure("trades and its CSV, 5M rows: memory / baseline's", ours.peak_bytes / plain.peak_bytes, detail, 0.2)

    def import_file() -> Run:
        shutil.rmtree(folder := scratch / "imported", ignore_errors=True)
        run = run_module("poly_pipeline.cli", "import", lake.fills_csv, folder=folder)
        _expect(folder, "order_filled", rows)
        return run

    copy = ("benchmarks.jobs", "bare_copy", lake.fills_csv, scratch / "copy.parquet")
    copies = (run_module(*copy, folder=lake.root) for _ in range(REPEATS))
    ours, plain = map(typical, _by_turns((import_file() for _ in range(REPEATS)), copies))
    detail = f"{ours.seconds:.1f} s against {plain.seconds:.1f} s"
    yield Figure(
        "import of 5M rows / bare CSV-to-Parquet copy", ours.seconds / plain.seconds, detail, 2, None, ours.peak_bytes
    )
    yield Figure("import of 5M rows, peak memory in GB", ours.peak_bytes / 1e9, "", 1)


def _new_minutes(folder: Path, first_block: int, *, each_on_a_new_folder: bool = False) -> Iterator[Run]:
    """The run that catches up to `first_block`, then new minutes: through Dagster and without it, by turns."""
    with server.serving(server.prepare_sqd(first_block, 2 * MINUTES * MINUTE_BLOCKS)) as services:
        services.move_head(first_block)
        yield main_job(folder, services.env())
        for minute in range(2 * MINUTES):
            head = first_block + (minute + 1) * MINUTE_BLOCKS
            if each_on_a_new_folder:
                shutil.rmtree(folder)
                data.new_lake(folder, data.time_of(head - MINUTE_BLOCKS))
                services.move_head(head - MINUTE_BLOCKS)
                job("all_steps", folder=folder, env=services.env())
            services.move_head(head)
            before = _status(folder).rows["trades"]
            yield (
                job("all_steps", folder=folder, env=services.env()) if minute % 2 else main_job(folder, services.env())
            )
            _expect(folder, "trades", before + MINUTE_BLOCKS * data.FILLS_A_BLOCK)


def _compare_minutes(name: str, on_large: Iterator[Run], on_small: Iterator[Run], at_most: float) -> Figure:
    large, small = _by_turns(on_large, on_small)
    whole, bare = ([typical(runs[first::2]).seconds for runs in (large, small)] for first in (1, 2))
    detail = f"{whole[0]:.1f} s against {whole[1]:.1f} s; without Dagster {bare[0]:.1f} s against {bare[1]:.1f} s"
    return Figure(name, whole[0] / whole[1], detail, at_most, None, typical(large).peak_bytes)


def history(scratch: Path) -> Iterator[Figure]:
    """Both histories end in a day of 500,000 rows: only what lies before it differs."""
    minutes = {}
    for days in (1, 10):
        lake = data.new_lake(scratch / f"{days}-days")
        minutes[days] = _new_minutes(lake.root, data.store(lake, days * 504_000 - 14_000, every=8))
    yield _compare_minutes("A small update on 5M rows of history / on 0.5M", minutes[10], minutes[1], 1.2)


def busy_day(scratch: Path) -> Iterator[Figure]:
    days, parts_a_day, start = 1_500, 8, data.DAY_ONE - 1_500 * DAY
    lake = data.new_lake(scratch / "large", start, whole_catalogue=True)
    first_block = data.store(lake, 4_000_000)
    # As many files as all history makes, each with a few rows: a new minute must not read them anyway.
    sample, table = data.fills(0, 1).head(5), fills_table(lake)
    for span in Span(start, data.DAY_ONE).split(days * parts_a_day):
        chunk = Chunk(
            span, sample.with_columns(timestamp=as_time(pl.lit(span.start, pl.Int64))), "sqd", every_exchange()
        )
        part = chunk.as_part()
        table.write(part.name, chunk.rows, part.footer())
    large = _new_minutes(lake.root, first_block)
    fresh = data.new_lake(scratch / "new", data.time_of(first_block)).root
    small = _new_minutes(fresh, first_block, each_on_a_new_folder=True)
    yield _compare_minutes("A new minute on a 4M-row day, 5M markets, 1,500 days / on a new folder", large, small, 2)
    status = typical(run_module("poly_pipeline.cli", "status", folder=lake.root) for _ in range(REPEATS))
    yield Figure("status on that folder, seconds", status.seconds, f"{days * parts_a_day:,} parts a table", 2)


def one_market(scratch: Path) -> Iterator[Figure]:
    lake = data.new_lake(scratch / "data")
    data.store(lake, 20_000_000, every=6)
    sync_trades(lake, csv=False)
    reader, market = Reader(lake.root), str(data.traded_markets()[0])
    week = {"start": data.DAY_ONE + 7 * DAY, "end": data.DAY_ONE + 14 * DAY}
    found = len(reader.trades(market, **week))

    def full_scan() -> None:
        for path in trades_table(lake).folder.glob("*/*.parquet"):
            pl.read_parquet(path).to_pandas()

    scan, ours, no_window = (
        _timed(work) for work in (full_scan, lambda: reader.trades(market, **week), lambda: reader.trades(market))
    )
    detail = f"{found:,} rows in {ours:.2f} s against {scan:.1f} s; all 30 days of it {no_window:.2f} s"
    yield Figure("The hottest market's trades for a week, of 20M rows / full scan", ours / scan, detail, 0.2)


MEASURES = {
    measure.__name__: measure for measure in (sqd, goldsky, workers, trades_and_import, history, busy_day, one_market)
}
