"""How much collateral each condition gained or lost, by day. Open interest is its running sum."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.events.contracts import MODULES, REDEEMERS, addresses
from poly_pipeline.model.events.transfers import TRANSFERS
from poly_pipeline.model.schema import DAY_OF_ROW, NUMBER, TEXT, from_raw, table
from poly_pipeline.model.tables.actions import COLLATERAL_TABLES, ON_CTF, collateral_actions, every_column
from poly_pipeline.model.tables.derived import DAY_FILES, ByDay, Derived, Inputs, sums

COLLATERAL_CHANGES = table(
    "collateral_changes",
    "One row per condition, or neg-risk event, and UTC day: splits less merges, payouts and conversions. The view "
    "open_interest sums it.",
    ("condition_id", TEXT, "The condition. Null for a step on a whole neg-risk event, or a combo's compression."),
    ("neg_risk_id", TEXT, "That event's id on the chain."),
    schema.UTC_DAY,
    ("usd", NUMBER, "The change."),
    files=DAY_FILES,
    indexed=("condition_id", "neg_risk_id"),
)


def _build(inputs: Inputs) -> pl.DataFrame:
    # A redeemer repeats its module's log, and a module redeems migrated shares only to pay their twins' holders.
    is_repeated = pl.col("contract").is_in(addresses(REDEEMERS)) | (ON_CTF & pl.col("wallet").is_in(addresses(MODULES)))
    actions = collateral_actions(inputs, inputs[TRANSFERS]).filter(
        "is_adopted", ~is_repeated, pl.col("cash") != 0, inputs.in_focus(None, "condition_id", "neg_risk_id")
    )
    return actions.select("condition_id", "neg_risk_id", DAY_OF_ROW, usd=-from_raw(pl.col("cash")))


COLLATERAL_CHANGES_RECIPE = Derived(
    COLLATERAL_CHANGES,
    1,
    {
        TRANSFERS: ("timestamp", "block_number", "log_index", "is_batch", "sender", "receiver"),
        **every_column(*COLLATERAL_TABLES),
    },
    _build,
    by_day=ByDay(("condition_id", "neg_risk_id", "date"), sums(COLLATERAL_CHANGES)),
    asset="open_interest",
    needs_everyone=True,
)
