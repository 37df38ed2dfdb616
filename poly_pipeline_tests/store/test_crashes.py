"""After any crash, one good run leaves what an undisturbed run leaves."""

import errno
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import polars as pl
import pytest

from poly_pipeline.base.errors import PipelineError, explain
from poly_pipeline.base.spans import HOUR, parse_time
from poly_pipeline.model.events.fee_refunds import REFUNDS
from poly_pipeline_tests.builders import V2_ERA, busy_world, csv_text, in_subgraph_order, write
from poly_pipeline_tests.harness import PROJECT, wait_for
from poly_pipeline_tests.recorded import recorded_world
from poly_pipeline_tests.store.victim import shrink_limits, watching_changes, work

VICTIM = [sys.executable, "-m", "poly_pipeline_tests.store.victim"]
WRITES = ("write", "append")
EVENING = parse_time("2025-06-01T23:00")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    shrink_limits(monkeypatch.setattr)
    monkeypatch.setattr(os, "fsync", lambda _: None)  # it matters only when the power fails
    monkeypatch.setenv("PYTHONPATH", str(PROJECT))


def glob_faults(folder):
    """Whether a plain glob shows half a file, or a row twice, and the tables read. The made-up fills all differ."""
    faults, reads = [], []
    for table, key in (("order_filled", "maker_amount"), ("trades", "usd_amount")):
        frames = []
        for path in list(folder.glob(f"lake/{table}/**/*.parquet")):
            try:
                frames.append(pl.read_parquet(path.read_bytes(), columns=["transaction_hash", "maker", "taker", key]))
            except FileNotFoundError:
                continue
            except pl.exceptions.PolarsError:
                faults.append(f"half of {path}")
        if frames:
            reads.append(table)
            faults.extend([f"a row twice in {table}"] * pl.concat(frames).is_duplicated().any())
    return faults, reads


@contextmanager
def reader_that_globs(folder):
    done, faults, reads = threading.Event(), [], []

    def read():
        while not done.wait(0.05):
            found, tables = glob_faults(folder)
            faults.extend(found)
            reads.extend(tables)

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


def copy_of(rig, name):
    def copy(source, target):
        with suppress(FileNotFoundError):  # another thread's lock
            shutil.copy2(source, target)

    other = rig.beside(name)
    shutil.rmtree(other.folder, ignore_errors=True)
    if rig.folder.exists():
        shutil.copytree(rig.folder, other.folder, copy_function=copy)
    return other


def left_by_kills(rig, archive, of_interest):
    """A kill leaves the files as they are at that moment, so one run and a copy at each step stand for many kills.

    It takes one seeded occurrence of each kind of step, told apart by the step before it.
    """
    chance, seen, names, left, before = random.Random(4), Counter(), Counter(), {}, ""

    def copy(name, half_done):
        nonlocal before
        kind, before = name if "rename" in before else f"{name} after {before}", name
        seen[kind] += 1
        names[name] += 1
        if any(word in name for word in of_interest) and chance.randrange(seen[kind]) == 0:
            half_done()
            left[kind] = copy_of(rig, kind)

    with watching_changes(copy):
        work(rig.new_run(), *archive)
    return left.values(), names


def left_by_a_full_disk(prepared, archive, fatal, occurrence):
    rig, names = copy_of(prepared, f"full at {fatal}"), Counter()

    def refuse(name, half_done):
        names[name] += 1
        if names[fatal] > occurrence and name.startswith(WRITES):
            half_done()
            raise OSError(errno.ENOSPC, "No space left on device")

    with watching_changes(refuse), pytest.raises((PipelineError, OSError)) as stopped:
        work(rig.new_run(), *archive)
    assert "The disk is full" in explain(stopped.value)
    return rig


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        replacement,
        second_table,
        *(pytest.param(each, marks=pytest.mark.slow) for each in (growth, importing, adoption)),
    ],
)
def test_a_run_stopped_at_each_step_is_healed_by_the_next(serve, scenario):
    prepared, archive, *of_interest = scenario(serve)

    def healed(rig):
        if archive:
            work(rig.new_run(), *archive)
        return rig.run()

    undisturbed = copy_of(prepared, "undisturbed")
    killed, names = left_by_kills(undisturbed, archive, of_interest)
    expected = healed(undisturbed).contents()
    if scenario is second_table:
        assert undisturbed.table("fee_refunds").height == sum(
            log.topics[0] in (kind.topic for kind in REFUNDS.logs) for log in prepared.world.logs
        )
    else:
        undisturbed.assert_holds(prepared.world.fills)

    chance = random.Random(4)
    writes = [name for name in sorted(names) if name.startswith(WRITES) and any(word in name for word in of_interest)]
    # Among the first half: how many commits and appends a run makes depends on its pace.
    full = [left_by_a_full_disk(prepared, archive, name, chance.randrange(max(1, names[name] // 2))) for name in writes]
    assert min(len(killed), len(full)) >= 2
    for rig in (*killed, *full):
        assert glob_faults(rig.folder)[0] == []
        found = healed(rig).contents()
        assert [name for name in expected if found[name] != expected[name]] == [], rig.folder.name
        rig.cli("verify", "--offline")


@pytest.mark.slow
def test_real_kills_at_random_moments_lose_and_double_nothing(serve):
    rig = serve(busy_world(start=V2_ERA + 12 * HOUR, hours=4, matches=800), workers=3)
    rig.sandbox.sqd.most_logs, chance, kills = 60, random.Random(8), 0
    with reader_that_globs(rig.folder) as reads:
        for source in ["goldsky"] * 2 + ["sqd"] * 4:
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
