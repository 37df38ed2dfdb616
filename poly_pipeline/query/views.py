"""A DuckDB view for every table, and those that are worked out from them."""

import glob
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files

import duckdb
import polars as pl

from poly_pipeline import catalog
from poly_pipeline.events.resolutions import RESOLUTIONS
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.query.coverage import Coverage
from poly_pipeline.query.reading import Reading
from poly_pipeline.query.view_schemas import VIEWS
from poly_pipeline.schema import Table
from poly_pipeline.store.formats import FORMAT_VERSION
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.table import StoredTable
from poly_pipeline.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.tables.collateral_changes import COLLATERAL_CHANGES
from poly_pipeline.tables.daily_close import DAILY_CLOSE
from poly_pipeline.tables.wallet_flows import WALLET_FLOWS

VIEW_NAMES = tuple(table.name for table in (*catalog.STORED, *VIEWS))
MEMORY_LIMIT = "600MB"

Connection = duckdb.DuckDBPyConnection


def flows_table(coverage: Coverage) -> Table:
    """That from which P&L comes: the ledger's, where it is kept."""
    return BALANCE_CHANGES if coverage.manifest.ledger and coverage.parts(BALANCE_CHANGES) else WALLET_FLOWS


def note_caveats(reading: Reading, query: str | None = None) -> None:
    """Those of the tables that `query` may read, going by its words; without one, of all that have rows."""
    coverage, words = reading.coverage, set(re.findall(r"\w+", (query or "").lower()))
    made_from = {
        "positions": (flows_table(coverage), DAILY_CLOSE, MARKETS, RESOLUTIONS),
        "tokens": (MARKETS, RESOLUTIONS),
        "balances": (BALANCE_CHANGES,),
        "open_interest": (COLLATERAL_CHANGES,),
    }
    words.update(table.name for view, tables in made_from.items() if view in words.copy() for table in tables)
    for table in catalog.STORED:
        if table.name in words if query else coverage.snapshot(table).size and not coverage.why_absent(table):
            reading.note(*coverage.caveats(table))


def connect(lake: Lake) -> Connection:
    """The views glob their folders, so a connection that stays open sees new data."""
    connection, coverage = _new_connection(), Coverage(lake)
    for table in catalog.STORED:
        connection.execute(f"CREATE VIEW {_view_name(table)} AS {_rows_of(coverage, table)}")
    return _with_views(connection, coverage)


@contextmanager
def connect_frugally(lake: Lake) -> Iterator[Connection]:
    """What does not fit in MEMORY_LIMIT goes to the system's temporary folder."""
    with tempfile.TemporaryDirectory(prefix="poly-pipeline-") as spill, connect(lake) as connection:
        connection.execute(f"SET memory_limit = '{MEMORY_LIMIT}'; SET temp_directory = {_quoted(spill)}")
        yield connection


def connect_to(coverage: Coverage, rows: Mapping[Table, pl.DataFrame]) -> Connection:
    """The same views over rows that have been chosen and checked. Other tables are empty."""
    connection = _new_connection()
    for table, found in rows.items():
        connection.register(_view_name(table), table.conform(found).to_arrow())
    connection.execute(
        ";".join(f"CREATE VIEW {_view_name(each)} AS {_no_rows(each)}" for each in catalog.STORED if each not in rows)
    )
    return _with_views(connection, coverage)


def _new_connection() -> Connection:
    connection = duckdb.connect()
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def _with_views(connection: Connection, coverage: Coverage) -> Connection:
    connection.execute(
        f"CREATE MACRO _whole_since() AS to_timestamp({coverage.ledger_whole_since()});"
        f"CREATE MACRO _keeps_only_wallets() AS {bool(coverage.manifest.focus.wallets)}"
    )
    flows = "flows_of_ledger" if flows_table(coverage) is BALANCE_CHANGES else "flows_of_fills"
    for script in ("basics", "payouts", "marks", flows, "pnl", "ledger"):
        connection.execute((files(__package__) / "sql" / f"{script}.sql").read_text(encoding="utf-8"))
    return connection


def _view_name(table: Table) -> str:
    return "_gamma_markets" if table is MARKETS else table.name


def _rows_of(coverage: Coverage, table: Table) -> str:
    folder = glob.escape(StoredTable(coverage.lake, table).folder.as_posix())
    globs = [f"{folder}/{pattern}" for pattern in table.files]
    if not (quoted := [_quoted(each) for each in globs if next(glob.iglob(each), None)]):  # noqa: PTH207
        return _no_rows(table)
    # An earlier format's markets lack some columns.
    is_mixed = table is MARKETS and any(part.format < FORMAT_VERSION for part in coverage.parts(table))
    rows = f"FROM read_parquet([{', '.join(quoted)}], hive_partitioning = false, union_by_name = {is_mixed})"
    return f"{_no_rows(table)} UNION ALL BY NAME {rows}" if is_mixed else rows


def _no_rows(table: Table) -> str:
    columns = ", ".join(f'NULL::{column.sql_type} AS "{column.name}"' for column in table.columns)
    return f"SELECT {columns} WHERE false"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
