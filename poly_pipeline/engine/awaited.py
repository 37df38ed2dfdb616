"""Which files of a derived table must be made again because a market has turned up, or has been renamed."""

from contextlib import suppress
from typing import Any

import polars as pl

from poly_pipeline.markets.store import MarketTable
from poly_pipeline.schema import TEXT
from poly_pipeline.store import files, parquet
from poly_pipeline.store.key_index import may_hold
from poly_pipeline.store.keys import HASH_ID
from poly_pipeline.store.parts import Part
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable

_KEYS = pl.Schema({"file": TEXT, "key": pl.UInt64()})


class Awaited:
    """Keeps the keys that each file asked about in vain, and how the markets stood when that was last compared.

    If that is lost, every file is `doubted`. One that comes out the same when it is made again stays as it is.
    """

    def __init__(self, table: StoredTable) -> None:
        self._path = table.lake.state_file(State.AWAITED, table.name)
        self._markets, made = MarketTable(table.lake), table.parts()
        # Taken before any label is read: a market that arrives meanwhile then counts as new on the next run.
        buckets = self._markets.parts()
        self._seen = {
            each.name: [each.lineage, each.notes["labels"], each.notes.get("renamed", {})] for each in buckets
        }
        self._stored = self._load()
        self.is_lost = not self._stored
        self._keys: pl.DataFrame | None = pl.DataFrame(schema=_KEYS) if self.is_lost else None
        self._new: list[pl.DataFrame] = []
        self._replaced: set[str] = set()
        waiting = {part.name: _mark(part) for part in made if part.notes.get("awaited")}
        self._noted = {name: mark for name, mark in self._stored.get("noted", {}).items() if waiting.get(name) == mark}
        self.doubted = {part.name for part in made}
        if not self.is_lost:
            self.doubted &= {
                *self._stored["doubted"],
                *waiting.keys() - self._noted.keys(),
                *self._affected(table, buckets),
            }

    def note(self, part: Part, keys: pl.Series, *, extends: str | None) -> None:
        """`part` has been written. With `extends`, it begins with the rows of the file of that name."""
        if extends != part.name:
            self._replaced.add(part.name)
            self._new = [each.filter(pl.col("file") != part.name) for each in self._new]
            if extends in self._noted:
                keys = pl.concat([keys, self._all_keys().filter(file=extends)["key"]])
        if len(keys):
            self._new.append(keys.unique().to_frame("key").select(file=pl.lit(part.name), key="key"))
        self._noted.pop(part.name, None)
        if part.notes.get("awaited"):
            self._noted[part.name] = _mark(part)
        self.doubted.discard(part.name)

    def save(self) -> None:
        footer = {"hash": HASH_ID, "seen": self._seen, "noted": self._noted, "doubted": sorted(self.doubted)}
        if self._new or footer != {key: self._stored.get(key) for key in footer}:
            kept = self._all_keys().filter(pl.col("file").is_in(self._noted.keys() - self._replaced))
            self._keys = pl.concat([kept, *self._new]).unique() if self._new else kept
            files.replace(self._path, parquet.encode(self._keys, footer))
            self._stored, self._new, self._replaced = footer | {"noted": dict(self._noted)}, [], set()

    def _load(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, parquet.DamagedFile):
            parquet.check(self._path)
            if (stored := parquet.read_footer(self._path))["hash"] == HASH_ID:
                return stored
        return {}

    def _all_keys(self) -> pl.DataFrame:
        if self._keys is None:
            self._keys = parquet.read_rows(self._path)
        return self._keys

    def _affected(self, table: StoredTable, buckets: list[Part]) -> set[str]:
        seen, renamed = self._stored["seen"], []
        changed = [bucket for bucket in buckets if seen.get(bucket.name) != self._seen[bucket.name]]
        for bucket in changed:
            lineage, _, counts = seen.get(bucket.name, (bucket.lineage, "", {}))
            if lineage != bucket.lineage:  # it was lost and fetched again, so it no longer knows what was renamed
                return {part.name for part in table.parts()}
            renamed += [name for name, count in bucket.notes.get("renamed", {}).items() if counts.get(name) != count]
        affected = (
            {part.name for part in may_hold(table, table.parts(), renamed)}
            if "market_id" in table.table.indexed
            else set()
        )
        if changed and self._noted:
            arrived = pl.concat(pl.Series(self._markets.token_keys(bucket)) for bucket in changed)
            affected |= set(self._all_keys().filter(pl.col("key").is_in(arrived.implode()))["file"].unique())
        return affected


def _mark(part: Part) -> str:
    return f"{part.version} {part.rows}"
