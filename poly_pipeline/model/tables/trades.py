"""Trades: one row for each fill, seen from its maker."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.events.contracts import EXCHANGES, V1_EXCHANGES, addresses
from poly_pipeline.model.events.fee_refunds import FEE_REFUNDS
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.schema import CASH, FLAG, INTEGER, NUMBER, TEXT, from_raw, table, to_raw
from poly_pipeline.model.tables import matches
from poly_pipeline.model.tables.derived import Derived, Inputs

TRADES = table(
    "trades",
    "One row per row of order_filled, seen from its maker, with what was really paid. Every match is here from both "
    "sides, so for volume sum only the rows with is_taker_order, which Reader.trades(role='taker') gives.",
    schema.TIMESTAMP,
    schema.MARKET,
    schema.MAKER,
    schema.TAKER,
    schema.SIDE,
    ("maker_direction", TEXT, "BUY when the maker gave cash, else SELL."),
    ("taker_direction", TEXT, "The reverse. In a mint or merge this is not the aggressor's side: read its own row."),
    ("price", NUMBER, "Dollars over shares. Null for zero shares."),
    ("usd_amount", NUMBER, "Dollars, before fees, and without what was returned unspent."),
    ("token_amount", NUMBER, "Shares, in the same way."),
    schema.TRANSACTION,
    schema.BLOCK,
    schema.LOG_INDEX,
    schema.TOKEN,
    ("condition_id", TEXT, "The market's condition. Null while the market is unknown."),
    schema.OUTCOME,
    ("fee_usd", NUMBER, "The maker's fee, net of its refund; one in shares at the fill's price. Null until known."),
    ("fee_shares", NUMBER, "The same for a V1 purchase, whose fee was taken in shares; else 0."),
    ("is_taker_order", FLAG, "The aggressor's own row: the one whose taker is an exchange."),
    ("builder", TEXT, "The order's builder code, as 32 bytes of hex. Null before V2."),
    ("returned_usd", NUMBER, "Dollars that an aggressor's fill logs, and that it got back unspent."),
    ("returned_shares", NUMBER, "The same for shares."),
    ("logged_fee_usd", NUMBER, "fee_usd before any refund. An import may lack it."),
    ("logged_fee_shares", NUMBER, "fee_shares before any refund."),
    indexed=("maker", "market_id"),
    version=2,
)

_BUYS = pl.col("maker_asset_id") == CASH
TRADED_TOKEN = pl.when(_BUYS).then("taker_asset_id").otherwise("maker_asset_id").alias("token_id")


def _build(inputs: Inputs) -> pl.DataFrame:
    cash = pl.when(_BUYS).then("maker_amount").otherwise("taker_amount")
    shares = pl.when(_BUYS).then("taker_amount").otherwise("maker_amount")
    price = pl.when(shares > 0).then(cash / shares)
    on_v1 = pl.col("exchange").is_in(addresses(V1_EXCHANGES)).fill_null(True)
    fee_in_shares = _BUYS & on_v1
    fee = pl.col("fee")
    # The fee is rounded to whole millionths, so that sums do not depend on the order in which they are taken.
    fee_as_cash = pl.when(fee_in_shares).then((fee * price.fill_null(0)).round()).otherwise(fee)
    fills = inputs[ORDER_FILLED].lazy()
    trades = fills.select(
        "timestamp",
        "maker",
        "taker",
        "transaction_hash",
        "block_number",
        "log_index",
        "builder",
        TRADED_TOKEN,
        maker_direction=pl.when(_BUYS).then(pl.lit("BUY")).otherwise(pl.lit("SELL")),
        taker_direction=pl.when(_BUYS).then(pl.lit("SELL")).otherwise(pl.lit("BUY")),
        usd_amount=from_raw(cash),
        token_amount=from_raw(shares),
        fee_usd=from_raw(fee_as_cash),
        fee_shares=from_raw(fee * fee_in_shares.cast(INTEGER)),
        is_taker_order=pl.col("taker").is_in(addresses(EXCHANGES)),
    )
    return with_labels(_as_paid(trades.collect(), inputs), inputs)


def _as_paid(logged: pl.DataFrame, inputs: Inputs) -> pl.DataFrame:
    """Return the trades net of unspent input and of fee refunds, in their original order."""
    kept = pl.col("usd_amount", "token_amount", *matches.FEE_INPUTS).name.prefix("logged_")
    rows = matches.true_amounts(logged.with_columns(kept).with_row_index("place"))
    rows = matches.net_fees(matches.with_refunds(rows, inputs[FEE_REFUNDS], inputs.lacks(FEE_REFUNDS)))
    cash, shares = (to_raw(pl.col(name)) for name in ("usd_amount", "token_amount"))
    paid = rows.with_columns(
        *(pl.when("fee_known").then(name).alias(name) for name in matches.FEE_INPUTS),
        price=pl.when(shares > 0).then(cash / shares),
        returned_usd=from_raw(to_raw(pl.col("logged_usd_amount")) - cash),
        returned_shares=from_raw(to_raw(pl.col("logged_token_amount")) - shares),
    ).collect(engine="in-memory")
    return paid if paid["place"].is_sorted() else paid.sort("place")


def with_labels(rows: pl.DataFrame, inputs: Inputs) -> pl.DataFrame:
    """Add each token's market, side, condition and outcome, and count the rows whose market is unknown."""
    labels = inputs.labels(rows["token_id"].unique())
    labelled = rows.join(labels, on="token_id", how="left", validate="m:1", maintain_order="left")
    inputs.count("unlabelled", labelled.select("timestamp").filter(labelled["market_id"].is_null()))
    return labelled


_READ = [name for name in ORDER_FILLED.schema if name not in ("order_hash", "subgraph_id")]
TRADES_RECIPE = Derived(
    TRADES, 2, {ORDER_FILLED: _READ}, _build, optional={FEE_REFUNDS: matches.REFUND_INPUTS}, tokens=TRADED_TOKEN
)
