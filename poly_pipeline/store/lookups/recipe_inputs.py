"""What a recipe is given, and what it notes on the way."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from poly_pipeline.base.spans import Span, union
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.schema import TEXT, Table
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.store.keys import keys_of
from poly_pipeline.store.lookups.reference_data import ReferenceData
from poly_pipeline.store.parts import Part, seconds_of


class FileNotes:
    """What is noted while one file is made: its footer's notes, and the keys that it looked up in vain."""

    def __init__(self, earlier: Part | None = None) -> None:
        self.notes: dict[str, Any] = dict(earlier.notes) if earlier else {}
        self.awaited = pl.Series("key", [], pl.UInt64)

    def count(self, what: str, rows: int) -> None:
        if rows:
            self.notes[what] = self.notes.get(what, 0) + rows


class RecipeInputs:
    """The implementation of `tables.derived.Inputs`, for one file or for several that are made together.

    `noted` has one entry for each of `files`, in the same order.
    """

    def __init__(
        self, recipe: Derived, known: ReferenceData, focus: Focus, files: Sequence[Part], noted: list[FileNotes]
    ) -> None:
        self._recipe = recipe
        self._known = known
        self.focus = focus
        self._files = files
        self._noted = noted
        self.rows: dict[Table, pl.DataFrame] = {}

    def __getitem__(self, table: Table) -> pl.DataFrame:
        return self.rows[table]

    def lacks(self, table: Table) -> list[Span]:
        return union(Span(*span) for file in self._files for span in file.lacks.get(table.name, ()))

    def labels(self, tokens: pl.Series) -> pl.DataFrame:
        labels = self._known.labels(tokens)
        self._await(labels.filter(pl.col("market_id").is_null())["token_id"])
        return labels.drop_nulls("market_id")

    def find(self, table: Table, keys: pl.Series, *, awaits: bool = True) -> pl.DataFrame:
        column = self._recipe.finds[table]
        found = self._known.find(table, column, keys)
        if awaits and len(keys):
            self._await(keys.filter(~keys.is_in(found[column].implode())).unique())
        return found

    def listed_payouts(self, conditions: Sequence[str]) -> dict[str, list[float]]:
        return self._known.listed_payouts(conditions) if conditions else {}

    def in_focus(self, wallet: str | None, *naming_a_market: str) -> pl.Expr:
        if self.focus.wallets and wallet:
            return pl.col(wallet).is_in(self.focus.wallets)
        if self.focus.markets:
            return pl.any_horizontal(pl.col(*naming_a_market).is_in(self.focus.keys))
        return pl.lit(True)

    def report(self, fault: str, *transactions: pl.Series) -> None:
        for noted, found in self._by_file(pl.concat(transactions).unique()):
            count, example = noted.notes.get("faults", {}).get(fault, (0, found.min()))
            noted.notes["faults"] = noted.notes.get("faults", {}) | {fault: [count + len(found), example]}

    def count(self, what: str, rows: pl.DataFrame) -> None:
        for noted, count in zip(self._noted, np.bincount(self._file_indexes(rows)).tolist(), strict=False):
            noted.count(what, count)

    def _await(self, unknown: pl.Series) -> None:
        """Note the keys that were not found, so that their files are made again when they turn up."""
        for noted, keys in self._by_file(unknown):
            noted.awaited = pl.concat([noted.awaited, keys_of(keys)])
            noted.count("awaited", len(keys))

    def _by_file(self, texts: pl.Series) -> Iterator[tuple[FileNotes, pl.Series]]:
        """Yield each file's notes with the texts that occur in its input. A text that occurs in none goes to all."""
        if not len(texts):
            return
        if len(self._files) == 1:
            yield self._noted[0], texts
            return
        cells = pl.concat(
            rows.select(pl.col(TEXT), place=self._file_indexes(rows)).unpivot(index="place").select("place", "value")
            for rows in self.rows.values()
        )
        found = texts.to_frame("value").join(cells.unique(), on="value", how="left", maintain_order="left")
        place = pl.col("place")
        places = pl.int_ranges(place.fill_null(0), (place + 1).fill_null(len(self._files)))
        for (index,), some in found.with_columns(place=places).explode("place").group_by("place"):
            yield self._noted[index], some["value"]

    def _file_indexes(self, rows: pl.DataFrame) -> pl.Series:
        """Return the index of the file that each row belongs to, going by its timestamp."""
        return pl.Series(np.searchsorted([file.start for file in self._files[1:]], seconds_of(rows), side="right"))
