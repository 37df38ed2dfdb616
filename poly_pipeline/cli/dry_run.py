"""`sync --dry-run`, and the questions before a very large or long fetch and before a first cut."""

import click

from poly_pipeline.base.progress import show_bytes
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spans import DAY, HOUR, Span, show_duration, show_spans, total_seconds, union
from poly_pipeline.cli.terminal import say, show_facts
from poly_pipeline.pipeline.imports.adoption import awaits_adoption
from poly_pipeline.pipeline.ingest.dry_run import DryRun, dry_run
from poly_pipeline.pipeline.ingest.estimates import SLOW_PLAN, Size, archive_advice
from poly_pipeline.settings import Settings

ASK_ABOVE, ASK_LONGER_THAN = 20e9, HOUR
_SURELY_SMALL = 2 * DAY  # the busiest days, with the ledger and the CSV files, take under a quarter of that each


def show_forecast(settings: Settings) -> None:
    with showing_progress():
        planned = dry_run(settings)
        size = planned.size() if planned.holes else None
    if size:
        _show(planned, size)
    else:
        say("Nothing to fetch: the folder holds all that is asked for.")
    _show_the_cut(planned)


def ask_first(settings: Settings) -> None:
    with showing_progress():
        planned = dry_run(settings)
    if not planned.run.lake.manifest().kept_from and _show_the_cut(planned):
        click.confirm("Drop them? --yes skips this question", abort=True)
    with showing_progress():
        if total_seconds(planned.missing) < _SURELY_SMALL and not planned.index_failure:
            return
        size = planned.size()
    if size.disk > ASK_ABOVE or size.seconds > ASK_LONGER_THAN or planned.index_failure:
        _show(planned, size)
        say("--wallet, --event or a later --start would fetch less. --yes skips this question.")
        click.confirm("Fetch it?", abort=True)


def _show_the_cut(planned: DryRun) -> bool:
    """Returns whether any fill would go."""
    if rows := sum(part.rows for part in planned.dropped):
        days = union(Span(part.day, part.day + DAY) for part in planned.dropped if part.rows)
        say(f"POLY_KEEP would drop {rows:,} fills from every table and file, with no backup: {show_spans(days)}.")
    return rows > 0


def _show(planned: DryRun, size: Size) -> None:
    run, spans = planned.run, planned.missing
    free = run.lake.free_bytes()
    show_facts(
        {
            "focus": run.focus or "none: all markets and wallets",
            "time span": f"{show_duration(total_seconds(spans))}: {show_spans(spans)}",
            "tables": ", ".join(dict.fromkeys(name for hole in planned.holes for name in hole.tables)),
            "rows": f"about {size.rows:,.0f}" if size.rows else "unknown",
            "disk": f"{f'about {show_bytes(size.disk)}' if size.rows else 'unknown'}, and {show_bytes(free)} is free",
            "takes": f"about {show_duration(size.seconds)} from {run.source.name}",
        }
    )
    if planned.index_failure:
        say(f"{planned.index_failure} Without it every block is scanned.", "yellow")
    elif moments := sum(len(hole.moments or ()) for hole in planned.holes):
        say(f"Polymarket's index lists {moments:,} moments, and only those and the newest time are read.")
    if not size.rows:
        say("The sampled replies held no rows, so the size is not known. A few wallets usually take megabytes.")
    if size.seconds > SLOW_PLAN and (advice := archive_advice(run, planned.holes)):
        say(advice)
    say("These are estimates from a few replies, and can be off by a factor of several. Nothing was stored.")
    if awaits_adoption(run.lake):
        say("A run first takes in the poly_data files that are here, and then fetches only what follows them.")
