"""The record of the tokens and facts that each file of a derived table looked up and did not find.

`StaleLookups` reads it to tell which files must be made again.
"""

import polars as pl

from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.store.coverage.stale_lookups import StaleLookups, mark_of
from poly_pipeline.store.keys import HASH_ID
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable, Transaction


class MissingKeyLog:
    """The record of missing keys, as it is kept during one update. `stale` names the files to make again.

    If the record is lost, every file is made again, and rewritten if it differs.
    """

    def __init__(self, table: Transaction, recipe: Derived) -> None:
        self._lookups = StaleLookups(table.lake, recipe, lambda each: StoredTable(table.lake, each).parts())
        names = {part.name for part in table.parts()}
        stale = self._lookups.files()
        self.stale = names if stale is None else names & stale
        self._noted = dict(self._lookups.noted)
        self._saved = self._lookups.stored
        self._new: dict[str, pl.Series] = {}
        self._replaced: set[str] = set()

    def note(self, part: Part, keys: pl.Series, *, extends: str | None) -> None:
        """Record that `part` has been written, and that it did not find these keys.

        `extends` names the file whose rows it begins with, if any. That file's missing keys are then the part's too.
        """
        if extends != part.name:
            self._replaced.add(part.name)
            if extends in self._noted:
                keys = pl.concat([keys, self._lookups.keys.filter(file=extends)["key"]])
        if len(keys):
            self._new[part.name] = keys.unique()
        self._noted.pop(part.name, None)
        if part.notes.get("awaited"):
            self._noted[part.name] = mark_of(part)
        self.stale.discard(part.name)

    def keep_only(self, parts: list[Part]) -> None:
        """Forget every file but these, since the others have been removed."""
        names = {part.name for part in parts}
        self.stale &= names
        self._noted = {name: mark for name, mark in self._noted.items() if name in names}

    def save(self) -> None:
        """Write the record to its state file, if it has changed."""
        lookups = self._lookups
        footer = {"hash": HASH_ID, "seen": lookups.seen, "noted": dict(self._noted), "doubted": sorted(self.stale)}
        if self._new or footer != {key: self._saved.get(key) for key in footer}:
            kept = lookups.keys.filter(pl.col("file").is_in(self._noted.keys() - self._replaced))
            new = (keys.to_frame("key").select(file=pl.lit(name), key="key") for name, keys in self._new.items())
            lookups.keys = pl.concat([kept, *new]).unique()
            lookups.file.save_rows(lookups.keys, footer)
            self._saved = footer
            self._new = {}
            self._replaced = set()
