"""Pools: the automated market makers against which all trading was done before November 2022."""

import polars as pl

from poly_pipeline.model.events.contracts import CTF, POOL_FACTORY, USDCE
from poly_pipeline.model.events.event import Event, Fact, Log, event_table
from poly_pipeline.model.events.words import value, values, wide
from poly_pipeline.model.schema import INTEGER, TEXT, WIDE

POOLS = event_table(
    "pools",
    "One row per pool that the factory made, of any collateral.",
    ("pool", TEXT, "The pool's address."),
    ("creator", TEXT, "Who made it."),
    ("token_contract", TEXT, "The contract whose shares it trades."),
    ("collateral", TEXT, "The token for which it trades them."),
    ("condition_id", TEXT, "Its first condition."),
    ("conditions", INTEGER, "How many it has. Polymarket's have one."),
    ("fee", WIDE, "Its fee, in units of 10^-18."),
    indexed=["pool"],
)

IS_POLYMARKETS = (
    (pl.col("token_contract") == CTF.address) & (pl.col("collateral") == USDCE.address) & (pl.col("conditions") == 1)
)

CREATION = Log(
    (POOL_FACTORY,),
    "FixedProductMarketMakerCreation(address* creator, address pool, address* tokens, address* collateral, "
    "bytes32[] conditions, uint256 fee)",
    {
        **values("pool", "creator", "collateral"),
        "token_contract": value("tokens"),
        "condition_id": value("conditions").list.first(),
        "conditions": value("conditions").list.len(),
        "fee": wide("fee"),
    },
)
POOL_CREATED = Event(POOLS, (CREATION,), is_ledger=True, prices_markets=True, fact=Fact("pool", is_topic=False))
