"""Which rows of the lake each of poly_data's files holds, and the hook by which they follow the lake."""

from contextlib import nullcontext
from functools import partial

import polars as pl

from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.origins import IMPORT
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.pipeline.poly_data import folder
from poly_pipeline.pipeline.poly_data.csv_mirror import CsvMirror, Section
from poly_pipeline.pipeline.poly_data.cursor import csv_range, write_cursor
from poly_pipeline.pipeline.poly_data.focus_file import write_focus_file
from poly_pipeline.pipeline.poly_data.formats import FILLS_CSV, MARKETS_CSV, TRADES_CSV, CsvFormat
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable, again_if_replaced

EXPORTED = (ORDER_FILLED, TRADES, MARKETS)


class ExportHook:
    """A run tells it of every change to any table, and need not know which tables have files."""

    def __init__(self, lake: Lake, *, keeps_csv: bool) -> None:
        self._lake, self._keeps_csv = lake, keeps_csv

    def after_commit(self, table: Table) -> None:
        """Called within the transaction, so it does only what is quick."""
        if table is ORDER_FILLED:
            write_cursor(self._lake)

    def during_fetch(self, table: Table, most_parts: int) -> None:
        """Appends a few parts' rows, where that rewrites nothing."""
        if self._keeps_csv:
            update_csv_files(self._lake, table, append_only=most_parts)

    def after_update(self, table: Table) -> None:
        """Brings the table's files up to it."""
        self.after_commit(table)
        if self._keeps_csv and table in EXPORTED:
            # The fills' parts are only ever appended to or replaced, and their files take long, so others may go on.
            with nullcontext() if table is ORDER_FILLED else StoredTable(self._lake, table).transaction():
                update_csv_files(self._lake, table)


def mirrors_of(lake: Lake, table: Table) -> list[CsvMirror]:
    stored = StoredTable(lake, table)
    if table is MARKETS:
        # Both, since a market that a listing brings moves from one to the other.
        shares = ((folder.MARKETS_FILE, False), (folder.MISSING_MARKETS_FILE, True))
        return [CsvMirror(lake, name, MARKETS_CSV, partial(_of_markets, stored, flag)) for name, flag in shares]
    forms = {ORDER_FILLED: (folder.FILLS_FILE, FILLS_CSV), TRADES: (folder.TRADES_FILE, TRADES_CSV)}
    if table not in forms:
        return []
    name, form = forms[table]
    return [CsvMirror(lake, name, form, partial(_up_to_cursor, stored, form))]


@again_if_replaced
def update_csv_files(lake: Lake, table: Table, append_only: int | None = None) -> None:
    focus = lake.manifest().focus  # read first: the file may name only members whose rows are in the CSV file
    for mirror in mirrors_of(lake, table):
        mirror.update(append_only=append_only)
    if table is ORDER_FILLED and append_only is None:
        write_focus_file(lake, focus)


def keep_rows_of_lost_parts(lake: Lake) -> None:
    """orderFilled.csv may be the last copy of imported rows. Once distrusted, what is cut from it is backed up."""
    if any(part.source == IMPORT for part in StoredTable(lake, ORDER_FILLED).lost()):
        for mirror in mirrors_of(lake, ORDER_FILLED):
            mirror.distrust()


def _up_to_cursor(table: StoredTable, form: CsvFormat) -> list[Section]:
    parts = table.parts()
    if (described := csv_range(table.lake.manifest(), parts)) is None:
        return []
    (start, end), load = described.span, partial(table.rows_of, columns=form.columns)

    def rows_up_to_cursor(part: Part) -> int:
        whole = part.rows - part.tail_rows if start <= part.start < end else 0
        return whole + (part.tail_rows if part.end == end and described.last_id else 0)

    return [
        Section(part.lineage, part.build_id, rows, partial(load, part))
        for part in parts
        if (rows := rows_up_to_cursor(part))
    ]


def _of_markets(table: StoredTable, looked_up: bool) -> list[Section]:
    def load(bucket: Part) -> pl.DataFrame:
        return table.rows_of(bucket, [*MARKETS_CSV.columns, "looked_up"]).filter(pl.col("looked_up") == looked_up)

    shares = ((bucket, bucket.notes["looked_up" if looked_up else "listed"]) for bucket in table.parts())
    return [
        Section(each.name, digest, rows, partial(load, each), appends=False) for each, (rows, digest) in shares if rows
    ]
