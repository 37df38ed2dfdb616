"""Splits: cash becomes one share of each outcome."""

from poly_pipeline.model.events.contracts import CTF, MODULES, NEG_RISK_ADAPTER
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import value, whole_list, wide
from poly_pipeline.model.schema import INTEGERS, TEXT, WIDE

SPLITS = event_table(
    "splits",
    "One row per split, as each contract logs it: one by a wallet through the neg-risk adapter is here twice.",
    ("actor", TEXT, "Who called the contract: a wallet, or a contract acting for one."),
    ("condition_id", TEXT, "The condition. Null where it is of a whole Protocol V2 neg-risk event."),
    ("amount", WIDE, "Dollars, and shares of each outcome, in millionths."),
    ("collateral", TEXT, "The collateral token. Conditional Tokens only."),
    ("parent", TEXT, "The parent collection, zero for Polymarket's positions. Conditional Tokens only."),
    ("partition", INTEGERS, "The sets of outcomes, as bit masks. Conditional Tokens only."),
    ("neg_risk_id", TEXT, "That event. Protocol V2 only."),
    ("recipient", TEXT, "Who got the shares. Protocol V2 only."),
    ("second_recipient", TEXT, "Who got the second outcome's. Protocol V2 only."),
)

ON_CTF = "address* actor, address collateral, bytes32* parent, bytes32* condition, uint256[] partition, uint256 amount"
BASIC = {"actor": value("actor"), "condition_id": value("condition"), "amount": wide("amount")}
CTF_COLUMNS = {
    **BASIC,
    "collateral": value("collateral"),
    "parent": value("parent"),
    "partition": whole_list(value("partition")),
}
HORIZONTAL = "address* actor, bytes29* event, address* recipient, uint256 amount"
HORIZONTAL_COLUMNS = {
    "actor": value("actor"),
    "neg_risk_id": value("event"),
    "recipient": value("recipient"),
    "amount": wide("amount"),
}

SPLIT = Event(
    SPLITS,
    (
        Log((CTF,), f"PositionSplit({ON_CTF})", CTF_COLUMNS),
        Log((NEG_RISK_ADAPTER,), "PositionSplit(address* actor, bytes32* condition, uint256 amount)", BASIC),
        Log(
            MODULES,
            "PositionsSplit(address* actor, bytes31* condition, address* yes_to, address no_to, uint256 amount)",
            {**BASIC, "recipient": value("yes_to"), "second_recipient": value("no_to")},
        ),
        Log(MODULES, f"HorizontalSplit({HORIZONTAL})", HORIZONTAL_COLUMNS),
    ),
    is_ledger=True,
)
