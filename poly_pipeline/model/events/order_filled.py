"""Fills: the OrderFilled logs of every exchange."""

import polars as pl

from poly_pipeline.base.spans import ALL_TIME
from poly_pipeline.model import schema
from poly_pipeline.model.events.contracts import V1_EXCHANGES, V2_EXCHANGES
from poly_pipeline.model.events.event import Event, Log
from poly_pipeline.model.events.words import digits, value, values
from poly_pipeline.model.schema import CASH, INTEGER, TEXT, table

ORDER_FILLED = table(
    "order_filled",
    "One row per OrderFilled log. A match logs one row for each resting order and one for the aggressor's.",
    schema.TIMESTAMP,
    schema.BLOCK,
    schema.LOG_INDEX,
    (
        "exchange",
        TEXT,
        "Address of the contract that logged it. Null for rows of a subgraph or CSV file, which are V1.",
    ),
    schema.TRANSACTION,
    ("order_hash", TEXT, "The order. Null where an import lacked it."),
    schema.MAKER,
    schema.TAKER,
    ("maker_asset_id", TEXT, "What the maker gave: a token id, or 0 for cash."),
    ("taker_asset_id", TEXT, "What the maker got: a token id, or 0 for cash."),
    ("maker_amount", INTEGER, "How much the maker gave, in millionths, before fees."),
    ("taker_amount", INTEGER, "How much the maker got, in millionths, before fees."),
    ("fee", INTEGER, "The maker's fee in millionths: shares on a V1 purchase, else cash. An import may lack it."),
    ("builder", TEXT, "The order's builder code, as 32 bytes of hex. Null before V2."),
    ("subgraph_id", TEXT, "A subgraph row's id, only where it is not transaction_hash, an underscore, order_hash."),
)

_PARTIES = "bytes32* order, address* maker, address* taker"
_AMOUNTS = "uint256 maker_amount, uint256 taker_amount, uint256 fee"
_SHARED = {
    "order_hash": value("order"),
    **values("maker", "taker"),
    **values("maker_amount", "taker_amount", "fee"),
}
_BUYS, _SELLS = value("side") == 0, value("side") == 1

V1_FILL = Log(
    V1_EXCHANGES,
    f"OrderFilled({_PARTIES}, uint256 given, uint256 got, {_AMOUNTS})",
    {**_SHARED, "maker_asset_id": digits("given"), "taker_asset_id": digits("got")},
    wallets=("maker",),
)
V2_FILL = Log(
    V2_EXCHANGES,
    f"OrderFilled({_PARTIES}, uint8 side, uint256 token, {_AMOUNTS}, bytes32 builder, bytes32 metadata)",
    {
        **_SHARED,
        "maker_asset_id": pl.when(_BUYS).then(pl.lit(CASH)).when(_SELLS).then(digits("token")),
        "taker_asset_id": pl.when(_BUYS).then(digits("token")).otherwise(pl.lit(CASH)),
        "builder": value("builder"),
    },
    wallets=("maker",),
)

FILLS = Event(ORDER_FILLED, (V1_FILL, V2_FILL), emitter="exchange", lifetime=ALL_TIME)
