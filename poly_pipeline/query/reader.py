"""The public Python API: a data folder's tables as pandas DataFrames."""

import os
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import psutil

from poly_pipeline.errors import PipelineError
from poly_pipeline.polymarket import schemas
from poly_pipeline.polymarket.aggregates import CANDLE_COLUMNS
from poly_pipeline.polymarket.markets import token_labels
from poly_pipeline.polymarket.schemas import Table
from poly_pipeline.progress import show_bytes
from poly_pipeline.query import views
from poly_pipeline.query.lookup import exact_markets, unknown_market, wallet_address
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import ALL_TIME, DAY, Moment, Span, parse_time, show_spans, subtract, union
from poly_pipeline.store.catalog import Catalog, again_if_replaced
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parquet import Footer
from poly_pipeline.store.parts import fills_table

Names = str | int | Sequence[str | int] | None

# A result exists twice while it becomes a DataFrame, and the user needs room to work with it.
_SHARE_OF_FREE_MEMORY = 0.4


class Reader:
    """Reads a data folder, also while a run writes to it.

    `market` is an id, a slug or a condition id, and `wallet` an address in any letter case; each may be a list.
    `start` (included) and `end` (excluded) are dates, datetimes, ISO text or Unix seconds, in UTC unless they say
    otherwise. A result over `max_bytes`, by default 40% of the free memory, is refused.
    """

    def __init__(self, data_dir: str | os.PathLike[str] | None = None, *, max_bytes: int | None = None) -> None:
        self._lake = Lake(Path(data_dir).expanduser().absolute() if data_dir else load_settings().data_dir)
        self._max_bytes = max_bytes
        self._lake.require_data()

    def markets(self, market: Names = None, *, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """One row per market."""
        if market is not None:
            return _to_pandas(self._find(market).select(_chosen(schemas.MARKETS, columns)))
        return _to_pandas(self._read(schemas.MARKETS, ALL_TIME, [], columns))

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
        filters = _wallets("maker", wallet)
        if market is not None:
            tokens = token_labels(self._find(market))["token_id"].implode()
            filters.append(pl.col("maker_asset_id").is_in(tokens) | pl.col("taker_asset_id").is_in(tokens))
        return _to_pandas(self._read(schemas.ORDER_FILLED, self._window(start, end), filters, columns))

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
        filters = self._in_market(market) + _wallets("maker", wallet)
        return _to_pandas(self._read(schemas.TRADES, self._window(start, end), filters, columns))

    def candles(
        self, market: Names = None, *, interval: str = "1m", start: Moment | None = None, end: Moment | None = None
    ) -> pd.DataFrame:
        """Prices of the first outcome, by `interval`: whole minutes, hours, days or weeks, such as "5m" or "1d"."""
        every = _interval(interval)
        minutes = self._read(schemas.CANDLES, self._window(start, end), self._in_market(market), None)
        minutes = minutes.sort("market_id", "timestamp")
        bars = minutes.group_by("market_id", pl.col("timestamp").dt.truncate(every), maintain_order=True)
        return _to_pandas(bars.agg(CANDLE_COLUMNS))

    def volume(self, market: Names = None, *, start: Moment | None = None, end: Moment | None = None) -> pd.DataFrame:
        """One row per market and UTC day that the window touches. `taker_usd` is the headline figure."""
        days = self._read(schemas.DAILY_VOLUME, self._window(start, end), self._in_market(market), None)
        return _to_pandas(days.sort("date", "market_id"))

    def positions(
        self, market: Names = None, *, wallet: Names = None, start: Moment | None = None, end: Moment | None = None
    ) -> pd.DataFrame:
        """One row per wallet and token, from the trades of the whole UTC days in the window, at today's marks.

        This is trading P&L within the ranges held: splits, merges, transfers and fee refunds are not in these events.
        """
        window = self._window(start, end)
        if window.start % DAY or window.end % DAY:
            raise PipelineError("Positions are kept by UTC day: give `start` and `end` as dates, with no time of day.")
        flows = self._read(schemas.WALLET_FLOWS, window, self._in_market(market) + _wallets("wallet", wallet), None)
        with views.new_connection() as connection:
            connection.register("chosen_flows", flows.to_arrow())
            for table in (schemas.MARKETS, schemas.DAILY_CLOSE):
                views.create_view(connection, self._lake, table)
            found = connection.sql(f"{views.positions_of('chosen_flows')} ORDER BY wallet, token_id").pl()
        positions = _to_pandas(found)
        positions.attrs["note"] = schemas.PNL_CAVEAT
        return positions

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A DuckDB connection, in UTC, with a view for every table and for positions."""
        return views.connect(self._lake)

    def _find(self, market: Names) -> pl.DataFrame:
        found = [schemas.MARKETS.empty()]
        for name in _listed(market):
            found.append(exact_markets(self._lake, name))
            if found[-1].is_empty():
                raise unknown_market(name)
        return pl.concat(found).unique("market_id", maintain_order=True)

    def _in_market(self, market: Names) -> list[pl.Expr]:
        return [] if market is None else [pl.col("market_id").is_in(self._find(market)["market_id"].to_list())]

    def _window(self, start: Moment | None, end: Moment | None) -> Span:
        window = Span(0 if start is None else parse_time(start), ALL_TIME.end if end is None else parse_time(end))
        if not window.seconds:
            raise PipelineError("`start` must be before `end`: the start is included, the end is not.")
        if window == ALL_TIME:
            return window
        holding = union(part.extent for part in fills_table(self._lake).parts())
        advice = (
            f"The folder holds {show_spans(holding) or 'no fills'}. A run with POLY_START and POLY_END fetches more."
        )
        if not any(span.overlaps(window) for span in holding):
            raise PipelineError(f"That window is outside the ranges held. {advice}")
        inner = Span(holding[0].start if start is None else window.start, min(window.end, holding[-1].end))
        if lacking := subtract(inner, holding):
            warnings.warn(f"Part of that window is not held: {show_spans(lacking)}. {advice}", stacklevel=3)
        return window

    @again_if_replaced
    def _read(self, table: Table, window: Span, filters: list[pl.Expr], columns: Sequence[str] | None) -> pl.DataFrame:
        catalog, chosen = Catalog(self._lake, table.name), _chosen(table, columns)
        footers = {name: footer for name, footer in catalog.scan().items() if _may_hold(footer, window)}
        if not footers:
            return table.empty().select(chosen)
        if window != ALL_TIME and "timestamp" in table.schema:
            filters = [*filters, schemas.during(window)]
        paths = [catalog.path(name) for name in footers]
        rows = pl.scan_parquet(paths, glob=False, hive_partitioning=False).filter(pl.lit(True), *filters)
        row_bytes = sum(80 if table.schema[name] == schemas.TEXT else 8 for name in chosen)
        limit = self._max_bytes or _SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available
        count = sum(footer["rows"] for footer in footers.values())
        if count * row_bytes > limit and filters:
            count = rows.select(pl.len()).collect(engine="streaming").item()
        if count * row_bytes > limit:
            raise PipelineError(
                f"That is {count:,} rows of {table.name}, about {show_bytes(count * row_bytes)} in memory, and the "
                f"limit is {show_bytes(limit)}. Ask for one market or wallet, a shorter window or fewer columns, or "
                "let DuckDB aggregate it from disk: Reader.connect() or `poly-pipeline sql`."
            )
        return rows.select(chosen).collect(engine="streaming")


def _may_hold(footer: Footer, window: Span) -> bool:
    if "start" in footer:
        return bool(footer["rows"]) and window.overlaps(Span(footer["start"], footer["end"] + 1))
    return "day" not in footer or window.overlaps(Span(footer["day"], footer["day"] + DAY))


def _listed(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str) or not isinstance(names, Iterable) else [str(name) for name in names]


def _wallets(column: str, wallet: Names) -> list[pl.Expr]:
    return [] if wallet is None else [pl.col(column).is_in([wallet_address(name) for name in _listed(wallet)])]


def _chosen(table: Table, columns: Sequence[str] | None) -> list[str]:
    chosen = table.schema.names() if columns is None else _listed(columns)
    if unknown := [name for name in chosen if name not in table.schema]:
        raise PipelineError(f"{table.name} has no column {unknown[0]!r}. It has: {', '.join(table.schema)}.")
    return chosen


def _interval(text: str) -> str:
    found = re.fullmatch(r"([1-9][0-9]*)? ?(m|min|[hHdDwW])", text.strip())
    if not found:
        raise PipelineError(f"{text!r} is no interval. Give whole minutes, hours, days or weeks: 5m, 1h, 1d, 1w.")
    return (found[1] or "1") + found[2][0].lower()


def _to_pandas(rows: pl.DataFrame) -> pd.DataFrame:
    """Days become UTC midnights, so that they compare with times; integers that may be null stay integers."""
    frame = rows.with_columns(pl.col(pl.Date).cast(schemas.TIME)).to_pandas()
    nullable = [name for name in ("block_number", "log_index", "fee") if name in rows.columns]
    return frame.assign(
        **{name: rows[name].to_pandas(use_pyarrow_extension_array=True).astype("Int64") for name in nullable}
    )
