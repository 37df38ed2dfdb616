"""The SQL with which DuckDB reads a slice straight from a table's files."""

import glob
import shutil
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path

import polars as pl

from poly_pipeline.answers.scanning.day_edges import DayEdges
from poly_pipeline.answers.scanning.slices import Slice, column_names, is_summed
from poly_pipeline.answers.scanning.stored_rows import StoredRows
from poly_pipeline.base.spans import ALL_TIME, END_OF_TIME
from poly_pipeline.model.schema import Table
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.parts import Part
from poly_pipeline.store.soundness import require_undamaged
from poly_pipeline.store.table import StoredTable


def quoted(text: str) -> str:
    """Return the text as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def empty_query(table: Table) -> str:
    """Return a query with the table's columns and no rows."""
    return f"SELECT {_nulls(table)} WHERE false"


def failing_query(table: Table, message: str) -> str:
    """Return a query with the table's columns that fails with this message."""
    return f"SELECT {_nulls(table)} WHERE error({quoted(message)})"


def _nulls(table: Table) -> str:
    return ", ".join(f'NULL::{column.sql_type} AS "{column.name}"' for column in table.columns)


class FileQueries:
    """Writes queries that give the same rows as `Scan.rows`.

    `register` hands DuckDB a frame under a name. With a `scratch` folder, a query on a summed table sees just the
    files that were listed. Without one, a query on all of a table also sees the files that later runs add.
    """

    def __init__(self, files: StoredRows, register: Callable[[str, pl.DataFrame], None], scratch: Path | None) -> None:
        self._files, self._register, self._scratch = files, register, scratch
        self._coverage = files.coverage
        self._tables_read: set[Table] = set()
        self.compares_checksums = True
        # Views that may never be queried must not download a published folder's files. DuckDB asks `files_of` for them.
        self.downloads_on_demand = False
        self.is_defining = True
        self._on_demand: list[tuple[StoredTable, Sequence[Part]]] = []

    def query(self, wanted: Slice) -> str:
        """Return the query for the rows of the slice."""
        if not is_summed(wanted.table):
            return self._stored_rows(wanted)
        edges = DayEdges(self._files, wanted)
        day = f"epoch({edges.day_column})::BIGINT"
        rows = f"SELECT *, greatest({day}, {edges.held.start}) AS since FROM ({self._stored_rows(edges.stored_slice)})"
        if wanted.window == ALL_TIME:
            return rows
        edges.allow_for_growth()
        edge_rows = f"_edges_of_{wanted.table.name}"
        self._register(edge_rows, edges.edge_rows())
        is_whole_day = f"since < {wanted.window.end} AND NOT list_contains({edges.cut_days}::BIGINT[], {day})"
        return f"FROM ({rows}) WHERE {is_whole_day} UNION ALL BY NAME FROM {edge_rows}"

    def query_of_parts(self, table: Table, parts: Sequence[Part]) -> str:
        """Return the query for all rows of just these files, of which there must be at least one."""
        stored = StoredTable(self._coverage.lake, table)
        self._tables_read.add(table)
        if stored.lake.is_published:
            return self._published_rows(stored, parts)
        if self.compares_checksums:
            require_undamaged(stored, parts)
        return f"FROM read_parquet([{', '.join(map(quoted, _globs_of(stored, parts)))}], hive_partitioning = false)"

    def files_of(self, number: int) -> list[str]:
        """Download the files of an on-demand query, and return their globs. A view's definition needs only one."""
        stored, parts = self._on_demand[number]
        if self.is_defining:
            parts = [min(parts, key=attrgetter("rows"))]
        require_undamaged(stored, parts)
        return _globs_of(stored, parts)

    def have_files_changed(self) -> bool:
        """Return whether a run has changed any table that was read, since the folder was listed."""
        now = Coverage(self._coverage.lake)
        return any(now.parts(table) != self._coverage.parts(table) for table in self._tables_read)

    def _stored_rows(self, wanted: Slice) -> str:
        table, stored = wanted.table, StoredTable(self._coverage.lake, wanted.table)
        parts = self._files.parts(wanted)
        if wanted.window == ALL_TIME:
            parts = list(self._coverage.parts(table))  # A glob also matches the parts that have no rows.
        self._tables_read.add(table)
        has_old_files = any(map(stored.lacks_columns, parts))
        if stored.lake.is_published:
            rows = f"FROM ({self._published_rows(stored, parts)})"
        else:
            if self.compares_checksums:
                require_undamaged(stored, parts)
            patterns = self._file_patterns(stored, parts, wanted)
            if not patterns:
                return empty_query(table)
            rows = _reading(f"[{', '.join(map(quoted, patterns))}]", has_old_files)
        if conditions := _conditions(wanted):
            rows += f" WHERE {' AND '.join(conditions)}"
        return f"{empty_query(table)} UNION ALL BY NAME {rows}" if has_old_files else rows

    def _published_rows(self, stored: StoredTable, parts: Sequence[Part]) -> str:
        """Return the query for all rows of these files of a published folder."""
        if not parts:
            return empty_query(stored.table)
        has_old_files = any(map(stored.lacks_columns, parts))
        if not self.downloads_on_demand:
            require_undamaged(stored, parts)
            return _reading(f"[{', '.join(map(quoted, _globs_of(stored, parts)))}]", has_old_files)
        if why := stored.lake.why_withheld(stored.table):
            return failing_query(stored.table, why)
        self._on_demand.append((stored, parts))
        return _reading(f"_files_of({len(self._on_demand) - 1})", has_old_files)

    def _file_patterns(self, stored: StoredTable, parts: list[Part], wanted: Slice) -> list[str]:
        """Return the globs that DuckDB is to read. Each matches at least one file, since DuckDB fails otherwise."""
        scratch = self._scratch if is_summed(stored.table) else None
        if wanted.window == ALL_TIME and scratch is None:
            patterns = (f"{glob.escape(stored.folder.as_posix())}/{pattern}" for pattern in stored.table.files)
            return [pattern for pattern in patterns if next(glob.iglob(pattern), None)]  # noqa: PTH207
        paths = [stored.path(part.name) for part in parts]
        if paths and scratch:
            # A run may replace the last day's file between two steps of a query, so the query reads a copy.
            paths[-1] = Path(shutil.copyfile(paths[-1], scratch / f"{stored.name}.parquet"))
        return [glob.escape(path.as_posix()) for path in paths]


def _globs_of(stored: StoredTable, parts: Sequence[Part]) -> list[str]:
    return [glob.escape(stored.path(part.name).as_posix()) for part in parts]


def _reading(globs: str, has_old_files: bool) -> str:
    """Return a query that reads the files which the SQL expression `globs` lists."""
    return f"FROM read_parquet({globs}, hive_partitioning = false, union_by_name = {has_old_files})"


def _conditions(wanted: Slice) -> list[str]:
    """Return the window and the conditions of a slice as SQL, as `Slice.filters` does for polars."""
    found = []
    if "timestamp" in wanted.table.schema:
        if wanted.window.start > 0:
            found.append(f"timestamp >= to_timestamp({wanted.window.start})")
        if wanted.window.end < END_OF_TIME:
            found.append(f"timestamp < to_timestamp({wanted.window.end})")
    for columns, values in wanted.where.items():
        listed = ", ".join(map(quoted, values))
        found.append(f"({' OR '.join(f'{name} IN ({listed})' for name in column_names(columns))})")
    return found
