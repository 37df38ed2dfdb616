"""The stored rows from which a period begins, in place of all the flows and prices before it."""

from collections.abc import Sequence

import polars as pl

from poly_pipeline.answers.scanning.scan import Scan
from poly_pipeline.answers.scanning.slices import Slice, Where, where_filters
from poly_pipeline.base.spans import Span, midnight, to_datetime
from poly_pipeline.model.carried_tables import DAILY_MARKS, POOL_TRADE, TRADE
from poly_pipeline.model.opening_tables import OPENING_POSITIONS, OPENING_PRICES
from poly_pipeline.model.schema import INTEGER, Table
from poly_pipeline.model.tables.candles import IS_BINARY
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.store.coverage.opening import Opening
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable


def marks_at(scan: Scan, second: int) -> pl.DataFrame:
    """Return the rows of `daily_marks` for the day that ends at this second."""
    return scan.rows(Slice(DAILY_MARKS, Span(midnight(second - 1), second)))


def as_closes(marks: pl.DataFrame) -> pl.DataFrame:
    """Return the prices among rows of `daily_marks` as the rows of `daily_close` that would give them."""
    is_on_book = pl.col("mark_source") == TRADE
    closes = marks.filter(pl.col("mark_source").is_in([TRADE, POOL_TRADE])).with_columns(
        close="mark",
        traded_at="marked_at",
        book_close=pl.when(is_on_book).then("mark"),
        book_traded_at=pl.when(is_on_book).then("marked_at"),
    )
    return DAILY_CLOSE.conform(closes).with_columns(since=pl.col("date").dt.epoch("s"))


def opening_flows(lake: Lake, opening: Opening, where: Where, wallets: Sequence[str] | None) -> pl.DataFrame:
    """Return the opening positions that meet the conditions, as rows of `wallet_flows` from just before them."""
    parts = opening.parts if wallets is None else opening.parts_of(wallet[2] for wallet in wallets)
    found = StoredTable(lake, OPENING_POSITIONS).gather(
        parts, lambda rows: rows.filter(pl.lit(True), *where_filters(where))
    )
    rows = pl.concat([OPENING_POSITIONS.empty(), *found])
    return _just_before(opening, WALLET_FLOWS, _with_labels(lake, rows))


def opening_tokens(lake: Lake, opening: Opening) -> pl.DataFrame:
    """Return each token that has opening positions, with its market."""
    found = StoredTable(lake, OPENING_POSITIONS).gather(opening.parts, lambda rows: rows.select("token_id").unique())
    return _with_labels(lake, pl.concat(found).unique()).select("token_id", "market_id")


def opening_closes(lake: Lake, opening: Opening) -> pl.DataFrame:
    """Return the last prices before the opening positions, as rows of `daily_close`."""
    prices = StoredTable(lake, OPENING_PRICES).rows_of(Part(opening.prices_file))
    # A token whose market has turned up since has that market's price, which either of its tokens may have set.
    unlabelled = _with_labels(lake, prices.filter(pl.col("market_id").is_null()).drop("market_id"))
    relabelled = unlabelled.with_columns(
        close=pl.when(nonusdc_side="token2").then(1 - pl.col("close")).otherwise("close"),
        token_id=pl.when(~IS_BINARY).then("token_id"),
    )
    prices = pl.concat([prices.drop_nulls("market_id"), relabelled.select(prices.columns)])
    newest = prices.sort("traded_at", "close").unique(["market_id", "token_id"], keep="last")
    return _just_before(opening, DAILY_CLOSE, newest.with_columns(book_close="close", book_traded_at="traded_at"))


def _with_labels(lake: Lake, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.join(MarketTable(lake).labels(rows["token_id"].unique()), on="token_id", how="left")


def _just_before(opening: Opening, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows as those of a daily table, which all belong to the last second before the opening."""
    second = opening.until - 1
    dated = rows.with_columns(date=to_datetime(second).date())
    return table.conform(dated).with_columns(since=pl.lit(second, INTEGER))
