"""An answer as a CSV file."""

import polars as pl

from poly_pipeline.poly_data.formats import as_spreadsheet_text


def as_csv(rows: pl.DataFrame) -> bytes:
    safe = rows.with_columns(as_spreadsheet_text(pl.col(pl.String)), pl.col(pl.Float64).round(9))
    return safe.write_csv(datetime_format="%Y-%m-%dT%H:%M:%SZ", float_scientific=False).encode()
