"""Neg-risk events and their questions, as the adapter knows them. It calls an event a market."""

from poly_pipeline.model.events.contracts import NEG_RISK_ADAPTER
from poly_pipeline.model.events.event import Event, Fact, Log, event_table
from poly_pipeline.model.events.words import value
from poly_pipeline.model.schema import INTEGER, TEXT

NEG_RISK_MARKETS = event_table(
    "neg_risk_markets",
    "One row per neg-risk event, and per question added to one.",
    ("neg_risk_id", TEXT, "The neg-risk event's id on the chain."),
    ("oracle", TEXT, "Who reports its results. Null for a question."),
    ("fee_bips", INTEGER, "Its fee on conversions, in hundredths of a percent. Null for a question."),
    ("question_id", TEXT, "The question: the event's id, with its place as the last byte."),
    ("place", INTEGER, "The question's place in the event."),
    indexed=["neg_risk_id"],
)

NEG_RISK_PREPARED = Event(
    NEG_RISK_MARKETS,
    (
        Log(
            (NEG_RISK_ADAPTER,),
            "MarketPrepared(bytes32* event, address* oracle, uint256 fee, bytes text)",
            {"neg_risk_id": value("event"), "oracle": value("oracle"), "fee_bips": value("fee")},
        ),
        Log(
            (NEG_RISK_ADAPTER,),
            "QuestionPrepared(bytes32* event, bytes32* question, uint256 place, bytes text)",
            {"neg_risk_id": value("event"), "question_id": value("question"), "place": value("place")},
        ),
    ),
    is_ledger=True,
    fact=Fact("neg_risk_id", telling="fee_bips"),
)
