"""A DuckDB view for every table, and those that are worked out from them."""

import glob
import re
from collections.abc import Mapping
from importlib.resources import files

import duckdb
import polars as pl

from poly_pipeline import catalog
from poly_pipeline.events.resolutions import RESOLUTIONS
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.query.reading import Reading
from poly_pipeline.query.view_schemas import VIEWS
from poly_pipeline.schema import Table
from poly_pipeline.store.formats import FORMAT_VERSION
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable
from poly_pipeline.tables.daily_close import DAILY_CLOSE
from poly_pipeline.tables.wallet_flows import WALLET_FLOWS

VIEW_NAMES = tuple(table.name for table in (*catalog.STORED, *VIEWS))
_SCRIPTS = ("payouts", "positions")
_MADE_FROM = {"positions": (WALLET_FLOWS, DAILY_CLOSE, MARKETS, RESOLUTIONS), "tokens": (MARKETS, RESOLUTIONS)}


def note_caveats(reading: Reading, query: str | None = None) -> None:
    """Those of the tables that `query` may read, going by its words; without one, of all that have rows."""
    words = None if query is None else set(re.findall(r"\w+", query.lower()))
    for view, tables in _MADE_FROM.items():
        words = words and words | {table.name for table in tables if view in words}
    for table in catalog.STORED:
        if reading.coverage.snapshot(table).size if words is None else table.name in words:
            reading.note(*reading.coverage.caveats(table))


def connect(lake: Lake) -> duckdb.DuckDBPyConnection:
    """The views glob their folders, so a connection that stays open sees new data."""
    connection = _new_connection()
    for table in catalog.STORED:
        stored = StoredTable(lake, table)
        connection.execute(f"CREATE VIEW {_view_name(table)} AS {_rows_of(stored, stored.parts())}")
    return _with_views(connection)


def connect_to(rows: Mapping[Table, pl.DataFrame]) -> duckdb.DuckDBPyConnection:
    """The same views over rows that have been chosen and checked. Other tables are empty."""
    connection = _new_connection()
    for table in catalog.STORED:
        if table in rows:
            connection.register(_view_name(table), rows[table].to_arrow())
        else:
            connection.execute(f"CREATE VIEW {_view_name(table)} AS {_no_rows(table)}")
    return _with_views(connection)


def _new_connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def _with_views(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    for script in _SCRIPTS:
        connection.execute((files(__package__) / "sql" / f"{script}.sql").read_text(encoding="utf-8"))
    return connection


def _view_name(table: Table) -> str:
    return "_gamma_markets" if table is MARKETS else table.name


def _rows_of(stored: StoredTable, parts: list[Part]) -> str:
    globs = [f"{glob.escape(stored.folder.as_posix())}/{pattern}" for pattern in stored.table.files]
    if not (quoted := [_quoted(each) for each in globs if next(glob.iglob(each), None)]):  # noqa: PTH207
        return _no_rows(stored.table)
    # An earlier format's markets lack some columns.
    is_mixed = stored.table is MARKETS and any(part.format < FORMAT_VERSION for part in parts)
    rows = f"FROM read_parquet([{', '.join(quoted)}], hive_partitioning = false, union_by_name = {is_mixed})"
    return f"{_no_rows(stored.table)} UNION ALL BY NAME {rows}" if is_mixed else rows


def _no_rows(table: Table) -> str:
    columns = ", ".join(f'NULL::{column.sql_type} AS "{column.name}"' for column in table.columns)
    return f"SELECT {columns} WHERE false"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
