"""A data folder as it was at one listing of its files."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import polars as pl

from poly_pipeline.answers.scanning.scan import Scan
from poly_pipeline.answers.scanning.slices import Slice, Where
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import END_OF_TIME
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.profiles import PROFILES
from poly_pipeline.model.schema import TEXT, Table
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import MarketTable, bucket_name
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.table import StoredTable, again_if_replaced

T = TypeVar("T")


@dataclass(frozen=True)
class Folder:
    """What the folder holds, and the means to read it. Each table is listed once, however much is asked of it."""

    lake: Lake
    coverage: Coverage
    scan: Scan

    @staticmethod
    def open(lake: Lake, max_bytes: int | None = None) -> "Folder":
        """Return the folder as it is now. Reading more than `max_bytes` of rows at once is refused."""
        lake = lake.newest()
        lake.require_data()
        return Folder.of(Coverage(lake), max_bytes)

    @staticmethod
    def of(coverage: Coverage, max_bytes: int | None = None) -> "Folder":
        """Return the folder that this coverage describes."""
        return Folder(coverage.lake, coverage, Scan(coverage, max_bytes))

    @property
    def focus(self) -> Focus:
        """The wallets or markets to which the folder is limited. It is false for a folder of everyone."""
        return self.coverage.manifest.focus

    @property
    def end(self) -> int:
        """The second at which the fills end, or END_OF_TIME if there are none."""
        return self.coverage.end_of(ORDER_FILLED) or END_OF_TIME

    @cached_property
    def names(self) -> dict[str, str]:
        """Wallets' public names, by address: those that a run has looked up, and those by which it was synced."""
        names = {address: name.removeprefix("@") for name, address in self.focus.names if name.startswith("@")}
        with suppress(DamagedFile):  # No figure depends on a name.
            names.update(self.scan.rows(Slice(PROFILES), ["wallet", "name"]).drop_nulls().rows())
        return names

    def with_names(self, rows: pl.DataFrame, wallet: str = "wallet") -> pl.DataFrame:
        """Return `rows` with the column `name` after this column of addresses. It is null where none is known."""
        name = pl.col(wallet).replace_strict(self.names, default=None, return_dtype=TEXT).cast(TEXT).alias("name")
        after = rows.columns.index(wallet) + 1
        return rows.select(*rows.columns[:after], name, *rows.columns[after:])

    def markets_where(self, where: Where, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the markets that meet the conditions, as Gamma last described them."""
        return self.scan.rows(Slice(MARKETS, where=where), columns)

    def markets_by_id(self, ids: list[str], columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the markets with these ids, as Gamma last described them."""
        return self.rows_by_market_id(MARKETS, ids, columns)

    def rows_by_market_id(self, table: Table, ids: list[str], columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return these markets' rows of a table that has a file for each bucket of ids. No other bucket is read."""
        self.coverage.require_sound(table)
        bucket_names, is_wanted = set(map(bucket_name, ids)), pl.col("market_id").is_in(ids)
        buckets = [bucket for bucket in self.coverage.parts(table) if bucket.name in bucket_names]
        names = columns or table.schema.names()
        found = StoredTable(self.lake, table).gather(buckets, lambda rows: rows.filter(is_wanted).select(names))
        return pl.concat([table.empty().select(names), *found])

    def market_ids_of(self, tokens: pl.Series) -> pl.Series:
        """Return the id of each token's market. Tokens whose market is not known are left out."""
        return MarketTable(self.lake).labels(tokens)["market_id"]

    def join_markets(self, rows: pl.DataFrame, columns: Sequence[str] = ("question",)) -> pl.DataFrame:
        """Return `rows` with these columns of each row's market added."""
        markets = self.markets_by_id(rows["market_id"].drop_nulls().unique().to_list(), ["market_id", *columns])
        return rows.join(markets, on="market_id", how="left", maintain_order="left")


def read_folder(lake: Lake, work: Callable[[Folder], T], max_bytes: int | None = None) -> T:
    """Return what `work` makes of the folder. If a run replaces a file meanwhile, list the folder again and retry."""

    @again_if_replaced
    def attempt() -> T:
        return work(Folder.open(lake, max_bytes))

    try:
        return attempt()
    except FileNotFoundError as error:
        raise PipelineError(f"The folder's files kept changing while they were read ({error}). Ask again.") from None
