"""Every table's columns. They drive the files, Dagster's column docs and the data dictionary."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from poly_pipeline.spans import Span, to_datetime

TEXT, INTEGER, NUMBER, FLAG, DATE = pl.String(), pl.Int64(), pl.Float64(), pl.Boolean(), pl.Date()
TIME = pl.Datetime("us", "UTC")
TEXTS = pl.List(TEXT)

CASH = "0"
UNIT = 1_000_000  # cash and shares both have 6 decimals
SECOND = pl.col("timestamp").dt.epoch("s")

PNL_CAVEAT = (
    "This is trading P&L within the ranges held: splits, merges, transfers and fee refunds are not in these events."
)


def as_time(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1_000_000).cast(TIME)


def during(span: Span) -> pl.Expr:
    return pl.col("timestamp").is_between(to_datetime(span.start), to_datetime(span.end), closed="left")


def from_raw(raw: pl.Expr) -> pl.Expr:
    # Polars divides by a constant through its reciprocal, which would turn 5.7 into 5.699999999999999.
    return raw / (raw * 0 + UNIT)


def to_raw(amount: pl.Expr) -> pl.Expr:
    return (amount * UNIT).round().cast(INTEGER)


class Column(NamedTuple):
    name: str
    dtype: pl.DataType
    meaning: str

    @property
    def kind(self) -> str:
        names = {TEXT: "text", INTEGER: "integer", NUMBER: "float", FLAG: "boolean", DATE: "date", TIME: "UTC time"}
        return names.get(self.dtype, "list of text")


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    columns: tuple[Column, ...]

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.dtype for column in self.columns})

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    def conform(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` with exactly this table's columns; those it lacks are null."""
        found = rows.to_dict()
        return pl.DataFrame(
            [
                _as_type(found[name], dtype) if name in found else pl.Series(name, dtype=dtype).clear(rows.height)
                for name, dtype in self.schema.items()
            ]
        )


def _as_type(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    return column if column.dtype == dtype else column.cast(dtype)


def _table(name: str, description: str, *columns: tuple[str, pl.DataType, str]) -> Table:
    return Table(name, description, tuple(Column(*column) for column in columns))


_TIMESTAMP = ("timestamp", TIME, "The block's time.")
_BLOCK = ("block_number", INTEGER, "Polygon block. Null for subgraph and imported rows.")
_LOG_INDEX = ("log_index", INTEGER, "Place of the log in its block. Null for subgraph and imported rows.")
_TRANSACTION = ("transaction_hash", TEXT, "The transaction, as lower-case hex.")
_MAKER = ("maker", TEXT, "Owner of the order that this row describes. The row belongs to this wallet alone.")
_TAKER = ("taker", TEXT, "The aggressor; on the aggressor's own row, the exchange.")
_MARKET = ("market_id", TEXT, "Gamma's market id. Null while the token's market is unknown.")
_TOKEN = ("token_id", TEXT, "The outcome token, as decimal text.")
_OUTCOME = ("outcome", TEXT, "The token's answer, such as Yes. Null while the market is unknown.")
_SIDE = ("nonusdc_side", TEXT, "token1 or token2: which of the market's tokens. Null while the market is unknown.")
_DATE = ("date", DATE, "The UTC day.")

ORDER_FILLED = _table(
    "order_filled",
    "One row per OrderFilled log. A match logs one row for each resting order and one for the aggressor's.",
    _TIMESTAMP,
    _BLOCK,
    _LOG_INDEX,
    ("exchange", TEXT, "Address of the contract that logged it. Null for subgraph and imported rows, which are V1."),
    _TRANSACTION,
    ("order_hash", TEXT, "The order. Null for imported rows."),
    _MAKER,
    _TAKER,
    ("maker_asset_id", TEXT, "What the maker gave: a token id, or 0 for cash."),
    ("taker_asset_id", TEXT, "What the maker got: a token id, or 0 for cash."),
    ("maker_amount", INTEGER, "How much the maker gave, in millionths, before fees."),
    ("taker_amount", INTEGER, "How much the maker got, in millionths, before fees."),
    ("fee", INTEGER, "The maker's fee in millionths: shares on a V1 purchase, else cash. Null for imported rows."),
    ("builder", TEXT, "The order's builder code, as 32 bytes of hex. Null before V2."),
    ("subgraph_id", TEXT, "A subgraph row's id, only where it is not transaction_hash, an underscore, order_hash."),
)

MARKETS = _table(
    "markets",
    "One row per market, looked-up ones included. Text is as Gamma gives it, untrimmed.",
    ("market_id", TEXT, "Gamma's market id."),
    ("condition_id", TEXT, "The market's condition on the chain."),
    ("question", TEXT, "The question."),
    ("slug", TEXT, "The market's name in Polymarket's URLs."),
    ("answer1", TEXT, "The first outcome."),
    ("answer2", TEXT, "The second outcome."),
    ("token1", TEXT, "The token traded for the first outcome."),
    ("token2", TEXT, "The token traded for the second outcome."),
    ("neg_risk", FLAG, "Gamma's negRisk: the market is one of a set of which one alone can win."),
    ("closed", FLAG, "Trading has ended. Closed is not resolved."),
    (
        "resolved",
        FLAG,
        "The payouts are known: Gamma's status is resolved or settled, and its prices add up to 1. A closed market "
        "with no status counts as resolved when one price is at least 0.99, or when they are exactly 0.5 each.",
    ),
    (
        "payout1",
        NUMBER,
        "Dollars paid for a share of the first outcome; 0.99 or more is read as 1. Null until resolved.",
    ),
    ("payout2", NUMBER, "The same for the second outcome."),
    ("event_id", TEXT, "The market's first event."),
    ("event_slug", TEXT, "That event's slug."),
    ("event_ticker", TEXT, "That event's ticker."),
    ("tags", TEXTS, "Tag slugs, where Gamma sends them."),
    ("volume", NUMBER, "Gamma's lifetime volume. It counts one side's shares, not dollars, and can be a day old."),
    ("created_at", TIME, "When Gamma created the market."),
    ("updated_at", TIME, "Gamma's update time at the last change of any other column."),
    ("end_at", TIME, "The planned end. It does not show whether trading has ended."),
    ("closed_at", TIME, "When the market closed."),
    ("version", TEXT, "Gamma's protocol version, v1 or v2."),
    ("alt_token1", TEXT, "The first outcome's id under the other protocol version, where Gamma gives both."),
    ("alt_token2", TEXT, "The same for the second outcome."),
    ("more_answers", TEXTS, "The third and later outcomes of the few old markets that have them."),
    ("more_tokens", TEXTS, "Their tokens."),
    ("looked_up", FLAG, "Found by a traded token, not in a listing. Such markets are in missing_markets.csv."),
)

TRADES = _table(
    "trades",
    "One row per row of order_filled, seen from its maker. Every match is here from both sides: never sum all rows.",
    _TIMESTAMP,
    _MARKET,
    _MAKER,
    _TAKER,
    _SIDE,
    ("maker_direction", TEXT, "BUY when the maker gave cash, else SELL."),
    ("taker_direction", TEXT, "The reverse. In a mint or merge this is not the aggressor's side: read its own row."),
    ("price", NUMBER, "Dollars over shares. Null for zero shares."),
    ("usd_amount", NUMBER, "Dollars, before fees."),
    ("token_amount", NUMBER, "Shares, before fees."),
    _TRANSACTION,
    _BLOCK,
    _LOG_INDEX,
    _TOKEN,
    ("condition_id", TEXT, "The market's condition. Null while the market is unknown."),
    _OUTCOME,
    ("fee_usd", NUMBER, "The maker's fee in dollars; a fee in shares at the fill's price. Null for imported rows."),
    ("fee_shares", NUMBER, "The fee of a V1 purchase, which was taken in shares; else 0. Null for imported rows."),
    ("is_taker_order", FLAG, "The aggressor's own row: the one whose taker is an exchange."),
)

CANDLES = _table(
    "candles",
    "One row per market and minute with a fill of a resting order, priced as the first outcome: a fill of the "
    "second at p counts as 1 - p. Fills of zero shares, priced outside 0 to 1, or of unknown markets stay out.",
    ("market_id", TEXT, "Gamma's market id."),
    ("timestamp", TIME, "The start of the minute."),
    (
        "open",
        NUMBER,
        "The first price, in the order of orderFilled.csv. Within a second only chain rows keep true order.",
    ),
    ("high", NUMBER, "The highest price."),
    ("low", NUMBER, "The lowest price."),
    ("close", NUMBER, "The last price, in the same order."),
    ("vwap", NUMBER, "The mean price, weighted by shares."),
    ("shares", NUMBER, "Shares traded, counted once."),
    ("fills", INTEGER, "Resting orders filled."),
    (
        "value_usd",
        NUMBER,
        "Those shares at the first outcome's price: vwap times shares. For volume, see daily_volume.",
    ),
)

DAILY_CLOSE = _table(
    "daily_close",
    "One row per market, or token of an unknown market, and UTC day: the day's last price, by the rules of candles. "
    "Positions are marked from it.",
    _MARKET,
    ("token_id", TEXT, "Set only where the market is unknown, or the token is its third or later."),
    _DATE,
    ("close", NUMBER, "The last price: of token_id where that is set, else of the market's first outcome."),
)

DAILY_VOLUME = _table(
    "daily_volume",
    "One row per market and UTC day. Trades of unknown markets count under a null market, so that totals are whole.",
    _MARKET,
    _DATE,
    ("taker_usd", NUMBER, "Cash of the aggressors' rows: the headline volume. Before V3 it can include refunded cash."),
    ("maker_usd", NUMBER, "Cash of the other rows. It differs from taker_usd where pairs were minted or merged."),
    ("shares", NUMBER, "Shares of one side: the resting orders'."),
    ("matches", INTEGER, "The number of aggressors' rows."),
)

WALLET_FLOWS = _table(
    "wallet_flows",
    "One row per wallet, token and UTC day. A trade belongs to its maker alone.",
    ("wallet", TEXT, "The maker's address."),
    _TOKEN,
    _DATE,
    _MARKET,
    _SIDE,
    _OUTCOME,
    ("bought_shares", NUMBER, "Shares bought, before fees."),
    ("bought_usd", NUMBER, "Dollars paid for them, before fees."),
    ("sold_shares", NUMBER, "Shares sold."),
    ("sold_usd", NUMBER, "Dollars got for them, before fees."),
    ("fee_usd", NUMBER, "All known fees in dollars, those taken in shares at the fill's price."),
    ("cash_fee_usd", NUMBER, "The part of fee_usd that was paid in cash."),
    ("fee_shares", NUMBER, "Shares taken as fees on V1 purchases."),
    ("fills", INTEGER, "The number of trades."),
    ("unknown_fee_fills", INTEGER, "How many of them were imported, so that their fee is unknown and counts as 0."),
)

POSITIONS = _table(
    "positions",
    f"One row per wallet and token; a view, not a file. {PNL_CAVEAT}",
    ("wallet", TEXT, "The wallet's address."),
    _MARKET,
    _TOKEN,
    _OUTCOME,
    ("net_shares", NUMBER, "Shares bought, less shares sold, less shares taken as fees."),
    ("bought_usd", NUMBER, "Dollars paid for purchases."),
    ("sold_usd", NUMBER, "Dollars got from sales."),
    ("fee_usd", NUMBER, "All known fees. One taken in shares lowers net_shares and is not subtracted again."),
    ("mark", NUMBER, "The payout once the market is resolved, else its last price. Null if there is neither."),
    ("resolved", FLAG, "The mark is a payout."),
    ("pnl_usd", NUMBER, "sold_usd - bought_usd - cash fees + net_shares * mark. Null for shares with no mark."),
    ("oversold", FLAG, "It sold more than it bought, so shares came from elsewhere and pnl_usd lacks their cost."),
    ("fees_known", FLAG, "False when some trades were imported, without fees."),
)

STORED = (MARKETS, ORDER_FILLED, TRADES, CANDLES, DAILY_CLOSE, DAILY_VOLUME, WALLET_FLOWS)
