"""Preparations: a condition's first moment on the chain."""

from poly_pipeline.model import schema
from poly_pipeline.model.events.contracts import CTF
from poly_pipeline.model.events.event import Event, Fact, Log, event_table
from poly_pipeline.model.events.words import value
from poly_pipeline.model.schema import INTEGER, TEXT

CONDITIONS = event_table(
    "conditions",
    "One row per condition prepared on the Conditional Tokens contract.",
    schema.CONDITION,
    ("oracle", TEXT, "Who may resolve it. For a neg-risk condition, the neg-risk adapter."),
    ("question_id", TEXT, "The oracle's id of the question."),
    ("outcomes", INTEGER, "The number of outcomes."),
    indexed=["condition_id"],
)

PREPARATION = Log(
    (CTF,),
    "ConditionPreparation(bytes32* condition, address* oracle, bytes32* question, uint256 slots)",
    {
        "condition_id": value("condition"),
        "oracle": value("oracle"),
        "question_id": value("question"),
        "outcomes": value("slots"),
    },
)
PREPARED = Event(CONDITIONS, (PREPARATION,), is_ledger=True, prices_markets=True, fact=Fact("condition_id"))
