"""Checking the files against each other, with no network. Faulty files are set aside, and none is rewritten."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.completeness import days_to_make
from poly_pipeline.answers.planning.stored_tokens import are_tokens_current
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import ALL_TIME, Span
from poly_pipeline.model import catalog
from poly_pipeline.model.carried_tables import WALLET_DAYS
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.market_tokens import MARKET_TOKENS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.opening_tables import OPENING_POSITIONS, OPENING_TABLES
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.activity import UNBOOKED
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.pipeline.derive.building import Builder
from poly_pipeline.pipeline.poly_data.cursor import csv_range, read_cursor
from poly_pipeline.pipeline.poly_data.exports import mirrors_of, protect_csv_if_imports_lost
from poly_pipeline.pipeline.poly_data.folder import CURSOR_FILE
from poly_pipeline.pipeline.quality.checks import key_columns, key_fault
from poly_pipeline.pipeline.quality.ledger_checks import describe_fault, negative_balances
from poly_pipeline.pipeline.quality.status import opening_status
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
    """What a `FileVerifier` has found."""

    files: int = 0
    faults: list[str] = field(default_factory=list)
    broken_laws: list[str] = field(default_factory=list)  # a sync does not mend these; each names its own cure
    holes: list[Span] = field(default_factory=list)  # left by faults; only a source can fill them
    notes: list[str] = field(default_factory=list)
    behind: list[str] = field(default_factory=list)  # not wrong, only not yet brought up to date


class FileVerifier:
    """The offline checks of one folder, limited to a window of time. Its findings collect in `report`."""

    def __init__(self, lake: Lake, window: Span = ALL_TIME) -> None:
        self._lake = lake
        self._window = window
        self.report = Report()
        try:
            lake.try_writing()
            self.is_read_only = False
        except OSError:
            self.is_read_only = True
        self._faulty: set[tuple[Table, str]] = set()

    def verify(self, tables: Sequence[Table], *, csv: bool) -> Report:
        """Check these tables' files, and derived ones against their inputs too, and return the report.

        With `csv`, and no window, also compare the CSV files with the lake.
        """
        for table in tables:
            self.check_files(table)
            if table in catalog.RECIPE_OF:
                self._check_recipe(catalog.RECIPE_OF[table])
        coverage = Coverage(self._lake)
        if WALLET_DAYS in tables and not self.report.faults and days_to_make(Folder.of(coverage)):
            self.report.behind.append(WALLET_DAYS.name)
        if MARKET_TOKENS in tables and not self.report.faults and not are_tokens_current(coverage):
            self.report.behind.append(MARKET_TOKENS.name)
        if OPENING_POSITIONS in tables and coverage.opening and not self.report.faults:
            self.report.notes.append(f"Opening positions: {opening_status(coverage).describe(self._lake)}")
        described = csv_range(coverage.manifest, coverage.parts(ORDER_FILLED))
        if described and read_cursor(self._lake) != described.cursor:
            self.report.behind.append(CURSOR_FILE.name)
        if csv and self._window == ALL_TIME:
            for table in tables:
                self._check_csv_files(table)
        return self.report

    def check_files(self, table: Table) -> None:
        """Check each of the table's files by itself, and look for files that are stray, missing or overlapping."""
        stored = StoredTable(self._lake, table)
        table_files = stored.list_files()
        lost = {part.name: part for part in stored.lost()}
        for name in table_files.strays:
            self._report_fault(stored, Part(name), "is a stray copy", "nothing is lost")
        for name in table_files.damaged:
            self._report_fault(stored, lost.pop(name, Part(name)), "is damaged")
        for part in filter(self._is_in_window, lost.values()):
            self._report_fault(stored, part, "is missing", moves=False)
        in_window = [part for part in table_files.parts if self._is_in_window(part)]
        self._check_each(stored, "Reading", in_window, lambda part: self._find_fault_in_file(stored, part))
        for name in stored.overlapping_to_set_aside():
            self._report_fault(stored, Part(name), "overlaps another part")

    def _find_fault_in_file(self, stored: StoredTable, part: Part) -> str | None:
        """Read the part's file, and return what is wrong with it, or None."""
        self.report.files += 1
        parquet.check(stored.path(part.name), again=True)
        now = read_part(stored.folder, part.name)
        first_column = stored.table.columns[0].name
        rows = parquet.read_rows(stored.path(part.name), [first_column])
        if now is None or now.rows != rows.height:
            # If the footer has changed again, another run replaced the file between the two reads.
            return None if read_part(stored.folder, part.name) != now else "has a wrong footer"
        if stored.table is MARKETS:
            return None if bucket_name(rows[first_column][0]) == part.name else "is out of place"
        if now.has_unchecked_footer and stored.table is ORDER_FILLED and not self._agrees_with_trades(now):
            return "has a footer that its trades' does not repeat"
        event = catalog.EVENT_OF.get(stored.table)
        return key_fault(now, stored.rows_of(now, key_columns(event, now))) if event else None

    def _agrees_with_trades(self, part: Part) -> bool:
        """Return whether a part of fills has the same range as the part of trades with its name.

        Where no checksum covers the two footers, one was copied from the other, so a difference shows damage.
        """
        twins = (each for each in StoredTable(self._lake, TRADES).parts() if each.name == part.name)
        return all(twin.span == part.span for twin in twins if twin.has_unchecked_footer and twin.rows == part.rows)

    def _check_recipe(self, recipe: Derived) -> None:
        """Build each current file of a derived table again in memory, and compare it with the stored one.

        Also report the laws that its rows break, and whether the table is behind its inputs.
        """
        coverage = Coverage(self._lake)
        stored = StoredTable(self._lake, recipe.table)
        if not coverage.parts(recipe.table) and coverage.why_absent(recipe.table):
            return
        layout = coverage.layout(recipe)
        builder = Builder(self._lake, layout)
        files = {layout.key(file): file for file in layout.files(self._window)}
        waiting = coverage.stale(recipe)
        made = [part for part in coverage.parts(recipe.table) if layout.key(part) in files]
        current = [
            part for part in made if layout.is_current(part, files[layout.key(part)]) and part.name not in waiting
        ]

        rebuilt_parts: list[Part] = []

        def differs(part: Part) -> str | None:
            try:
                rebuilt, rows, _ = builder.build(files[layout.key(part)])
            except DamagedFile:  # an input is damaged, which has already been reported
                return None
            rebuilt_parts.append(rebuilt)
            with stored.scanning(part) as scan:
                is_equal = _row_hashes(scan).equals(
                    _row_hashes(pl.scan_parquet(rows) if isinstance(rows, bytes) else rows.lazy())
                )
            now = read_part(stored.folder, part.name)
            was_remade = now is not None and (now.rows_id, now.end) != (part.rows_id, part.end)
            return None if is_equal or was_remade else "does not match its inputs"

        self._check_each(
            stored, "Checking", [part for part in current if (recipe.table, part.name) not in self._faulty], differs
        )
        for fault, found in faults_in(rebuilt_parts).items():
            messages = self.report.notes if fault == UNBOOKED else self.report.broken_laws
            messages.append(describe_fault(self._lake, fault, found))
        if recipe.table is BALANCE_CHANGES and current and not (self.report.faults or self.report.broken_laws):
            finding = negative_balances(self._lake)
            if finding.passed:
                self.report.notes.append(finding.message)
            else:
                self.report.broken_laws.append(finding.message)
        if len(current) < len(files) or coverage.outdated(recipe, self._window):
            self.report.behind.append(recipe.name)

    def _check_csv_files(self, table: Table) -> None:
        for mirror in mirrors_of(self._lake, table):
            with suppress(DamagedFile):  # the damaged part has already been reported
                if faults := mirror.faults(locked=not self.is_read_only):
                    if not self.is_read_only:
                        mirror.distrust()
                    self.report.faults += [f"{fault}; {_NEXT_RUN}." for fault in faults]
                elif not mirror.is_current():
                    self.report.behind.append(mirror.path.name)

    def _check_each(
        self, stored: StoredTable, task: str, parts: list[Part], find_fault: Callable[[Part], str | None]
    ) -> None:
        """Run `find_fault` on each part while showing progress, and report what it finds."""
        with Progress(f"{task} {stored.name}", "files", len(parts)) as progress:
            for part in parts:
                with suppress(FileNotFoundError):  # a run beside this one has replaced it
                    try:
                        fault = find_fault(part)
                    except DamagedFile:
                        fault = "is damaged"
                    if fault:
                        self._report_fault(stored, part, fault)
                progress.advance(1)

    def _is_in_window(self, part: Part) -> bool:
        return self._window == ALL_TIME or part.extent.overlaps(self._window)

    def _report_fault(
        self, stored: StoredTable, part: Part, fault: str, outcome: str | None = None, *, moves: bool = True
    ) -> None:
        """Report a part's fault, once, with what follows from it.

        The file is set aside, unless `moves` is false or the folder is read-only.
        """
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
        if stored.table in OPENING_TABLES and not outcome:
            outcome = f"the opening positions are lost, and {self._lake.command('sync --opening')} sums them again"
        if self.is_read_only:
            outcome = "the folder is read-only, so it is left as it is"
        elif stored.table is ORDER_FILLED:
            protect_csv_if_imports_lost(self._lake)
        self.report.faults.append(f"{stored.path(part.name)} {fault}; {outcome or _NEXT_RUN}.")


def _row_hashes(rows: pl.LazyFrame) -> pl.Series:
    """Return the rows' hashes, sorted, so that two files can be compared without holding either in memory."""
    return rows.select(pl.struct(pl.all()).hash()).collect(engine="streaming").to_series().sort()
