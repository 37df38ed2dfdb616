"""poly_data's CSV files: their headers, and how they spell our rows."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from poly_pipeline.base.spreadsheets import as_spreadsheet_text
from poly_pipeline.model.schema import SECOND, TEXT, from_raw, to_raw

# Each maps poly_data's header to our column.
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
    header: dict[str, str]
    spell: Callable[[pl.DataFrame], pl.DataFrame]
    also_reads: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [*self.header.values(), *self.also_reads]

    def text(self, rows: pl.DataFrame) -> bytes:
        """The rows as the file spells them, without the header."""
        return as_lines(self.cells(rows))

    def cells(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self.spell(rows.select(self.columns)).drop(self.also_reads)

    @property
    def header_line(self) -> bytes:
        return ",".join(self.header).encode() + b"\n"


def as_lines(cells: pl.DataFrame) -> bytes:
    cells.write_csv(buffer := io.BytesIO(), include_header=False)
    return buffer.getvalue()


def _spell_fills(fills: pl.DataFrame) -> pl.DataFrame:
    return fills.with_columns(SECOND)


def _spell_trades(trades: pl.DataFrame) -> pl.DataFrame:
    # Dozens of rows share a second, and formatting a time is slow.
    times = trades["timestamp"].unique()
    spelled = pl.col("timestamp").replace_strict(times, times.dt.strftime("%Y-%m-%dT%H:%M:%S%.6f"), return_dtype=TEXT)
    # poly_data has the amounts as they were logged.
    cash, shares = (
        to_raw(pl.col(paid)) + to_raw(pl.col(returned).fill_null(0))
        for paid, returned in (("usd_amount", "returned_usd"), ("token_amount", "returned_shares"))
    )
    logged = {
        "usd_amount": from_raw(cash),
        "token_amount": from_raw(shares),
        "price": pl.when(shares > 0).then(cash / shares),
    }
    return trades.with_columns(spelled, as_spreadsheet_text(pl.col("market_id")), **logged)


def _gamma_time(name: str, separator: str, zone: str) -> pl.Expr:
    return pl.col(name).dt.strftime(f"%Y-%m-%d{separator}%H:%M:%S%.6f").str.replace(r"\.?0*$", "") + zone


def _spell_markets(markets: pl.DataFrame) -> pl.DataFrame:
    return markets.with_columns(as_spreadsheet_text(pl.col(TEXT).replace("", None))).with_columns(
        _gamma_time("created_at", "T", "Z"),
        _gamma_time("closed_at", " ", "+00"),
        pl.col("neg_risk").cast(TEXT).str.to_titlecase(),
        pl.col("volume").cast(TEXT).str.strip_suffix(".0"),
    )


FILLS_CSV = CsvFormat(FILL_HEADER, _spell_fills)
TRADES_CSV = CsvFormat(TRADE_HEADER, _spell_trades, ("returned_usd", "returned_shares"))
MARKETS_CSV = CsvFormat(MARKET_HEADER, _spell_markets)
