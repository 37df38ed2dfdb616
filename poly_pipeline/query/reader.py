"""The public Python API: a data folder's tables as pandas DataFrames."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import duckdb
import pandas as pd
import polars as pl

from poly_pipeline import catalog
from poly_pipeline.errors import PipelineError
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.query import answers, views
from poly_pipeline.query.answers import Names, choose
from poly_pipeline.query.reading import Reading, read
from poly_pipeline.query.view_schemas import PNL_CAVEAT
from poly_pipeline.schema import TIME
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import Moment, to_datetime
from poly_pipeline.store.lake import Lake

T = TypeVar("T")


class Reader:
    """Reads a data folder, also while a run writes to it.

    `market` is an id, slug, condition id, token id or URL, and `wallet` an address or its URL; each may be a list.
    `start` (included) and `end` (excluded) are dates, datetimes, ISO text or Unix seconds, in UTC unless they say
    otherwise. A result over `max_bytes`, by default 40% of the free memory, is refused. An answer that is not whole
    comes with a warning that says why.
    """

    def __init__(self, data_dir: str | os.PathLike[str] | None = None, *, max_bytes: int | None = None) -> None:
        self._lake = Lake(Path(data_dir).expanduser().absolute() if data_dir else load_settings().data_dir)
        self._max_bytes = max_bytes
        self._lake.require_data()

    def markets(self, market: Names = None, *, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """One row per market."""
        return self._frame(
            lambda r: answers.markets(r, None if market is None else answers.named_markets(r, market), columns)
        )

    def fills(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Raw OrderFilled rows, in time order. A wallet's rows are those of which it is the maker."""
        return self._frame(lambda r: answers.fills(r, choose(r, market, wallet, start, end), columns))

    def trades(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """One row per fill, in time order. Each match is here from both sides, so do not sum all rows for volume."""
        return self._frame(lambda r: answers.trades(r, choose(r, market, wallet, start, end), columns))

    def candles(
        self, market: Names = None, *, interval: str = "1m", start: Moment | None = None, end: Moment | None = None
    ) -> pd.DataFrame:
        """Prices of the first outcome, by `interval`: whole minutes, hours, days or weeks, such as "5m" or "1d"."""
        return self._frame(lambda r: answers.candles(r, choose(r, market, None, start, end), interval))

    def volume(self, market: Names = None, *, start: Moment | None = None, end: Moment | None = None) -> pd.DataFrame:
        """One row per market and UTC day that the window touches. `taker_usd` is the headline figure."""
        return self._frame(lambda r: answers.volume(r, choose(r, market, None, start, end)))

    def positions(
        self, market: Names = None, *, wallet: Names = None, start: Moment | None = None, end: Moment | None = None
    ) -> pd.DataFrame:
        """One row per wallet and token, from the trades of the whole UTC days in the window, at today's marks."""
        positions = self._frame(lambda r: answers.positions(r, choose(r, market, wallet, start, end)))
        positions.attrs["note"] = PNL_CAVEAT
        return positions

    def coverage(self) -> pd.DataFrame:
        """One row for each range of time that a table holds."""

        def ranges(reading: Reading) -> pl.DataFrame:
            tables = [table for table in catalog.STORED if table is not MARKETS]
            rows = [(table.name, *map(to_datetime, span)) for table in tables for span in reading.coverage.held(table)]
            return pl.DataFrame(rows, schema={"table": pl.String(), "start": TIME, "end": TIME}, orient="row")

        return self._frame(ranges)

    def table(self, name: str) -> pl.LazyFrame:
        """A stored table as polars scans it, from the files that it has now. Their checksums are not compared."""
        tables = {table.name: table for table in catalog.STORED}
        if name not in tables:
            raise PipelineError(f"There is no stored table {name!r}. There are: {', '.join(tables)}.")
        return self._answer(lambda reading: reading.scan(tables[name]))

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A DuckDB connection, in UTC, with a view for every table, and those that the data dictionary lists."""
        self._answer(views.note_caveats)
        return views.connect(self._lake)

    def _frame(self, ask: Callable[[Reading], pl.DataFrame]) -> pd.DataFrame:
        return _to_pandas(self._answer(ask, stacklevel=4))

    def _answer(self, ask: Callable[[Reading], T], stacklevel: int = 3) -> T:
        answer, notes = read(self._lake, ask, self._max_bytes)
        for note in notes:
            warnings.warn(note, stacklevel=stacklevel)
        return answer


def _to_pandas(rows: pl.DataFrame) -> pd.DataFrame:
    """Days become UTC midnights, so that they compare with times; integers that may be null stay integers."""
    frame = rows.with_columns(pl.col(pl.Date).cast(TIME)).to_pandas()
    nullable = [name for name in ("block_number", "log_index", "fee") if name in rows.columns]
    return frame.assign(
        **{name: rows[name].to_pandas(use_pyarrow_extension_array=True).astype("Int64") for name in nullable}
    )
