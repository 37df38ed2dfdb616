"""Noting what each file of a derived table looked up in vain. `query.doubts` reads that."""

import polars as pl

from poly_pipeline.coverage.stale_lookups import Doubts, mark_of
from poly_pipeline.store.keys import HASH_ID
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable, Transaction
from poly_pipeline.tables.derived import Derived


class Awaited:
    """If the notes are lost, every file is doubted. One that comes out the same when remade stays as it is."""

    def __init__(self, table: Transaction, recipe: Derived) -> None:
        self._doubts, names = (
            Doubts(table.lake, recipe, lambda each: StoredTable(table.lake, each).parts()),
            {part.name for part in table.parts()},
        )
        doubted = self._doubts.files()
        self.doubted = names if doubted is None else names & doubted
        self._noted, self._saved = dict(self._doubts.noted), self._doubts.stored
        self._new: dict[str, pl.Series] = {}
        self._replaced: set[str] = set()

    def note(self, part: Part, keys: pl.Series, *, extends: str | None) -> None:
        """`part` has been written. With `extends`, it begins with the rows of the file of that name."""
        if extends != part.name:
            self._replaced.add(part.name)
            if extends in self._noted:
                keys = pl.concat([keys, self._doubts.keys.filter(file=extends)["key"]])
        if len(keys):
            self._new[part.name] = keys.unique()
        self._noted.pop(part.name, None)
        if part.notes.get("awaited"):
            self._noted[part.name] = mark_of(part)
        self.doubted.discard(part.name)

    def keep_only(self, parts: list[Part]) -> None:
        """The other files have been removed."""
        names = {part.name for part in parts}
        self.doubted &= names
        self._noted = {name: mark for name, mark in self._noted.items() if name in names}

    def save(self) -> None:
        doubts = self._doubts
        footer = {"hash": HASH_ID, "seen": doubts.seen, "noted": dict(self._noted), "doubted": sorted(self.doubted)}
        if self._new or footer != {key: self._saved.get(key) for key in footer}:
            kept = doubts.keys.filter(pl.col("file").is_in(self._noted.keys() - self._replaced))
            new = (keys.to_frame("key").select(file=pl.lit(name), key="key") for name, keys in self._new.items())
            doubts.keys = pl.concat([kept, *new]).unique()
            doubts.file.save_rows(doubts.keys, footer)
            self._saved, self._new, self._replaced = footer, {}, set()
