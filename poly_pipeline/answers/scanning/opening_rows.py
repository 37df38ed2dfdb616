"""The stored marks from which a period begins, in place of all the prices before it."""

import polars as pl

from poly_pipeline.answers.scanning.scan import Scan
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.base.spans import Span, midnight
from poly_pipeline.model.carried_tables import DAILY_MARKS, POOL_TRADE, TRADE
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE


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
