"""The groups, descriptions and metadata that Dagster's UI shows for each table."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import dagster as dg
import polars as pl

from poly_pipeline.answers.sql.view_schemas import VIEWS
from poly_pipeline.base.spans import show_duration, show_spans
from poly_pipeline.model import catalog
from poly_pipeline.model.carried_tables import CARRIED
from poly_pipeline.model.events.event import KEY
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.model.schema import Table
from poly_pipeline.pipeline.poly_data.exports import EXPORTED
from poly_pipeline.pipeline.quality.status import WITH_A_STATUS, table_status
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.runner import Uploaded
from poly_pipeline.pipeline.steps import Asset
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable

CORE_ASSETS = ("markets", "order_filled", "trades")
GROUP_OF_CORE_ASSETS = "trade_history"
GROUP_OF_DAILY_TABLES = "daily_tables"
GROUP_OF_CELERY = "celery"
GROUP_OF_PUBLISHING = "publishing"
PREVIEW_ROWS, PREVIEW_COLUMNS = 5, 7
# A preview shows these columns first, in this order.
_LEADING = (
    *("timestamp", "date", "question", "market_id", "outcome", "kind", "maker_direction", "price", "usd_amount"),
    *("maker", "wallet", "answer1", "answer2", "volume", "closed", "end_at", "maker_amount", "taker_amount"),
)
_text = dg.MetadataValue.text


def group(asset: Asset) -> str:
    """Return the name of the asset's group in Dagster's graph."""
    if asset.name in CORE_ASSETS:
        return GROUP_OF_CORE_ASSETS
    if catalog.is_ledger(asset.table):
        return "ledger"
    if asset.table in (*CARRIED, OPENING_POSITIONS):
        return GROUP_OF_DAILY_TABLES
    if asset.table not in catalog.BY_TIME:
        return "market_lookups"
    return GROUP_OF_DAILY_TABLES if asset.table in catalog.RECIPE_OF else "settlement"


def view_of(asset: Asset) -> Table | None:
    """Return the view that the asset is named after, if its table stores only the changes that the view sums."""
    return next((view for view in VIEWS if view.name == asset.name), None)


def description(asset: Asset) -> str:
    text = asset.description or asset.table.description
    if view := view_of(asset):
        text = f"{view.description} It is stored as {asset.table.name}, whose rows the count and the preview show."
    if asset.table in EXPORTED and asset.name == asset.table.name:
        text += " Also written to poly_data's CSV file."
    if catalog.is_ledger(asset.table):
        text += " Part of the ledger, which is off unless POLY_LEDGER=true."
    return text


def kinds(asset: Asset) -> set[str]:
    """Return the kind tags that Dagster shows on the asset."""
    found = {"parquet"}
    if asset.table in EXPORTED:
        found.add("csv")
    if asset.table in catalog.RECIPE_OF:
        found.add("polars")
    return found


def column_docs(asset: Asset) -> dict[str, Any]:
    table = view_of(asset) or asset.table
    columns = [dg.TableColumn(column.name, column.kind, description=column.meaning) for column in table.columns]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def of_table(run: Run, asset: Asset) -> dict[str, Any]:
    """Return the metadata of the asset's table as it is now: row counts, a preview, the time held and the lag."""
    coverage = run.coverage()
    table = StoredTable(run.lake, asset.table)
    is_looked_up = asset.name == "missing_markets"
    counted = [
        (part, part.notes["looked_up"][0] if is_looked_up else part.rows) for part in coverage.parts(asset.table)
    ]
    newest = next((part for part, rows in reversed(counted) if rows), None)
    metadata: dict[str, Any] = {
        "rows added": run.added[asset.name],
        "dagster/row_count": sum(rows for _, rows in counted),
        "folder": dg.MetadataValue.path(table.folder),
        "preview": _preview(table, newest, pl.col("looked_up") if is_looked_up else None),
    }
    if asset.table not in WITH_A_STATUS:
        return metadata
    status = table_status(coverage, asset.table)
    metadata |= {"range held": _text(show_spans(status.ranges) or "nothing yet")}
    if status.lag_seconds is not None:
        lag = status.lag_seconds
        metadata |= {"lag at this run": _text(show_duration(lag)), "lag at this run, in seconds": lag}
    if status.behind:
        metadata["incomplete"] = _text(f"It is out of date for {show_spans(status.behind)}.")
    return metadata


def of_publishing(uploaded: Uploaded) -> dict[str, Any]:
    """Return the metadata that Dagster shows for an upload."""
    done = uploaded.result
    return {
        "version": _text(done.fingerprint),
        "destination": _text(done.destination),
        "files uploaded": done.uploaded_files,
        "bytes uploaded": done.uploaded_bytes,
        "files deleted": done.deleted_files,
    }


def _preview(table: StoredTable, part: Part | None, condition: pl.Expr | None) -> dg.TableMetadataValue:
    """Return the last rows of `part` that meet `condition`.

    They are a table and not Markdown, so that a market's question cannot become a link or an image.
    """
    rows = table.table.empty()
    if part:
        with suppress(FileNotFoundError), table.scanning(part) as scan:  # Another run may have replaced the part.
            rows = (scan if condition is None else scan.filter(condition)).tail(PREVIEW_ROWS).collect()
    rows = rows.select(_readable_first(rows)[:PREVIEW_COLUMNS])
    records = [dg.TableRecord({name: _cell(value) for name, value in row.items()}) for row in rows.to_dicts()]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in rows.columns]))


def _readable_first(rows: pl.DataFrame) -> list[str]:
    """Return the column names: first those that say what happened, then amounts, and ids and hashes last."""
    amounts = [name for name, kind in rows.schema.items() if kind.is_numeric() and name not in KEY]
    return list(dict.fromkeys([*(name for name in _LEADING if name in rows.columns), *amounts, *rows.columns]))


def _cell(value: object) -> str | int | float | None:
    """Format a value for the preview, rounding floats and shortening long text and ids."""
    if isinstance(value, int | float | None):
        return round(value, 4) if isinstance(value, float) else value
    text = f"{value:%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime) else str(value)
    longest = 60 if " " in text else 12
    return text if len(text) <= longest else f"{text[: longest - 2]}…"
