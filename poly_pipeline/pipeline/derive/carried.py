"""Bringing `wallet_days` and the other carried tables up to date, from the first day that is missing or out of date."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from poly_pipeline.answers.carrying.books import Day, as_wallet_days
from poly_pipeline.answers.carrying.codes import Codes, count_of, padded
from poly_pipeline.answers.carrying.days import days_of_named_wallets
from poly_pipeline.answers.carrying.payout_changes import PROVISIONAL
from poly_pipeline.answers.carrying.walk import Walk, days_in
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.planner import plan_of_stored_days
from poly_pipeline.answers.planning.stored_days import (
    StoredDay,
    digest_of_references,
    input_digests,
    matching_days,
    record_file,
)
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.session import open_session
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import DAY, Span, midnight, show_day, to_datetime
from poly_pipeline.model.carried_tables import (
    CARRIED,
    DAILY_MARKS,
    FIRST_DAYS,
    PROVISIONAL_PAYOUT,
    SNAPSHOTS,
    VERSION,
    WALLET_DAYS,
)
from poly_pipeline.model.schema import Table, hash_of
from poly_pipeline.store import parquet
from poly_pipeline.store.coverage.layout import day_file_name
from poly_pipeline.store.key_index import update_index
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part, new_lineage
from poly_pipeline.store.soundness import find_damage
from poly_pipeline.store.table import StoredTable, Transaction, again_if_replaced

FEWEST_ROWS = 200_000  # Another snapshot is worth making only after this many more rows of flows.
_WEEKLY_FOR = 42 * DAY  # Most questions are about the last month, so it gets a snapshot each week.
_SAVE_EVERY = 30  # seconds


@again_if_replaced
def update_carried_tables(lake: Lake) -> int:
    """Bring the carried tables up to date, and return the number of rows that `wallet_days` has gained.

    They hold only the days whose P&L the folder can know, so one that lacks its opening positions has none.
    """
    shutil.rmtree(lake.state / "snapshots", ignore_errors=True)  # An earlier release kept them there, as a cache.
    with ExitStack() as stack:
        tables = {table: stack.enter_context(StoredTable(lake, table).transaction()) for table in CARRIED}
        for table in tables.values():
            table.tidy()
        snapshots = tables[SNAPSHOTS]
        for damaged in find_damage(snapshots.folder, [part.name for part in snapshots.parts()]):
            snapshots.replace([damaged.path.relative_to(snapshots.folder).as_posix()], {})
        before = sum(part.rows for part in tables[WALLET_DAYS].parts())
        if plan := plan_of_stored_days(Folder.open(lake)):
            _Update(plan, tables).apply()
        else:
            record_file(lake).remove()
            _remove_others(tables, [])
        for table in tables.values():
            table.save_index()
            update_index(table)
        return sum(part.rows for part in tables[WALLET_DAYS].parts()) - before


class _Update:
    """One update, which keeps the days that are right and makes all later ones."""

    def __init__(self, plan: Plan, tables: dict[Table, Transaction]) -> None:
        self._tables = tables
        self._stored_parts = {table: {part.day: part for part in each.parts()} for table, each in tables.items()}
        self._snapshot_seconds = snapshot_seconds(plan)
        stored = matching_days(plan.folder.coverage) if plan.wallets else plan.stored
        lacking = self._snapshot_seconds - {each.second for each in stored.snapshots}
        start = min([stored.until, *(second - DAY for second in lacking)])
        if start < plan.window.end:
            start = max(midnight(max(start, plan.window.start)), plan.history.start)
        self._days = [self._without_unwanted_snapshot(day) for day in stored.before(start).days]
        self._plan = replace(plan, window=Span(start, plan.window.end))
        ends = [day.end for day in days_in(self._plan.window)]
        self._digests = dict(zip(ends, input_digests(plan.folder.coverage, ends), strict=True))
        self._wallets = Codes()

    def apply(self) -> None:
        """Make and write the days, and remove every file that is not one of theirs."""
        saved_at = time.monotonic()
        made = self._days_of_some_wallets() if self._plan.wallets else self._days_of_everyone()
        with Progress(f"Making {WALLET_DAYS.name}", "days", len(self._digests)) as progress:
            for end, files in made if self._digests else ():
                self._days.append(StoredDay(end, self._digests[end], files))
                progress.advance(1)
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    self._save_record()
                    saved_at = time.monotonic()
        if self._digests and (not self._days or self._days[-1].end < self._plan.window.end):
            # Nothing happened on the last days, and they are made all the same.
            self._days.append(StoredDay(self._plan.window.end, self._digests[self._plan.window.end], {}))
        self._save_record()
        _remove_others(self._tables, self._days)

    def _days_of_some_wallets(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Write each day of a folder of wallets, and yield its end and its files. It has only `wallet_days`."""
        with open_session(self._plan) as session:
            for day in days_of_named_wallets(session, self._wallets):
                if day.span.start >= self._plan.window.start:
                    yield day.span.end, self._write_all(day, {WALLET_DAYS: as_wallet_days([day], self._wallets)})

    def _days_of_everyone(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Write each day's files, and yield its end and their lineages."""
        plan, wallets = self._plan, self._wallets
        earlier = plan.folder.scan.rows(Slice(FIRST_DAYS, Span(0, plan.window.start)), ["wallet"])["wallet"]
        has_traded = np.ones(len(wallets.of(earlier)), bool)
        walk = Walk(plan, wallets)
        for day in walk.days():
            has_traded = padded(has_traded, count_of(walk.traders))
            new = np.unique(walk.traders[~has_traded[walk.traders]])
            has_traded[new] = True
            first_days = pl.DataFrame({"wallet": wallets.texts(new)}).with_columns(
                date=to_datetime(day.span.start).date()
            )
            rows = {WALLET_DAYS: as_wallet_days([day], wallets), DAILY_MARKS: walk.marks()}
            if not plan.opening_positions:  # With opening positions, an old wallet would look new.
                rows[FIRST_DAYS] = first_days
            files = self._write_all(day, rows)
            if day.span.end in self._snapshot_seconds:
                files[SNAPSHOTS.name] = self._write_snapshot(day, walk)
            yield day.span.end, files

    def _write_all(self, day: Day, rows_by_table: dict[Table, pl.DataFrame]) -> dict[str, str]:
        """Write the day's file in each table that has rows, unless it is there already. Return their lineages."""
        lineages = {}
        for table, rows in rows_by_table.items():
            if rows.is_empty():
                continue
            lineages[table.name] = lineage = f"{rows.select(hash_of(*rows.columns).sum()).item():016x}"
            part = _part_of(day, rows.height, lineage)
            if table is DAILY_MARKS and PROVISIONAL_PAYOUT in rows["mark_source"]:
                part = part._replace(notes={PROVISIONAL: True})
            if part != self._stored_parts[table].get(part.day):
                self._tables[table].write(part, rows)
        return lineages

    def _write_snapshot(self, day: Day, walk: Walk) -> str:
        part = _part_of(day, walk.position_count(), new_lineage())
        rows = register_io_source(lambda *_: walk.positions(), schema=SNAPSHOTS.schema)
        self._tables[SNAPSHOTS].replace([], {part.name: parquet.encode_stream(rows, part.footer())})
        return part.lineage

    def _without_unwanted_snapshot(self, day: StoredDay) -> StoredDay:
        if day.end in self._snapshot_seconds:
            return day
        return day._replace(files={name: lineage for name, lineage in day.files.items() if name != SNAPSHOTS.name})

    def _save_record(self) -> None:
        folder = self._plan.folder
        references = digest_of_references(folder.coverage, self._plan.moment)
        record_file(folder.lake).save({"references": references, "days": self._days})


def snapshot_seconds(plan: Plan) -> set[int]:
    """Return the midnights that get a snapshot, where enough rows have come since the one before.

    They begin each month and each recent week. The last one makes today cheap to work out again.
    """
    if plan.wallets:
        return set()
    days = [part for part in plan.folder.coverage.parts(plan.flows) if part.rows and part.span.overlaps(plan.window)]
    seconds = set[int]()
    for period_of, since in ((_month, 0), (_week, plan.window.end - _WEEKLY_FOR)):
        rows = 0
        for _, together in groupby(days, period_of):
            first, *others = together
            if rows >= FEWEST_ROWS and since <= first.day:
                seconds.add(first.day)
                rows = 0
            rows += first.rows + sum(part.rows for part in others)
    today, newest = midnight(plan.window.end), max(seconds, default=0)
    if sum(part.rows for part in days if newest <= part.day < today) >= FEWEST_ROWS:
        seconds.add(today)
    return seconds


def _month(part: Part) -> str:
    return show_day(part.day)[:7]


def _week(part: Part) -> int:
    return (part.day + 3 * DAY) // (7 * DAY)  # Weeks begin on Monday, and 1970 began on a Thursday.


def _part_of(day: Day, rows: int, lineage: str) -> Part:
    return Part(day_file_name(day.span.start), rows, *day.span, lineage=lineage, recipe_version=VERSION)


def _remove_others(tables: dict[Table, Transaction], days: list[StoredDay]) -> None:
    """Remove every file that none of these days names."""
    for table, stored in tables.items():
        wanted = {day.day for day in days if table.name in day.files}
        for part in stored.parts():
            if part.day not in wanted:
                stored.replace([part.name], {})
