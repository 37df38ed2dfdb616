"""An answer as a CSV file."""

import polars as pl

from poly_pipeline.pipeline.poly_data.formats import as_spreadsheet_text


def as_csv(rows: pl.DataFrame) -> bytes:
    safe = rows.with_columns(as_spreadsheet_text(pl.col(pl.String)), pl.col(pl.Float64).round(9))
    body = safe.write_csv(include_header=False, datetime_format="%Y-%m-%dT%H:%M:%SZ", float_scientific=False)
    return csv_header(rows.columns) + body.encode()


def csv_header(names: list[str]) -> bytes:
    """Return the header line. A column can be named after an outcome, so its name is outside text too."""
    line = pl.DataFrame([names], orient="row").with_columns(as_spreadsheet_text(pl.all()))
    return line.write_csv(include_header=False).encode()
