"""Prints each figure beside its target, as a Markdown table."""

import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
import psutil

from benchmarks.bench import Bench, Figure
from benchmarks.measures.fetching import dagster, decoding, empty_replies, ledger, sqd, subgraph
from benchmarks.measures.files import archive_import, csv_import, opening, trades
from benchmarks.measures.focusing import focus
from benchmarks.measures.month import month
from benchmarks.measures.querying import forecasts, holders, queries
from benchmarks.measures.sharing import published
from benchmarks.measures.updating import busy_day, following, history, ledger_history

_FETCHING = (sqd, dagster, decoding, subgraph, ledger, empty_replies, focus)
_FILES = (trades, csv_import, archive_import, opening)
_OTHERS = (history, ledger_history, following, busy_day, month, queries, holders, forecasts, published)
MEASURES = {measure.__name__: measure for measure in (*_FETCHING, *_FILES, *_OTHERS)}


def show(figure: Figure) -> None:
    value, target, is_met = figure.value, "", None
    if figure.at_most is not None:
        target, is_met = f"at most {figure.at_most:g}", None if value is None else value <= figure.at_most
    elif figure.at_least is not None:
        target, is_met = f"at least {figure.at_least:g}", None if value is None else value >= figure.at_least
    shown, met = "not measured" if value is None else f"{value:.2f}", {True: "yes", False: "NO", None: ""}[is_met]
    print(f"| {figure.name} | {shown} | {target} | {met} | {figure.detail} |", flush=True)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(MEASURES)))
@click.option("--scale", type=click.FloatRange(0.001, 1), default=1, help="The share of the full sizes to use.")
@click.option("--repeats", type=click.IntRange(1, 9), default=3, help="Each time is the median of so many.")
@click.option("--processor-time", is_flag=True, help="Give processor time and not elapsed time, for a busy machine.")
@click.option("--cryo", type=click.Path(exists=True, dir_okay=False), help="A Python that has cryo 0.3.2.")
def main(names: tuple[str, ...], cryo: str | None, **options: Any) -> None:
    """Run the named measures, or all. One that fails lets the others run, and makes the exit code 1."""
    for name in [name for name in os.environ if name.startswith("POLY_")]:
        del os.environ[name]
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    clock = "processor" if options["processor_time"] else "elapsed"
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, {system}; scale {options['scale']:g}, {clock} time\n")
    print("| Measure | Figure | Target | Met | Detail |\n|---|---|---|---|---|")
    figures, has_failed = [Figure("", None)], False
    for name in names or MEASURES:
        with tempfile.TemporaryDirectory(prefix="poly-bench-") as scratch:
            try:
                for figure in MEASURES[name](Bench(Path(scratch), cryo=cryo and str(Path(cryo).absolute()), **options)):
                    show(figure)
                    figures.append(figure)
            except SystemExit as failure:
                has_failed = True
                show(Figure(f"The rest of `{name}`", None, "it failed"))
                print(failure, file=sys.stderr)
    highest = max(figures, key=lambda figure: figure.peak_bytes)
    if highest.peak_bytes:
        show(Figure("Peak memory of any run of ours, GB", highest.peak_bytes / 1e9, f"in: {highest.name}", 1.5))
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
