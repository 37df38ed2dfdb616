"""Imported rows cannot be fetched again as they were, so none is dropped without a copy."""

import logging

import polars as pl

from poly_pipeline.polymarket.multisets import surplus
from poly_pipeline.polymarket.poly_data import FILL_COLUMNS, FILLS_CSV
from poly_pipeline.spans import Span
from poly_pipeline.store import files
from poly_pipeline.store.csv_mirror import CsvMirror
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import IMPORT, fills_table, lost_parts, within

log = logging.getLogger(__name__)


def keep_replaced_rows(lake: Lake, imported: pl.DataFrame, replacement: pl.DataFrame, span: Span) -> None:
    dropped = surplus(within(imported, span), within(replacement, span), FILL_COLUMNS)
    if dropped.height:
        path = lake.backup_path(f"replaced-rows-{span.start}.csv")
        files.replace(path, FILLS_CSV.header_line + FILLS_CSV.text(dropped))
        log.warning("%s imported rows of %s are not in their replacement; see %s.", dropped.height, span, path)


def keep_rows_of_lost_parts(lake: Lake) -> None:
    """orderFilled.csv may be their last copy. Once it is distrusted, whatever is cut from it is backed up."""
    with lake.committing():
        lost = lost_parts(fills_table(lake))
    if any(part.source == IMPORT for part in lost):
        CsvMirror(lake, lake.fills_csv, FILLS_CSV).distrust()
