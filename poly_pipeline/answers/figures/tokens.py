"""Markets' outcome tokens with their payouts, as they stood at an answer's moment."""

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.scanning.token_rows import stored_tokens
from poly_pipeline.answers.session import Session
from poly_pipeline.answers.sql.related_keys import resolutions_of
from poly_pipeline.base.spans import to_datetime
from poly_pipeline.model.market_tokens import MADE_FROM, MARKET_TOKENS
from poly_pipeline.model.markets import created_before


def work_out_tokens(session: Session, markets: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `market_tokens` for these markets, from their own columns and the chain's resolutions."""
    rows = session.database.apply_to_markets("_tokens_of_markets", markets, resolutions_of(session.plan, markets))
    return MARKET_TOKENS.conform(rows.pl())


def tokens_of_markets(session: Session, ids: list[str]) -> pl.DataFrame:
    """Return the rows of `market_tokens` for these markets. They are worked out if the stored ones will not do."""
    stored = stored_tokens(session.plan, ids)
    if stored is not None:
        return stored
    return work_out_tokens(session, session.folder.markets_by_id(ids, MADE_FROM))


@answer(Needs(is_limited_to_focus=False))
def all_tokens(session: Session) -> pl.DataFrame:
    """Return the rows of `market_tokens` for all markets that existed at the moment."""
    markets = session.folder.markets_where({}, ["market_id", "created_at"]).filter(created_before(session.plan.moment))
    return tokens_of_markets(session, markets["market_id"].to_list())


def first_outcome_payouts(session: Session, ids: list[str]) -> pl.DataFrame:
    """Return `market_id`, `payout` and `resolved_at` for each of these markets that was resolved by the moment."""
    paid = tokens_of_markets(session, ids).filter(outcome_index=0).drop_nulls("payout").unique("market_id")
    return paid.select("market_id", pl.col("resolved_at").fill_null(to_datetime(session.plan.moment - 1)), "payout")
