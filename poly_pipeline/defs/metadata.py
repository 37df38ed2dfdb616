"""What the UI shows of a table."""

import time
from contextlib import suppress
from typing import Any

import dagster as dg
import polars as pl

from poly_pipeline.polymarket.schemas import Table
from poly_pipeline.spans import show_duration, show_spans
from poly_pipeline.store.catalog import Catalog
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import fills_table, held

# One group for all, since the UI folds the graph into boxes when there are several.
GROUP = "polymarket"
PREVIEW_ROWS = 5


def column_docs(table: Table) -> dict[str, Any]:
    columns = [dg.TableColumn(column.name, column.kind, description=column.meaning) for column in table.columns]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def materialization(lake: Lake, table: Table, added: int) -> dict[str, Any]:
    catalog = Catalog(lake, table.name)
    footers, holding = catalog.scan(), held(fills_table(lake).parts())
    metadata: dict[str, Any] = {
        "rows added": added,
        "dagster/row_count": sum(footer["rows"] for footer in footers.values()),
        "range held": dg.MetadataValue.text(show_spans(holding) or "nothing yet"),
        "folder": dg.MetadataValue.path(catalog.folder),
    }
    metadata["lag"] = dg.MetadataValue.text("nothing is held yet")
    if holding:
        lag = max(0, int(time.time()) - holding[-1].end)
        metadata |= {"lag": dg.MetadataValue.text(show_duration(lag)), "lag seconds": lag}
    # An idle run reads no rows, not even for a preview.
    if added and (newest := [name for name, footer in footers.items() if footer["rows"]]):
        with suppress(FileNotFoundError):  # another run has replaced it
            metadata["preview"] = _preview(pl.scan_parquet(catalog.path(newest[-1]), glob=False))
    return metadata


def _preview(rows: pl.LazyFrame) -> dg.TableMetadataValue:
    """A table, not Markdown, so that a market's question cannot become a link or an image."""
    records = [
        {name: value if isinstance(value, int | float | None) else str(value) for name, value in row.items()}
        for row in rows.tail(PREVIEW_ROWS).collect().iter_rows(named=True)
    ]
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows.collect_schema()])
    return dg.MetadataValue.table([dg.TableRecord(record) for record in records], schema)
