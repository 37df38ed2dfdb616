"""What a folder holds, from footers alone."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from poly_pipeline.base.spans import (
    END_OF_TIME,
    Span,
    intersect,
    show_duration,
    show_spans,
    show_time,
    total_seconds,
    union,
)
from poly_pipeline.model import catalog
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.pipeline.poly_data.cursor import Cursor, csv_range
from poly_pipeline.pipeline.poly_data.folder import CSV_FILES
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.coverage.footing import Footing, unfinished_lookups
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.scope import held
from poly_pipeline.store.table import StoredTable


@dataclass(frozen=True)
class HeldRange:
    start: int
    end: int
    source: str
    exchanges: list[str]
    rows: int
    verified_seconds: int


@dataclass(frozen=True)
class TableStatus:
    ranges: list[Span]
    behind: list[Span]  # time of which the fills are held, and this table is not up to date
    lag_seconds: int | None


@dataclass(frozen=True)
class Status:
    data_dir: str
    made_up: bool
    start: int | None
    ranges: list[HeldRange]
    holes: list[Span]
    verified: dict[str, list[Span]]
    rows: dict[str, int]
    cursor: Cursor | None
    lag_seconds: int | None
    unlabelled_trades: int
    damaged_files: list[str]
    disk_bytes: dict[str, int]
    ledger: bool
    tables: dict[str, TableStatus]
    stray_files: list[str]
    odd_logs: list[Mapping[str, Any]]
    focus: dict[str, list[str]] | None
    kept_from: int | None
    unfinished_windows: list[Span]
    rests_on: Footing
    unfinished_lookups: dict[str, int]


def read_status(lake: Lake, source: str = "") -> Status:
    """Takes no lock and writes nothing. Holes are those that this source could fill."""
    coverage = Coverage(lake)
    manifest, fills = coverage.manifest, coverage.parts(ORDER_FILLED)
    tables = [table for table in catalog.STORED if not coverage.why_absent(table)]
    snapshots = {table.name: coverage.snapshot(table) for table in tables}
    holding, described, verified = held(fills), csv_range(manifest, fills), StoredTable(lake, ORDER_FILLED).verified()
    first = min([span.start for span in holding[:1]] + ([] if manifest.start is None else [manifest.start]), default=0)
    watched = union([Span(max(first, manifest.kept_from), holding[-1].end if holding else 0), *manifest.windows])
    return Status(
        data_dir=str(lake.root),
        made_up=manifest.made_up,
        start=manifest.start,
        ranges=_ranges(fills, union(span for spans in verified.values() for span in spans)),
        holes=coverage.holes(FILLS, watched, source),
        verified=verified,
        rows={name: sum(part.rows for part in each.parts) for name, each in snapshots.items()},
        cursor=described.cursor if described else None,
        lag_seconds=_lag(holding),
        unlabelled_trades=sum(part.notes.get("unlabelled", 0) for part in coverage.parts(TRADES)),
        damaged_files=[f"{table}/{name}" for table, each in snapshots.items() for name in each.damaged],
        disk_bytes={
            "lake": sum(each.size for each in snapshots.values()) + _size(lake.state),
            "csv": sum((lake.root / name).stat().st_size for name in CSV_FILES if (lake.root / name).exists()),
            "backup": _size(lake.backups),
        },
        ledger=manifest.ledger,
        tables={table.name: table_status(coverage, table) for table in tables if table in catalog.BY_TIME},
        stray_files=[f"{table}/{name}" for table, each in snapshots.items() for name in each.strays],
        odd_logs=[
            {"table": name, **log} for name, each in snapshots.items() for part in each.parts for log in part.odd_logs
        ],
        focus=_members(manifest.focus) if manifest.focus else None,
        kept_from=manifest.kept_from or None,
        unfinished_windows=list(manifest.windows),
        rests_on=coverage.footing,
        unfinished_lookups=unfinished_lookups(lake),
    )


def faults_of(lake: Lake, status: Status, tables: list[str], max_lag: int, end: int | None) -> list[str]:
    """Why the folder is not healthy. A table may trail the fills by `max_lag`, since an update may be under way."""
    if status.start is None:
        return [lake.no_data_message()]
    due = min(int(time.time()) - max_lag, end or END_OF_TIME)
    newest = max((held.end for held in status.ranges), default=None)
    # What lies between a one-off window and the start was never asked for.
    holes = intersect(status.holes, [Span(status.start, END_OF_TIME), *status.unfinished_windows])
    faults = [f"Not held: {show_spans(holes)}. Run {lake.command('sync')}."] if holes else []
    if newest is None:
        faults.append(f"No fills are held. Run {lake.command('sync')}.")
    elif newest < due:
        faults.append(
            f"The fills end at {show_time(newest)} UTC, {show_duration(status.lag_seconds or 0)} ago, and the limit is "
            f"{show_duration(max_lag)}. See whether `poly-pipeline sync --follow`, the sensor or cron still runs."
        )
    for name, table in status.tables.items():
        if name in tables and (late := intersect(table.behind, [Span(0, due)])):
            faults.append(f"{name} is behind the fills for {show_spans(late, 2)}. Run {lake.command('sync')}.")
    if status.damaged_files:
        faults.append(f"Damaged: {', '.join(status.damaged_files)}. Run {lake.command('verify --offline')}.")
    return faults


def table_status(coverage: Coverage, table: Table) -> TableStatus:
    ranges = coverage.held(table)
    return TableStatus(ranges, coverage.behind(table), _lag(ranges))


def _members(focus: Focus) -> dict[str, list[str]]:
    markets = [each.market_id for each in focus.markets]
    return {"wallets": list(focus.wallets), "events": list(focus.events), "markets": markets}


def _lag(holding: list[Span]) -> int | None:
    return max(0, int(time.time()) - holding[-1].end) if holding else None


def _ranges(parts: list[Part], agreed: list[Span]) -> list[HeldRange]:
    kinds: dict[tuple[str, tuple[str, ...]], list[Part]] = defaultdict(list)
    for (source, contracts), alike in groupby(parts, attrgetter("source", "contracts")):
        kinds[source, tuple(contracts)] += alike
    ranges = [
        HeldRange(
            *span,
            source,
            list(exchanges),
            rows=sum(part.rows for part in members if span.start <= part.start <= span.end),
            verified_seconds=total_seconds(span & each for each in agreed),
        )
        for (source, exchanges), members in kinds.items()
        for span in held(members)
    ]
    return sorted(ranges, key=lambda each: each.start)


def _size(folder: Path) -> int:
    total = 0
    with suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(os.scandir(folder)):
            with suppress(FileNotFoundError):  # a run's scratch file
                total += _size(Path(entry)) if entry.is_dir() else entry.stat().st_size
    return total
