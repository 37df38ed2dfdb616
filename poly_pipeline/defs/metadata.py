"""What the UI shows of a table."""

from contextlib import suppress
from typing import Any

import dagster as dg
import polars as pl

from poly_pipeline import catalog
from poly_pipeline.coverage.folder import Coverage
from poly_pipeline.ingest import postponed
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.poly_data.exports import EXPORTED
from poly_pipeline.quality.status import table_status
from poly_pipeline.run.opening import Run
from poly_pipeline.schema import Table
from poly_pipeline.spans import show_duration, show_spans
from poly_pipeline.steps import GAMMA, Asset
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable

# One group for all, since the UI folds the graph into boxes when there are several.
GROUP = "polymarket"
PREVIEW_ROWS = 5

_text = dg.MetadataValue.text


def description(asset: Asset) -> str:
    in_csv = " Also written to poly_data's CSV file." * (asset.table in EXPORTED and asset.name == asset.table.name)
    ledger = " Part of the ledger, which POLY_LEDGER=true switches on." * catalog.is_ledger(asset.table)
    return f"{asset.description or asset.table.description}{in_csv}{ledger}"


def kinds(asset: Asset) -> set[str]:
    return {"parquet", *["csv"] * (asset.table in EXPORTED), *["polars"] * (asset.table in catalog.RECIPE_OF)}


def column_docs(table: Table) -> dict[str, Any]:
    columns = [dg.TableColumn(column.name, column.kind, description=column.meaning) for column in table.columns]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def materialization(run: Run, coverage: Coverage, asset: Asset, added: int) -> dict[str, Any]:
    if why_off := run.why_off(asset.table):
        return {"off": _text(why_off)}
    table, is_looked_up = StoredTable(run.lake, asset.table), asset.name == "missing_markets"
    counted = [
        (part, part.notes["looked_up"][0] if is_looked_up else part.rows) for part in coverage.parts(asset.table)
    ]
    newest = next((part for part, rows in reversed(counted) if rows), None)
    metadata: dict[str, Any] = {
        "rows added": added,
        "dagster/row_count": sum(rows for _, rows in counted),
        "folder": dg.MetadataValue.path(table.folder),
        "preview": _preview(table, newest, pl.col("looked_up") if is_looked_up else None),
    }
    if asset.table is MARKETS:
        failure = postponed.failure_of(run, GAMMA)
        return metadata | ({"incomplete": _text(failure)} if failure else {})
    status = table_status(coverage, asset.table)
    metadata |= {"range held": _text(show_spans(status.ranges) or "nothing yet"), "lag": _text("nothing is held yet")}
    if status.lag_seconds is not None:
        metadata |= {"lag": _text(show_duration(status.lag_seconds)), "lag seconds": status.lag_seconds}
    if status.behind:
        metadata["incomplete"] = _text(f"It is behind the fills for {show_spans(status.behind)}.")
    return metadata


def _preview(table: StoredTable, part: Part | None, condition: pl.Expr | None) -> dg.TableMetadataValue:
    """A table, not Markdown, so that a market's question cannot become a link or an image."""
    rows = table.table.empty()
    if part:
        with suppress(FileNotFoundError), table.scanning(part) as scan:  # another run may have replaced it
            rows = (scan if condition is None else scan.filter(condition)).tail(PREVIEW_ROWS).collect()
    records = [
        {name: value if isinstance(value, int | float | None) else str(value) for name, value in row.items()}
        for row in rows.iter_rows(named=True)
    ]
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows.columns])
    return dg.MetadataValue.table([dg.TableRecord(record) for record in records], schema)
