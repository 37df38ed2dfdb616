"""The `sync` command, which shows progress bars while the job runs, and then a summary."""

from pathlib import Path
from typing import Any

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.headline import headline
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spans import show_duration
from poly_pipeline.base.text import plural
from poly_pipeline.cli.terminal import say, show_table, warn
from poly_pipeline.defs.syncing import Summary, run_job
from poly_pipeline.markets.naming import PROXY_ADVICE
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.lake import Lake


def run_sync(options: dict[str, Any], *, verbose: bool) -> None:
    """Run the job, and say what the folder now has and how to ask it something."""
    summary = sync_with_progress(options)
    if verbose:
        _show_tables(summary)
    folder = Folder.open(Lake(summary.data_dir))
    fills, new = summary.rows[ORDER_FILLED.name], summary.added[ORDER_FILLED.name]
    contents = f"{plural(fills, 'fill')}, {new:,} of them new, and {plural(summary.rows[MARKETS.name], 'market')}"
    say()
    say(f"Done in {show_duration(summary.seconds)}. {summary.data_dir} has {contents}.", "bold")
    say(headline(folder))
    if summary.published:
        say(f"It is published as version {summary.published}.")
    if fills:
        say(f"Next, try {folder.lake.command(_first_question(folder))}.")
    elif folder.focus.wallets:
        warn([f"No trades were found. {PROXY_ADVICE}"])


def sync_with_progress(options: dict[str, Any], dagster_home: Path | None = None) -> Summary:
    """Run the job with progress bars, and print the checks that failed."""
    with showing_progress():
        summary = run_job(options, dagster_home)
    warn(summary.failed_checks)
    return summary


def _show_tables(summary: Summary) -> None:
    rows = [
        (name, f"{summary.added[name]:,}", f"{count:,}")
        for name, count in summary.rows.items()
        if count or summary.added[name]
    ]
    say()
    show_table(("table", "new or changed", "rows"), rows, right=("new or changed", "rows"))


def _first_question(folder: Folder) -> str:
    """Return the words of a command that this kind of folder answers."""
    focus = folder.focus
    if focus.wallets:
        return f"wallet {focus.wallets[-1]}"
    if focus.events:
        return f"event {focus.events[-1]}"
    if focus.markets:
        return f"market {focus.markets[-1].market_id}"
    return "top wallets" if folder.coverage.opening else "top markets"
