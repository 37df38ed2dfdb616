"""Validation of the rows of the public Parquet archives, and their conversion to fills.

A row that cannot be read with certainty is refused.
"""

from typing import NamedTuple

import polars as pl

from poly_pipeline.model.events.contracts import EXCHANGES, V1_EXCHANGES, V2_EXCHANGES, Contract, addresses
from poly_pipeline.model.events.event import KEY
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.schema import CASH, INTEGER, TEXT, to_raw
from poly_pipeline.pipeline.imports.intake import aggressor_value

NUMBERS = ("token_amount", "usdc_amount", "price", "fee_usdc")
ONLY_STORED = ("order_hash", "builder")  # No figure depends on these columns.
PRICE_TOLERANCE = 1e-4  # The price in the file may be rounded.
TOKEN_PATTERN = "^[1-9][0-9]*$"


class ArchiveLayout(NamedTuple):
    """The columns of one of the two archives, and the exchanges that it covers."""

    time: str  # The name of the column that holds Unix seconds.
    texts: tuple[str, ...]  # The names of the text columns.
    exchanges: tuple[Contract, ...]

    @property
    def columns(self) -> list[str]:
        return [self.time, *self.texts, *NUMBERS]


V1_LAYOUT = ArchiveLayout("block_timestamp", ("id", "maker", "taker", "maker_asset_id", "taker_asset_id"), V1_EXCHANGES)
V2_LAYOUT = ArchiveLayout(
    "timestamp", ("id", "maker", "taker", "maker_direction", "token_asset_id", "order_hash", "builder"), V2_EXCHANGES
)


class BadRow(Exception):
    """An archive's rows are invalid. The message says why."""


def fills_of(rows: pl.DataFrame, layout: ArchiveLayout) -> pl.DataFrame:
    """Return an archive's rows as fills in the chain's order, or raise BadRow.

    `rows` must include every row of each second that they touch, and have their time in the column `timestamp`.
    """
    id_fields = pl.col("id").str.strip_prefix("137_").str.splitn("_", 2).struct
    rows = rows.with_columns(**{name: id_fields[index].cast(INTEGER, strict=False) for index, name in enumerate(KEY)})
    rules = _rules(layout)
    # Each rule is a separate expression, so that polars checks them on all cores.
    if not all(rows.select(ok.all().alias(cause) for cause, ok in rules.items()).row(0)):
        rows = rows.with_columns(pl.col(*layout.texts).str.to_lowercase())
        for cause, ok in rules.items():
            if (bad := rows.filter(~ok)).height:
                shown = {name: bad[name][0] for name in layout.columns[2:] if name in cause.split()}
                found = ", ".join(f"{name} is {str(value)[:90]}" for name, value in shown.items())
                message = f"in the row with id {str(bad['id'][0])[:40]}, {cause}"
                if found:
                    message += f" ({found})"
                raise BadRow(message)
    if rows.height >= 20 and rows.select(pl.col("token_amount").median() >= 1e6).item():
        raise BadRow("most fills are for over a million shares, so its amounts are not in whole units")
    return ORDER_FILLED.conform(
        _in_chain_order(rows).lazy().select(**_fill_columns(layout)).collect(engine="in-memory")
    )


def traded_token(layout: ArchiveLayout) -> pl.Expr:
    """Return an expression for the token of an archive's row. It is null if the row exchanges no cash."""
    if layout is V2_LAYOUT:
        return pl.col("token_asset_id")
    given, got = pl.col("maker_asset_id"), pl.col("taker_asset_id")
    return pl.when(given == CASH).then(got).when(got == CASH).then(given)


def _rules(layout: ArchiveLayout) -> dict[str, pl.Expr]:
    """Return the conditions that a valid row meets, each keyed by the message for a row that fails it."""
    shares, cash, price, fee = map(pl.col, NUMBERS)
    others = addresses(each for each in EXCHANGES if each not in layout.exchanges)
    rules = {
        "the id is not 137_BLOCK_LOGINDEX": pl.col("id").str.starts_with("137_")
        & (pl.col("block_number") >= 0)
        & (pl.col("log_index") >= 0),
        **{
            f"{name} is not an address": pl.col(name).str.contains("^0x[0-9a-f]*$")
            & (pl.col(name).str.len_bytes() == 42)
            for name in ("maker", "taker")
        },
        "taker is an exchange of the other archive": ~pl.col("taker").is_in(others),
        "token_amount or usdc_amount is no amount": shares.is_between(0, 9e12) & cash.is_between(0, 9e12),
        "fee_usdc is no amount": fee.is_between(0, 9e12) | fee.is_null(),
        "usdc_amount over token_amount is not the file's own price": (shares == 0)
        | (price.is_finite() & ((cash / shares - price).abs() <= PRICE_TOLERANCE * price.clip(1))),
    }
    has_a_token = traded_token(layout).str.contains(TOKEN_PATTERN)
    if layout is V1_LAYOUT:
        rules["maker_asset_id and taker_asset_id are not 0 and a token id"] = has_a_token
    else:
        rules["token_asset_id is not a token id"] = has_a_token
        sides = ["BUY", "SELL", "buy", "sell"]
        rules["maker_direction is neither BUY nor SELL"] = pl.col("maker_direction").is_in(sides)
    return {cause: ok.fill_null(False) for cause, ok in rules.items()}


def _in_chain_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows sorted in the chain's order, with one row for each log.

    Exact duplicates are dropped, since two copies of a file hold the same logs. Different rows with one id raise
    BadRow.
    """
    block, index = (pl.col(name).diff() for name in KEY)
    if rows.select(((block > 0) | ((block == 0) & (index > 0))).all()).item():
        return rows
    rows = rows.sort("timestamp", *KEY)
    if rows.select(((block == 0) & (index == 0)).any()).item():
        rows = rows.unique(maintain_order=True)
    if (twice := rows.filter(pl.struct(*KEY).is_duplicated())).height:
        raise BadRow(f"two different rows have the id {twice['id'][0]}")
    return rows


def _fill_columns(layout: ArchiveLayout) -> dict[str, pl.Expr]:
    """Return the expressions that compute the columns of a fill from an archive's columns."""
    shares, cash, _, fee = (to_raw(pl.col(name)).cast(INTEGER) for name in NUMBERS)
    columns = {name: pl.col(name) for name in ("timestamp", *KEY, "maker", "taker")}
    exchange = aggressor_value(pl.col("taker"))
    if layout is V1_LAYOUT:
        buys = pl.col("maker_asset_id") == CASH
        columns |= {name: pl.col(name) for name in ("maker_asset_id", "taker_asset_id")}
        fee_may_be_in_shares = buys
    else:
        buys = pl.col("maker_direction").is_in(["BUY", "buy"])
        columns["maker_asset_id"] = pl.when(buys).then(pl.lit(CASH)).otherwise("token_asset_id")
        columns["taker_asset_id"] = pl.when(buys).then("token_asset_id").otherwise(pl.lit(CASH))
        columns |= {name: _as_bytes32(pl.col(name)) for name in ("order_hash", "builder")}
        fee_may_be_in_shares = buys & exchange.is_null()  # A row with no exchange is read as a V1 fill.
    return columns | {
        "exchange": exchange,
        "maker_amount": pl.when(buys).then(cash).otherwise(shares),
        "taker_amount": pl.when(buys).then(shares).otherwise(cash),
        # V1 charged a purchase's fee in shares, and the archive may or may not have converted it to dollars.
        # Such a fee is left null, unless it is zero.
        "fee": pl.when(~fee_may_be_in_shares | (fee == 0)).then(fee),
    }


def _as_bytes32(text: pl.Expr) -> pl.Expr:
    """Return 64 hex digits in lower case with the prefix 0x, or null for text of any other length."""
    size, lower = text.str.len_bytes(), text.str.to_lowercase()
    return pl.when(size == 66).then(lower).when(size == 64).then(pl.lit("0x", TEXT) + lower)
