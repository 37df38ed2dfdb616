"""Which files of a derived table are stale, because something that they looked up has turned up or changed."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import polars as pl

from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import TEXT, Table
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.store.keys import HASH_ID, keys_of
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable


def mark_of(part: Part) -> str:
    """Return a value that changes whenever the part's rows do."""
    return f"{part.rows_id} {part.rows}"


class StaleLookups:
    """A comparison of the keys that a table's files looked up in vain with the tables that could answer them now.

    `MissingKeyLog` writes the record of those keys. Beside them it stores `seen`, the state of each file that could
    have answered; `noted`, the mark of each file whose keys are recorded; and `doubted`, the files that were known to
    be stale and have not been made again.
    """

    def __init__(self, lake: Lake, recipe: Derived, parts_of: Callable[[Table], list[Part]]) -> None:
        self.file = lake.state_file(State.AWAITED, recipe.name)
        self._table = StoredTable(lake, recipe.table)
        self._parts = parts_of(recipe.table)
        # These are listed before anything is looked up, so that what arrives meanwhile counts as new on the next run.
        self._buckets = parts_of(MARKETS)
        self._findable: dict[str, tuple[StoredTable, str, Part]] = {}
        for other, column in recipe.finds.items():
            stored = StoredTable(lake, other)
            for part in parts_of(other):
                if part.rows:
                    self._findable[f"{other.name}/{part.name}"] = (stored, column, part)
        self.seen = {
            each.name: [each.lineage, each.notes["labels"], each.notes.get("renamed", {})] for each in self._buckets
        }
        self.seen |= {name: [mark_of(part)] for name, (*_, part) in self._findable.items()}
        self.stored = self._load()
        self._waiting = {part.name: mark_of(part) for part in self._parts if part.notes.get("awaited")}
        self.noted = {
            name: mark for name, mark in self.stored.get("noted", {}).items() if self._waiting.get(name) == mark
        }

    @cached_property
    def keys(self) -> pl.DataFrame:
        """The recorded keys, with one row for each file and each key that it waits for."""
        return self.file.load_rows() if self.stored else pl.DataFrame(schema={"file": TEXT, "key": pl.UInt64})

    def files(self) -> set[str] | None:
        """Return the names of the stale files, or None if the record is lost, so that nothing is known."""
        if not self.stored:
            return None
        changed = [each for each in self._buckets if self.stored["seen"].get(each.name) != self.seen[each.name]]
        unnoted = self._waiting.keys() - self.noted.keys()
        return {
            *self.stored["doubted"],
            *unnoted,
            *self._answered(changed),
            *(part.name for part in self._renamed(changed)),
        }

    def _load(self) -> dict[str, Any]:
        stored = self.file.load_notes()
        return stored if stored.get("hash") == HASH_ID else {}

    def _answered(self, changed: list[Part]) -> list[str]:
        """Return the names of the files that wait for a key which a changed bucket or a changed part now has."""
        grown = [found for name, found in self._findable.items() if self.stored["seen"].get(name) != self.seen[name]]
        if not (self.noted and (changed or grown)):
            return []
        # This is imported late because it loads numpy, which `status` can mostly do without.
        from poly_pipeline.store.lookups.market_table import MarketTable

        arrived = [
            *(pl.Series(MarketTable(self._table.lake).token_keys(bucket)) for bucket in changed),
            *(keys_of(stored.rows_of(part, [column])[column]) for stored, column, part in grown),
        ]
        return self.keys.filter(pl.col("key").is_in(pl.concat(arrived).implode()))["file"].unique().to_list()

    def _renamed(self, changed: list[Part]) -> list[Part]:
        """Return the files that may hold a market whose labels have changed in one of these buckets."""
        table = self._table
        renamed = []
        for bucket in changed:
            lineage, _, counts = self.stored["seen"].get(bucket.name, (bucket.lineage, "", {}))
            if lineage != bucket.lineage:  # it was lost and fetched again, so it no longer knows what was renamed
                return self._parts
            renamed += [name for name, count in bucket.notes.get("renamed", {}).items() if counts.get(name) != count]
        if not renamed or "market_id" not in table.table.schema:
            return []
        from poly_pipeline.store.key_index import may_hold

        return may_hold(table, self._parts, renamed) if "market_id" in table.table.indexed else self._parts
