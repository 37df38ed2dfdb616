"""Running a command, and noting its time and its peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

CHECKOUT = Path(__file__).parent.parent
_NOT_INHERITED = ("POLY_", "DAGSTER_", "_RJEM_")  # the last are polars's allocator settings, which a baseline lacks


class Timing(NamedTuple):
    elapsed: float
    processor: float
    peak_bytes: int = 0
    output: str = ""


def typical(timings: Iterable[Timing]) -> Timing:
    """The median times, the highest peak and the last output."""
    elapsed, processor, peaks, outputs = zip(*timings, strict=True)
    return Timing(median(elapsed), median(processor), max(peaks), outputs[-1])


@contextmanager
def started(
    *arguments: object,
    folder: Path,
    env: dict[str, str],
    code: Path = CHECKOUT,
    python: str = sys.executable,
    **pipes: Any,
) -> Iterator[psutil.Popen]:
    """Python, in the data folder's parent, where there is no .env. `env` must lead every service to loopback."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    ours = {"POLY_DATA_DIR": str(folder), "PYTHONPATH": str(code), "DAGSTER_DISABLE_TELEMETRY": "1"}
    with psutil.Popen(
        [python, *map(str, arguments)], env=inherited | env | ours, cwd=folder.parent, **pipes
    ) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()


def timed(*arguments: object, **where: Any) -> Timing:
    with tempfile.TemporaryFile() as output:
        began, peak, processor = time.perf_counter(), 0, 0.0
        with started(*arguments, stdout=output, stderr=subprocess.STDOUT, **where) as process:
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak, processor = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
                time.sleep(0.02)
        elapsed = time.perf_counter() - began
        output.seek(0)
        text = output.read().decode(errors="replace")
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, arguments))} failed:\n{text[-4000:]}")
    return Timing(elapsed, processor, peak, text)


def self_timed(*arguments: object, **where: Any) -> Timing:
    """For a program whose last line gives its own two times, without its imports."""
    timing = timed(*arguments, **where)
    output, _, last = timing.output.rstrip().rpartition("\n")
    return Timing(*map(float, last.split()), timing.peak_bytes, output)


def run_the_named_job(*jobs: Callable[..., None]) -> None:
    """The other side of `self_timed`: the command line is a job's name and its arguments."""
    began, used = time.perf_counter(), time.process_time()
    {each.__name__: each for each in jobs}[sys.argv[1]](*sys.argv[2:])
    print(time.perf_counter() - began, time.process_time() - used)


def baseline(*arguments: object, **where: Any) -> Timing:
    return self_timed("-m", "benchmarks.baselines", *arguments, **where)


def job(*arguments: object, **where: Any) -> Timing:
    return self_timed("-m", "benchmarks.jobs", *arguments, **where)


def cli(*arguments: object, **where: Any) -> Timing:
    return timed("-m", "poly_pipeline.cli", *arguments, **where)


def main_job(select: str = "*", **where: Any) -> Timing:
    return timed(
        "-m", "dagster", "asset", "materialize", "--select", select, "-m", "poly_pipeline.definitions", **where
    )
