"""A query from outside, which may read the lake and the files that it was given, and can write nothing."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from poly_pipeline.answers.scanning.file_queries import no_rows
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.answers.sql import database as views
from poly_pipeline.answers.sql.macros import Scene
from poly_pipeline.answers.sql.read_only import PLAN_SETTING, run_read_only
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model import catalog
from poly_pipeline.store.table import StoredTable


class ConfinedQuery:
    def __init__(self, text: str, files: Sequence[Path] = ()) -> None:
        self._text, self._files = text, list(files)
        self.names = self._views_named()

    @contextmanager
    def result(self, reading: Reading, output: Path | None = None) -> Iterator[duckdb.DuckDBPyRelation | None]:
        """None where the last statement gives no rows. It can be written to `output`."""
        views.note_caveats(reading, self.names)
        folders = [StoredTable(reading.lake, table).folder for table in catalog.STORED]
        with views.connect_frugally(Scene.for_own_queries(reading), keeps_rows=False) as tables:
            if self.names & {"positions", "balances"} and not self.names & {"markets", "tokens", "open_interest"}:
                tables.narrow_to_wallets()
            # One that names no view may list them all.
            tables.publish(self.names or views.PUBLIC, checks_files=bool(self.names))
            _confine(tables.connection, [*folders, *self._files, *filter(None, [output])])
            try:
                result = None
                for statement in self._statements(tables.connection):
                    result = run_read_only(tables.connection, statement)
                yield result
            except duckdb.PermissionException as error:
                raise PipelineError(f"{error}\n`sql` reads only the lake. --file PATH lets it read more.") from None
            except duckdb.CatalogException as error:
                # DuckDB's guess at a table would be one of its own, since only the views that were named exist.
                cause = str(error).partition("\nDid you mean")[0] if "Table with name" in str(error) else error
                raise PipelineError(f"{cause}\nThe views are {', '.join(views.PUBLIC)}.") from None

    def _views_named(self) -> set[str]:
        """DuckDB is given the query with no views, and then an empty one for each that it misses."""
        names = set[str]()
        with duckdb.connect() as trial:
            _confine(trial, self._files)
            for statement in self._statements(trial):
                while name := _missing_view(trial, statement):
                    trial.execute(f"CREATE VIEW {name} AS {no_rows(views.PUBLIC[name])}")
                    names.add(name)
        return names

    def _statements(self, parser: duckdb.DuckDBPyConnection) -> list[duckdb.Statement]:
        try:
            return parser.extract_statements(self._text)
        except duckdb.Error as error:
            raise PipelineError(str(error)) from None


def _missing_view(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> str | None:
    try:
        run_read_only(connection, statement)
    except duckdb.Error as error:  # any other failure comes again when the query is run
        return next((name for name in views.PUBLIC if f"with name {name} does not exist" in str(error).lower()), None)
    return None


def _confine(connection: duckdb.DuckDBPyConnection, paths: Sequence[Path]) -> None:
    allowed: dict[bool, list[str]] = {True: [], False: []}
    for path in paths:
        # The views name their folders in globs.
        allowed[path.is_dir()] += [path.absolute().as_posix(), glob.escape(path.absolute().as_posix())]
    connection.execute("SET allowed_directories = ?", [allowed[True]])
    connection.execute("SET allowed_paths = ?", [allowed[False]])
    connection.execute("SET allowed_configs = ?", [[PLAN_SETTING]])
    connection.execute(
        "SET python_enable_replacements = false; SET enable_external_access = false; SET lock_configuration = true"
    )
