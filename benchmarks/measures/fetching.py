"""From a source's replies to tables."""

import gzip
import json
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import data, replies
from benchmarks.bench import Bench, Figure, expect, memory
from benchmarks.folders import bytes_of, expect_rows, new_folder, parts_of, rows_of
from benchmarks.server import Services, serving
from benchmarks.timing import Timing, job, main_job, self_timed, timed
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.events.order_filled import V2_FILL

_CRYO = """
import sys, time, cryo
url, blocks, topic, signature, folder = sys.argv[1:]
began, used = time.perf_counter(), time.process_time()
cryo.freeze("logs", rpc=url, blocks=[blocks], topic0=[topic], event_signature=signature, output_dir=folder,
            inner_request_size=100, no_verbose=True, no_report=True)
print(time.perf_counter() - began, time.process_time() - used)
"""


_ONE_ASSET = "import dagster\n@dagster.asset\ndef nothing(): pass\n"


def _floor(prepared: replies.Prepared) -> Timing:
    began, used = time.perf_counter(), time.thread_time()
    for first in range(0, len(prepared.texts), 280):
        for line in gzip.decompress(replies.gzipped(prepared.texts[first : first + 280])).splitlines():
            json.loads(line)
    return Timing(time.perf_counter() - began, time.thread_time() - used)


def _to_trades(bench: Bench, services: Services, rows: int, *assets: str, ledger: bool = False) -> Timing:
    folder = new_folder(bench.scratch / "data", ledger=ledger)
    timing = job("steps", *assets, folder=folder, env=services.env())
    expect_rows(folder, "trades", rows)
    return timing


def sqd(bench: Bench) -> Iterator[Figure]:
    prepared, folder = replies.busy_chain("sqd", bench.blocks(1_000_000)), bench.scratch / "data"
    rows = sum(prepared.counts)
    with serving(prepared) as services:
        fetch = partial(_to_trades, bench, services, rows, "order_filled", "trades")
        ours, floor = bench.by_turns(fetch, partial(_floor, prepared))
        requests = services.take_counts()["with logs"] / bench.repeats
        rest = job("steps", folder=folder, env=services.env())
    detail = f"; {rows / bench.seconds(ours):,.0f} rows/s; the other assets add {bench.seconds(rest):.1f} s"
    yield bench.ratio(f"SQD to trades and both CSV files, {rows:,} fills / floor", ours, floor, 2.2, detail)
    detail = f"{requests:.0f} for {rows:,}, where a reply may hold {replies.MOST_LOGS:,}"
    yield Figure("SQD requests that return fills, for a million", requests * 1e6 / rows, detail, 20)
    in_csv = bytes_of(list(folder.glob("*/*.csv"))) / rows
    detail = f"all tables but markets {bytes_of(parts_of(folder)) / rows:.0f}; both event CSV files {in_csv:.0f}"
    size = bytes_of(parts_of(folder, "order_filled")) / rows
    yield Figure("order_filled on disk, bytes a row", size, detail, 110, None, rest.peak_bytes)


def _less_an_idle_run(select: str, folder: Path, env: dict[str, str]) -> Timing:
    """The same command again has nothing to do, and shows what Dagster's start and its record cost."""
    busy, idle = (main_job(select, folder=folder, env=env) for _ in range(2))
    return Timing(busy.elapsed - idle.elapsed, busy.processor - idle.processor, busy.peak_bytes)


def dagster(bench: Bench) -> Iterator[Figure]:
    prepared, folder = replies.busy_chain("sqd", bench.blocks(1_000_000)), bench.scratch / "data"
    rows = sum(prepared.counts)
    with serving(prepared) as services:

        def fetch() -> Timing:
            timing = _less_an_idle_run("order_filled,trades", new_folder(folder), services.env())
            expect_rows(folder, "trades", rows)
            return timing

        ours, floor = bench.by_turns(fetch, partial(_floor, prepared))
        job("steps", folder=folder, env=services.env())
        (folder.parent / "one_asset.py").write_text(_ONE_ASSET)
        bare = ("-m", "dagster", "asset", "materialize", "--select", "*", "-f", "one_asset.py")
        idle, least = bench.by_turns(
            *(partial(work, folder=folder, env=services.env()) for work in (main_job, partial(timed, *bare)))
        )
    yield bench.ratio(
        f"In Dagster, SQD to trades and both CSV files, less an idle run, {rows:,} fills / floor", ours, floor, 2.5
    )
    detail = f"Dagster takes {bench.seconds(least):.1f} s for one empty asset"
    yield Figure("A main job with nothing to do, seconds", bench.seconds(idle), detail, 3)


def ledger(bench: Bench) -> Iterator[Figure]:
    blocks, folder = bench.blocks(500_000), bench.scratch / "data"
    prepared, rows = replies.busy_chain("sqd", blocks, ledger=True), blocks * data.FILLS_A_BLOCK
    with serving(prepared) as services:
        ours, floor = bench.by_turns(partial(_to_trades, bench, services, rows, ledger=True), partial(_floor, prepared))
        size, booked = bytes_of(parts_of(folder)), rows_of(folder, "activity")
        expect("more fills than rows of activity", max(0, rows - booked), 0)
        # The decoder drops the logs that a run without the ledger did not ask for.
        _to_trades(bench, services, rows)
    detail = f"; {sum(prepared.counts) / rows - 1:.1f} more logs a fill; {booked:,} rows of activity"
    yield bench.ratio(f"Every table with the ledger, {rows:,} fills / floor", ours, floor, 3, detail)
    yield memory("That run", ours, 1.5)
    yield Figure("The ledger on disk, more bytes a fill", (size - bytes_of(parts_of(folder))) / rows, "", 250)


def empty_replies(bench: Bench) -> Iterator[Figure]:
    """Always in processor time. The years before trading began are tens of thousands of such replies."""
    chunk, processor, requests = 2_400, [], []
    for count in (bench.scaled(200), bench.scaled(2_200)):
        with serving(replies.Prepared(data.FIRST_BLOCK + count * chunk, chunk=chunk)) as services:

            def fetch(services: Services = services) -> Timing:
                folder = new_folder(bench.scratch / "data", ledger=True)
                return job("steps", *(event.name for event in EVENTS), folder=folder, env=services.env())

            processor.append(bench.by_turns(fetch)[0].processor)
            requests.append(services.take_counts()["sqd"] / bench.repeats)
    more = requests[1] - requests[0]
    detail = f"the difference between two fetches, which is {more:,.0f} requests"
    yield Figure("An empty reply with the ledger, processor ms", 1e3 * (processor[1] - processor[0]) / more, detail, 5)


def _fills_alone(bench: Bench, services: Services, rows: int, **settings: object) -> Timing:
    shutil.rmtree(folder := bench.scratch / "data", ignore_errors=True)
    timing = job("steps", "order_filled", folder=folder, env=services.env(start=data.DAY_ONE, **settings))
    expect_rows(folder, "order_filled", rows)
    return timing


def _fills_in_dagster(bench: Bench, services: Services, rows: int) -> Timing:
    shutil.rmtree(folder := bench.scratch / "data", ignore_errors=True)
    timing = _less_an_idle_run("order_filled", folder, services.env(start=data.DAY_ONE, source="rpc", csv=False))
    expect_rows(folder, "order_filled", rows)
    return timing


def _cryo(bench: Bench, services: Services, prepared: replies.Prepared) -> Timing:
    shutil.rmtree(folder := bench.scratch / "cryo", ignore_errors=True)
    asked = (f"{services.url}/rpc", f"{data.FIRST_BLOCK}:{prepared.head}", V2_FILL.topic)
    signature = V2_FILL.signature.replace("*", " indexed")
    timing = self_timed("-c", _CRYO, *asked, signature, folder, folder=folder, env=services.env(), python=bench.cryo)
    expect("rows that cryo decoded", pl.read_parquet(folder, columns=["event__maker"]).height, sum(prepared.counts))
    return timing


def decoding(bench: Bench) -> Iterator[Figure]:
    """Always in processor time."""
    for source, title in (("rpc", "JSON-RPC"), ("hypersync", "HyperSync")):
        prepared = replies.busy_chain(source, bench.blocks(1_000_000))
        rows, has_peer = sum(prepared.counts), source == "rpc" and bench.cryo
        with serving(prepared) as services:
            fetch = partial(_fills_alone, bench, services, rows, source=source, csv=False)
            beside = [partial(_cryo, bench, services, prepared), partial(_fills_in_dagster, bench, services, rows)]
            ours, *peer = bench.by_turns(fetch, *beside * bool(has_peer))
        name = f"{title} replies to order_filled, {rows:,} fills, processor µs a row"
        yield Figure(name, ours.processor / rows * 1e6, peak_bytes=ours.peak_bytes)
        if peer:
            detail = f"cryo takes {peer[0].processor / rows * 1e6:.1f} µs a row"
            yield Figure("The same / cryo", ours.processor / peer[0].processor, detail, 0.5)
            yield Figure("The same in Dagster, less an idle run / cryo", peer[1].processor / peer[0].processor, "", 0.4)
        elif source == "rpc":
            yield Figure("The same / cryo", None, "it needs --cryo", 0.5)


def subgraph(bench: Bench) -> Iterator[Figure]:
    """Always in elapsed time, since workers share the waiting."""
    events = bench.scaled(400_000)
    for uneven, activity in ((False, "even activity"), (True, "9/10 of them in 1/10 of the time")):
        with serving(replies.subgraph(events, uneven=uneven)) as services:
            one = _fills_alone(bench, services, events, source="goldsky", workers=1)
            requests = services.take_counts()["goldsky"]
            five = _fills_alone(bench, services, events, source="goldsky", workers=5)
        if not uneven:
            yield Figure("Subgraph requests for 1,000 events, with 1 worker", requests * 1_000 / events, "", 1.1)
        name, detail = (
            f"Speed-up from 5 workers, {events:,} events, {activity}",
            f"{five.elapsed:.1f} s against {one.elapsed:.1f} s",
        )
        yield Figure(name, one.elapsed / five.elapsed, detail, None, 4, five.peak_bytes)
