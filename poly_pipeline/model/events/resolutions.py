"""Resolutions: what each outcome of a condition pays."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.events.contracts import CTF, MODULES
from poly_pipeline.model.events.event import Event, Fact, Log, event_table
from poly_pipeline.model.events.token_ids import deciding_conditions
from poly_pipeline.model.events.words import value, wide
from poly_pipeline.model.schema import NUMBER, NUMBERS, TEXT

RESOLUTIONS = event_table(
    "resolutions",
    "One row per resolution on the chain, of both protocol versions.",
    schema.CONDITION,
    ("payouts", NUMBERS, "Dollars that a share of each outcome pays. They add up to 1."),
    ("oracle", TEXT, "Who reported it. Null for Protocol V2."),
    ("question_id", TEXT, "The oracle's id of the question. Null for Protocol V2."),
    indexed=["condition_id"],
)


def _fractions(argument: str) -> pl.Expr:
    """Return a list of numerators as fractions of their sum, or null if any fraction is not a finite number."""
    numerator = pl.element().cast(NUMBER)
    fractions = wide(argument).list.eval(numerator / (numerator * 0 + numerator.sum()))
    return pl.when(fractions.list.eval(pl.element().is_finite().fill_null(False)).list.all()).then(fractions)


def _losers(resolutions: pl.DataFrame) -> set[str]:
    """Return the further conditions that these resolutions decide.

    Once one condition of a Protocol V2 neg-risk event has won, the others have lost, and log nothing.
    """
    winners = resolutions.filter(pl.col("oracle").is_null(), pl.col("payouts").list.first() == 1)
    return {condition for winner in winners["condition_id"] for condition in deciding_conditions(winner)}


RESOLVED = Event(
    RESOLUTIONS,
    (
        Log(
            (CTF,),
            "ConditionResolution(bytes32* condition, address* oracle, bytes32* question, uint256 slots, "
            "uint256[] numerators)",
            {
                "condition_id": value("condition"),
                "payouts": _fractions("numerators"),
                "oracle": value("oracle"),
                "question_id": value("question"),
            },
        ),
        Log(
            MODULES,
            "ConditionResolved(bytes31* condition, uint256[] result)",
            {"condition_id": value("condition"), "payouts": _fractions("result")},
        ),
    ),
    fact=Fact("condition_id", related_keys=deciding_conditions, implied_keys=_losers),
)
