"""A DuckDB view for every table, and those that are worked out from them."""

import glob
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import polars as pl

from poly_pipeline import catalog
from poly_pipeline.coverage.folder import Coverage
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.fee_refunds import REFUNDS
from poly_pipeline.events.resolutions import RESOLUTIONS
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.query.reading import Reading
from poly_pipeline.query.sql_scripts import definitions, quoted, words_in
from poly_pipeline.query.view_schemas import VIEWS
from poly_pipeline.schema import Table
from poly_pipeline.settings import load_query_settings
from poly_pipeline.spans import intersect, show_day
from poly_pipeline.store import format_1
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.soundness import require_undamaged
from poly_pipeline.store.table import StoredTable
from poly_pipeline.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.tables.collateral_changes import COLLATERAL_CHANGES
from poly_pipeline.tables.daily_close import DAILY_CLOSE
from poly_pipeline.tables.derived import DAY_FILES
from poly_pipeline.tables.wallet_flows import WALLET_FLOWS

if TYPE_CHECKING:
    import duckdb

PUBLIC = {table.name: table for table in (*catalog.STORED, *VIEWS)}
_REUSED = ("_chain_payouts", "_single_tokens", "_tokens", "_marks")
_TRADED = "SELECT token_id FROM _flows UNION SELECT condition_id FROM _flows UNION SELECT leg FROM combos"
_NAMING_A_MARKET = ("condition_id", "token1", "token2", "alt_token1", "alt_token2")


def flows_table(coverage: Coverage) -> Table:
    """That from which P&L comes: the ledger's, where it is kept."""
    return BALANCE_CHANGES if coverage.manifest.ledger and coverage.parts(BALANCE_CHANGES) else WALLET_FLOWS


def note_caveats(reading: Reading, names: Collection[str] | None = None) -> None:
    """Those of the tables behind these views; by default, of all that have rows."""
    coverage = reading.coverage
    made_from = {
        "positions": (flows_table(coverage), DAILY_CLOSE, MARKETS, RESOLUTIONS),
        "tokens": (MARKETS, RESOLUTIONS),
        "balances": (BALANCE_CHANGES,),
        "open_interest": (COLLATERAL_CHANGES,),
    }
    if names is None:
        names = [each.name for each in catalog.STORED if coverage.snapshot(each).size and not coverage.why_absent(each)]
    read = {table for name in names for table in made_from.get(name, [PUBLIC[name]])}
    if focus := coverage.manifest.focus:
        reading.note(f"This folder keeps only {focus}, so no sum is that of all Polymarket.")
    for table in filter(read.__contains__, catalog.STORED):
        reading.note(*coverage.caveats(table))


class Views:
    """A DuckDB connection that defines each table, view and macro when a query first names it.

    They lie in a hidden database, and `publish` shows those that are meant for users. DuckDB works a view out anew
    wherever it is named, so a connection for a single answer keeps the rows of the views in `_REUSED`.
    """

    def __init__(
        self, coverage: Coverage, rows: Mapping[Table, pl.DataFrame] | None, keeps_rows: bool, since: int = 0
    ) -> None:
        import duckdb  # it is slow to load, and plain rows need none of it

        self.connection, self._coverage, self._rows = duckdb.connect(), coverage, rows
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        self.connection.execute("ATTACH ':memory:' AS internal (HIDDEN true); USE internal")
        flows = "flows_of_ledger" if flows_table(coverage) is BALANCE_CHANGES else "flows_of_fills"
        self._keeps_rows, self._since = keeps_rows, since
        self._checks_files, self._read = True, set[Table]()
        self._undefined_tables = {_view_name(table): table for table in catalog.STORED}
        constants = {
            "_whole_since": f"to_timestamp({coverage.ledger_whole_since()})",
            "_keeps_only_wallets": str(bool(coverage.manifest.focus.wallets)),
            "_days_without_refunds": f"{_days_without_refunds(coverage)}::DATE[]",
        }
        self._undefined = {name: f"CREATE MACRO {name}() AS {value}" for name, value in constants.items()}
        self._undefined |= definitions("basics", "payouts", "marks", flows, "pnl", "ledger")

    def publish(self, names: Collection[str], *, checks_files: bool = True) -> None:
        """Show these views of PUBLIC, each with its descriptions. Nothing can be defined afterwards."""
        self._checks_files = checks_files
        self.define(" ".join(names))
        statements = ["USE memory"]
        for table in (PUBLIC[name] for name in names):
            statements += [
                f"CREATE VIEW {table.name} AS FROM internal.{table.name}",
                f"COMMENT ON VIEW {table.name} IS {quoted(table.description)}",
                *(f'COMMENT ON COLUMN {table.name}."{each.name}" IS {quoted(each.meaning)}' for each in table.columns),
            ]
        self.connection.execute(";".join(statements))

    def leave_out_earlier_days(self) -> None:
        """For flows that begin later than the ledger, in which a balance may well be negative."""
        self._undefined["_has_whole_life"] = "CREATE MACRO _has_whole_life(born) AS false"

    def has_outdated_files(self) -> bool:
        now = Coverage(self._coverage.lake)
        return any(now.parts(table) != self._coverage.parts(table) for table in self._read)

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
        self.connection.execute(f"CREATE TABLE _traded AS {_TRADED}")
        self.connection.execute(f"CREATE TABLE {name} AS SELECT * EXCLUDE (description, question, tags) {rows}")
        # The views join with the flows on the left. DuckDB takes those for the smaller side, and runs out of memory.
        self.connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        self._keeps_rows = True

    def register(self, name: str, rows: pl.DataFrame) -> None:
        self.connection.register(name, rows.to_arrow())

    def define(self, query: str) -> None:
        for name in words_in(query):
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
        """Each matches a file, and the files have been checked."""
        stored, parts = StoredTable(self._coverage.lake, table), list(self._coverage.parts(table))
        folder, patterns = glob.escape(stored.folder.as_posix()), table.files
        if self._since and table.files == DAY_FILES:
            parts = [part for part in parts if part.day >= self._since]
            patterns = tuple(part.name for part in parts)
        self._read.add(table)
        self._coverage.require_sound(table)
        if self._checks_files:
            require_undamaged(stored, parts)
        globs = (f"{folder}/{pattern}" for pattern in patterns)
        return [each for each in globs if next(glob.iglob(each), None)]  # noqa: PTH207


def connect(lake: Lake) -> "duckdb.DuckDBPyConnection":
    """With every view. They glob their folders, so a connection that stays open sees new data.

    A table that is empty at that moment stays empty until one connects again.
    """
    views = Views(Coverage(lake), None, keeps_rows=False)
    views.publish(PUBLIC)
    return views.connection


@contextmanager
def connect_frugally(
    coverage: Coverage, *, keeps_rows: bool = True, since: int = 0, memory: int | None = None
) -> Iterator[Views]:
    """The views over the files, with daily tables from `since` on. What does not fit in POLY_MEMORY spills to disk."""
    views = Views(coverage, None, keeps_rows, since)
    with tempfile.TemporaryDirectory(prefix="poly-pipeline-") as spill, _explaining_failures(views):
        limit = memory or load_query_settings().memory or _quarter_of_memory(views.connection)
        views.connection.execute(f"SET memory_limit = '{int(limit)}B'; SET temp_directory = {quoted(spill)}")
        yield views


@contextmanager
def connect_to(coverage: Coverage, rows: Mapping[Table, pl.DataFrame]) -> Iterator[Views]:
    """The same views over rows that have been chosen and checked. Other tables are empty."""
    views = Views(coverage, rows, keeps_rows=True)
    with _explaining_failures(views):
        yield views


@contextmanager
def _explaining_failures(views: Views) -> Iterator[None]:
    """Closes the connection. A file that a run replaced or dropped meanwhile makes `read` start over."""
    import duckdb

    try:
        with views.connection:
            yield
    except duckdb.Error as error:
        is_about_a_file = isinstance(error, duckdb.IOException) or ".parquet" in str(error).partition("\n")[0]
        if is_about_a_file and views.has_outdated_files():
            raise FileNotFoundError(str(error)) from None
        raise PipelineError(str(error)) from None


def _quarter_of_memory(connection: "duckdb.DuckDBPyConnection") -> int:
    """Of the machine, or of its container. DuckDB knows which, and begins with a limit of 80%."""
    ((limit,),) = connection.sql("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
    return int(limit / 0.8 / 4)


def _days_without_refunds(coverage: Coverage) -> list[str]:
    days = filter(format_1.ignores_refunds, coverage.parts(WALLET_FLOWS))
    return [show_day(part.day) for part in days if intersect([part.span], REFUNDS.live)]


def _view_name(table: Table) -> str:
    return "_gamma_markets" if table is MARKETS else table.name


def _rows_of(coverage: Coverage, table: Table, globs: list[str]) -> str:
    if not globs:
        return no_rows(table)
    is_mixed = any(map(StoredTable(coverage.lake, table).lacks_columns, coverage.parts(table)))
    rows = (
        f"FROM read_parquet([{', '.join(map(quoted, globs))}], hive_partitioning = false, union_by_name = {is_mixed})"
    )
    if (wallets := coverage.manifest.focus.wallets) and table in (WALLET_FLOWS, BALANCE_CHANGES):
        rows += f" WHERE wallet IN ({', '.join(map(quoted, wallets))})"  # of the others it has only a few rows
    return f"{no_rows(table)} UNION ALL BY NAME {rows}" if is_mixed else rows


def no_rows(table: Table) -> str:
    columns = ", ".join(f'NULL::{column.sql_type} AS "{column.name}"' for column in table.columns)
    return f"SELECT {columns} WHERE false"
