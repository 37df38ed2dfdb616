"""Combos: conditions that pay the product of their legs."""

from poly_pipeline.model import schema
from poly_pipeline.model.events.contracts import MODULES
from poly_pipeline.model.events.event import ITEM, Event, Fact, Log, event_table
from poly_pipeline.model.events.words import digits, value
from poly_pipeline.model.schema import TEXT

COMBOS = event_table(
    "combos",
    "One row per leg of a combo. Its Yes pays the product of its legs' payouts, and its No the rest.",
    ITEM,
    schema.CONDITION,
    ("leg", TEXT, "The leg's token."),
    indexed=["condition_id"],
)

COMBINATION = Log(
    MODULES,
    "CombinatorialConditionPrepared(bytes31* condition, uint256[] legs)",
    {"condition_id": value("condition"), "leg": digits("legs")},
    one_row_per=("legs",),
)
COMBINED = Event(COMBOS, (COMBINATION,), is_ledger=True, fact=Fact("condition_id"))
