"""The choice of the lake's rows for each of poly_data's CSV files, and the hook that keeps those files current."""

from contextlib import nullcontext
from functools import partial

import polars as pl

from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.origins import IMPORT
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.pipeline.poly_data import folder
from poly_pipeline.pipeline.poly_data.csv_mirror import CsvMirror, CsvSection
from poly_pipeline.pipeline.poly_data.cursor import csv_range, write_cursor
from poly_pipeline.pipeline.poly_data.focus_file import write_focus_file
from poly_pipeline.pipeline.poly_data.formats import FILLS_CSV, MARKETS_CSV, TRADES_CSV, CsvFormat
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable, again_if_replaced

EXPORTED = (ORDER_FILLED, TRADES, MARKETS)


class ExportHook:
    """The hook that keeps the cursor and the CSV files up to date during a run.

    A run calls it after every change to any table, and so need not know which tables have such files.
    """

    def __init__(self, lake: Lake, *, keeps_csv: bool) -> None:
        self._lake, self._keeps_csv = lake, keeps_csv

    def after_commit(self, table: Table) -> None:
        """Update the cursor if the fills have changed.

        This is called inside the transaction, so it does only what is quick.
        """
        if table is ORDER_FILLED:
            write_cursor(self._lake)

    def during_fetch(self, table: Table, most_parts: int) -> None:
        """Append up to `most_parts` new parts to the table's CSV file, if that rewrites nothing."""
        if self._keeps_csv:
            update_csv_files(self._lake, table, append_only=most_parts)

    def after_update(self, table: Table) -> None:
        """Bring the cursor and the table's CSV files fully up to date."""
        self.after_commit(table)
        if self._keeps_csv and table in EXPORTED:
            # The fills are exported without the table's lock, so that other writers need not wait for a long export.
            # That is safe because their parts are only ever appended to or replaced.
            with nullcontext() if table is ORDER_FILLED else StoredTable(self._lake, table).transaction():
                update_csv_files(self._lake, table)


def mirrors_of(lake: Lake, table: Table) -> list[CsvMirror]:
    """Return the CSV files that mirror the table. Most tables have none."""
    stored = StoredTable(lake, table)
    if table is MARKETS:
        # Both files are updated together, since a looked-up market moves to markets.csv once a listing includes it.
        return [
            CsvMirror(lake, folder.MARKETS_FILE, MARKETS_CSV, partial(_market_sections, stored, looked_up=False)),
            CsvMirror(
                lake, folder.MISSING_MARKETS_FILE, MARKETS_CSV, partial(_market_sections, stored, looked_up=True)
            ),
        ]
    forms = {ORDER_FILLED: (folder.FILLS_FILE, FILLS_CSV), TRADES: (folder.TRADES_FILE, TRADES_CSV)}
    if table not in forms:
        return []
    name, form = forms[table]
    return [CsvMirror(lake, name, form, partial(_sections_up_to_cursor, stored, form))]


@again_if_replaced
def update_csv_files(lake: Lake, table: Table, append_only: int | None = None) -> None:
    """Update the table's CSV files, and after a full update of the fills, the focus file too.

    `CsvMirror.update` explains `append_only`.
    """
    # Read the focus first, since the focus file may name only members whose rows are in the CSV file.
    focus = lake.manifest().focus
    for mirror in mirrors_of(lake, table):
        mirror.update(append_only=append_only)
    if table is ORDER_FILLED and append_only is None:
        write_focus_file(lake, focus)


def protect_csv_if_imports_lost(lake: Lake) -> None:
    """Make the next update of orderFilled.csv back up what it removes, if an imported part is lost.

    That file may then be the last copy of the imported rows.
    """
    if any(part.source == IMPORT for part in StoredTable(lake, ORDER_FILLED).lost()):
        for mirror in mirrors_of(lake, ORDER_FILLED):
            mirror.distrust()


def _sections_up_to_cursor(table: StoredTable, form: CsvFormat) -> list[CsvSection]:
    """Return a section for each part of the table that has rows in the range that the cursor describes."""
    parts = table.parts()
    described = csv_range(table.lake.manifest(), parts)
    if described is None:
        return []
    start, end = described.span
    load = partial(table.rows_of, columns=form.columns)
    sections = []
    for part in parts:
        rows = 0
        if start <= part.start < end:
            rows += part.rows - part.tail_rows
        if part.end == end and described.last_id:
            rows += part.tail_rows
        if rows:
            sections.append(CsvSection(part.lineage, part.build_id, rows, partial(load, part)))
    return sections


def _market_sections(table: StoredTable, looked_up: bool) -> list[CsvSection]:
    """Return a section for each bucket of markets, with either its looked-up or its listed markets."""

    def load(bucket: Part) -> pl.DataFrame:
        return table.rows_of(bucket, [*MARKETS_CSV.columns, "looked_up"]).filter(pl.col("looked_up") == looked_up)

    sections = []
    for bucket in table.parts():
        rows, digest = bucket.notes["looked_up" if looked_up else "listed"]
        if rows:
            sections.append(CsvSection(bucket.name, digest, rows, partial(load, bucket), appends=False))
    return sections
