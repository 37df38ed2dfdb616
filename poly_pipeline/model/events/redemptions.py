"""Redemptions: shares of a resolved condition become their payout."""

from poly_pipeline.model import schema
from poly_pipeline.model.events.contracts import CTF, MODULES, NEG_RISK_ADAPTER, REDEEMERS
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import condition_of, digits, value, whole_list, wide
from poly_pipeline.model.schema import INTEGERS, TEXT, WIDE

REDEMPTIONS = event_table(
    "redemptions",
    "One row per redemption, as each contract logs it: one through an adapter or a redeemer can be here twice.",
    ("actor", TEXT, "Who called the contract. In a redeemer's own log, the wallet."),
    schema.CONDITION,
    ("payout", WIDE, "Dollars paid, in millionths."),
    ("collateral", TEXT, "The collateral token. Conditional Tokens only."),
    ("parent", TEXT, "The parent collection, zero for Polymarket's positions. Conditional Tokens only."),
    ("index_sets", INTEGERS, "The sets of outcomes, as bit masks. Conditional Tokens only."),
    ("amounts", INTEGERS, "Shares of each outcome, in millionths. The neg-risk adapter only."),
    ("token_id", TEXT, "The token. Protocol V2 only."),
    ("amount", WIDE, "Its shares, in millionths. A module only."),
    ("recipient", TEXT, "Who got the cash. A module only."),
)

_PAID = {"actor": value("actor"), "payout": wide("payout")}
_OF_CONDITION = {**_PAID, "condition_id": value("condition")}
_OF_TOKEN = {**_PAID, "condition_id": condition_of("position"), "token_id": digits("position")}

REDEEMED = Event(
    REDEMPTIONS,
    (
        Log(
            (CTF,),
            "PayoutRedemption(address* actor, address* collateral, bytes32* parent, bytes32 condition, "
            "uint256[] sets, uint256 payout)",
            {
                **_OF_CONDITION,
                "collateral": value("collateral"),
                "parent": value("parent"),
                "index_sets": whole_list(value("sets")),
            },
        ),
        Log(
            (NEG_RISK_ADAPTER,),
            "PayoutRedemption(address* actor, bytes32* condition, uint256[] amounts, uint256 payout)",
            {**_OF_CONDITION, "amounts": whole_list(value("amounts"))},
        ),
        Log(
            MODULES,
            "PositionRedeemed(address* actor, uint256* position, address* recipient, uint256 amount, uint256 payout)",
            {**_OF_TOKEN, "amount": wide("amount"), "recipient": value("recipient")},
        ),
        Log(REDEEMERS, "Redemption(address* actor, uint256* position, uint256 payout)", _OF_TOKEN),
    ),
    is_ledger=True,
)
