"""Payouts and prices of some tokens: the rows that the views need for them, and no others."""

from collections.abc import Iterable

import duckdb
import polars as pl

from poly_pipeline.events.resolutions import RESOLUTIONS
from poly_pipeline.events.token_ids import related_conditions
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.query import views
from poly_pipeline.query.lookup import by_ids
from poly_pipeline.query.reading import Reading
from poly_pipeline.schema import Table
from poly_pipeline.tables.daily_close import DAILY_CLOSE

_DECIDED = ("closed", "resolved", "payout1", "payout2")
PAYOUT_INPUTS = ("market_id", "condition_id", "token1", "alt_token1", "closed_at", *_DECIDED)


def with_chain_payouts(reading: Reading, markets: pl.DataFrame) -> pl.DataFrame:
    """`markets` has at least PAYOUT_INPUTS."""
    if (resolutions := _resolutions(reading, markets, [])).is_empty():
        return markets
    with views.connect_to(
        {MARKETS: MARKETS.conform(markets.select(PAYOUT_INPUTS)), RESOLUTIONS: resolutions}
    ) as tables:
        decided = tables.sql(f"SELECT market_id, {', '.join(_DECIDED)} FROM markets").pl()
    return markets.update(decided, on="market_id")


def connect_for(reading: Reading, table: Table, flows: pl.DataFrame) -> duckdb.DuckDBPyConnection:
    """The views over these rows of `table`, which name tokens and their markets."""
    markets = by_ids(reading, flows["market_id"].drop_nulls().unique().to_list())
    unlisted = flows.filter(pl.col("market_id").is_null())["token_id"].drop_nulls().unique()
    closes = reading.rows(DAILY_CLOSE, where={("market_id", "token_id"): pl.concat([markets["market_id"], unlisted])})
    return views.connect_to(
        {table: flows, MARKETS: markets, DAILY_CLOSE: closes, RESOLUTIONS: _resolutions(reading, markets, unlisted)}
    )


def _resolutions(reading: Reading, markets: pl.DataFrame, tokens: Iterable[str]) -> pl.DataFrame:
    if not reading.parts(RESOLUTIONS):
        return RESOLUTIONS.empty()
    listed = pl.concat([markets["token1"], markets["alt_token1"]]).drop_nulls()
    structured = {condition for token in (*listed, *tokens) for condition in related_conditions(token)}
    conditions = [*markets["condition_id"].drop_nulls(), *structured]
    return reading.rows(RESOLUTIONS, where={"condition_id": conditions}, is_optional=True)
