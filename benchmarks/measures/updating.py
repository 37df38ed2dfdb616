"""A new minute of the chain, on folders of different sizes."""

import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import polars as pl

from benchmarks import data, replies
from benchmarks.bench import Bench, Figure, expect, memory
from benchmarks.folders import expect_rows, new_folder, parts_of, rows_of, store, store_thin_parts
from benchmarks.logs import logs_of
from benchmarks.server import Services, serving
from benchmarks.timing import Timing, cli, job, main_job, started
from poly_pipeline.base.spans import DAY, Span, show_day

MINUTE_BLOCKS = 40
MINUTE_FILLS = MINUTE_BLOCKS * data.FILLS_A_BLOCK
UP_TO_TRADES = ("order_filled", "markets", "missing_markets", "trades")
_LONGEST_WAIT = 300

all_steps = partial(job, "steps")


@dataclass
class Growing:
    """A folder, and a chain whose head stands at its end."""

    services: Services
    head: int
    where: dict[str, Any]

    def advance(self) -> None:
        self.head += MINUTE_BLOCKS
        self.services.move_head(self.head)

    def minute(self, update: Callable[..., Timing] = all_steps) -> Timing:
        before = rows_of(self.where["folder"], "trades")
        self.advance()
        timing = update(**self.where)
        expect_rows(self.where["folder"], "trades", before + MINUTE_FILLS)
        return timing


@contextmanager
def growing(folder: Path, head: int, minutes: int, *, ledger: bool = False) -> Iterator[Growing]:
    with serving(replies.busy_chain("sqd", minutes * MINUTE_BLOCKS, head, ledger=ledger)) as services:
        services.move_head(head)
        where = {"folder": folder, "env": services.env()}
        job("steps", **where)
        yield Growing(services, head, where)


def _on_two_histories(bench: Bench, day_fills: int, *, ledger: bool) -> Figure:
    """Both end in the same day, nearly whole: only what lies before it differs."""
    blocks = bench.blocks(day_fills)
    every = (data.BLOCKS_A_DAY - 2_000) // blocks // 2 * 2

    def folder_of(days: int) -> tuple[Path, int]:
        first = data.FIRST_BLOCK - (days - 1) * blocks * every
        folder = new_folder(bench.scratch / f"{days}-days", data.time_of(first), ledger=ledger)
        return folder, store(folder, first, days * blocks, every=every)

    with (
        growing(*folder_of(10), bench.repeats, ledger=ledger) as long,
        growing(*folder_of(1), bench.repeats, ledger=ledger) as short,
    ):
        timings = bench.by_turns(long.minute, short.minute)
    name = f"A new minute{' with the ledger' * ledger} on {10 * blocks * data.FILLS_A_BLOCK:,} fills / on a tenth"
    return bench.ratio(name, *timings, 1.2)


def history(bench: Bench) -> Iterator[Figure]:
    yield _on_two_histories(bench, 500_000, ledger=False)


def ledger_history(bench: Bench) -> Iterator[Figure]:
    yield _on_two_histories(bench, 200_000, ledger=True)


def following(bench: Bench) -> Iterator[Figure]:
    """Each update brings one match, so that the growing part stays small beside anything that leaks."""
    updates, folder = bench.scaled(5_000), new_folder(bench.scratch / "data")
    fills = data.fills(data.FIRST_BLOCK, updates, every=2).filter(pl.int_range(pl.len()) % data.FILLS_A_BLOCK < 2)
    prepared = replace(replies.chain("sqd", [logs_of(fills)], data.FIRST_BLOCK), pace=2)
    with serving(prepared) as services:
        timing = job("follow", updates, folder=folder, env=services.env(stuck_after=10**10))
    expect_rows(folder, "trades", fills.height)
    sizes, fifth = [int(line) / 1e6 for line in timing.output.splitlines() if line.isdigit()], -(-updates // 5)
    early, late = median(sizes[fifth : 2 * fifth]), median(sizes[-fifth:])
    name = f"Memory of --follow in the last fifth of {updates:,} updates / in the second"
    yield Figure(name, late / early, f"{late:.0f} MB against {early:.0f} MB", 1.1)


def busy_day(bench: Bench) -> Iterator[Figure]:
    days, markets, blocks = bench.scaled(1_500), bench.scaled(data.NEWEST_MARKET), bench.blocks(3_800_000)
    past = Span(data.DAY_ONE - days * DAY, data.DAY_ONE)
    folder = new_folder(bench.scratch / "data", past.start, markets=markets)
    store_thin_parts(folder, past, 8 * days)
    with growing(folder, store(folder, data.FIRST_BLOCK, blocks), 4 * bench.repeats + 1) as chain:
        yield from _new_minute(bench, chain)
        yield from _questions(bench, chain.where)
        yield _delay_to_watch(bench, chain)


def _new_minute(bench: Bench, chain: Growing) -> Iterator[Figure]:
    def up_to_trades() -> Timing:
        timing = chain.minute(partial(job, "steps", *UP_TO_TRADES))
        job("steps", **chain.where)
        return timing

    quick, whole, dagster = bench.by_turns(up_to_trades, chain.minute, partial(chain.minute, main_job))
    folder = chain.where["folder"]
    detail = f"{rows_of(folder, 'trades'):,} fills in {len(parts_of(folder, 'trades')):,} parts"
    yield Figure("A new minute on a busy day, seconds up to trades", bench.seconds(quick), detail)
    detail = f"the whole Dagster process takes {bench.seconds(dagster):.1f} s"
    yield Figure("The same, seconds for all tables", bench.seconds(whole), detail, None, None, dagster.peak_bytes)


def _questions(bench: Bench, where: dict[str, Any]) -> Iterator[Figure]:
    (status,) = bench.by_turns(partial(cli, "status", **where))
    yield Figure("status on that folder, seconds", bench.seconds(status), "", 2)
    market, wallet, month = data.traded_markets()[0], data.wallets()[0], show_day(data.DAY_ONE - 30 * DAY)
    words, event = f"game {market} of the season", f"game-{market // 8}"
    commands = {
        "market": ("market", market),
        "market by words": ("market", words),
        "event": ("event", event),
        **{f"top {kind}": ("top", kind, "--start", month) for kind in ("wallets", "markets", "trades")},
        "sql": ("sql", "SELECT count(*), sum(bought_usd) FROM positions"),
    }
    yield _hungriest("Query commands", {name: cli(*command, **where) for name, command in commands.items()})
    (busiest,) = bench.by_turns(partial(cli, "wallet", wallet, **where))
    yield Figure("The busiest wallet's P&L on that folder, seconds", bench.seconds(busiest), "", 3)
    for subject, given in (
        ("the busiest market", market),
        ("its event", event),
        ("a small wallet", data.wallets()[1_000]),
    ):
        (page,) = bench.by_turns(partial(job, "page", subject.split()[-1], f"id={given}", **where))
        yield Figure(f"The explorer's page of {subject}, seconds", bench.seconds(page), "", 3)
    pages = {"search": "q=home side", **dict.fromkeys(("overview", "leaderboard"), f"start={month}")}
    yield _hungriest("Its other pages", {name: job("page", name, given, **where) for name, given in pages.items()})


def _hungriest(what: str, timings: dict[str, Timing]) -> Figure:
    detail = ", ".join(f"{name} {each.peak_bytes / 1e9:.2f} in {each.elapsed:.0f} s" for name, each in timings.items())
    return memory(
        f"{what} on that folder", max(timings.values(), key=lambda each: each.peak_bytes), None, detail
    )._replace(peak_bytes=0)


def _delay_to_watch(bench: Bench, chain: Growing) -> Figure:
    """Always in elapsed time. It ends with the minute's last trade."""
    command, delays = partial(started, "-m", "poly_pipeline.cli", stderr=subprocess.DEVNULL, **chain.where), []
    with (
        ThreadPoolExecutor(1) as reading,
        command("sync", "--follow", stdout=subprocess.DEVNULL),
        command("watch", "--json", "--start", data.time_of(chain.head), stdout=subprocess.PIPE) as watch,
    ):
        for _ in range(bench.repeats + 1):
            chain.advance()
            began = time.perf_counter()
            lines = reading.submit(lambda: sum(bool(watch.stdout.readline()) for _ in range(MINUTE_FILLS)))
            expect("lines from watch", lines.result(_LONGEST_WAIT), MINUTE_FILLS)
            delays.append(time.perf_counter() - began)
    # The first includes the start of both processes.
    return Figure(
        "From a final block to watch on that folder, seconds",
        median(delays[1:]),
        f"at worst {max(delays[1:]):.1f} s",
        5,
    )
