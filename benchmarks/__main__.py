"""Prints each figure beside its target, as a Markdown table. Name measures to run only those."""

import os
import platform
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.measures import MEASURES, Figure


def show(figure: Figure) -> None:
    if figure.at_most is not None:
        target, met = f"at most {figure.at_most:g}", figure.value <= figure.at_most
    else:
        target, met = f"at least {figure.at_least:g}", figure.value >= (figure.at_least or 0)
    print(f"| {figure.name} | {figure.value:.2f} | {target} | {'yes' if met else 'NO'} | {figure.detail} |", flush=True)


def main(names: list[str]) -> None:
    if unknown := set(names) - MEASURES.keys():
        sys.exit(f"No measure is named {', '.join(unknown)}. There are: {', '.join(MEASURES)}.")
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, {system}\n")
    print("| Measure | Figure | Target | Met | Detail |\n|---|---|---|---|---|")
    figures = []
    for name in names or MEASURES:
        with tempfile.TemporaryDirectory(prefix="poly-bench-") as scratch:
            for figure in MEASURES[name](Path(scratch)):
                show(figure)
                figures.append(figure)
    highest = max(figures, key=lambda figure: figure.peak_bytes)
    if highest.peak_bytes:
        show(Figure("Peak memory of any run of ours, GB", highest.peak_bytes / 1e9, f"in: {highest.name}", 1.5))


if __name__ == "__main__":
    main(sys.argv[1:])
