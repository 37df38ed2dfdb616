"""The DuckDB database of one answer."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from poly_pipeline.answers.planning.plan import Reads
from poly_pipeline.answers.scanning.file_queries import FileQueries, empty_query, quoted
from poly_pipeline.answers.scanning.opening_rows import as_closes, marks_at
from poly_pipeline.answers.scanning.slices import Slice, is_summed
from poly_pipeline.answers.scanning.stored_rows import TooLarge, bytes_of_a_row
from poly_pipeline.answers.sql.definitions import definitions, words_in
from poly_pipeline.answers.sql.inputs import (
    GAMMA_MARKETS,
    INPUTS,
    LISTED_TOKENS,
    OPENING_CLOSES,
    OPENING_FLOWS,
    SqlInputs,
)
from poly_pipeline.answers.sql.macros import macros_for
from poly_pipeline.answers.sql.related_keys import TEXT_COLUMNS
from poly_pipeline.base.errors import FolderChanged, PipelineError
from poly_pipeline.model.carried_tables import SNAPSHOTS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.settings import load_query_settings

if TYPE_CHECKING:
    import duckdb

_MARKET_KEYS = ("condition_id", "token1", "token2", "alt_token1", "alt_token2")


class Database:
    """A connection in which each input, view and macro is defined when a query first names it.

    The definitions are in scripts/, and lie in a hidden database. `scratch` is a folder for temporary files.
    """

    def __init__(self, inputs: SqlInputs, scratch: Path | None = None) -> None:
        import duckdb  # It is slow to load, and plain rows need none of it.

        self.plan = plan = inputs.plan
        self._inputs = inputs
        self.connection = duckdb.connect()
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'")
        # In a notebook without ipywidgets, DuckDB draws no bar and refuses this setting.
        with suppress(duckdb.InvalidInputException):
            self.connection.execute("SET enable_progress_bar = false")
        # Without this, an ASOF join whose size DuckDB cannot estimate compares every row with every other.
        self.connection.execute("SET asof_loop_join_threshold = 0")
        self.connection.execute("ATTACH ':memory:' AS internal (HIDDEN true); USE internal")
        # The queries for one result must all see the same files, which needs a scratch folder.
        self.file_queries = FileQueries(
            plan.folder.scan.files, self.register, scratch if plan.is_for_one_result else None
        )
        flows = "flows_of_ledger" if plan.flows is BALANCE_CHANGES else "flows_of_fills"
        self._undefined_statements = macros_for(plan, self.connection)
        for script in ("basics", "payouts", "proposals", "marks", flows, "pnl", "margins", "ledger", "payments"):
            self._undefined_statements |= definitions(script, self.connection)
        self._undefined_inputs = set(INPUTS)
        if plan.only_traded_markets:
            # The views join with the flows on the left. DuckDB would hash those, and run out of memory.
            self.connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")

    def frame(self, query: str, **parameters: object) -> pl.DataFrame:
        """Return the query's rows. Raise TooLarge if they would take more memory than the question allows."""
        relation = self.relation(query, **parameters)
        limit = self.plan.folder.scan.files.memory_limit()
        most_rows = int(limit // bytes_of_a_row(kind.id == "varchar" for kind in relation.types))
        rows: pl.DataFrame = relation.limit(most_rows + 1).pl()
        if rows.height > most_rows:
            raise TooLarge("more rows than fit", limit)
        return rows

    def relation(self, query: str, **parameters: object) -> "duckdb.DuckDBPyRelation":
        """Return the query as a DuckDB relation, having defined all that it names."""
        self.define(query)
        return self.connection.sql(query, params=parameters or None)

    def apply_to_markets(
        self, macro: str, markets: pl.DataFrame, resolutions: pl.DataFrame
    ) -> "duckdb.DuckDBPyRelation":
        """Return what a macro of payouts.sql gives for just these markets, with the payouts of these resolutions."""
        self.register("given_markets", MARKETS.conform(markets))
        self.register("given_resolutions", resolutions)
        return self.relation(
            "WITH given_payouts AS (FROM _payouts_by_condition(given_resolutions)) "
            f"FROM {macro}(given_markets, 'given_payouts')"
        )

    def register(self, name: str, rows: pl.DataFrame) -> None:
        """Let queries read these rows under this name."""
        self.connection.register(name, rows.to_arrow())

    def download_on_demand(self) -> None:
        """Let the views that are defined from now on download a published folder's files only when they are queried."""
        if self.plan.folder.lake.is_published:
            self.file_queries.downloads_on_demand = True
            self.connection.create_function("_files_of", self.file_queries.files_of, ["INTEGER"], "VARCHAR[]")

    def define(self, query: str) -> None:
        """Define each input, view and macro that the query names, and all that those name in turn."""
        for name in words_in(query):
            if name in self._undefined_statements:
                statement = self._undefined_statements.pop(name)
                if name == LISTED_TOKENS and (stored := self._inputs.listed_tokens()) is not None:
                    self.register(name, stored)
                else:
                    self._run_definition(statement)
            elif name in self._undefined_inputs:
                self._undefined_inputs.remove(name)
                self._define_input(name)

    def _run_definition(self, statement: str) -> None:
        self.define(statement)
        # The scripts store a result as a table where several queries use it. In a user's own connection that would
        # be slow and go out of date, so there it is a view.
        if not self.plan.is_for_one_result:
            statement = statement.replace("CREATE TABLE", "CREATE VIEW")
        # DuckDB would otherwise check each view with all the views under it, and do that again for the query.
        self.connection.execute(re.sub(r"CREATE VIEW \w+", r"\g<0> WITH (DEFER_BINDING)", statement, count=1))

    def _define_input(self, name: str) -> None:
        table, wanted = INPUTS[name], self._inputs.slice_of(name)
        if wanted is None:
            since = ", 0::BIGINT AS since" if is_summed(table) else ""
            self.connection.execute(f"CREATE VIEW {name} AS SELECT *{since} FROM ({empty_query(table)})")
        elif self.plan.reads is Reads.CHOSEN_ROWS or name == OPENING_CLOSES:
            rows = self._inputs.rows(name)
            self.register(name, table.conform(rows) if table is MARKETS else rows)
        elif name == OPENING_FLOWS and (opening := self.plan.opening_positions):
            positions = self.file_queries.query_of_parts(OPENING_POSITIONS, opening.parts)
            self.connection.execute(
                f"CREATE VIEW {name} AS {empty_query(table)} UNION ALL BY NAME "
                f"SELECT * EXCLUDE (held_at), {opening.until - 1}::BIGINT AS since FROM ({positions})"
            )
        elif name == GAMMA_MARKETS and self.plan.only_traded_markets:
            self.define("_traded_keys")
            is_traded = " OR ".join(f"{column} IN (FROM _traded_keys)" for column in _MARKET_KEYS)
            self.connection.execute(
                f"CREATE TABLE {name} AS SELECT * EXCLUDE ({', '.join(TEXT_COLUMNS)}) "
                f"FROM ({self.file_queries.query(wanted)}) WHERE {is_traded} OR more_tokens IS NOT NULL"
            )
        else:
            queries = [self.file_queries.query(wanted), *self._snapshot_queries(table)]
            self.connection.execute(f"CREATE VIEW {name} AS {' UNION ALL BY NAME '.join(queries)}")

    def _snapshot_queries(self, table: Table) -> list[str]:
        """Return a query for the rows that the plan's snapshot has in place of the table's earlier ones, if any."""
        snapshot = self.plan.snapshot
        if not snapshot or table not in (self.plan.flows, DAILY_CLOSE):
            return []
        marks = marks_at(self.plan.folder.scan, snapshot.second)
        if table is DAILY_CLOSE:
            self.register("_snapshot_closes", as_closes(marks))
            return ["FROM _snapshot_closes"]
        self.register("_snapshot_tokens", marks.select("token_id", "condition_id"))
        held = self.file_queries.query(Slice(SNAPSHOTS, snapshot.part.span))
        values = {name: "0" for name, dtype in table.schema.items() if dtype.is_numeric()}
        if table is BALANCE_CHANGES:
            values |= {"shares": "shares", "condition_id": "condition_id"}
            held = f"FROM ({held}) LEFT JOIN _snapshot_tokens USING (token_id)"
        else:
            values |= {"bought_shares": "shares"}
        columns = ", ".join(f"{value} AS {name}" for name, value in values.items())
        since = snapshot.second - 1
        return [f"SELECT wallet, token_id, date, {columns}, {since} AS since FROM ({held}) WHERE shares <> 0"]


@contextmanager
def open_database(inputs: SqlInputs, memory: int | None = None) -> Iterator[Database]:
    """Yield a database, and close it afterwards. When it reads files, what does not fit in `memory` spills to disk.

    DuckDB's errors become PipelineError. If a run has replaced a file meanwhile, they become FolderChanged, upon
    which `read_folder` starts over.
    """
    import duckdb

    with tempfile.TemporaryDirectory(prefix="poly-pipeline-") as scratch:
        database = Database(inputs, Path(scratch))
        try:
            with database.connection as connection:
                connection.execute(f"SET temp_directory = {quoted(scratch)}")
                if inputs.plan.reads is not Reads.CHOSEN_ROWS:
                    limit = memory or load_query_settings().memory or _quarter_of_memory(connection)
                    connection.execute(f"SET memory_limit = '{int(limit)}B'")
                yield database
        except duckdb.Error as error:
            is_about_a_file = isinstance(error, duckdb.IOException) or ".parquet" in str(error).partition("\n")[0]
            if is_about_a_file and database.file_queries.have_files_changed():
                raise FolderChanged(str(error)) from None
            if is_about_a_file and inputs.plan.folder.lake.is_published:
                raise PipelineError(f"{error}\nIf the cache cannot hold all of it, raise POLY_CACHE_SIZE.") from None
            raise PipelineError(str(error)) from None


def _quarter_of_memory(connection: "duckdb.DuckDBPyConnection") -> int:
    """Return a quarter of the machine's memory, or of its container's. DuckDB knows which, and starts at 80% of it."""
    ((limit,),) = connection.sql("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
    return int(limit / 0.8 / 4)
