"""Turning a slice of a table into rows: in memory, in batches, as a lazy frame, or as a query that DuckDB runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter

import polars as pl

from poly_pipeline.answers.scanning.day_edges import DayEdges
from poly_pipeline.answers.scanning.slices import Slice, is_summed
from poly_pipeline.answers.scanning.stored_rows import Columns, StoredRows
from poly_pipeline.base.spans import ALL_TIME, Span
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.parts import in_groups
from poly_pipeline.store.soundness import require_undamaged
from poly_pipeline.store.table import StoredTable


class Scan:
    """Gives exactly the rows of a slice, cut at both ends of its window.

    The rows of a summed table are in time order and have the extra column `since`; see `day_edges.py`.
    `file_queries.py` gives the same rows to DuckDB, for answers that are too large for memory.
    """

    def __init__(self, coverage: Coverage, max_bytes: int | None = None) -> None:
        self.files = StoredRows(coverage, max_bytes)

    def rows(self, wanted: Slice, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return all rows of the slice. Raise TooLarge if they would not fit in memory."""
        if not is_summed(wanted.table):
            return self.files.read(wanted, columns)
        edges = DayEdges(self.files, wanted)
        stored = self.files.read(edges.stored_slice)
        edges.allow_for_growth()
        rows = pl.concat([edges.whole_days(stored.lazy()).collect(), edges.edge_rows()])
        return rows.sort("since", maintain_order=True).select(columns or pl.all())

    def amounts(self, wanted: Slice, columns: Columns) -> pl.DataFrame:
        """Return `since` and some columns of a summed table's slice, for a caller that only adds rows up.

        It is quicker than `rows`, since a key may have several rows on a day that the window cuts.
        """
        edges = DayEdges(self.files, wanted)
        stored = self.files.read(edges.stored_slice, [edges.day_column, *columns])
        edges.allow_for_growth()
        found = [edges.whole_days(stored.lazy()).drop(edges.day_column).collect()]
        found += [rows.select(*columns, "since") for rows in edges.unsummed_edge_rows()]
        rows = pl.concat(found)
        return rows if rows["since"].is_sorted() else rows.sort("since", maintain_order=True)

    def in_pieces(self, wanted: Slice) -> list[Span]:
        """Return the window of a daily table's slice, cut at midnights into pieces of one large file or many small."""
        groups = list(in_groups(self.files.parts(wanted), attrgetter("rows")))
        edges = [wanted.window.start, *(group[0].day for group in groups[1:]), wanted.window.end]
        return [Span(*pair) for pair in pairwise(edges)]

    def batches(self, wanted: Slice, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield these columns of the slice in time order, a few files at a time, to keep memory small."""
        if not is_summed(wanted.table):
            yield from self.files.read_in_batches(wanted, columns)
            return
        # The last day is read by itself, since its file may be growing and its edge must come last.
        start, end = wanted.window
        parts = self.files.parts(replace(wanted, where={}))
        last_day = max(start, parts[-1].day) if parts else start
        if start < last_day:
            earlier = DayEdges(self.files, replace(wanted, window=Span(start, last_day)))
            yield earlier.edge_rows().select(columns)
            for stored in self.files.read_in_batches(earlier.stored_slice, sorted({earlier.day_column, *columns})):
                yield earlier.whole_days(stored.lazy()).select(columns).collect()
        yield self.rows(replace(wanted, window=Span(last_day, end)), columns)

    def lazy(self, wanted: Slice) -> pl.LazyFrame:
        """Return the slice as a lazy frame with just the table's own columns. The checksums are compared now."""
        if wanted.window == ALL_TIME or not is_summed(wanted.table):
            return self._scan_files(wanted)
        edges = DayEdges(self.files, wanted)
        stored = self._scan_files(edges.stored_slice)
        return pl.concat([edges.whole_days(stored), edges.edge_rows().lazy()]).drop("since")

    def _scan_files(self, wanted: Slice) -> pl.LazyFrame:
        stored, parts = StoredTable(self.files.coverage.lake, wanted.table), self.files.parts(wanted)
        require_undamaged(stored, parts)
        if not parts:
            return wanted.table.empty().lazy()
        paths = [stored.path(part.name) for part in parts]
        rows = pl.scan_parquet(
            paths, glob=False, hive_partitioning=False, schema=wanted.table.schema, missing_columns="insert"
        )
        filters = wanted.filters()
        return rows.filter(filters) if filters else rows
