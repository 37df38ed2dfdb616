"""`status`."""

import json
from dataclasses import asdict
from pathlib import Path

from poly_pipeline.cli.terminal import say, show_facts, show_table
from poly_pipeline.polymarket.exchanges import V1, every_exchange
from poly_pipeline.progress import show_bytes
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import show_duration, show_spans, show_time
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.status import HeldRange, read_status


def show_status(data_dir: Path | None, as_json: bool) -> None:
    settings = load_settings(data_dir=data_dir)
    lake = Lake(settings.data_dir)
    status = read_status(lake, V1 if settings.source == "goldsky" else every_exchange())
    if as_json:
        print(json.dumps({**asdict(status), "cursor": status.cursor and status.cursor._asdict()}, indent=2))
        return
    if status.start is None:
        say(lake.no_data_message())
        return
    say(f"{status.data_dir}{' (made-up data)' * status.made_up}", "bold")
    say()
    header = ("from (UTC)", "to, excluded", "source", "exchanges", "fills", "verified")
    show_table(header, map(_range_row, status.ranges), right=header[-2:])
    say()
    facts: dict[str, object] = {
        "start": f"{show_time(status.start)} UTC",
        f"holes ({settings.source})": show_spans(status.holes) or "none",
        "cursor": status.cursor.to_json() if status.cursor else "none",
        "lag": "nothing is held" if status.lag_seconds is None else show_duration(status.lag_seconds),
        "rows": ", ".join(f"{table} {rows:,}" for table, rows in status.rows.items()),
        "unlabelled trades": f"{status.unlabelled_trades:,}",
        "disk": ", ".join(f"{name} {show_bytes(size)}" for name, size in status.disk_bytes.items()),
    }
    if status.damaged_files:
        facts["damaged"] = f"{', '.join(status.damaged_files)}. Run `poly-pipeline verify --offline`."
    show_facts(facts)


def _range_row(held: HeldRange) -> tuple[str, ...]:
    names = {every_exchange(): f"all {len(held.exchanges)}", V1: "V1 only"}
    share = held.verified_seconds / (held.end - held.start)
    verified = {0.0: "unverified", 1.0: "all"}.get(share, f"{min(max(share, 0.001), 0.999):.1%}")
    exchanges = names.get(frozenset(held.exchanges), ", ".join(held.exchanges))
    return show_time(held.start), show_time(held.end), held.source, exchanges, f"{held.rows:,}", verified
