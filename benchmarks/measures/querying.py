"""The same questions, on a history and on one ten times as long."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import data, lives
from benchmarks.bench import Bench, Figure, expect
from benchmarks.folders import bytes_of, expect_rows, new_folder, parts_of, rows_of, store
from benchmarks.measures.month import MONTH_BLOCKS
from benchmarks.replies import Prepared
from benchmarks.server import serving
from benchmarks.timing import baseline, cli, job
from poly_pipeline.base.spans import DAY, HOUR


def _spacing(blocks: int) -> int:
    """So many blocks with fills, spread over a month."""
    return MONTH_BLOCKS // blocks // 2 * 2


def two_histories(bench: Bench, env: dict[str, str]) -> list[Path]:
    """Ten months and one, which end in the same 30 days."""
    blocks, folders = bench.blocks(4_000_000), []
    for months in (10, 1):
        first = data.FIRST_BLOCK - months * blocks * (every := _spacing(blocks))
        folders.append(folder := lives.folder_of(bench.scratch / f"{months}-months", first, months * blocks, every))
        job("steps", folder=folder, env=env)
        expect_rows(folder, "trades", months * blocks * data.FILLS_A_BLOCK)
    return folders


def queries(bench: Bench) -> Iterator[Figure]:
    with serving(Prepared()) as services:
        yield from questions(bench, two_histories(bench, env := services.env(csv=False)), env)


def questions(bench: Bench, folders: list[Path], env: dict[str, str]) -> Iterator[Figure]:
    long, short = folders
    sizes = f"on {rows_of(long, 'trades'):,} fills / on a tenth"
    for name, question in (
        ("A small wallet's trades and P&L", ("wallet", data.wallets()[-1])),
        ("The trades and candles of a market that traded on 3 days", ("market", lives.market_in(lives.RARE))),
    ):
        timings = bench.by_turns(*(partial(job, *question, folder=folder, env=env) for folder in folders))
        found = [int(timing.output.split()[-2]) for timing in timings]
        expect("trades in the longer history", found[0], found[1] or 1)
        yield bench.ratio(f"{name}, {sizes}", *timings, 1.5, f"; {found[0]:,} trades")
    # The shorter history is a little under 30 days.
    for before, period in ((29 * DAY, "29 whole days"), (DAY, "a whole day"), (DAY + 9 * HOUR, "33 hours")):
        command = ("top", "wallets", "--start", data.DAY_ONE - before)
        timings = bench.by_turns(*(partial(cli, *command, folder=folder, env=env) for folder in folders))
        expect("leaderboards of whole P&L", sum("counts order-book trades" in each.output for each in timings), 2)
        yield bench.ratio(f"top wallets for {period}, {sizes}", *timings, 1.2)
    week = (lives.market_in(lives.HOTTEST), data.DAY_ONE - 14 * DAY, data.DAY_ONE - 7 * DAY)
    ours, scan = bench.by_turns(
        partial(job, "trades_of", *week, folder=short, env=env),
        partial(baseline, "full_scan", short / "lake" / "trades", folder=short, env=env),
    )
    detail = f"; {int(ours.output.split()[-1]):,} trades"
    yield bench.ratio("A week of the hottest market, on the shorter history / a full scan", ours, scan, 0.2, detail)
    state, lake = [path for path in (long / "lake" / "_state").rglob("*") if path.is_file()], bytes_of(parts_of(long))
    yield Figure("Indexes and other state, % of the longer lake", 100 * bytes_of(state) / lake, "", 5)


def forecasts(bench: Bench) -> Iterator[Figure]:
    """On five months, in which 100,000 markets resolve."""
    blocks, horizons = bench.blocks(2_000_000), (300, HOUR, DAY)
    every = _spacing(blocks)
    folder = lives.folder_of(bench.scratch / "data", data.FIRST_BLOCK - 5 * blocks * every, 5 * blocks, every)
    with serving(Prepared()) as services:
        where = {"folder": folder, "env": services.env(csv=False)}
        job("steps", "trades", **where)
        ours, plain = bench.by_turns(
            partial(job, "forecasts", *horizons, **where),
            partial(baseline, "as_of_join", folder / "lake", *horizons, **where),
        )
    (markets, prices, _), (_, plain_prices, _) = (map(int, each.output.split()[-3:]) for each in (ours, plain))
    expect("prices", prices, plain_prices)
    name = f"forecasts of {markets:,} markets at three horizons, on {rows_of(folder, 'trades'):,} fills / an as-of join"
    yield bench.ratio(name, ours, plain, 2, f", in {ours.peak_bytes / 1e9:.1f} GB against {plain.peak_bytes / 1e9:.1f}")


def holders(bench: Bench) -> Iterator[Figure]:
    """With the ledger, of a market that traded on 3 days of the last 30."""
    blocks, folders = bench.blocks(300_000), []
    with serving(Prepared()) as services:
        env, every = services.env(csv=False), _spacing(blocks)
        for months in (10, 1):
            first = data.FIRST_BLOCK - months * blocks * every
            folders.append(folder := new_folder(bench.scratch / f"{months}-months", data.time_of(first), ledger=True))
            store(folder, first, months * blocks, every=every)
            job("steps", folder=folder, env=env)
        timings = bench.by_turns(
            *(partial(job, "holders", data.traded_markets()[-1], folder=each, env=env) for each in folders)
        )
    name = f"The holders of a market, on {rows_of(folders[0], 'trades'):,} fills with the ledger / on a tenth"
    yield bench.ratio(name, *timings, 1.5, f"; {int(timings[0].output.split()[-1]):,} holders")
