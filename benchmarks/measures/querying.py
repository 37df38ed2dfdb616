"""The same questions, on a history and on one ten times as long."""

from collections.abc import Iterator
from functools import partial

from benchmarks import data
from benchmarks.bench import Bench, Figure, expect, memory
from benchmarks.folders import bytes_of, expect_rows, new_folder, parts_of, store
from benchmarks.replies import Prepared
from benchmarks.server import serving
from benchmarks.timing import baseline, job
from poly_pipeline.spans import DAY

MONTH_BLOCKS = 30 * data.BLOCKS_A_DAY
PARTS_OF_ALL_HISTORY = 12_500  # 2.5 billion fills


def queries(bench: Bench) -> Iterator[Figure]:
    """Both folders end in the same 30 days."""
    blocks = bench.blocks(4_000_000)
    every = MONTH_BLOCKS // blocks // 2 * 2
    rows, folders = blocks * data.FILLS_A_BLOCK, []
    with serving(Prepared()) as services:
        env = services.env(csv=False)
        for months in (10, 1):
            firsts = range(data.FIRST_BLOCK - months * blocks * every, data.FIRST_BLOCK, blocks * every)
            folders.append(folder := new_folder(bench.scratch / f"{months}-months", data.time_of(firsts[0])))
            for first in firsts:
                store(folder, first, blocks, every=every)
            job("steps", folder=folder, env=env)
            expect_rows(folder, "trades", months * rows)
        long, short = folders
        parts = [len(parts_of(folder, "trades")) for folder in folders]

        def ask(*question: object) -> list:
            return bench.by_turns(*(partial(job, *question, folder=folder, env=env) for folder in folders))

        sizes = f"on {10 * rows:,} fills / on a tenth"
        for name, question in (
            ("A small wallet's trades and P&L", ("wallet", data.wallets()[-1])),
            ("The trades and candles of a market that traded on 3 days", ("market", data.traded_markets()[-1])),
        ):
            timings = ask(*question)
            found = [int(timing.output.split()[-2]) for timing in timings]
            expect("trades in the longer history", found[0], found[1] or 1)
            yield bench.ratio(f"{name}, {sizes}", *timings, 1.5, f"; {found[0]:,} trades")
            slower, faster = map(bench.seconds, timings)
            full = slower + max(0, slower - faster) * (PARTS_OF_ALL_HISTORY - parts[0]) / (parts[0] - parts[1])
            detail = f"the line through {parts[1]:,} and {parts[0]:,} parts, drawn on to {PARTS_OF_ALL_HISTORY:,}"
            yield Figure("The same at full size, on paper, seconds", full, detail, 3)
        timings = ask("command", "top", "wallets", "--start", data.DAY_ONE - 30 * DAY)
        yield bench.ratio(f"top wallets for 30 days, {sizes}", *timings, 1.5)
        yield memory("The same", timings[0], None)._replace(peak_bytes=0)
        week = (data.traded_markets()[0], data.DAY_ONE - 14 * DAY, data.DAY_ONE - 7 * DAY)
        ours, scan = bench.by_turns(
            partial(job, "trades_of", *week, folder=short, env=env),
            partial(baseline, "full_scan", short / "lake" / "trades", folder=short, env=env),
        )
    detail = f"; {int(ours.output.split()[-1]):,} trades"
    yield bench.ratio(f"A week of the hottest market, among {rows:,} fills / a full scan", ours, scan, 0.2, detail)
    state = bytes_of([path for path in (long / "lake" / "_state").rglob("*") if path.is_file()])
    yield Figure("Indexes and other state, % of the longer lake", 100 * state / bytes_of(parts_of(long)), "", 5)
