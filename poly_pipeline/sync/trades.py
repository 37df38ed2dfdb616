"""Keeping trades a mirror of order_filled, part for part, and its labels up with the markets."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from poly_pipeline.polymarket.markets import LABEL, LABELS
from poly_pipeline.polymarket.schemas import INTEGER, TEXT, TRADES
from poly_pipeline.polymarket.trades import FILL_INPUTS, TRADED_TOKEN, to_trades, with_labels
from poly_pipeline.progress import Progress
from poly_pipeline.read_ahead import read_ahead
from poly_pipeline.spans import DAY
from poly_pipeline.store import files, parquet
from poly_pipeline.store.catalog import again_if_replaced
from poly_pipeline.store.checklist import Checklist
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.market_table import MarketTable, token_key
from poly_pipeline.store.parts import Part, fills_table, new_lineage, settled_parts, trades_table
from poly_pipeline.sync import exports

_UNLABELLED = pl.Schema({"lineage": TEXT, "key": INTEGER})
_MOST_REMEMBERED = 500_000
_PARTS_A_LOOKUP = 32
_INPUTS_FILE = "trades.inputs.json"


def sync_trades(lake: Lake, csv: bool) -> int:
    """Returns the rows added."""
    table = trades_table(lake)
    with lake.lock(table.table):
        table.set_aside_unreadable()
        before = sum(part.rows for part in table.parts())
        step = _TradesStep(lake)
        step.mirror_fills()
        step.refresh_labels()
        table.save_index()
        if csv:
            exports.update_trades_csv(lake)
        return sum(part.rows for part in table.parts()) - before


def mirrored_fills(lake: Lake) -> dict[str, int]:
    """The rows of each order_filled part, by lineage, when trades were last made."""
    return files.load_json(lake.state / _INPUTS_FILE)


class _TradesStep:
    def __init__(self, lake: Lake) -> None:
        self._lake, self._fills, self._trades = lake, fills_table(lake), trades_table(lake)
        self._markets = MarketTable(lake)
        # Taken before any label is read: a market that arrives meanwhile then counts as new on the next run.
        with lake.lock(self._markets.table):
            self._buckets, self._relabels = self._markets.scan(), self._markets.pending_relabels()
        self._labels = pl.DataFrame(schema=LABELS)
        self._index_file = lake.state / "unlabelled.tokens"

    @again_if_replaced
    def mirror_fills(self) -> None:
        inputs = {part.lineage: part for part in settled_parts(self._lake)}
        files.save_json(self._lake.state / _INPUTS_FILE, {lineage: part.rows for lineage, part in inputs.items()})
        made: dict[str, Part] = {}
        # What is outdated goes first, so that no row is ever there twice.
        for part in self._trades.parts():
            if part.lineage in inputs and part.lineage not in made and part.rows <= inputs[part.lineage].rows:
                made[part.lineage] = part
            else:
                self._trades.remove(part.name)
        stale = [part for part in inputs.values() if _as_input(made.get(part.lineage)) != part]
        with Progress("Making trades", "rows", sum(part.rows for part in stale)) as progress:
            for part, trades in read_ahead(self._extended(stale, made)):
                earlier = made.get(part.lineage)
                if earlier and earlier.name != part.name:
                    self._trades.rename(earlier.name, part.name)
                self._write(part._replace(labels=earlier.labels if earlier else new_lineage()), trades)
                progress.advance(part.rows)

    def refresh_labels(self) -> None:
        if self._relabels:
            renamed = pl.concat(parquet.read_rows(path) for path in self._relabels)
            since = renamed.select(pl.col("since").min()).item() - DAY
            self._relabel([part for part in self._trades.parts() if part.end >= since], only_with=renamed["token_id"])
            for path in self._relabels:
                files.remove(path)
        seen_file = self._lake.state / "trades.labels.json"
        seen = files.load_json(seen_file)
        if changed := [name for name, footer in self._buckets.items() if seen.get(name) != footer["labels"]]:
            self._relabel(self._parts_awaiting(changed))
        self._index_unlabelled()
        files.save_json(seen_file, {name: footer["labels"] for name, footer in self._buckets.items()})

    def _look_ahead(self, parts: list[Part]) -> None:
        """One lookup for many parts, since each lookup opens hundreds of the markets' files."""
        assets = read_ahead(self._fills.rows_of(part, ["maker_asset_id", "taker_asset_id"]) for part in parts)
        self._labels_of(pl.concat(rows.select(TRADED_TOKEN.unique()) for rows in assets).unique())

    def _extended(self, stale: list[Part], made: dict[str, Part]) -> Iterator[tuple[Part, pl.DataFrame]]:
        """Each part's trades: those made already, and one for each later fill."""
        for index, part in enumerate(stale):
            if len(stale) > 2 and index % _PARTS_A_LOOKUP == 0:
                self._look_ahead(stale[index : index + _PARTS_A_LOOKUP])
            kept = self._trades.rows_of(made[part.lineage]) if part.lineage in made else TRADES.empty()
            rows = self._fills.rows_of(part, FILL_INPUTS)[kept.height :]
            yield part, pl.concat([kept, to_trades(rows, self._labels_of(rows.select(TRADED_TOKEN.unique())))])

    def _write(self, part: Part, trades: pl.DataFrame) -> None:
        self._trades.write(part.name, trades, part._replace(unlabelled=trades["market_id"].null_count()).footer())

    def _labels_of(self, tokens: pl.DataFrame) -> pl.DataFrame:
        """Neighbouring parts trade mostly the same tokens, so answers are remembered, "unknown" too."""
        if self._labels.height > _MOST_REMEMBERED:
            self._labels = self._labels.clear()
        new = tokens.join(self._labels, on="token_id", how="anti")
        found = new.join(self._markets.labels(new["token_id"], self._buckets), on="token_id", how="left")
        self._labels = pl.concat([self._labels, found])
        return self._labels.join(tokens, on="token_id", how="semi")

    def _index_unlabelled(self) -> None:
        """Note which parts hold which unknown tokens, so that a late market reopens those parts alone."""
        parts = [part for part in self._trades.parts() if part.unlabelled]
        checklist = Checklist(self._lake, "unlabelled", parts)
        if pending := checklist.pending():
            current = {part.lineage for part in parts} - {part.lineage for part in pending}
            index = [self._load_index().filter(pl.col("lineage").is_in(current)), *map(self._unknown_keys, pending)]
            files.replace(self._index_file, parquet.encode(pl.concat(index), {}))
            for part in pending:
                checklist.tick(part)
            checklist.save()

    def _load_index(self) -> pl.DataFrame:
        return parquet.read_rows(self._index_file) if self._index_file.exists() else pl.DataFrame(schema=_UNLABELLED)

    def _unknown_keys(self, part: Part) -> pl.DataFrame:
        rows = self._trades.rows_of(part, ["token_id", "market_id"]).filter(pl.col("market_id").is_null())
        return rows.unique().select(pl.lit(part.lineage).alias("lineage"), token_key(pl.col("token_id")))

    def _parts_awaiting(self, buckets: list[str]) -> list[Part]:
        """The parts with an unlabelled token that one of these buckets may know."""
        self._index_unlabelled()
        if not (parts := [part for part in self._trades.parts() if part.unlabelled]):
            return []
        keys = pl.Series(np.concatenate([self._markets.keys_of(name, self._buckets[name])[0] for name in buckets]))
        lineages = set(self._load_index().filter(pl.col("key").is_in(keys.implode()))["lineage"].unique())
        return [part for part in parts if part.lineage in lineages]

    def _relabel(self, parts: list[Part], only_with: pl.Series | None = None) -> None:
        with Progress("Labelling old trades", "parts", len(parts)) as progress:
            for part in parts:
                progress.advance(1)
                tokens = self._trades.rows_of(part, ["token_id"]).unique()
                if only_with is not None and not tokens["token_id"].is_in(only_with.implode()).any():
                    continue
                old = self._trades.rows_of(part)
                new = with_labels(old, self._labels_of(tokens))
                if not new.select(LABEL).equals(old.select(LABEL)):
                    self._write(part._replace(labels=new_lineage()), new)


def _as_input(part: Part | None) -> Part | None:
    return part and part._replace(labels="", unlabelled=0)
