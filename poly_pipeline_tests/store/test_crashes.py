"""After any crash, one good run leaves what an undisturbed run leaves."""

import random
import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import polars as pl
import pytest

from poly_pipeline.events.fee_refunds import REFUNDS
from poly_pipeline.spans import HOUR, parse_time
from poly_pipeline_tests.builders import V2_ERA, busy_world, csv_text, in_subgraph_order, write
from poly_pipeline_tests.harness import PROJECT, wait_for
from poly_pipeline_tests.recorded import recorded_world
from poly_pipeline_tests.store.victim import KILLED, shrink_limits

VICTIM = [sys.executable, "-m", "poly_pipeline_tests.store.victim"]
EVENING = parse_time("2025-06-01T23:00")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    shrink_limits(monkeypatch.setattr)
    monkeypatch.setenv("PYTHONPATH", str(PROJECT))


@contextmanager
def reader_that_globs(folder):
    """Fails if a plain glob ever shows half a file, or a row twice. The made-up fills all differ."""
    done, faults, reads = threading.Event(), [], []

    def read():
        while not done.wait(0.02):
            for table, key in (("order_filled", "maker_amount"), ("trades", "usd_amount")):
                frames = []
                for path in list(folder.glob(f"lake/{table}/**/*.parquet")):
                    with suppress(FileNotFoundError):
                        try:
                            frames.append(
                                pl.read_parquet(path.read_bytes(), columns=["transaction_hash", "maker", "taker", key])
                            )
                        except pl.exceptions.PolarsError:
                            faults.append(f"half of {path}")
                if frames:
                    reads.append(table)
                    faults.extend([f"a row twice in {table}"] * pl.concat(frames).is_duplicated().any())

    thread = threading.Thread(target=read)
    thread.start()
    try:
        yield reads
    finally:
        done.set()
        thread.join()
    assert faults == []


def growth(serve):
    """Commits and CSV appends, onto a folder that has some rows."""
    rig = serve(busy_world(start=EVENING, matches=120), workers=1).run(end=EVENING + HOUR // 2)
    return rig, [], "order_filled", "orderFilled.csv", "trades"


def replacement(serve):
    rig = serve(busy_world(start=V2_ERA, matches=120), workers=1).run(source="goldsky")
    return rig, [], "order_filled", "journal"


def second_table(serve):
    """Fee refunds, fetched by themselves, and the days that they change."""
    rig = serve(recorded_world(), workers=1, skip="resolutions,candles,daily_close,daily_volume")
    rig.run(skip="fee_refunds,resolutions,candles,daily_close,daily_volume")
    return rig, [], "fee_refunds"


def importing(serve):
    rig = serve(busy_world(start=EVENING, matches=120), workers=1, start=None)
    fills = in_subgraph_order(rig.world.fills)[:-20]
    fills.insert(200, fills.pop(3))
    return rig, [write(rig.folder.with_name("archive.csv"), csv_text(fills))], "order_filled", ".run", "state.json"


def adoption(serve):
    rig = serve(busy_world(start=EVENING, matches=120), workers=1, start=None)
    write(rig.fills_csv, csv_text(in_subgraph_order(rig.world.fills)[:-20])[:-30])
    return rig, [], "manifest", "orderFilled.csv"


@pytest.mark.parametrize("how", ["kill", "full"])
@pytest.mark.parametrize("scenario", [growth, replacement, second_table, importing, adoption])
def test_a_run_stopped_at_each_step_is_healed_by_the_next(serve, scenario, how):
    prepared, archive, *of_interest = scenario(serve)

    def attempt(name, step):
        rig = prepared.beside(name)
        if prepared.folder.exists():
            shutil.copytree(prepared.folder, rig.folder)
        with reader_that_globs(rig.folder):
            command = [*VICTIM, "import" if archive else "run", how, str(step), *archive]
            victim = subprocess.run(command, env=rig.env(), capture_output=True, text=True, timeout=300)
            if archive:
                rig.cli("import", *archive)
            rig.run()
        return rig, victim

    undisturbed, victim = attempt("undisturbed", 10**6)
    if scenario is second_table:
        assert undisturbed.table("fee_refunds").height == sum(
            log.topics[0] in (kind.topic for kind in REFUNDS.logs) for log in prepared.world.logs
        )
    else:
        undisturbed.assert_holds(prepared.world.fills)
    # One seeded occurrence of each kind of step, told apart by the step before it.
    steps, kinds = victim.stdout.splitlines(), defaultdict(list)
    for number, (before, name) in enumerate(zip(["", *steps], steps, strict=False), start=1):
        if any(word in name for word in of_interest) and (how == "kill" or name.startswith(("write", "append"))):
            kinds[(before, name) if how == "kill" and "rename" not in before else name].append(number)
    assert len(kinds) >= 2
    chance, stopped = random.Random(4), 0
    for step in sorted(chance.choice(numbers) for numbers in kinds.values()):
        rig, victim = attempt(f"step-{step}", step)
        if victim.returncode:
            stopped += 1
            assert victim.returncode == KILLED if how == "kill" else "The disk is full" in victim.stderr, victim.stderr
        rig.assert_same_as(undisturbed)
        rig.cli("verify", "--offline")
    # Threads can shift the last steps by one or two.
    assert stopped >= len(kinds) - 2


def test_real_kills_at_random_moments_lose_and_double_nothing(serve):
    rig = serve(busy_world(start=V2_ERA + 12 * HOUR, hours=4, matches=1500), workers=3)
    rig.sandbox.sqd.most_logs, chance, kills = 60, random.Random(8), 0
    with reader_that_globs(rig.folder) as reads:
        for source in ["goldsky"] * 3 + ["sqd"] * 7:
            asked = len(rig.sandbox.requests) + chance.randint(5, 25)
            process = subprocess.Popen([*VICTIM, "run", "never", "0"], env=rig.env(source=source, batch_size=20))
            wait_for(lambda: len(rig.sandbox.requests) >= asked or process.poll() is not None, "requests")  # noqa: B023
            time.sleep(chance.random() / 5)
            kills += process.poll() is None
            process.kill()
            process.wait()
        rig.run()
    assert kills >= 3
    assert "order_filled" in reads
    rig.assert_holds(rig.world.fills)
    rig.assert_same_as(rig.beside("undisturbed").run())
