"""The report of what a folder holds, which is made from the footers without reading any rows."""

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

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.completeness import days_to_make, how_to_get_opening, time_missing_from_opening
from poly_pipeline.answers.planning.stored_days import matching_days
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
from poly_pipeline.model.carried_tables import WALLET_DAYS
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
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable

WITH_A_STATUS = (*catalog.BY_TIME, WALLET_DAYS)  # The other carried tables hold the same days as that.


@dataclass(frozen=True)
class HeldRange:
    """An unbroken range of fills that came from one source and covers one set of exchanges."""

    start: int
    end: int
    source: str
    exchanges: list[str]
    rows: int
    verified_seconds: int


@dataclass(frozen=True)
class TableStatus:
    """The time that one table holds, and how far it is behind."""

    ranges: list[Span]
    behind: list[Span]  # The time for which the fills are held but this table is not up to date.
    lag_seconds: int | None


@dataclass(frozen=True)
class OpeningStatus:
    """What the folder knows of the positions that wallets held at its start."""

    held_at: int | None  # The second of its opening positions. It is None if it has none, or needs none.
    missing: list[Span]  # The earlier time that must still be summed before the folder knows everyone's P&L.

    def describe(self, lake: Lake) -> str:
        """Return sentences that say whether P&L is known, and what to do if it is not."""
        if not self.missing:
            return f"Known, as of {show_time(self.held_at)} UTC." if self.held_at else "None are needed."
        state = "Partly known" if self.held_at else "Not known"
        return f"{state}, and P&L needs them: the sums lack {show_spans(self.missing, 2)}. {how_to_get_opening(lake)}"


@dataclass(frozen=True)
class Status:
    """The facts about a folder that the `status` command reports."""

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
    opening: OpeningStatus | None  # A folder with a focus has none.
    fingerprint: str | None  # Only a published version has one.
    published: dict[str, str] | None  # The `destination` and the `fingerprint` of a folder's last publishing.


def read_status(lake: Lake, source: str = "") -> Status:
    """Return the folder's status, without taking a lock or writing anything.

    The holes that it lists are those that `source` could fill.
    """
    coverage = Coverage(lake)
    manifest = coverage.manifest
    fills = coverage.parts(ORDER_FILLED)
    tables = [table for table in catalog.STORED if not coverage.why_absent(table)]
    files_by_table = {table.name: coverage.list_files(table) for table in tables}
    holding = held(fills)
    in_csv = csv_range(manifest, fills)
    verified = StoredTable(lake, ORDER_FILLED).verified()
    starts = [span.start for span in holding]
    if manifest.start is not None:
        starts.append(manifest.start)
    first = min(starts, default=0)
    watched = union([Span(max(first, manifest.kept_from), holding[-1].end if holding else 0), *manifest.windows])
    return Status(
        data_dir=lake.name,
        made_up=manifest.made_up,
        start=manifest.start,
        ranges=_held_ranges(fills, union(span for spans in verified.values() for span in spans)),
        holes=coverage.holes(FILLS, watched, source),
        verified=verified,
        rows={name: sum(part.rows for part in each.parts) for name, each in files_by_table.items()},
        cursor=in_csv.cursor if in_csv else None,
        lag_seconds=_lag(holding),
        unlabelled_trades=sum(part.notes.get("unlabelled", 0) for part in coverage.parts(TRADES)),
        damaged_files=[f"{table}/{name}" for table, each in files_by_table.items() for name in each.damaged],
        disk_bytes={
            "lake": sum(each.size for each in files_by_table.values()) + _bytes_under(lake.state),
            "csv": sum((lake.root / name).stat().st_size for name in CSV_FILES if (lake.root / name).exists()),
            "backup": _bytes_under(lake.backups),
        },
        ledger=manifest.ledger,
        tables={table.name: table_status(coverage, table) for table in tables if table in WITH_A_STATUS},
        stray_files=[f"{table}/{name}" for table, each in files_by_table.items() for name in each.strays],
        odd_logs=[
            {"table": name, **log}
            for name, each in files_by_table.items()
            for part in each.parts
            for log in part.odd_logs
        ],
        focus=_members(manifest.focus) if manifest.focus else None,
        kept_from=manifest.kept_from or None,
        unfinished_windows=list(manifest.windows),
        rests_on=coverage.footing,
        unfinished_lookups=unfinished_lookups(lake),
        opening=None if manifest.focus or manifest.start is None else opening_status(coverage),
        fingerprint=lake.fingerprint,
        published=lake.state_file(State.PUBLISHED).load() or None,
    )


def health_problems(lake: Lake, status: Status, tables: list[str], max_lag: int, end: int | None) -> list[str]:
    """Return a message for each reason why the folder is not healthy.

    The fills must reach `end`, or be at most `max_lag` seconds behind the clock. The named `tables` may trail the fills
    within that time, since an update may be under way.
    """
    if status.start is None:
        return [lake.no_data_message()]
    due = min(int(time.time()) - max_lag, end or END_OF_TIME)
    newest = max((held.end for held in status.ranges), default=None)
    # The time between a one-off window and the folder's start was never asked for, so it is not a fault.
    holes = intersect(status.holes, [Span(status.start, END_OF_TIME), *status.unfinished_windows])
    faults = [f"Missing: {show_spans(holes)}. Run {lake.command('sync')}."] if holes else []
    if newest is None:
        faults.append(f"The folder has no fills. Run {lake.command('sync')}.")
    elif newest < due:
        faults.append(
            f"The fills end at {show_time(newest)} UTC, {show_duration(status.lag_seconds or 0)} ago, and the limit is "
            f"{show_duration(max_lag)}. See whether `poly-pipeline sync --follow`, the sensor or cron still runs."
        )
    for name, table in status.tables.items():
        late = intersect(table.behind, [Span(0, due)])
        if name in tables and late:
            faults.append(f"The table {name} is out of date for {show_spans(late, 2)}. Run {lake.command('sync')}.")
    if status.damaged_files:
        faults.append(f"Damaged: {', '.join(status.damaged_files)}. Run {lake.command('verify --offline')}.")
    return faults


def opening_status(coverage: Coverage) -> OpeningStatus:
    """Return how far the opening positions of a folder of everyone have been summed."""
    missing = time_missing_from_opening(Folder.of(coverage), coverage.own_start)
    return OpeningStatus(coverage.opening.until if coverage.opening else None, missing)


def table_status(coverage: Coverage, table: Table) -> TableStatus:
    """Return the time that the table holds, and the time for which it is out of date."""
    if table is WALLET_DAYS:
        until = matching_days(coverage).until
        ranges = intersect(coverage.folder_time, [Span(0, until)])
        return TableStatus(ranges, days_to_make(Folder.of(coverage)), _lag(ranges))
    ranges = coverage.held(table)
    return TableStatus(ranges, coverage.behind(table), _lag(ranges))


def _members(focus: Focus) -> dict[str, list[str]]:
    markets = [each.market_id for each in focus.markets]
    return {"wallets": list(focus.wallets), "events": list(focus.events), "markets": markets}


def _lag(holding: list[Span]) -> int | None:
    """Return the seconds from the end of the held time until now, or None if nothing is held."""
    return max(0, int(time.time()) - holding[-1].end) if holding else None


def _held_ranges(parts: list[Part], verified: list[Span]) -> list[HeldRange]:
    """Return the held ranges in time order, split by source and exchanges. `verified` is the verified time."""
    kinds: dict[tuple[str, tuple[str, ...]], list[Part]] = defaultdict(list)
    for (source, contracts), alike in groupby(parts, attrgetter("source", "contracts")):
        kinds[source, tuple(contracts)] += alike
    ranges = [
        HeldRange(
            *span,
            source,
            list(exchanges),
            rows=sum(part.rows for part in members if span.start <= part.start <= span.end),
            verified_seconds=total_seconds(span & each for each in verified),
        )
        for (source, exchanges), members in kinds.items()
        for span in held(members)
    ]
    return sorted(ranges, key=lambda each: each.start)


def _bytes_under(folder: Path) -> int:
    """Return the total bytes of the files under `folder`, or 0 if it does not exist."""
    total = 0
    with suppress(FileNotFoundError, NotADirectoryError):
        for entry in list(os.scandir(folder)):
            with suppress(FileNotFoundError):  # A run may remove a scratch file at any time.
                total += _bytes_under(Path(entry)) if entry.is_dir() else entry.stat().st_size
    return total
