"""The `status` command, which shows what a data folder holds."""

import json
from dataclasses import asdict

from poly_pipeline.base.progress import show_bytes
from poly_pipeline.base.spans import show_duration, show_spans, show_time
from poly_pipeline.cli.terminal import say, show_facts, show_table
from poly_pipeline.model import catalog
from poly_pipeline.model.events.contracts import EXCHANGES, V1, names
from poly_pipeline.pipeline.quality.status import HeldRange, Status, health_problems, read_status
from poly_pipeline.settings import load_settings
from poly_pipeline.store.locations import lake_at

_ODD_LOGS_SHOWN = 5


def show_status(data_dir: str | None, as_json: bool) -> None:
    lake = lake_at(data_dir)
    settings = load_settings(data_dir=lake.root)
    status = read_status(lake, settings.source)
    if as_json:
        print(json.dumps({**asdict(status), "cursor": status.cursor and status.cursor._asdict()}, indent=2))
        return
    if status.start is None:
        say(lake.no_data_message())
        return
    say(f"{status.data_dir} (made-up data)" if status.made_up else f"{status.data_dir}", "bold")
    say()
    header = ("from (UTC)", "to", "source", "exchanges", "fills", "verified")
    show_table(header, map(_range_row, status.ranges), right=header[-2:])
    say("Verifying is optional: `poly-pipeline verify` fetches some hours again, and compares them.", "dim")
    say()
    tables = _table_rows(status)
    width = 4 if any(behind for *_, behind in tables) else 3
    show_table(("table", "rows", "age", "out of date for")[:width], (row[:width] for row in tables), ("rows", "age"))
    say()
    facts: dict[str, object] = {
        "start": f"{show_time(status.start)} UTC",
        "missing": show_spans(status.holes) or "none",
        "cursor_state.json": status.cursor.to_json() if status.cursor else "none",
        "markets": f"{status.rows['markets']:,}",
        "trades of unknown markets": f"{status.unlabelled_trades:,}",
        "disk": ", ".join(f"{name} {show_bytes(size)}" for name, size in status.disk_bytes.items()),
    }
    if status.fingerprint:
        facts["version"] = status.fingerprint
    if status.published:
        facts["last published"] = f"version {status.published['fingerprint']}, to {status.published['destination']}"
    if status.focus:
        facts["keeps only"] = lake.manifest().focus
        facts["how it was read"] = status.rests_on
    if status.unfinished_lookups:
        named = (f"{count:,} of {name}" for name, count in status.unfinished_lookups.items())
        facts["still sought"] = f"{', '.join(named)}, from outside the folder's time. Later runs go on looking."
    if status.opening and (status.opening.held_at or status.opening.missing):
        facts["shares owned at the start"] = status.opening.describe(lake)
    if status.kept_from:
        facts["dropped"] = f"what was before {show_time(status.kept_from)} UTC (POLY_KEEP)"
    if status.damaged_files:
        facts["damaged"] = f"{', '.join(status.damaged_files)}. Run {lake.command('verify --offline')}."
    if status.stray_files:
        facts["stray files"] = f"{', '.join(status.stray_files)}. They are not counted; the next run sets them aside."
    if status.odd_logs:
        named = (f"{log['table']} in {log['transaction_hash']}" for log in status.odd_logs[:_ODD_LOGS_SHOWN])
        facts["logs not decoded"] = f"{len(status.odd_logs):,} kept aside, whole in --json: {', '.join(named)}"
    show_facts(facts)


def check_status(data_dir: str | None, max_lag: int) -> bool:
    """Print the folder's faults, and return whether it has none.

    This is meant for cron and health checks, so it asks no service.
    """
    from poly_pipeline.pipeline.run.run import open_run

    lake = lake_at(data_dir)
    settings = load_settings(data_dir=lake.root, made_up=lake.manifest().made_up)
    run = open_run(settings, lake=lake)
    status = read_status(run.lake, run.settings.source)
    kept = [table.name for table in catalog.STORED if not run.why_not_kept(table)]
    faults = health_problems(run.lake, status, kept, max_lag, settings.end)
    for fault in faults:
        say(fault)
    if not faults:
        start, age = show_time(status.start or 0), show_duration(status.lag_seconds or 0)
        say(f"{status.data_dir} lacks nothing since its start, {start} UTC, and its newest fills are {age} old.")
    return not faults


def _table_rows(status: Status) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for name, table in status.tables.items():
        if status.rows[name] or table.behind:
            lag = "empty" if table.lag_seconds is None else show_duration(table.lag_seconds)
            rows.append((name, f"{status.rows[name]:,}", lag, show_spans(table.behind, 2)))
    return rows


def _range_row(held: HeldRange) -> tuple[str, ...]:
    kinds = {names(EXCHANGES): f"all {len(held.exchanges)}", V1: "V1 only"}
    share = held.verified_seconds / (held.end - held.start)
    if share == 0:
        verified = "unverified"
    elif share == 1:
        verified = "all"
    else:
        # A partly verified range must not be rounded to 0% or 100%.
        verified = f"{min(max(share, 0.001), 0.999):.1%}"
    exchanges = kinds.get(frozenset(held.exchanges), ", ".join(held.exchanges))
    return show_time(held.start), show_time(held.end), held.source, exchanges, f"{held.rows:,}", verified
