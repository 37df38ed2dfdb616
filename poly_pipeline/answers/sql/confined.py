"""A query from outside, which may read the lake and the files that it was given, and can write nothing."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import duckdb

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.scanning.file_queries import empty_query
from poly_pipeline.answers.sql.database import open_database
from poly_pipeline.answers.sql.inputs import SqlInputs
from poly_pipeline.answers.sql.public_views import PUBLIC, plan_for_views, publish
from poly_pipeline.answers.sql.read_only import PLAN_SETTING, run_read_only
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model import catalog
from poly_pipeline.store.table import StoredTable


class ConfinedQuery:
    """A user's SQL. `names` are the views that it reads, and `files` are other paths that it may read."""

    def __init__(self, text: str, files: Sequence[Path] = ()) -> None:
        self._text, self._files = text, list(files)
        self.names = self._views_named()

    def plan(self, folder: Folder, as_of: int | None) -> Plan:
        """Return the plan for the views that the query names. Raise CannotKnow if the folder lacks one."""
        sums_flows = not self.names.isdisjoint({"positions", "balances"})
        lists_markets = not self.names.isdisjoint({"markets", "market_tokens", "tokens", "open_interest", "proposals"})
        plan = plan_for_views(folder, as_of, self.names)
        return replace(plan, only_traded_markets=sums_flows and not lists_markets)

    @contextmanager
    def result(self, plan: Plan, output: Path | None = None) -> Iterator[duckdb.DuckDBPyRelation | None]:
        """Run the statements, and yield the last one's rows, or None if it has none. They may be saved to `output`."""
        allowed = [*(StoredTable(plan.folder.lake, table).folder for table in catalog.STORED), *self._files]
        if output:
            allowed.append(output)
        with open_database(SqlInputs(plan)) as database:
            # A query that names no view may list them all, and reads none of their files.
            if not self.names:
                database.file_queries.compares_checksums = False
                database.download_on_demand()
            publish(database, self.names or PUBLIC)
            _confine(database.connection, allowed)
            try:
                result = None
                for statement in self._statements(database.connection):
                    result = run_read_only(database.connection, statement)
                yield result
            except duckdb.PermissionException as error:
                raise PipelineError(f"{error}\n`sql` reads only the lake. --file PATH lets it read more.") from None
            except duckdb.CatalogException as error:
                # DuckDB's guess at a table would be one of its own, since only the views that were named exist.
                cause = str(error).partition("\nDid you mean")[0] if "Table with name" in str(error) else error
                raise PipelineError(f"{cause}\nThe views are {', '.join(PUBLIC)}.") from None

    def _views_named(self) -> set[str]:
        """Return the views that the query reads. DuckDB is given it with none, and then each one that it misses."""
        names = set[str]()
        with duckdb.connect() as trial:
            _confine(trial, self._files)
            for statement in self._statements(trial):
                while name := _missing_view(trial, statement):
                    trial.execute(f"CREATE VIEW {name} AS {empty_query(PUBLIC[name])}")
                    names.add(name)
        return names

    def _statements(self, parser: duckdb.DuckDBPyConnection) -> list[duckdb.Statement]:
        try:
            return parser.extract_statements(self._text)
        except duckdb.Error as error:
            raise PipelineError(str(error)) from None


def _missing_view(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> str | None:
    """Return the name of a public view for lack of which the statement fails, or None."""
    try:
        run_read_only(connection, statement)
    except duckdb.Error as error:  # Any other failure comes again when the query is run.
        return next((name for name in PUBLIC if f"with name {name} does not exist" in str(error).lower()), None)
    return None


def _confine(connection: duckdb.DuckDBPyConnection, paths: Sequence[Path]) -> None:
    """Let the connection open these files and folders alone, and lock its settings."""
    folders: list[str] = []
    files: list[str] = []
    for path in paths:
        # The views name their folders in globs, so the escaped spelling is needed too.
        spellings = [path.absolute().as_posix(), glob.escape(path.absolute().as_posix())]
        if path.is_dir():
            folders += spellings
        else:
            files += spellings
    connection.execute("SET allowed_directories = ?", [folders])
    connection.execute("SET allowed_paths = ?", [files])
    connection.execute("SET allowed_configs = ?", [[PLAN_SETTING]])
    connection.execute(
        "SET python_enable_replacements = false; SET enable_external_access = false; SET lock_configuration = true"
    )
