"""Reading the stored rows of `market_tokens` as of an answer's moment."""

import polars as pl

from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.stored_tokens import are_tokens_current
from poly_pipeline.base.spans import to_datetime
from poly_pipeline.model.market_tokens import MARKET_TOKENS
from poly_pipeline.store.parquet import DamagedFile


def stored_tokens(plan: Plan, market_ids: list[str]) -> pl.DataFrame | None:
    """Return these markets' tokens as they stood at the plan's moment, or None if the stored rows cannot tell.

    The caller then works them out from the markets and the resolutions, as a run would.
    """
    folder = plan.folder
    if folder.lake.why_withheld(MARKET_TOKENS) or not are_tokens_current(folder.coverage):
        return None
    try:
        rows = folder.rows_by_market_id(MARKET_TOKENS, market_ids)
    except DamagedFile:
        return None
    is_paid_later = pl.col("resolved_at") >= to_datetime(plan.moment)
    if rows.filter(is_paid_later, "is_paid_on_chain").height:
        return None  # Gamma may have given a payout before the chain did, and the table has only the chain's.
    return rows.with_columns(pl.when(is_paid_later).then(None).otherwise(pl.col("payout", "resolved_at")).name.keep())
