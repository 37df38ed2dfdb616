"""The `sync` command, which shows progress bars while the job runs, and then a summary."""

from pathlib import Path
from typing import Any

from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.cli.terminal import say, show_table, warn
from poly_pipeline.defs.syncing import run_job


def run_sync(options: dict[str, Any], dagster_home: Path | None = None) -> None:
    with showing_progress():
        summary = run_job(options, dagster_home)
    warn(summary.failed_checks)
    say()
    rows = [
        (name, f"{summary.added[name]:,}", f"{count:,}")
        for name, count in summary.rows.items()
        if count or summary.added[name]
    ]
    show_table(("asset", "new or changed", "rows"), rows, right=("new or changed", "rows"))
    say()
    say(str(summary))
