"""Running a command, and noting its time and its peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

_SERVICES = ("GOLDSKY", "SQD", "RPC", "HYPERSYNC", "GAMMA")


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str = ""


def typical(runs: Iterable[Run]) -> Run:
    """The median time, and the highest peak."""
    done = list(runs)
    return Run(median(run.seconds for run in done), max(run.peak_bytes for run in done))


def run_module(*arguments: object, folder: Path, env: dict[str, str] | None = None) -> Run:
    """In the data folder's parent, where there is no .env, and with no way to a real service."""
    ours = {f"POLY_{service}_URL": "http://127.0.0.1:9" for service in _SERVICES} | (env or {})
    ours |= {"POLY_DATA_DIR": str(folder), "PYTHONPATH": str(Path(__file__).parent.parent)}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("POLY_", "DAGSTER_"))}
    with tempfile.TemporaryFile() as output:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            env={**inherited, **ours, "DAGSTER_DISABLE_TELEMETRY": "1"},
            cwd=folder.parent,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        output.seek(0)
        text = output.read().decode(errors="replace")
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, arguments))} failed:\n{text[-4000:]}")
    return Run(seconds, peak, text)


def main_job(folder: Path, env: dict[str, str], select: str = "*") -> Run:
    command = ("dagster", "asset", "materialize", "--select", select, "-m", "poly_pipeline.definitions")
    return run_module(*command, folder=folder, env=env)


def job(*arguments: object, folder: Path, env: dict[str, str] | None = None) -> Run:
    """One of `benchmarks.jobs`, timed from after its imports."""
    run = run_module("benchmarks.jobs", *arguments, folder=folder, env=env)
    return run._replace(seconds=float(run.output.split()[-1]))
