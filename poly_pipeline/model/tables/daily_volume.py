"""Volume by market and day."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.schema import DAY_OF_ROW, INTEGER, NUMBER, table
from poly_pipeline.model.tables.derived import DAY_FILES, ByDay, Derived, Inputs, only, sums
from poly_pipeline.model.tables.matches import IS_AGGRESSOR
from poly_pipeline.model.tables.pool_trades import POOL_TRADES
from poly_pipeline.model.tables.trades import TRADES

DAILY_VOLUME = table(
    "daily_volume",
    "One row per market and UTC day. Trades of unknown markets count under a null market, so that totals are whole.",
    schema.MARKET,
    schema.UTC_DAY,
    ("taker_usd", NUMBER, "Cash of the aggressors' rows, less what was returned unspent: the headline volume."),
    ("maker_usd", NUMBER, "Cash of the other rows. It differs from taker_usd where pairs were minted or merged."),
    ("shares", NUMBER, "Shares of one side: the resting orders'."),
    ("matches", INTEGER, "The number of aggressors' rows. A pool trade counts as one, and on both sides."),
    files=DAY_FILES,
    indexed=("market_id",),
)


def _build(inputs: Inputs) -> pl.DataFrame:
    cash = pl.col("usd_amount")
    on_exchanges = (
        inputs[TRADES]
        .lazy()
        .select(
            "market_id",
            DAY_OF_ROW,
            taker_usd=only(IS_AGGRESSOR, cash),
            maker_usd=only(~IS_AGGRESSOR, cash),
            shares=only(~IS_AGGRESSOR, pl.col("token_amount")),
            matches=IS_AGGRESSOR.cast(INTEGER),
        )
    )
    in_pools = (
        inputs[POOL_TRADES]
        .lazy()
        .select(
            "market_id", DAY_OF_ROW, taker_usd=cash, maker_usd=cash, shares="token_amount", matches=pl.lit(1, INTEGER)
        )
    )
    return pl.concat([on_exchanges, in_pools]).collect(engine="in-memory")


DAILY_VOLUME_RECIPE = Derived(
    DAILY_VOLUME,
    2,
    {TRADES: ("timestamp", "market_id", "is_taker_order", "usd_amount", "token_amount")},
    _build,
    optional={POOL_TRADES: ("timestamp", "market_id", "usd_amount", "token_amount")},
    needs_everyone=True,
    by_day=ByDay(("market_id", "date"), sums(DAILY_VOLUME)),
)
