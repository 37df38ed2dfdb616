"""A DuckDB view for every table, and those that are worked out from them."""

import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

import polars as pl

from poly_pipeline.answers.planning.caveats import caveats
from poly_pipeline.answers.scanning.file_queries import TableFiles, is_daily
from poly_pipeline.answers.scanning.scan import USUAL_LAG, Reading
from poly_pipeline.answers.sql.cash_macros import payment_tables
from poly_pipeline.answers.sql.definitions import definitions, quoted, words_in
from poly_pipeline.answers.sql.macros import Scene, flows_table
from poly_pipeline.answers.sql.view_schemas import VIEWS
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.base.spans import ALL_TIME, Span
from poly_pipeline.model import catalog
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import INTEGER, Table
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.collateral_changes import COLLATERAL_CHANGES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.settings import load_query_settings
from poly_pipeline.store.lake import Lake

if TYPE_CHECKING:
    import duckdb

PUBLIC = {table.name: table for table in (*catalog.STORED, *VIEWS)}
_REUSED = ("_chain_payouts", "_single_tokens", "_tokens", "_closes", "_marks", "_valued_transfers")
_TRADED = "SELECT token_id FROM _flows UNION SELECT condition_id FROM _flows UNION SELECT leg FROM combos"
_NAMING_A_MARKET = ("condition_id", "token1", "token2", "alt_token1", "alt_token2")


def note_caveats(reading: Reading, names: Collection[str] | None = None) -> None:
    """Those of the tables behind these views; by default, of all that have rows. One may trail the fills a little."""
    coverage = reading.coverage
    made_from = {
        "positions": (flows_table(coverage), DAILY_CLOSE, MARKETS, RESOLUTIONS),
        "tokens": (MARKETS, RESOLUTIONS),
        "balances": (BALANCE_CHANGES,),
        "open_interest": (COLLATERAL_CHANGES,),
        "payments": payment_tables(coverage),
    }
    if names is None:
        names = [each.name for each in catalog.STORED if coverage.snapshot(each).size and not coverage.why_absent(each)]
    read = {table for name in names for table in made_from.get(name, [PUBLIC[name]])}
    for table in filter(read.__contains__, catalog.STORED):
        if why := coverage.why_absent(table):
            raise CannotKnow(why)
        coverage.require_sound(table)
        end = coverage.end_of(table) or 0
        reading.note(
            *caveats(coverage, table, Span(0, end if 0 < reading.moment - end < USUAL_LAG else reading.moment))
        )


class Views:
    """A DuckDB connection that defines each table, view and macro when a query first names it.

    They lie in a hidden database, and `publish` shows those that are meant for users. DuckDB works a view out anew
    wherever it is named, so a connection for a single answer keeps the rows of the views in `_REUSED`. A daily table
    has the column `since` here, as in `pieces.py`.
    """

    def __init__(self, scene: Scene, rows: Mapping[Table, pl.DataFrame] | None, keeps_rows: bool) -> None:
        import duckdb  # it is slow to load, and plain rows need none of it

        self.connection, self._scene, self._rows = duckdb.connect(), scene, rows
        self._coverage, self._keeps_rows = scene.reading.coverage, keeps_rows
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        self.connection.execute("ATTACH ':memory:' AS internal (HIDDEN true); USE internal")
        flows = "flows_of_ledger" if scene.flows is BALANCE_CHANGES else "flows_of_fills"
        self.files = TableFiles(scene, self.register)
        self._undefined_tables = {_view_name(table): table for table in catalog.STORED}
        self._undefined = scene.macros(all_transfers=rows is not None)
        self._undefined |= definitions("basics", "payouts", "marks", flows, "pnl", "ledger", "payments")

    def publish(self, names: Collection[str], *, checks_files: bool = True) -> None:
        """Show these views of PUBLIC, each with its descriptions. Nothing can be defined afterwards."""
        self.files.checks = checks_files
        self.define(" ".join(names))
        statements = ["USE memory"]
        for table in (PUBLIC[name] for name in names):
            columns = ", ".join(f'"{name}"' for name in table.schema)
            statements += [
                f"CREATE VIEW {table.name} AS SELECT {columns} FROM internal.{table.name}",
                f"COMMENT ON VIEW {table.name} IS {quoted(table.description)}",
                *(f'COMMENT ON COLUMN {table.name}."{each.name}" IS {quoted(each.meaning)}' for each in table.columns),
            ]
        self.connection.execute(";".join(statements))

    def sql(self, query: str, **params: object) -> "duckdb.DuckDBPyRelation":
        self.define(query)
        return self.connection.sql(query, params=params or None)

    def narrow_to_wallets(self) -> None:
        """For an answer that needs only the markets in which wallets have moved. It must come before any query."""
        ((self.files.scratch,),) = self.connection.sql("SELECT current_setting('temp_directory')").fetchall()
        self.define(_TRADED)
        del self._undefined_tables[name := _view_name(MARKETS)]
        named = " OR ".join(f"{column} IN (FROM _traded)" for column in _NAMING_A_MARKET)
        rows = f"FROM ({self.files.query(MARKETS)}) WHERE {named} OR more_tokens IS NOT NULL"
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
                if self._rows is None:
                    self.connection.execute(f"CREATE VIEW {name} AS {self.files.query(table)}")
                else:
                    rows = self._rows.get(table, table.empty())
                    since = rows["since"] if "since" in rows.columns else pl.repeat(0, pl.len(), dtype=INTEGER)
                    self.register(name, table.conform(rows).with_columns(**{"since": since} if is_daily(table) else {}))


def connect(reading: Reading) -> "duckdb.DuckDBPyConnection":
    """With every view. They glob their folders, so a connection that stays open sees new data.

    A table that is empty at that moment stays empty until one connects again.
    """
    views = Views(Scene.for_own_queries(reading), None, keeps_rows=False)
    views.publish(PUBLIC)
    return views.connection


@contextmanager
def connect_frugally(scene: Scene, *, keeps_rows: bool = True, memory: int | None = None) -> Iterator[Views]:
    """The views over the files. What does not fit in POLY_MEMORY spills to disk."""
    views = Views(scene, None, keeps_rows)
    with tempfile.TemporaryDirectory(prefix="poly-pipeline-") as spill, _explaining_failures(views):
        limit = memory or load_query_settings().memory or _quarter_of_memory(views.connection)
        views.connection.execute(f"SET memory_limit = '{int(limit)}B'; SET temp_directory = {quoted(spill)}")
        yield views


def connect_to_lake(lake: Lake, *, since: int = 0, memory: int | None = None) -> AbstractContextManager[Views]:
    """For checks: the tables as they are, and the daily ones from `since` on."""
    reading = Reading(lake)
    scene = Scene(reading, flows_table(reading.coverage), Span(since, ALL_TIME.end), has_opening=False, is_cut=False)
    return connect_frugally(scene, memory=memory)


@contextmanager
def connect_to(scene: Scene, rows: Mapping[Table, pl.DataFrame]) -> Iterator[Views]:
    """The same views over rows that have been chosen and checked. Other tables are empty."""
    views = Views(scene, rows, keeps_rows=True)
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
        if is_about_a_file and views.files.have_changed():
            raise FileNotFoundError(str(error)) from None
        raise PipelineError(str(error)) from None


def _quarter_of_memory(connection: "duckdb.DuckDBPyConnection") -> int:
    """Of the machine, or of its container. DuckDB knows which, and begins with a limit of 80%."""
    ((limit,),) = connection.sql("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
    return int(limit / 0.8 / 4)


def _view_name(table: Table) -> str:
    return "_gamma_markets" if table is MARKETS else table.name
