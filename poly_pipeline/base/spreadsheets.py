"""CSV for spreadsheets, in which text from outside is never run as a formula."""

import polars as pl

# A sign or an @ before plain words or numbers runs nothing, and real answers look like that: "-1.5", "@name".
_FORMULA = r"^\s*(=|[+\-@](?s:.*)(\w\(|[|!]))"


def as_spreadsheet_text(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return pl.when(text.str.contains(_FORMULA)).then("'" + text).otherwise(text).name.keep()


def as_csv(rows: pl.DataFrame) -> bytes:
    """Return the rows as a CSV file with a header, with formulas defused and floats rounded to 9 decimals."""
    safe = rows.with_columns(as_spreadsheet_text(pl.col(pl.String)), pl.col(pl.Float64).round(9))
    body = safe.write_csv(include_header=False, datetime_format="%Y-%m-%dT%H:%M:%SZ", float_scientific=False)
    return csv_header(rows.columns) + body.encode()


def csv_header(names: list[str]) -> bytes:
    """Return the header line. A column can be named after an outcome, so its name is outside text too."""
    line = pl.DataFrame([names], orient="row").with_columns(as_spreadsheet_text(pl.all()))
    return line.write_csv(include_header=False).encode()
