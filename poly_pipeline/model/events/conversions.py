"""Conversions: No shares of some questions of a neg-risk event become Yes shares of all the others."""

from poly_pipeline.model.events.contracts import MODULES, NEG_RISK_ADAPTER
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import value, wide, word
from poly_pipeline.model.schema import INTEGER, TEXT, WIDE

CONVERSIONS = event_table(
    "conversions",
    "One row per conversion in a neg-risk event.",
    ("actor", TEXT, "Who called the contract: a wallet, or a contract acting for one."),
    ("neg_risk_id", TEXT, "The neg-risk event's id on the chain."),
    ("amount", WIDE, "No shares of each question converted, in millionths."),
    ("index_set", TEXT, "Those questions, as a bit mask in hex. The neg-risk adapter only."),
    ("place", INTEGER, "The one question. Protocol V2 only."),
    ("recipient", TEXT, "Who got the Yes shares. Protocol V2 only."),
)

_SHARED = {"actor": value("actor"), "neg_risk_id": value("event"), "amount": wide("amount")}

CONVERTED = Event(
    CONVERSIONS,
    (
        Log(
            (NEG_RISK_ADAPTER,),
            "PositionsConverted(address* actor, bytes32* event, uint256* questions, uint256 amount)",
            {**_SHARED, "index_set": word("questions")},
        ),
        Log(
            MODULES,
            "PositionConverted(address* actor, bytes29* event, address* recipient, uint256 place, uint256 amount)",
            {**_SHARED, "place": value("place"), "recipient": value("recipient")},
        ),
    ),
    is_ledger=True,
)
