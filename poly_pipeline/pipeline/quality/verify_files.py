"""Checking the files against each other, with no network. Nothing is written but to set a faulty file aside."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import ALL_TIME, Span
from poly_pipeline.model import catalog
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.activity import UNBOOKED
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.pipeline.derive.building import Builder
from poly_pipeline.pipeline.poly_data.cursor import csv_range, read_cursor
from poly_pipeline.pipeline.poly_data.exports import keep_rows_of_lost_parts, mirrors_of
from poly_pipeline.pipeline.poly_data.folder import CURSOR_FILE
from poly_pipeline.pipeline.quality.checks import key_columns, key_fault
from poly_pipeline.pipeline.quality.ledger_checks import describe_fault, negative_balances
from poly_pipeline.store import parquet
from poly_pipeline.store.coverage.folder import Coverage, faults_in
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.listing import read_part
from poly_pipeline.store.lookups.market_table import bucket_name
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable

_NEXT_RUN = "the next run makes it again"


@dataclass
class Report:
    files: int = 0
    faults: list[str] = field(default_factory=list)
    broken_laws: list[str] = field(default_factory=list)  # a sync does not mend these; each names its own cure
    holes: list[Span] = field(default_factory=list)  # left by faults; only a source can fill them
    notes: list[str] = field(default_factory=list)
    behind: list[str] = field(default_factory=list)  # not wrong, only not yet brought up to date


class FileVerifier:
    def __init__(self, lake: Lake, window: Span = ALL_TIME) -> None:
        self._lake, self._window, self.report = lake, window, Report()
        try:
            lake.try_writing()
            self.is_read_only = False
        except OSError:
            self.is_read_only = True
        self._faulty: set[tuple[Table, str]] = set()

    def verify(self, tables: Sequence[Table], *, csv: bool) -> Report:
        for table in tables:
            self.check_files(table)
            if table in catalog.RECIPE_OF:
                self._check_recipe(catalog.RECIPE_OF[table])
        coverage = Coverage(self._lake)
        described = csv_range(coverage.manifest, coverage.parts(ORDER_FILLED))
        if described and read_cursor(self._lake) != described.cursor:
            self.report.behind.append(CURSOR_FILE.name)
        for table in tables if csv and self._window == ALL_TIME else ():
            self._check_csv_files(table)
        return self.report

    def check_files(self, table: Table) -> None:
        """Each file by itself, and beside its neighbours."""
        stored = StoredTable(self._lake, table)
        snapshot, lost = stored.snapshot(), {part.name: part for part in stored.lost()}
        for name in snapshot.strays:
            self._fault(stored, Part(name), "is a stray copy", "nothing is lost")
        for name in snapshot.damaged:
            self._fault(stored, lost.pop(name, Part(name)), "is damaged")
        for part in filter(self._is_inside, lost.values()):
            self._fault(stored, part, "is missing", moves=False)
        self._each(
            stored, "Reading", list(filter(self._is_inside, snapshot.parts)), lambda part: self._own_fault(stored, part)
        )
        for name in stored.intruders():
            self._fault(stored, Part(name), "overlaps another part")

    def _own_fault(self, stored: StoredTable, part: Part) -> str | None:
        self.report.files += 1
        parquet.check(stored.path(part.name), again=True)
        now, first = read_part(stored.folder, part.name), stored.table.columns[0].name
        rows = parquet.read_rows(stored.path(part.name), [first])
        if now is None or now.rows != rows.height:
            return None if read_part(stored.folder, part.name) != now else "has a wrong footer"
        if stored.table is MARKETS:
            return None if bucket_name(rows[first][0]) == part.name else "is out of place"
        if now.has_unchecked_footer and stored.table is ORDER_FILLED and not self._agrees_with_trades(now):
            return "has a footer that its trades' does not repeat"
        event = catalog.EVENT_OF.get(stored.table)
        return key_fault(now, stored.rows_of(now, key_columns(event, now))) if event else None

    def _agrees_with_trades(self, part: Part) -> bool:
        """Whether the copy of its footer in trades says the same."""
        twins = (each for each in StoredTable(self._lake, TRADES).parts() if each.name == part.name)
        return all(twin.span == part.span for twin in twins if twin.has_unchecked_footer and twin.rows == part.rows)

    def _check_recipe(self, recipe: Derived) -> None:
        coverage, stored = Coverage(self._lake), StoredTable(self._lake, recipe.table)
        if not coverage.parts(recipe.table) and coverage.why_absent(recipe.table):
            return
        layout = coverage.layout(recipe)
        builder, files = Builder(self._lake, layout), {layout.key(file): file for file in layout.files(self._window)}
        waiting = coverage.stale(recipe)
        made = [part for part in coverage.parts(recipe.table) if layout.key(part) in files]
        current = [
            part for part in made if layout.is_current(part, files[layout.key(part)]) and part.name not in waiting
        ]

        rebuilt_parts: list[Part] = []

        def differs(part: Part) -> str | None:
            try:
                rebuilt, rows, _ = builder.build(files[layout.key(part)])
            except DamagedFile:  # an input's fault, which has been named
                return None
            rebuilt_parts.append(rebuilt)
            with stored.scanning(part) as scan:
                is_equal = _row_hashes(scan).equals(
                    _row_hashes(pl.scan_parquet(rows) if isinstance(rows, bytes) else rows.lazy())
                )
            now = read_part(stored.folder, part.name)
            was_remade = now is not None and (now.rows_id, now.end) != (part.rows_id, part.end)
            return None if is_equal or was_remade else "does not match its inputs"

        self._each(
            stored, "Checking", [part for part in current if (recipe.table, part.name) not in self._faulty], differs
        )
        for fault, found in faults_in(rebuilt_parts).items():
            messages = self.report.notes if fault == UNBOOKED else self.report.broken_laws
            messages.append(describe_fault(self._lake, fault, found))
        if recipe.table is BALANCE_CHANGES and current and not (self.report.faults or self.report.broken_laws):
            finding = negative_balances(self._lake)
            (self.report.notes if finding.passed else self.report.broken_laws).append(finding.message)
        if len(current) < len(files) or coverage.outdated(recipe, self._window):
            self.report.behind.append(recipe.name)

    def _check_csv_files(self, table: Table) -> None:
        for mirror in mirrors_of(self._lake, table):
            with suppress(DamagedFile):  # it has been named
                if faults := mirror.faults(locked=not self.is_read_only):
                    if not self.is_read_only:
                        mirror.distrust()
                    self.report.faults += [f"{fault}; {_NEXT_RUN}." for fault in faults]
                elif not mirror.is_current():
                    self.report.behind.append(mirror.path.name)

    def _each(
        self, stored: StoredTable, task: str, parts: list[Part], find_fault: Callable[[Part], str | None]
    ) -> None:
        with Progress(f"{task} {stored.name}", "files", len(parts)) as progress:
            for part in parts:
                with suppress(FileNotFoundError):  # a run beside this one has replaced it
                    try:
                        fault = find_fault(part)
                    except DamagedFile:
                        fault = "is damaged"
                    if fault:
                        self._fault(stored, part, fault)
                progress.advance(1)

    def _is_inside(self, part: Part) -> bool:
        return self._window == ALL_TIME or part.extent.overlaps(self._window)

    def _fault(
        self, stored: StoredTable, part: Part, fault: str, outcome: str | None = None, *, moves: bool = True
    ) -> None:
        if (stored.table, part.name) in self._faulty:
            return
        self._faulty.add((stored.table, part.name))
        if moves and not self.is_read_only:
            with stored.transaction() as transaction:
                fault += f", and was moved to {transaction.set_aside(part.name)}"
        leaves_hole = stored.table in catalog.EVENT_OF and part.end and not outcome
        if leaves_hole and (not self.is_read_only or not moves):
            self.report.holes.append(part.span)
            outcome = f"{part.span} is a hole again"
        if self.is_read_only:
            outcome = "the folder is read-only, so it is left as it is"
        elif stored.table is ORDER_FILLED:
            keep_rows_of_lost_parts(self._lake)
        self.report.faults.append(f"{stored.path(part.name)} {fault}; {outcome or _NEXT_RUN}.")


def _row_hashes(rows: pl.LazyFrame) -> pl.Series:
    """To compare two files' rows in any order, without holding either in memory."""
    return rows.select(pl.struct(pl.all()).hash()).collect(engine="streaming").to_series().sort()
