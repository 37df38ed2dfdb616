"""Comparison of rows as multisets, since equal fills are real."""

import polars as pl


def surplus(rows: pl.DataFrame, others: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Return the rows that `others` lacks in these columns. A row held three times and matched twice is left once."""
    copy = pl.int_range(pl.len()).over(columns).alias("copy")
    if rows.select(columns).equals(others.select(columns)):
        return rows.clear()
    mine, theirs = rows.with_columns(copy), others.select(*columns, copy)
    return mine.join(theirs, on=[*columns, "copy"], how="anti", nulls_equal=True, maintain_order="left").drop("copy")


def shared_columns(rows: pl.DataFrame, others: pl.DataFrame) -> list[str]:
    """Return the columns that have no null on either side.

    Rows from different origins can be compared only in those, since each origin leaves null what it does not know.
    """
    return [name for name in rows.columns if not (rows[name].has_nulls() or others[name].has_nulls())]
