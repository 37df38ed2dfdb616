"""How many requests a wallet or a market costs, where replies end with their chunks."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Figure, expect
from benchmarks.histories import EVENT, WALLET, History, event_history, wallet_history
from poly_pipeline.base.spans import DAY, HOUR, parse_time
from poly_pipeline.pipeline.run.run import open_run
from poly_pipeline.pipeline.runner import run_steps
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.world import World
from poly_pipeline.settings import load_settings

A_SECOND = {"sqd": 2, "data_api": 10, "rpc": 10, "gamma": 30}  # the public rate limits
NEW_TRANSACTIONS = 5


def focus(bench: Bench) -> Iterator[Figure]:
    now, autumn = int(time.time()) - 2 * DAY, parse_time("2024-10-01")
    wallet, event = {"focus_wallets": WALLET}, {"focus_events": EVENT}
    markets, fills = bench.scaled(100), bench.scaled(500)
    history = wallet_history(now - 730 * DAY, now, markets, 2, now)
    yield from _measure(bench, f"A wallet with {3 * markets} transactions in two years", history, now, wallet, 600)
    history = wallet_history(autumn, autumn + 42 * DAY, 20, fills, now)
    yield from _measure(bench, f"A wallet with {20 * fills:,} fills in six weeks of 2024", history, now, wallet, 1_500)
    history = event_history(now - 60 * DAY, now - HOUR, 1, 30, now)
    yield from _measure(bench, "A market with 30 trades in 60 days", history, now, event, 150)
    history = event_history(now - 5 * DAY, now - HOUR, 5, bench.scaled(10_000), now)
    scan = _requests(history.world(now), bench.scratch / "scanned", event | {"scan": True})["sqd"]
    yield from _measure(bench, f"A busy event, whose scan takes {scan:,}", history, now, event, round(1.05 * scan))


def _measure(
    bench: Bench, name: str, history: History, now: int, settings: dict[str, str], most: int
) -> Iterator[Figure]:
    folder = bench.scratch / str(len(list(bench.scratch.iterdir())))
    yield _figure(f"{name}, requests to SQD", _requests(history.world(now), folder, settings), most)
    history.buy(history.open_market(now), history.moments(now + 60, now + DAY - HOUR, NEW_TRANSACTIONS))
    counts = _requests(history.world(now + DAY), folder, settings)
    yield _figure(f"The same a day later, with {NEW_TRANSACTIONS} new transactions", counts, 30 + 2 * NEW_TRANSACTIONS)


def _requests(world: World, folder: Path, settings: dict[str, object]) -> Counter[str]:
    with Sandbox(world) as sandbox:
        urls = {name.removeprefix("POLY_").lower(): value for name, value in sandbox.settings().items()}
        run_steps(run := open_run(load_settings(data_dir=folder, **urls, **settings)))
        counts = Counter(request.service for request in sandbox.requests)
    coverage = run.coverage()
    expect("fills", sum(part.rows for part in coverage.parts(run.events()[0].table)), len(world.fills))
    expect("unconfirmed ranges", len(coverage.footing.unconfirmed), 0)
    return counts


def _figure(name: str, counts: Counter[str], most: int) -> Figure:
    minutes = sum(count / A_SECOND[service] for service, count in counts.items()) / 60
    others = ", ".join(f"{count:,} to {service}" for service, count in counts.items() if service != "sqd")
    return Figure(name, counts["sqd"], f"and {others}: {minutes:.1f} minutes at the public rate limits", most)
