"""A daily table's rows for any window: whole days from its files, and the edges made anew from its inputs.

A piece is a day, or the part of one between two cuts. Each row gets `since`, the first second of its piece. For
candles, read "minute" for "day".
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import polars as pl

from poly_pipeline.answers.scanning.scan import Reading, Where, conditions
from poly_pipeline.base.spans import ALL_TIME, Span
from poly_pipeline.model.catalog import RECIPE_OF
from poly_pipeline.model.schema import INTEGER, Table
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.store.listing import read_part
from poly_pipeline.store.lookups.recipe_inputs import FileNotes, RecipeInputs
from poly_pipeline.store.lookups.reference_data import ReferenceData
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable

_IN_INPUTS = {"wallet": ("wallet", "maker")}  # what an input may call a column


class Pieces:
    def __init__(self, reading: Reading, table: Table, window: Span, cuts: Sequence[int] = ()) -> None:
        self._reading, self._table, self._recipe = reading, table, RECIPE_OF[table]
        self.window, self._cuts = reading.until_moment(window), cuts
        self.grain = self._recipe.by_day.grain if self._recipe.by_day else 1
        holding = reading.coverage.held(table)
        self.held = Span(holding[0].start, reading.coverage.end_of(table) or 0) if holding else Span(0, 0)

    @property
    def cut_days(self) -> list[int]:
        """The first second of each day whose stored rows do not serve."""
        inside = (cut for cut in (*self.window, *self._cuts) if self.held.start < cut < self.held.end)
        return sorted({cut - cut % self.grain for cut in inside if cut % self.grain})

    @property
    def stored_window(self) -> Span:
        return Span(self.window.start - self.window.start % self.grain, self.window.end)

    def rows(self, where: Where | None = None) -> pl.DataFrame:
        stored = self._reading.rows(self._table, self.stored_window, where, is_optional=True)
        self.allow_for_growth()
        return pl.concat([self._of_whole_days(stored), self.edges(where)]).sort("since", maintain_order=True)

    def each(self, where: Where | None = None) -> Iterator[pl.DataFrame]:
        """The same rows, a few days at a time and in time order."""
        last, window = self._reading.parts(self._table, self.stored_window)[-1:], self.stored_window
        before = Span(window.start, max(window.start, last[0].day if last else window.end))
        newest = Pieces(self._reading, self._table, Span(max(self.window.start, before.end), window.end))
        earlier = Pieces(self._reading, self._table, self.window & before)
        if earlier.window.seconds:
            yield earlier.edges(where)
            yield from map(earlier._of_whole_days, self._reading.each_part(self._table, before, where))
        yield newest.rows(where)

    def allow_for_growth(self) -> None:
        """Call it after reading. A run may have added to the last day's file since it was listed."""
        stored, last = StoredTable(self._reading.lake, self._table), self._reading.coverage.parts(self._table)[-1:]
        if any((now := read_part(stored.folder, part.name)) and now.extent != part.extent for part in last):
            self.held = Span(self.held.start, ALL_TIME.end)

    def edges(self, where: Where | None = None) -> pl.DataFrame:
        found = [self._table.empty().with_columns(since=pl.lit(0, INTEGER))]
        for day in self.cut_days:
            within = self.window & Span(day, day + self.grain)
            cuts = sorted({*within, *(cut for cut in self._cuts if within.start < cut < within.end)})
            for piece in (Span(*pair) for pair in pairwise(cuts) if within.seconds):
                made = made_anew(self._reading, self._recipe, piece, where)
                found.append(made.with_columns(since=pl.lit(piece.start, INTEGER)))
        return pl.concat(found)

    def _of_whole_days(self, stored: pl.DataFrame) -> pl.DataFrame:
        day = pl.col("date" if "date" in self._table.schema else "timestamp").dt.epoch("s")
        return stored.filter(~day.is_in(self.cut_days)).with_columns(since=day.clip(self.held.start))


def made_anew(reading: Reading, recipe: Derived, span: Span, where: Where | None = None) -> pl.DataFrame:
    """What a recipe that sums by day gives for just this time. It reads a part's worth at once."""
    table, columns = recipe.table, {**recipe.inputs, **recipe.optional}
    inputs = RecipeInputs(
        recipe, ReferenceData(reading.lake), reading.coverage.manifest.focus, [Part("")], [FileNotes()]
    )
    starts = [part.start for part in reading.parts(recipe.lead, span) if span.start < part.start]
    found = [table.empty()]
    for piece in (Span(*pair) for pair in pairwise([span.start, *starts, span.end])):
        inputs.rows = {
            each: reading.rows(each, piece, _for_input(recipe, each, where), read, is_optional=True)
            for each, read in columns.items()
        }
        if any(map(len, inputs.rows.values())):
            made = table.conform(recipe.build(inputs)).filter(pl.lit(True), *conditions(table, ALL_TIME, where))
            found.append(_summed(recipe, made))
    return _summed(recipe, pl.concat(found))


def _summed(recipe: Derived, rows: pl.DataFrame) -> pl.DataFrame:
    by_day = recipe.by_day
    return recipe.table.conform(rows.group_by(by_day.keys, maintain_order=True).agg(by_day.combine)) if by_day else rows


def _for_input(recipe: Derived, table: Table, where: Where | None) -> Where:
    """Those conditions on the result that can be put to its input as well."""
    found: Where = {}
    for column, values in (where or {}).items():
        if column in ("wallet", "market_id") and column in recipe.table.schema:
            found |= {name: values for name in _IN_INPUTS.get(str(column), (str(column),)) if name in table.schema}
    return found
