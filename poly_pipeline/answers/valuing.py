"""Payouts and prices of some tokens: the rows that the views need for them, and no others."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager

import polars as pl

from poly_pipeline.events.combos import COMBOS
from poly_pipeline.events.resolutions import RESOLUTIONS
from poly_pipeline.events.token_ids import related_conditions
from poly_pipeline.markets.price_history import MARKET_PRICES
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.markets.store import MarketTable
from poly_pipeline.query import views
from poly_pipeline.query.lookup import by_ids
from poly_pipeline.query.reading import Reading
from poly_pipeline.schema import TEXT, Table
from poly_pipeline.tables.condition_tokens import CONDITION_TOKENS
from poly_pipeline.tables.daily_close import DAILY_CLOSE

_DECIDED = ("closed", "resolved", "payout1", "payout2")
PAYOUT_INPUTS = ("market_id", "condition_id", "token1", "alt_token1", "closed_at", *_DECIDED)
_VALUE_INPUTS = [name for name in MARKETS.schema if name not in ("description", "question", "tags")]


def with_chain_payouts(reading: Reading, markets: pl.DataFrame) -> pl.DataFrame:
    """`markets` has at least PAYOUT_INPUTS."""
    if (resolutions := _resolutions(reading, markets, [], [])).is_empty():
        return markets
    with views.connect_to(
        reading.coverage, {MARKETS: markets.select(PAYOUT_INPUTS), RESOLUTIONS: resolutions}
    ) as tables:
        decided = tables.sql(f"SELECT market_id, {', '.join(_DECIDED)} FROM markets").pl()
    return markets.update(decided, on="market_id")


def connect_for(
    reading: Reading, table: Table, flows: pl.DataFrame, more: Mapping[Table, pl.DataFrame] = {}
) -> AbstractContextManager[views.Views]:
    """The views over these rows of `table`, which name tokens, and their markets or their conditions."""
    tokens = flows["token_id"].drop_nulls().unique()
    if "market_id" in flows.columns:
        conditions, ids = pl.Series([], dtype=TEXT), flows["market_id"]
        tokens = flows.filter(pl.col("market_id").is_null())["token_id"].unique()
    else:
        conditions = flows["condition_id"].drop_nulls().unique()
        ids = reading.rows(MARKETS, where={"condition_id": conditions}, columns=["market_id"])["market_id"]
    structured = [condition for token in tokens for condition in related_conditions(token)]
    combos = reading.rows(COMBOS, where={"condition_id": structured}, is_optional=True)
    # A twin, and a combo's leg, have a market under another condition.
    twins = pl.concat([combos["leg"], pl.Series(list(filter(related_conditions, tokens)), dtype=TEXT)])
    ids = pl.concat([ids, MarketTable(reading.lake).labels(twins.unique())["market_id"]]).drop_nulls().unique()
    markets = by_ids(reading, ids.to_list(), _VALUE_INPUTS)
    rows = {
        table: flows,
        MARKETS: markets,
        COMBOS: combos,
        MARKET_PRICES: reading.rows(MARKET_PRICES, where={"token_id": flows["token_id"].unique()}, is_optional=True),
        DAILY_CLOSE: reading.rows(DAILY_CLOSE, where={("market_id", "token_id"): pl.concat([ids, tokens])}),
        CONDITION_TOKENS: reading.rows(CONDITION_TOKENS, where={"condition_id": conditions}, is_optional=True),
        RESOLUTIONS: _resolutions(reading, markets, twins, conditions),
    }
    return views.connect_to(reading.coverage, rows | dict(more))


def _resolutions(
    reading: Reading, markets: pl.DataFrame, tokens: Iterable[str], conditions: Iterable[str]
) -> pl.DataFrame:
    if not reading.parts(RESOLUTIONS):
        return RESOLUTIONS.empty()
    listed = pl.concat([markets["token1"], markets["alt_token1"]]).drop_nulls()
    structured = {condition for token in (*listed, *tokens) for condition in related_conditions(token)}
    wanted = list({*markets["condition_id"].drop_nulls(), *structured, *conditions})
    return reading.rows(RESOLUTIONS, where={"condition_id": wanted}, is_optional=True)
