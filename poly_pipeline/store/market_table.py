"""The markets table, in buckets by id, so that an update rewrites few files and a lookup reads few."""

import hashlib
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from poly_pipeline.polymarket.markets import LABEL_INPUTS, LABELS, token_labels
from poly_pipeline.polymarket.poly_data import MARKETS_CSV
from poly_pipeline.polymarket.schemas import INTEGER, MARKETS, SECOND
from poly_pipeline.store import files, parquet
from poly_pipeline.store.catalog import Catalog
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parquet import Footer

IDS_IN_A_BUCKET = 10_000

# How rows came: in a listing, by a lookup, from a poly_data file, or in passing (they only refresh what is held).
Origin = Literal["listed", "looked_up", "adopted", "passing"]

_COMPARED = [name for name in MARKETS.schema if name != "updated_at"]


def token_key(token: pl.Expr) -> pl.Expr:
    """A token id in 64 bits. Not a library's hash, which may change between releases while ours are stored."""
    head, tail = (digits.cast(INTEGER, strict=False) for digits in (token.str.head(18), token.str.tail(17)))
    return (head * 7 + tail).fill_null(0).alias("key")


class MarketTable(Catalog):
    def __init__(self, lake: Lake) -> None:
        super().__init__(lake, MARKETS.name)
        self._relabel_folder = lake.state / "relabel"

    def upsert(self, markets: pl.DataFrame, origin: Origin) -> int:
        """Store the real changes among `markets`; returns how many markets are new or changed."""
        newest = markets.sort("updated_at", maintain_order=True).unique("market_id", keep="last")
        buckets = pl.Series("bucket", [bucket_name(market_id) for market_id in newest["market_id"]], pl.String)
        groups = newest.with_columns(buckets).partition_by("bucket", as_dict=True, include_key=False)
        with self.lake.lock(self.table):
            return sum(self._upsert_bucket(str(name), rows, origin) for (name,), rows in groups.items())

    def labels(self, tokens: pl.Series, buckets: dict[str, Footer] | None = None) -> pl.DataFrame:
        """One row for each of `tokens` whose market is known. Of two markets with one token, the first has it."""
        buckets = self.scan() if buckets is None else buckets
        keys = tokens.to_frame("token").select(token_key(pl.col("token"))).to_series().sort().to_numpy()
        hits = {name: self._ids_with(name, footer, keys) for name, footer in buckets.items()} if len(keys) else {}
        scans = [
            pl.scan_parquet(self.path(name), glob=False).select(LABEL_INPUTS).filter(pl.col("market_id").is_in(ids))
            for name, ids in hits.items()
            if ids
        ]
        if not scans:
            return pl.DataFrame(schema=LABELS)
        markets = pl.concat(scans).collect()
        found = token_labels(markets).filter(pl.col("token_id").is_in(tokens.implode()))
        return found.sort(pl.col("market_id").str.zfill(20), "nonusdc_side").unique("token_id", keep="first")

    def unknown(self, tokens: pl.Series) -> pl.Series:
        """Those of `tokens` that no market has, going by their keys alone."""
        wanted = tokens.to_frame("token").with_columns(token_key(pl.col("token"))).sort("key")
        keys, is_known = wanted["key"].to_numpy(), np.zeros(wanted.height, bool)
        for name, footer in self.scan().items() if wanted.height else ():
            held = np.asarray(self.keys_of(name, footer))[0]
            is_known |= np.searchsorted(held, keys, "left") < np.searchsorted(held, keys, "right")
        return wanted["token"].filter(~is_known).alias(tokens.name)

    def keys_of(self, name: str, footer: Footer) -> NDArray[np.int64]:
        """The bucket's token keys in order, over the id of each one's market (-1 for an id that is no plain number)."""
        path = self._keys_file(name, footer)
        with suppress(OSError, ValueError, EOFError):
            keys: NDArray[np.int64] = np.load(path, mmap_mode="r")
            return keys
        with self.lake.lock(self.table):
            return self._save_keys(name, parquet.read_footer(self.path(name)), self.read(name, LABEL_INPUTS))

    def pending_relabels(self) -> list[Path]:
        """Files of tokens (`token_id`, `since`) whose label changed after trades may have been given it."""
        return sorted(self._relabel_folder.glob("*.tokens"))

    def _ids_with(self, name: str, footer: Footer, wanted: NDArray[np.int64]) -> list[str]:
        keys, ids = np.asarray(self.keys_of(name, footer))
        places = np.searchsorted(keys, wanted, "left"), np.searchsorted(keys, wanted, "right")
        found = places[0] < places[1]
        numbers = {
            n for low, high in zip(places[0][found], places[1][found], strict=True) for n in ids[low:high].tolist()
        }
        if -1 in numbers:
            return self.read(name, ["market_id"])["market_id"].to_list()
        return [str(number) for number in numbers]

    def _upsert_bucket(self, name: str, incoming: pl.DataFrame, origin: Origin) -> int:
        stored = self.read(name) if self.path(name).exists() else MARKETS.empty()
        changed = _real_changes(stored, incoming, origin)
        if changed.is_empty():
            return 0
        replaced = stored["market_id"].is_in(changed["market_id"].implode())
        self._note_relabels(stored.filter(replaced), changed)
        rows = pl.concat([stored.filter(~replaced), changed]).sort("created_at", pl.col("market_id").str.zfill(20))
        listed, looked_up = (rows.filter(pl.col("looked_up") == flag) for flag in (False, True))
        footer = {
            "labels": _digest(rows.select(LABEL_INPUTS)),
            "listed": [listed.height, _digest(listed.select(MARKETS_CSV.columns))],
            "looked_up": [looked_up.height, _digest(looked_up.select(MARKETS_CSV.columns))],
        }
        self.write(name, rows, footer)
        self._save_keys(name, footer, rows)
        return changed.height

    def _note_relabels(self, before: pl.DataFrame, after: pl.DataFrame) -> None:
        outdated = token_labels(before).join(token_labels(after), on=LABELS.names(), how="anti", nulls_equal=True)
        if outdated.height:
            born = before.select("market_id", timestamp="created_at")
            tokens = outdated.join(born, on="market_id").select("token_id", since=SECOND.fill_null(0))
            files.replace(self._relabel_folder / f"{_digest(tokens)}.tokens", parquet.encode(tokens, {}))

    def _keys_file(self, name: str, footer: Footer) -> Path:
        return self.lake.state / "token_keys" / f"{Path(name).stem}.{footer['labels']}.npy"

    def _save_keys(self, name: str, footer: Footer, markets: pl.DataFrame) -> NDArray[np.int64]:
        number = pl.col("market_id").cast(INTEGER, strict=False)
        plain_id = pl.when(number.cast(pl.String) == pl.col("market_id")).then(number).otherwise(-1)
        table = token_labels(markets).select(token_key(pl.col("token_id")), plain_id).sort("key")
        keys = np.ascontiguousarray(table.to_numpy().T, dtype=np.int64)
        path, scratch = self._keys_file(name, footer), self.lake.scratch("token_keys")
        for outdated in path.parent.glob(f"{Path(name).stem}.*.npy"):
            files.remove(outdated)
        scratch.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            np.save(file, keys)
        files.move(scratch, path)
        return keys


def bucket_name(market_id: str) -> str:
    is_number = market_id.isascii() and market_id.isdigit() and len(market_id) < 10
    first = int(market_id) // IDS_IN_A_BUCKET * IDS_IN_A_BUCKET if is_number else None
    if first is None:
        return f"other/ids-other-{zlib.crc32(market_id.encode()) % 16:02d}.parquet"
    return f"{first // 1_000_000:03d}/ids-{first:09d}.parquet"


def _real_changes(stored: pl.DataFrame, incoming: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    if origin == "adopted":
        return incoming.join(stored, on="market_id", how="anti")
    held = stored.select("market_id", was_looked_up="looked_up", was_updated="updated_at")
    rows = incoming.join(held, on="market_id", how="inner" if origin == "passing" else "left")
    # A page from the CDN's cache can be older than what is held.
    rows = rows.filter((pl.col("updated_at") >= pl.col("was_updated")).fill_null(True))
    looked_up = pl.lit(False) if origin == "listed" else pl.col("was_looked_up").fill_null(True)
    rows = MARKETS.conform(rows.with_columns(looked_up=looked_up))
    same_ids = stored.join(rows, on="market_id", how="semi")
    return rows.join(same_ids, on=_COMPARED, how="anti", nulls_equal=True)


def _digest(rows: pl.DataFrame) -> str:
    flat = rows.with_columns(pl.col(pl.List(pl.String)).list.join("\x1f"))
    return hashlib.sha256(flat.write_csv().encode()).hexdigest()[:16]
