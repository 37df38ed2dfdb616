"""Liquidity that is added to or taken from pools."""

import polars as pl

from poly_pipeline.model.events.contracts import ANY_POOL
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import value, whole_list, wide
from poly_pipeline.model.schema import FLAG, TEXT, WIDE, WIDES

POOL_FUNDING = event_table(
    "pool_funding",
    "One row per funding or defunding logged by any pool, which is the contract.",
    ("wallet", TEXT, "Whose liquidity it is."),
    ("is_added", FLAG, "Added, not removed."),
    ("amounts", WIDES, "Shares of each outcome that entered or left the pool. The largest added is the cash paid."),
    ("pool_shares", WIDE, "The pool's own shares that were minted or burnt."),
    ("fees", WIDE, "Earned fees paid out on removal, in millionths."),
)

_COLUMNS = {"wallet": value("wallet"), "amounts": whole_list(wide("amounts")), "pool_shares": wide("shares")}

FUNDED = Event(
    POOL_FUNDING,
    (
        Log(
            (ANY_POOL,),
            "FPMMFundingAdded(address* wallet, uint256[] amounts, uint256 shares)",
            {**_COLUMNS, "is_added": pl.lit(True)},
        ),
        Log(
            (ANY_POOL,),
            "FPMMFundingRemoved(address* wallet, uint256[] amounts, uint256 fees, uint256 shares)",
            {**_COLUMNS, "is_added": pl.lit(False), "fees": wide("fees")},
        ),
    ),
    is_ledger=True,
)
