"""A DuckDB view for every table, and those that are worked out from them."""

import glob
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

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
from poly_pipeline.tables.derived import DAY_FILES
from poly_pipeline.tables.wallet_flows import WALLET_FLOWS

if TYPE_CHECKING:
    import duckdb

VIEW_NAMES = tuple(table.name for table in (*catalog.STORED, *VIEWS))
MEMORY_LIMIT = "600MB"
_MOST_CHECKED_BYTES = 10**9
_REUSED = ("_chain_payouts", "_single_tokens", "_tokens", "_marks")
_TRADED = "SELECT token_id FROM _flows UNION SELECT condition_id FROM _flows UNION SELECT leg FROM combos"
_NAMING_A_MARKET = ("condition_id", "token1", "token2", "alt_token1", "alt_token2")


def flows_table(coverage: Coverage) -> Table:
    """That from which P&L comes: the ledger's, where it is kept."""
    return BALANCE_CHANGES if coverage.manifest.ledger and coverage.parts(BALANCE_CHANGES) else WALLET_FLOWS


def is_about_wallets(query: str) -> bool:
    """Whether it names a view of wallets, and none that must have every market."""
    words = set(re.findall(r"\w+", query.lower()))
    return bool(words & {"positions", "balances"}) and not words & {"markets", "tokens", "open_interest"}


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
    if focus := coverage.manifest.focus:
        reading.note(f"This folder keeps only {focus}, so no sum is that of all Polymarket.")
    for table in catalog.STORED:
        if table.name in words if query else coverage.snapshot(table).size and not coverage.why_absent(table):
            reading.note(*coverage.caveats(table))
            if query and coverage.snapshot(table).size <= _MOST_CHECKED_BYTES:  # DuckDB knows nothing of checksums
                list(StoredTable(reading.lake, table).gather(coverage.parts(table), lambda rows: rows.head(0)))


class Views:
    """A DuckDB connection that defines each table, view and macro when a query first names it.

    DuckDB works a view out anew wherever it is named, so one that is used for a single answer keeps the rows of the
    views in `_REUSED`.
    """

    def __init__(
        self, coverage: Coverage, rows: Mapping[Table, pl.DataFrame] | None, keeps_rows: bool, since: int = 0
    ) -> None:
        import duckdb  # it is slow to load, and plain rows need none of it

        self.connection, self._coverage, self._rows = duckdb.connect(), coverage, rows
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        flows = "flows_of_ledger" if flows_table(coverage) is BALANCE_CHANGES else "flows_of_fills"
        self._keeps_rows, self._since = keeps_rows, since
        self._undefined_tables = {_view_name(table): table for table in catalog.STORED}
        self._undefined = {
            "_whole_since": f"CREATE MACRO _whole_since() AS to_timestamp({coverage.ledger_whole_since()})",
            "_keeps_only_wallets": f"CREATE MACRO _keeps_only_wallets() AS {bool(coverage.manifest.focus.wallets)}",
            **_statements("basics", "payouts", "marks", flows, "pnl", "ledger"),
        }

    def sql(self, query: str, **params: object) -> "duckdb.DuckDBPyRelation":
        self.define(query)
        return self.connection.sql(query, params=params or None)

    def narrow_to_wallets(self) -> None:
        """For an answer that needs only the markets in which wallets have moved. It must come before any query."""
        self._freeze(flows_table(self._coverage))
        self.define(_TRADED)
        del self._undefined_tables[name := _view_name(MARKETS)]
        named = " OR ".join(f"{column} IN (FROM _traded)" for column in _NAMING_A_MARKET)
        markets = _rows_of(self._coverage, MARKETS, self._globs(MARKETS))
        rows = f"FROM ({markets}) WHERE {named} OR more_tokens IS NOT NULL"
        self.connection.execute(f"CREATE TEMP TABLE _traded AS {_TRADED}")
        self.connection.execute(f"CREATE TEMP TABLE {name} AS SELECT * EXCLUDE (description, question, tags) {rows}")
        # The views join with the flows on the left. DuckDB takes those for the smaller side, and runs out of memory.
        self.connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        self._keeps_rows = True

    def register(self, name: str, rows: pl.DataFrame) -> None:
        self.connection.register(name, rows.to_arrow())

    def define(self, query: str) -> None:
        for name in re.findall(r"\w+", query.lower()):
            if statement := self._undefined.pop(name, None):
                self.define(statement)
                is_kept = self._keeps_rows and name in _REUSED
                self.connection.execute(statement.replace("CREATE VIEW", "CREATE TABLE") if is_kept else statement)
            elif table := self._undefined_tables.pop(name, None):
                if self._rows is not None and table in self._rows:
                    self.register(name, table.conform(self._rows[table]))
                else:
                    rows = _rows_of(self._coverage, table, self._globs(table) if self._rows is None else [])
                    self.connection.execute(f"CREATE VIEW {name} AS {rows}")

    def _freeze(self, table: Table) -> None:
        """A run may add days meanwhile, and write the last one again, with tokens whose markets were not chosen."""
        days = sorted(path for each in self._globs(table) for path in glob.iglob(each))  # noqa: PTH207
        ((scratch,),) = self.connection.sql("SELECT current_setting('temp_directory')").fetchall()
        days[-1:] = [shutil.copyfile(last, f"{scratch}/last-day.parquet") for last in days[-1:]]
        del self._undefined_tables[table.name]
        rows = _rows_of(self._coverage, table, list(map(glob.escape, days)))
        self.connection.execute(f"CREATE VIEW {table.name} AS {rows}")

    def _globs(self, table: Table) -> list[str]:
        """Each matches a file."""
        folder, patterns = glob.escape(StoredTable(self._coverage.lake, table).folder.as_posix()), table.files
        if self._since and table.files == DAY_FILES:
            patterns = tuple(part.name for part in self._coverage.parts(table) if part.day >= self._since)
        globs = (f"{folder}/{pattern}" for pattern in patterns)
        return [each for each in globs if next(glob.iglob(each), None)]  # noqa: PTH207


def connect(lake: Lake) -> "duckdb.DuckDBPyConnection":
    """With every view. They glob their folders, so a connection that stays open sees new data."""
    views = Views(Coverage(lake), None, keeps_rows=False)
    views.define(" ".join(VIEW_NAMES))
    return views.connection


@contextmanager
def connect_frugally(coverage: Coverage, *, keeps_rows: bool = True, since: int = 0) -> Iterator[Views]:
    """What does not fit in MEMORY_LIMIT goes to the system's temporary folder. Daily tables begin at `since`."""
    views = Views(coverage, None, keeps_rows, since)
    with tempfile.TemporaryDirectory(prefix="poly-pipeline-") as spill, views.connection as connection:
        connection.execute(f"SET memory_limit = '{MEMORY_LIMIT}'; SET temp_directory = {_quoted(spill)}")
        yield views


@contextmanager
def connect_to(coverage: Coverage, rows: Mapping[Table, pl.DataFrame]) -> Iterator[Views]:
    """The same views over rows that have been chosen and checked. Other tables are empty."""
    views = Views(coverage, rows, keeps_rows=True)
    with views.connection:
        yield views


@cache
def _statements(*scripts: str) -> dict[str, str]:
    text = "".join((files(__package__) / "sql" / f"{name}.sql").read_text(encoding="utf-8") for name in scripts)
    found = re.finditer(r"^CREATE \w+ (\w+).*?;$", re.sub(r"(?m)^ *--.*$", "", text), re.DOTALL | re.MULTILINE)
    return {statement[1]: statement[0] for statement in found}


def _view_name(table: Table) -> str:
    return "_gamma_markets" if table is MARKETS else table.name


def _rows_of(coverage: Coverage, table: Table, globs: list[str]) -> str:
    if not (quoted := list(map(_quoted, globs))):
        return _no_rows(table)
    # An earlier format's markets lack some columns.
    is_mixed = table is MARKETS and any(part.format < FORMAT_VERSION for part in coverage.parts(table))
    rows = f"FROM read_parquet([{', '.join(quoted)}], hive_partitioning = false, union_by_name = {is_mixed})"
    if (wallets := coverage.manifest.focus.wallets) and table in (WALLET_FLOWS, BALANCE_CHANGES):
        rows += f" WHERE wallet IN ({', '.join(map(_quoted, wallets))})"  # of the others it has only a few rows
    return f"{_no_rows(table)} UNION ALL BY NAME {rows}" if is_mixed else rows


def _no_rows(table: Table) -> str:
    columns = ", ".join(f'NULL::{column.sql_type} AS "{column.name}"' for column in table.columns)
    return f"SELECT {columns} WHERE false"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
