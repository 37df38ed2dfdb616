"""The markets table, in buckets by id, so that an update rewrites few files and a lookup reads few."""

import time
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from poly_pipeline.base.read_ahead import work_ahead
from poly_pipeline.base.spans import HOUR, to_datetime
from poly_pipeline.model.market_parsing import LABEL_INPUTS, later_tokens, one_label_each, token_labels
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import TEXTS
from poly_pipeline.model.tables.derived import LABELS
from poly_pipeline.store.keys import HASH_ID, keys_of
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part, new_lineage
from poly_pipeline.store.state import State, StateFile
from poly_pipeline.store.table import StoredTable, Transaction

IDS_IN_A_BUCKET = 10_000

# How rows came: in a listing, by a lookup, from a poly_data file, or in passing (they only refresh what is held).
Origin = Literal["listed", "looked_up", "adopted", "passing"]
Keys = NDArray[np.uint64]

_VERSION_WITH_EVENTS = 2  # This version of the table added the events' titles, the rules, the prices and more.
_COMPARED = [name for name in MARKETS.schema if name != "updated_at"]


class _Revised(NamedTuple):
    """A bucket as it is about to be written, and the number of its markets that are new or changed."""

    bucket: Part
    rows: pl.DataFrame
    keys: Keys
    changes: int


class MarketTable(StoredTable):
    """The stored table of markets, with one file for each bucket of ids.

    The notes in a bucket's footer are `labels`, a digest of its token labels; `renamed`, how often each market's labels
    have changed; and `listed` and `looked_up`, the number and a digest of the markets that came each way. The note
    `ask_again` means that the looked-up markets lack columns that Gamma has, and `lacks_requests` that neg-risk ones
    lack `neg_risk_request_id`.
    """

    def __init__(self, lake: Lake) -> None:
        super().__init__(lake, MARKETS)

    def upsert(self, markets: pl.DataFrame, origin: Origin) -> int:
        """Store the markets that are new or have really changed, and return how many those are."""
        if markets.is_empty():
            return 0
        newest = markets.sort("updated_at", maintain_order=True).unique("market_id", keep="last")
        buckets = pl.Series("bucket", [bucket_name(market_id) for market_id in newest["market_id"]], pl.String)
        groups = newest.with_columns(buckets).partition_by("bucket", as_dict=True, include_key=False)
        with self.transaction() as transaction:
            self.upgrade()
            stored = {bucket.name: bucket for bucket in transaction.parts()}
            touched = (stored.get(name) or Part(name, lineage=new_lineage()) for (name,) in groups)
            jobs = (partial(self._revised, bucket, groups[bucket.name,], origin) for bucket in touched)
            return sum(self._write(transaction, revised) for revised in work_ahead(jobs, 2) if revised)

    def upgrade(self) -> None:
        """Rewrite older buckets with today's columns, and mark them so that Gamma is asked for the new values.

        The token ids of third and later outcomes are computed anew, since Gamma gives those wrongly.
        """
        with self.transaction() as transaction:
            for bucket in (bucket for bucket in transaction.parts() if self.lacks_columns(bucket)):
                stored = self.rows_of(bucket)
                many = stored.drop_nulls("more_tokens")
                rows = many.select("condition_id", pl.concat_list("token1", "token2", "more_tokens")).iter_rows()
                mended = many.with_columns(more_tokens=pl.Series([later_tokens(*row) for row in rows], dtype=TEXTS))
                lacks_most = bucket.may_lack_columns or bucket.event_version < _VERSION_WITH_EVENTS
                marks = {"ask_again": lacks_most or bucket.notes.get("ask_again", False), "lacks_requests": True}
                marked = bucket._replace(notes={**bucket.notes, **marks})
                self._write(transaction, _with_changes(marked, stored, mended))

    def mark_asked(self, bucket: Part) -> None:
        """Clear the bucket's notes of what it lacks, once those markets have been fetched again."""
        with self.transaction() as transaction:
            (current,) = (each for each in transaction.parts() if each.name == bucket.name)
            notes = {**current.notes, "ask_again": False, "lacks_requests": False}
            transaction.write(current._replace(notes=notes), self.rows_of(current))

    def labels(self, tokens: pl.Series) -> pl.DataFrame:
        """Return a row of labels for each token whose market is known. If two markets have it, the lower id wins."""
        wanted = np.sort(keys_of(tokens).to_numpy())
        buckets = self.parts() if len(tokens) else []
        self.lake.bring_state(State.KEYS, map(_owner_of_keys, buckets))
        hits = [ids[_places_of(wanted, keys)] for keys, ids in map(self._token_and_market_keys, buckets)]
        buckets_hit = [bucket for bucket, ids in zip(buckets, hits, strict=True) if len(ids)]
        if not buckets_hit:
            return pl.DataFrame(schema=LABELS)
        is_hit = pl.col("market_id").hash().is_in(pl.Series(np.concatenate(hits)).implode())
        found = self.gather(buckets_hit, lambda markets: markets.select(LABEL_INPUTS).filter(is_hit))
        labels = token_labels(pl.concat(found)).filter(pl.col("token_id").is_in(tokens.implode()))
        return one_label_each(labels)

    def unknown(self, tokens: pl.Series) -> pl.Series:
        """Return the tokens that no market has, judging by their hashed keys alone."""
        wanted = pl.DataFrame([tokens, keys_of(tokens)]).sort("key")
        keys = wanted["key"].to_numpy()
        is_known = np.zeros(wanted.height, bool)
        for bucket in self.parts() if wanted.height else ():
            is_known[_places_of(self.token_keys(bucket), keys)] = True
        return wanted[tokens.name].filter(~is_known)

    def token_keys(self, bucket: Part) -> Keys:
        """Return the sorted keys of the bucket's tokens."""
        keys: Keys = self._token_and_market_keys(bucket)[0]
        return keys

    def _token_and_market_keys(self, bucket: Part) -> Keys:
        """Return two rows: the sorted keys of the bucket's tokens, and the key of each token's market.

        They are cached in a state file, which only a run writes.
        """
        if (content := self._keys_file(bucket).load_bytes()) is not None:
            return np.frombuffer(content, np.uint64).reshape(2, -1)
        if not self.lake.for_one_run:
            return _keys_of_tokens(self.rows_of(bucket, LABEL_INPUTS))
        with self.transaction() as transaction:
            current = next((each for each in transaction.parts() if each.name == bucket.name), bucket)
            return self._save_keys(current, _keys_of_tokens(self.rows_of(current, LABEL_INPUTS)))

    def _revised(self, bucket: Part, incoming: pl.DataFrame, origin: Origin) -> _Revised | None:
        """Return the bucket with the incoming markets merged in, or None if they change nothing."""
        stored = self.rows_of(bucket) if bucket.rows else MARKETS.empty()
        changed = _real_changes(stored, incoming, origin)
        return _with_changes(bucket, stored, changed) if changed.height else None

    def _write(self, transaction: Transaction, revised: _Revised) -> int:
        transaction.write(revised.bucket, revised.rows)
        self._save_keys(revised.bucket, revised.keys)
        return revised.changes

    def _keys_file(self, bucket: Part) -> StateFile:
        return self.lake.state_file(State.KEYS, _owner_of_keys(bucket))

    def _save_keys(self, bucket: Part, keys: Keys) -> Keys:
        file = self._keys_file(bucket)
        for outdated in file.path.parent.glob(f"{Path(bucket.name).stem}.*"):
            with suppress(OSError):
                outdated.unlink()
        file.save_bytes(keys.tobytes())
        return keys


def bucket_name(market_id: str) -> str:
    """Return the name of the file that holds this market. Ids that are not short numbers are spread by hash."""
    is_number = market_id.isascii() and market_id.isdigit() and len(market_id) < 10
    if not is_number:
        return f"other/ids-other-{zlib.crc32(market_id.encode()) % 16:02d}.parquet"
    first = int(market_id) // IDS_IN_A_BUCKET * IDS_IN_A_BUCKET
    return f"{first // 1_000_000:03d}/ids-{first:09d}.parquet"


def _owner_of_keys(bucket: Part) -> str:
    """Return the name, among the state files of keys, of the one with the bucket's tokens."""
    return f"tokens/{Path(bucket.name).stem}.{bucket.notes['labels']}.{HASH_ID}"


def _with_changes(bucket: Part, stored: pl.DataFrame, changed: pl.DataFrame) -> _Revised:
    """Return the bucket with the `changed` markets added or replaced, and its notes brought up to date."""
    replaced = stored["market_id"].is_in(changed["market_id"].implode())
    rows = pl.concat([stored.filter(~replaced), changed]).sort("created_at", pl.col("market_id").str.zfill(20))
    renamed = dict(bucket.notes.get("renamed", {}))
    for market_id in _relabelled(stored.filter(replaced), changed) if replaced.any() else ():
        renamed[market_id] = renamed.get(market_id, 0) + 1
    listed, looked_up = (rows.filter(pl.col("looked_up") == flag) for flag in (False, True))
    notes = {
        **bucket.notes,
        "labels": _digest(rows.select(LABEL_INPUTS)),
        "renamed": renamed,
        "listed": [listed.height, _digest(listed)],
        "looked_up": [looked_up.height, _digest(looked_up)],
    }
    return _Revised(
        bucket._replace(notes=notes, event_version=MARKETS.version), rows, _keys_of_tokens(rows), changed.height
    )


def _keys_of_tokens(markets: pl.DataFrame) -> Keys:
    keys = token_labels(markets).select(pl.col("token_id", "market_id").hash()).sort("token_id")
    return np.ascontiguousarray(keys.to_numpy().T, dtype=np.uint64)


def _places_of(keys: Keys, ordered: Keys) -> NDArray[np.intp]:
    """Return every position in `ordered` that holds one of `keys`.

    Both arrays are sorted, and the values of the shorter one are searched for in the longer.
    """
    if len(keys) > len(ordered):
        return np.flatnonzero(keys[np.searchsorted(keys, ordered).clip(max=len(keys) - 1)] == ordered)
    firsts = np.searchsorted(ordered, keys)
    counts = np.searchsorted(ordered, keys, side="right") - firsts
    places: NDArray[np.intp] = np.repeat(firsts + counts - counts.cumsum(), counts) + np.arange(counts.sum())
    return places


def _relabelled(before: pl.DataFrame, after: pl.DataFrame) -> list[str]:
    """Return the ids of the markets that have lost or changed one of their token labels."""
    outdated = token_labels(before).join(token_labels(after), on=LABELS.names(), how="anti", nulls_equal=True)
    return outdated["market_id"].unique().to_list()


def _real_changes(stored: pl.DataFrame, incoming: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Return the incoming markets that are new, or that differ from the stored ones in more than `updated_at`.

    Adopted rows only add markets, and rows seen in passing only refresh those that are held.
    """
    if origin == "adopted":
        return incoming.join(stored, on="market_id", how="anti")
    held = stored.select("market_id", was_looked_up="looked_up", was_updated="updated_at")
    rows = incoming.join(held, on="market_id", how="inner" if origin == "passing" else "left")
    # A page from the CDN's cache can be older than what is held. A time in the future shows nothing.
    is_newer = pl.col("updated_at") >= pl.col("was_updated")
    rows = rows.filter((is_newer | (pl.col("was_updated") > to_datetime(int(time.time()) + HOUR))).fill_null(True))
    looked_up = pl.lit(False) if origin == "listed" else pl.col("was_looked_up").fill_null(True)
    rows = MARKETS.conform(rows.with_columns(looked_up=looked_up))
    same_ids = stored.join(rows, on="market_id", how="semi")
    return rows.join(same_ids, on=_COMPARED, how="anti", nulls_equal=True)


def _digest(rows: pl.DataFrame) -> str:
    """Return a digest of the rows. If a release of polars hashes differently, that only causes needless checks."""
    return f"{zlib.crc32(rows.hash_rows().to_numpy().tobytes()):08x}{rows.height}"
