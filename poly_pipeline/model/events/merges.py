"""Merges: one share of each outcome becomes cash."""

from poly_pipeline.model.events.contracts import CTF, MODULES, NEG_RISK_ADAPTER
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.splits import BASIC, CTF_COLUMNS, HORIZONTAL, HORIZONTAL_COLUMNS, ON_CTF, SPLITS
from poly_pipeline.model.events.words import value
from poly_pipeline.model.schema import TEXT

MERGES = event_table(
    "merges",
    "One row per merge, as each contract logs it: one by a wallet through the neg-risk adapter is here twice.",
    *(column for column in SPLITS.columns[5:] if "recipient" not in column.name),
    ("recipient", TEXT, "Who got the cash. Protocol V2 only."),
)

MERGED = Event(
    MERGES,
    (
        Log((CTF,), f"PositionsMerge({ON_CTF})", CTF_COLUMNS),
        Log((NEG_RISK_ADAPTER,), "PositionsMerge(address* actor, bytes32* condition, uint256 amount)", BASIC),
        Log(
            MODULES,
            "PositionsMerged(address* actor, bytes31* condition, address* recipient, uint256 amount)",
            {**BASIC, "recipient": value("recipient")},
        ),
        Log(MODULES, f"HorizontalMerge({HORIZONTAL})", HORIZONTAL_COLUMNS),
    ),
    is_ledger=True,
)
