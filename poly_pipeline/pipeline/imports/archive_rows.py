"""The two layouts of the public Parquet archives to our rows, refusing what cannot be read for sure."""

from typing import NamedTuple

import polars as pl

from poly_pipeline.model.events.contracts import EXCHANGES, V1_EXCHANGES, V2_EXCHANGES, Contract, addresses
from poly_pipeline.model.events.event import KEY
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.schema import CASH, INTEGER, TEXT, to_raw
from poly_pipeline.pipeline.imports.intake import of_match

NUMBERS = ("token_amount", "usdc_amount", "price", "fee_usdc")
PRICE_TOLERANCE = 1e-4  # the file's price may be rounded
_TOKEN = "^[1-9][0-9]*$"


class Layout(NamedTuple):
    time: str
    texts: tuple[str, ...]
    exchanges: tuple[Contract, ...]

    @property
    def columns(self) -> list[str]:
        return [self.time, *self.texts, *NUMBERS]


V1_LAYOUT = Layout("block_timestamp", ("id", "maker", "taker", "maker_asset_id", "taker_asset_id"), V1_EXCHANGES)
V2_LAYOUT = Layout(
    "timestamp", ("id", "maker", "taker", "maker_direction", "token_asset_id", "order_hash", "builder"), V2_EXCHANGES
)


class BadRow(Exception):
    """Its text is the cause."""


def fills_of(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """`rows` hold whole seconds, and their time as `timestamp`."""
    place = pl.col("id").str.strip_prefix("137_").str.splitn("_", 2).struct
    rows = rows.with_columns(**{name: place[at].cast(INTEGER, strict=False) for at, name in enumerate(KEY)})
    rules = _rules(layout)
    # One expression a rule, so that polars checks them on all cores.
    if not all(rows.select(ok.all().alias(cause) for cause, ok in rules.items()).row(0)):
        rows = rows.with_columns(pl.col(*layout.texts).str.to_lowercase())
        for cause, ok in rules.items():
            if (bad := rows.filter(~ok)).height:
                shown = {name: bad[name][0] for name in layout.columns[2:] if name in cause.split()}
                found = ", ".join(f"{name} is {str(value)[:90]}" for name, value in shown.items())
                raise BadRow(f"in the row with id {str(bad['id'][0])[:40]}, {cause}" + f" ({found})" * bool(found))
    if rows.height >= 20 and rows.select(pl.col("token_amount").median() >= 1e6).item():
        raise BadRow("most fills are for over a million shares, so its amounts are not in whole units")
    return ORDER_FILLED.conform(_in_chain_order(rows).lazy().select(**_columns(layout)).collect(engine="in-memory"))


def _rules(layout: Layout) -> dict[str, pl.Expr]:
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
    if layout is V1_LAYOUT:
        given, got = pl.col("maker_asset_id"), pl.col("taker_asset_id")
        token = pl.when(given == CASH).then(got).when(got == CASH).then(given)
        rules["maker_asset_id and taker_asset_id are not 0 and a token id"] = token.str.contains(_TOKEN)
    else:
        rules["token_asset_id is not a token id"] = pl.col("token_asset_id").str.contains(_TOKEN)
        sides = ["BUY", "SELL", "buy", "sell"]
        rules["maker_direction is neither BUY nor SELL"] = pl.col("maker_direction").is_in(sides)
    return {cause: ok.fill_null(False) for cause, ok in rules.items()}


def _in_chain_order(rows: pl.DataFrame) -> pl.DataFrame:
    """With one row for each log: two copies of a file hold the same logs."""
    block, index = (pl.col(name).diff() for name in KEY)
    if rows.select(((block > 0) | ((block == 0) & (index > 0))).all()).item():
        return rows
    rows = rows.sort("timestamp", *KEY)
    if rows.select(((block == 0) & (index == 0)).any()).item():
        rows = rows.unique(maintain_order=True)
    if (twice := rows.filter(pl.struct(*KEY).is_duplicated())).height:
        raise BadRow(f"two different rows have the id {twice['id'][0]}")
    return rows


def _columns(layout: Layout) -> dict[str, pl.Expr]:
    shares, cash, _, fee = (to_raw(pl.col(name)).cast(INTEGER) for name in NUMBERS)
    columns = {name: pl.col(name) for name in ("timestamp", *KEY, "maker", "taker")}
    exchange = of_match(pl.col("taker"))
    if layout is V1_LAYOUT:
        buys = pl.col("maker_asset_id") == CASH
        columns |= {name: pl.col(name) for name in ("maker_asset_id", "taker_asset_id")}
        may_be_shares = buys
    else:
        buys = pl.col("maker_direction").is_in(["BUY", "buy"])
        columns["maker_asset_id"] = pl.when(buys).then(pl.lit(CASH)).otherwise("token_asset_id")
        columns["taker_asset_id"] = pl.when(buys).then("token_asset_id").otherwise(pl.lit(CASH))
        columns |= {name: _as_bytes32(pl.col(name)) for name in ("order_hash", "builder")}
        may_be_shares = buys & exchange.is_null()  # a row with no exchange is read as V1's
    return columns | {
        "exchange": exchange,
        "maker_amount": pl.when(buys).then(cash).otherwise(shares),
        "taker_amount": pl.when(buys).then(shares).otherwise(cash),
        # V1 took a purchase's fee in shares, and nothing says whether the archive turned that into dollars.
        "fee": pl.when(~may_be_shares | (fee == 0)).then(fee),
    }


def _as_bytes32(text: pl.Expr) -> pl.Expr:
    size, lower = text.str.len_bytes(), text.str.to_lowercase()
    return pl.when(size == 66).then(lower).when(size == 64).then(pl.lit("0x", TEXT) + lower)
