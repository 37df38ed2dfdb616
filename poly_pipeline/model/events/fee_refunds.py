"""Fee refunds: V1 logged the most that an order might pay, and a fee module gave back the rest."""

from poly_pipeline.model.events.contracts import FEE_MODULES, OLD_FEE_MODULES
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import digits, value
from poly_pipeline.model.schema import INTEGER, TEXT

FEE_REFUNDS = event_table(
    "fee_refunds",
    "One row per refund by a V1 fee module. They ended with V1, on 2026-04-28.",
    ("wallet", TEXT, "Who got it: the maker of a fill in the same transaction."),
    ("asset_id", TEXT, "What was refunded: a token id, or 0 for cash."),
    ("amount", INTEGER, "How much, in millionths."),
    ("order_hash", TEXT, "The order. Null for the two old modules."),
    ("fee_charged", INTEGER, "What was kept of the logged fee, in millionths. Null for the two old modules."),
    indexed=["wallet"],
)

_SHARED = {"wallet": value("to"), "asset_id": digits("id"), "amount": value("refund")}

REFUNDS = Event(
    FEE_REFUNDS,
    (
        Log(OLD_FEE_MODULES, "FeeRefunded(address asset, address to, uint256 id, uint256 refund)", _SHARED),
        Log(
            FEE_MODULES,
            "FeeRefunded(bytes32* order, address* to, uint256 id, uint256 refund, uint256* charged)",
            {**_SHARED, "order_hash": value("order"), "fee_charged": value("charged")},
        ),
    ),
)
