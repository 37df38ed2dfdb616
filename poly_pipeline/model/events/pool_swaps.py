"""Purchases from and sales to pools."""

import polars as pl

from poly_pipeline.model.events.contracts import ANY_POOL
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import value, wide
from poly_pipeline.model.schema import INTEGER, TEXT, WIDE

POOL_SWAPS = event_table(
    "pool_swaps",
    "One row per purchase or sale logged by any pool, which is the contract. Polymarket's are in pool_trades.",
    ("wallet", TEXT, "Who bought or sold."),
    ("direction", TEXT, "BUY or SELL."),
    ("outcome_index", INTEGER, "0 for the first outcome."),
    ("shares", WIDE, "Shares, in millionths."),
    ("cash", WIDE, "What the wallet paid with the fee, or got after it, in millionths."),
    ("fee", WIDE, "The pool's fee, in millionths."),
)

_COLUMNS = {
    "wallet": value("wallet"),
    "outcome_index": value("outcome"),
    **{name: wide(name) for name in ("shares", "cash", "fee")},
}
_ARGUMENTS = "address* wallet, uint256 cash, uint256 fee, uint256* outcome, uint256 shares"

SWAPPED = Event(
    POOL_SWAPS,
    (
        Log((ANY_POOL,), f"FPMMBuy({_ARGUMENTS})", {**_COLUMNS, "direction": pl.lit("BUY")}),
        Log((ANY_POOL,), f"FPMMSell({_ARGUMENTS})", {**_COLUMNS, "direction": pl.lit("SELL")}),
    ),
    is_ledger=True,
    prices_markets=True,
)
