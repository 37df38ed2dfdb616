"""`sync --dry-run`, and the confirmations before a very large or long fetch and before POLY_KEEP first drops rows."""

import click

from poly_pipeline.base.progress import show_bytes
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spans import DAY, HOUR, Span, show_duration, show_spans, total_seconds, union
from poly_pipeline.cli.terminal import say, show_facts
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.pipeline.imports.adoption import awaits_adoption
from poly_pipeline.pipeline.ingest.dry_run import DryRun, dry_run
from poly_pipeline.pipeline.ingest.estimates import SLOW_PLAN, Size, archive_advice
from poly_pipeline.settings import Settings

ASK_ABOVE = 20e9  # bytes on disk
ASK_LONGER_THAN = HOUR
# Even the busiest day, with the ledger and the CSV files, takes under a quarter of ASK_ABOVE.
_SURELY_SMALL = 2 * DAY


def show_forecast(settings: Settings) -> None:
    """Print what a sync would fetch and drop, without storing anything."""
    with showing_progress():
        planned = dry_run(settings)
        size = planned.size() if planned.holes else None
        _, about_opening = planned.opening()
    if size:
        _show_estimate(planned, size)
    if about_opening:
        say(about_opening)
    elif not size:
        say("Nothing to fetch: the folder has all that is asked for.")
    _show_dropped_fills(planned)


def confirm_large_changes(settings: Settings) -> None:
    """Ask for confirmation before POLY_KEEP first drops fills, and before a very large or long fetch."""
    with showing_progress():
        planned = dry_run(settings)
    if not planned.run.lake.manifest().kept_from and _show_dropped_fills(planned):
        click.confirm("Drop them? --yes skips this question", abort=True)
    with showing_progress():
        seconds, about_opening = planned.opening()
    if seconds > ASK_LONGER_THAN:
        say(about_opening)
        click.confirm("Read them? --yes skips this question", abort=True)
    with showing_progress():
        if total_seconds(planned.missing) < _SURELY_SMALL and not planned.index_failure:
            return
        size = planned.size()
    if size.disk > ASK_ABOVE or size.seconds > ASK_LONGER_THAN or planned.index_failure:
        _show_estimate(planned, size)
        say("--wallet, --event or a later --start would fetch less. --yes skips this question.")
        click.confirm("Fetch it?", abort=True)


def _show_dropped_fills(planned: DryRun) -> bool:
    """Print which fills POLY_KEEP would drop, and return whether there are any."""
    if rows := sum(part.rows for part in planned.dropped):
        days = union(Span(part.day, part.day + DAY) for part in planned.dropped if part.rows)
        say(f"POLY_KEEP would drop {rows:,} fills from every table and file, with no backup: {show_spans(days)}.")
        if not planned.run.why_not_kept(OPENING_POSITIONS):
            say("What wallets still own from them is summed up and kept, so later P&L stays the same.")
    return rows > 0


def _show_estimate(planned: DryRun, size: Size) -> None:
    """Print the estimated size and duration of the fetch, with notes on how to read them."""
    run = planned.run
    spans = planned.missing
    free = run.lake.free_bytes()
    disk = f"about {show_bytes(size.disk)}" if size.rows else "unknown"
    show_facts(
        {
            "keeps": run.focus or "all markets and wallets",
            "time span": f"{show_duration(total_seconds(spans))}: {show_spans(spans)}",
            "tables": ", ".join(dict.fromkeys(name for hole in planned.holes for name in hole.tables)),
            "rows": f"about {size.rows:,.0f}" if size.rows else "unknown",
            "disk": f"{disk}, and {show_bytes(free)} is free",
            "takes": f"about {show_duration(size.seconds)} from {run.source.name}",
        }
    )
    if planned.index_failure:
        say(f"{planned.index_failure} Without it every block is read.", "yellow")
    elif moments := sum(len(hole.moments or ()) for hole in planned.holes):
        say(f"Polymarket's API lists {moments:,} times with activity. Only those and the newest blocks are read.")
    if not size.rows:
        say("The sampled replies held no rows, so the size is not known. A few wallets usually take megabytes.")
    if size.seconds > SLOW_PLAN and (advice := archive_advice(run, planned.holes)):
        say(advice)
    say("These are estimates from a few replies, and can be off by a factor of several. Nothing was stored.")
    if awaits_adoption(run.lake):
        say("A run first takes in the poly_data files that are here, and then fetches only what follows them.")
