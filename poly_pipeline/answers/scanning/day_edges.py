"""Cutting a summed table at any second.

A stored row sums up a whole day, so it is of no use where a window begins or ends inside that day. Such an edge is made
again from the table's inputs, by the table's own recipe. For candles, read "minute" for "day".

Every row gets the column `since`: the first second of the day, or of the piece of a day, that it sums up.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import polars as pl

from poly_pipeline.answers.scanning.slices import Slice, Where, where_filters
from poly_pipeline.answers.scanning.stored_rows import StoredRows
from poly_pipeline.base.spans import END_OF_TIME, Span, midnight
from poly_pipeline.model.catalog import RECIPE_OF
from poly_pipeline.model.schema import INTEGER, Table
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.store.listing import read_part
from poly_pipeline.store.lookups.recipe_inputs import FileNotes, RecipeInputs
from poly_pipeline.store.lookups.reference_data import ReferenceData
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable

# A condition on one of these columns can be put to a recipe's inputs too, where they have the column by such a name.
_NAMES_IN_INPUTS = {"wallet": ("wallet", "maker"), "market_id": ("market_id",)}


class DayEdges:
    """Says which stored days of a slice can be used whole, and makes the rows of the other days."""

    def __init__(self, files: StoredRows, wanted: Slice) -> None:
        self._files, self._wanted = files, wanted
        self._recipe = RECIPE_OF[wanted.table]
        assert self._recipe.by_day
        self._day_length = self._recipe.by_day.grain
        self.day_column = "date" if "date" in wanted.table.schema else "timestamp"
        spans = files.coverage.held(wanted.table)
        self.held = Span(spans[0].start, files.coverage.end_of(wanted.table) or 0) if spans else Span(0, 0)

    @property
    def stored_slice(self) -> Slice:
        """The slice with its start moved back to the start of that day, which is the time that a stored row has."""
        start, end = self._wanted.window
        return replace(self._wanted, window=Span(start - start % self._day_length, end))

    @property
    def cut_days(self) -> list[int]:
        """The first second of each day that the window or the split cuts, whose stored rows are thus left out."""
        inside = [cut for cut in self._cuts() if self.held.start < cut < self.held.end]
        return sorted({cut - cut % self._day_length for cut in inside if cut % self._day_length})

    def allow_for_growth(self) -> None:
        """Treat the last day as cut if a run has added to its file since it was listed. Call this after reading it."""
        table = self._wanted.table
        lake = self._files.coverage.lake
        if lake.is_published:  # A published version never changes.
            return
        folder = StoredTable(lake, table).folder
        for listed in self._files.coverage.parts(table)[-1:]:
            now = read_part(folder, listed.name)
            if now and now.extent != listed.extent:
                self.held = Span(self.held.start, END_OF_TIME)

    def whole_days(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        """Return the stored rows whose days lie wholly in the window, with the column `since`."""
        day = pl.col(self.day_column).dt.epoch("s")
        uncut = stored.filter(~day.is_in(self.cut_days)).with_columns(since=day.clip(self.held.start))
        return uncut.filter(pl.col("since") < self._wanted.window.end)

    def edge_rows(self) -> pl.DataFrame:
        """Return the rows for the parts of the cut days that lie in the window, with the column `since`."""
        found = [self._wanted.table.empty().with_columns(since=pl.lit(0, INTEGER))]
        for edge in self._edges():
            rows = sum_from_inputs(self._files, self._recipe, edge, self._wanted.where)
            found.append(rows.with_columns(since=pl.lit(edge.start, INTEGER)))
        return pl.concat(found)

    def unsummed_edge_rows(self) -> Iterator[pl.DataFrame]:
        """Yield rows that add up to those of `edge_rows`, as the recipe gives them."""
        for edge in self._edges():
            for rows in _made_from_inputs(self._files, self._recipe, edge, self._wanted.where):
                yield rows.with_columns(since=pl.lit(edge.start, INTEGER))

    def _edges(self) -> Iterator[Span]:
        """Yield the parts of the cut days that lie in the window."""
        wanted = self._wanted
        for day in self.cut_days:
            within = wanted.window & Span(day, day + self._day_length)
            if within.seconds and (wanted.days is None or midnight(day) in wanted.days):
                cuts = sorted({*within, *(cut for cut in self._cuts() if within.start < cut < within.end)})
                yield from (Span(*pair) for pair in pairwise(cuts))

    def _cuts(self) -> list[int]:
        return [*self._wanted.window, *self._wanted.split_at]


def sum_from_inputs(files: StoredRows, recipe: Derived, span: Span, where: Where) -> pl.DataFrame:
    """Return what the recipe of a summed table gives for just this time."""
    found = [_merge_equal_keys(recipe, rows) for rows in _made_from_inputs(files, recipe, span, where)]
    return _merge_equal_keys(recipe, pl.concat([recipe.table.empty(), *found]))


def _made_from_inputs(files: StoredRows, recipe: Derived, span: Span, where: Where) -> Iterator[pl.DataFrame]:
    """Yield the recipe's rows for this time before they are summed, one part's worth at once."""
    coverage, columns = files.coverage, {**recipe.inputs, **recipe.optional}
    # A recipe takes notes on the file that it makes. These rows go into no file, so a nameless one gets the notes.
    inputs = RecipeInputs(recipe, ReferenceData(coverage.lake), coverage.manifest.focus, [Part("")], [FileNotes()])
    starts = [part.start for part in files.parts(Slice(recipe.lead, span)) if span.start < part.start]
    for start, end in pairwise([span.start, *starts, span.end]):
        inputs.rows = {
            table: files.read(Slice(table, Span(start, end), _conditions_for_input(recipe, table, where)), names)
            for table, names in columns.items()
        }
        if any(rows.height for rows in inputs.rows.values()):
            yield recipe.table.conform(recipe.build(inputs)).filter(pl.lit(True), *where_filters(where))


def _merge_equal_keys(recipe: Derived, rows: pl.DataFrame) -> pl.DataFrame:
    assert recipe.by_day
    return recipe.table.conform(rows.group_by(recipe.by_day.keys, maintain_order=True).agg(recipe.by_day.combine))


def _conditions_for_input(recipe: Derived, table: Table, where: Where) -> Where:
    """Return the conditions on a recipe's result that can also be put to this input, so that fewer rows are read."""
    found: Where = {}
    for column, names in _NAMES_IN_INPUTS.items():
        if column in where and column in recipe.table.schema:
            found |= {name: where[column] for name in names if name in table.schema}
    return found
