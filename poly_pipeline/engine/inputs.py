"""What a recipe is given, and what it notes on the way."""

from typing import Any

import polars as pl

from poly_pipeline.engine.known import Known
from poly_pipeline.focus import Focus
from poly_pipeline.schema import TEXT, Table
from poly_pipeline.spans import Span
from poly_pipeline.store.keys import keys_of
from poly_pipeline.store.parts import Part
from poly_pipeline.tables.derived import Derived


class RecipeInputs:
    """`tables.derived.Inputs`, for one file."""

    def __init__(self, recipe: Derived, known: Known, focus: Focus, file: Part, earlier: Part | None) -> None:
        self._recipe, self._known, self.focus, self._file = recipe, known, focus, file
        self.rows: dict[Table, pl.DataFrame] = {}
        self.notes: dict[str, Any] = dict(earlier.notes) if earlier else {}
        self.awaited = keys_of(pl.Series([], dtype=TEXT))

    def __getitem__(self, table: Table) -> pl.DataFrame:
        return self.rows[table]

    def lacks(self, table: Table) -> list[Span]:
        return [Span(*span) for span in self._file.lacks.get(table.name, ())]

    def labels(self, tokens: pl.Series) -> pl.DataFrame:
        labels = self._known.labels(tokens)
        self._await(labels.filter(pl.col("market_id").is_null())["token_id"])
        return labels.drop_nulls("market_id")

    def find(self, table: Table, keys: pl.Series, *, awaits: bool = True) -> pl.DataFrame:
        found = self._known.find(table, column := self._recipe.finds[table], keys)
        if awaits:
            self._await(keys.filter(~keys.is_in(found[column].implode())).unique())
        return found

    def in_focus(self, wallet: str | None, *naming_a_market: str) -> pl.Expr:
        if self.focus.wallets and wallet:
            return pl.col(wallet).is_in(self.focus.wallets)
        if self.focus.markets:
            return pl.any_horizontal(pl.col(*naming_a_market).is_in(self.focus.keys))
        return pl.lit(True)

    def report(self, fault: str, *transactions: pl.Series) -> None:
        if len(found := pl.concat(transactions).unique().sort()):
            count, example = self.notes.get("faults", {}).get(fault, (0, found[0]))
            self.notes["faults"] = self.notes.get("faults", {}) | {fault: [count + len(found), example]}

    def count(self, what: str, rows: int) -> None:
        if rows:
            self.notes[what] = self.notes.get(what, 0) + rows

    def _await(self, unknown: pl.Series) -> None:
        self.awaited = pl.concat([self.awaited, keys_of(unknown)])
        self.count("awaited", len(unknown))
