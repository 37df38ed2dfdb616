"""The token ids that follow from each condition."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.events.conditions import CONDITIONS
from poly_pipeline.model.events.contracts import NEG_RISK_ADAPTER
from poly_pipeline.model.events.token_ids import collateral_of, ctf_token
from poly_pipeline.model.schema import INTEGER, TEXT, TIME, table
from poly_pipeline.model.tables.derived import Derived, Inputs

CONDITION_TOKENS = table(
    "condition_tokens",
    "One row per outcome of a prepared condition, with the id of its token for Polymarket's collateral.",
    ("timestamp", TIME, "When the condition was prepared."),
    schema.TOKEN,
    schema.CONDITION,
    ("outcome_index", INTEGER, "0 for the first outcome."),
    ("outcomes", INTEGER, "How many the condition has."),
    ("neg_risk_id", TEXT, "Its neg-risk event's id on the chain, if it has one."),
    indexed=("token_id", "condition_id", "neg_risk_id"),
)


def _build(inputs: Inputs) -> pl.DataFrame:
    is_neg_risk = pl.col("oracle") == NEG_RISK_ADAPTER.address
    rows = (
        inputs[CONDITIONS]
        .with_columns(
            outcome_index=pl.int_ranges("outcomes"),
            neg_risk_id=pl.when(is_neg_risk).then(pl.col("question_id").str.head(64) + "00"),
        )
        .explode("outcome_index")
    )
    outcomes = rows.select("condition_id", "outcome_index", "oracle").iter_rows()
    tokens = [ctf_token(condition, index, collateral_of(oracle)) for condition, index, oracle in outcomes]
    return rows.with_columns(token_id=pl.Series(tokens, dtype=TEXT))


CONDITION_TOKENS_RECIPE = Derived(
    CONDITION_TOKENS, 1, {CONDITIONS: ("timestamp", "condition_id", "oracle", "question_id", "outcomes")}, _build
)
