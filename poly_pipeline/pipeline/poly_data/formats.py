"""The formats of poly_data's CSV files: their headers, and how our rows are written in them."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from poly_pipeline.base.spreadsheets import as_spreadsheet_text
from poly_pipeline.model.schema import SECOND, TEXT, from_raw, to_raw

# Each of these maps the names in poly_data's header to the names of our columns.
FILL_HEADER = {
    "timestamp": "timestamp",
    "maker": "maker",
    "makerAssetId": "maker_asset_id",
    "makerAmountFilled": "maker_amount",
    "taker": "taker",
    "takerAssetId": "taker_asset_id",
    "takerAmountFilled": "taker_amount",
    "transactionHash": "transaction_hash",
}
TRADE_HEADER = {
    **{name: name for name in ("timestamp", "market_id", "maker", "taker", "nonusdc_side", "maker_direction")},
    **{name: name for name in ("taker_direction", "price", "usd_amount", "token_amount")},
    "transactionHash": "transaction_hash",
}
MARKET_HEADER = {
    "createdAt": "created_at",
    "id": "market_id",
    **{name: name for name in ("question", "answer1", "answer2", "neg_risk")},
    "market_slug": "slug",
    **{name: name for name in ("token1", "token2", "condition_id", "volume")},
    "ticker": "event_ticker",
    "closedTime": "closed_at",
}
FILL_COLUMNS = list(FILL_HEADER.values())


@dataclass(frozen=True)
class CsvFormat:
    """The format of one of poly_data's CSV files."""

    header: dict[str, str]
    convert: Callable[[pl.DataFrame], pl.DataFrame]  # This converts our values to the form that poly_data writes.
    also_reads: tuple[str, ...] = ()  # These columns are needed for the conversion, but are not written.

    @property
    def columns(self) -> list[str]:
        """The columns of our table that are needed to write the file."""
        return [*self.header.values(), *self.also_reads]

    def text(self, rows: pl.DataFrame) -> bytes:
        """Return the rows as lines of the file, without the header."""
        return as_lines(self.cells(rows))

    def cells(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows with the file's columns, and with their values in the file's form."""
        return self.convert(rows.select(self.columns)).drop(self.also_reads)

    @property
    def header_line(self) -> bytes:
        return ",".join(self.header).encode() + b"\n"


def as_lines(cells: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    cells.write_csv(buffer, include_header=False)
    return buffer.getvalue()


def _format_fills(fills: pl.DataFrame) -> pl.DataFrame:
    return fills.with_columns(SECOND)


def _format_trades(trades: pl.DataFrame) -> pl.DataFrame:
    # Formatting a time is slow and dozens of rows share a second, so each distinct time is formatted once.
    times = trades["timestamp"].unique()
    as_text = pl.col("timestamp").replace_strict(times, times.dt.strftime("%Y-%m-%dT%H:%M:%S%.6f"), return_dtype=TEXT)
    # poly_data has the amounts as they were logged, so what was returned is added back.
    cash, shares = (
        to_raw(pl.col(paid)) + to_raw(pl.col(returned).fill_null(0))
        for paid, returned in (("usd_amount", "returned_usd"), ("token_amount", "returned_shares"))
    )
    logged = {
        "usd_amount": from_raw(cash),
        "token_amount": from_raw(shares),
        "price": pl.when(shares > 0).then(cash / shares),
    }
    return trades.with_columns(as_text, as_spreadsheet_text(pl.col("market_id")), **logged)


def _gamma_time(name: str, separator: str, zone: str) -> pl.Expr:
    """Return an expression that formats a time column as Gamma does, with no trailing zeros in the fraction."""
    return pl.col(name).dt.strftime(f"%Y-%m-%d{separator}%H:%M:%S%.6f").str.replace(r"\.?0*$", "") + zone


def _format_markets(markets: pl.DataFrame) -> pl.DataFrame:
    return markets.with_columns(as_spreadsheet_text(pl.col(TEXT).replace("", None))).with_columns(
        _gamma_time("created_at", "T", "Z"),
        _gamma_time("closed_at", " ", "+00"),
        pl.col("neg_risk").cast(TEXT).str.to_titlecase(),
        pl.col("volume").cast(TEXT).str.strip_suffix(".0"),
    )


FILLS_CSV = CsvFormat(FILL_HEADER, _format_fills)
TRADES_CSV = CsvFormat(TRADE_HEADER, _format_trades, ("returned_usd", "returned_shares"))
MARKETS_CSV = CsvFormat(MARKET_HEADER, _format_markets)
