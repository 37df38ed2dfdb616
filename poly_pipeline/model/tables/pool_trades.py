"""Trades against Polymarket's pools, with their markets."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.events.pool_swaps import POOL_SWAPS
from poly_pipeline.model.events.pools import IS_POLYMARKETS, POOLS
from poly_pipeline.model.events.token_ids import ctf_token
from poly_pipeline.model.schema import NUMBER, TEXT, from_raw, table
from poly_pipeline.model.tables.condition_tokens import CONDITION_TOKENS
from poly_pipeline.model.tables.derived import Derived, Inputs
from poly_pipeline.model.tables.trades import with_labels

POOL_TRADES = table(
    "pool_trades",
    "One row per purchase from or sale to one of Polymarket's pools. They count in candles and in volume.",
    schema.TIMESTAMP,
    schema.MARKET,
    ("wallet", TEXT, "Who bought or sold."),
    ("pool", TEXT, "The pool."),
    ("nonusdc_side", TEXT, "token1 or token2. Null while the market is unknown, and after the first of many outcomes."),
    ("direction", TEXT, "BUY or SELL."),
    ("price", NUMBER, "Dollars over shares. Null for zero shares."),
    ("usd_amount", NUMBER, "Dollars paid with the fee, or got after it."),
    ("token_amount", NUMBER, "Shares."),
    ("fee_usd", NUMBER, "The pool's fee."),
    schema.TRANSACTION,
    schema.TOKEN,
    schema.CONDITION,
    schema.OUTCOME,
    indexed=("wallet", "market_id"),
)


def _build(inputs: Inputs) -> pl.DataFrame:
    swaps = inputs[POOL_SWAPS].rename({"contract": "pool"})
    pools = inputs.find(POOLS, swaps["pool"]).filter(IS_POLYMARKETS).select("pool", of_pool="condition_id")
    swaps = swaps.join(pools, on="pool", maintain_order="left")
    tokens = [ctf_token(*outcome) for outcome in swaps.select("of_pool", "outcome_index").iter_rows()]
    cash, shares = pl.col("cash").cast(NUMBER), pl.col("shares").cast(NUMBER)
    trades = swaps.with_columns(
        token_id=pl.Series(tokens, dtype=TEXT),
        price=pl.when(shares > 0).then(cash / shares),
        usd_amount=from_raw(cash),
        token_amount=from_raw(shares),
        fee_usd=from_raw(pl.col("fee").cast(NUMBER)),
    )
    many = inputs.find(CONDITION_TOKENS, trades["token_id"]).filter(pl.col("outcomes") > 2, pl.col("outcome_index") > 0)
    # Among three outcomes, the second's price does not give the first's.
    side = pl.when(~pl.col("token_id").is_in(many["token_id"].implode())).then("nonusdc_side")
    return with_labels(trades, inputs).with_columns(condition_id="of_pool", nonusdc_side=side)


POOL_TRADES_RECIPE = Derived(
    POOL_TRADES, 1, {POOL_SWAPS: POOL_SWAPS.schema.names()}, _build, finds={POOLS: "pool", CONDITION_TOKENS: "token_id"}
)
