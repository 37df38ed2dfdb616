"""Activity by wallet, token and day. Balances, holders and P&L are summed from it."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.schema import DAY_OF_ROW, INTEGER, NUMBER, TEXT, table
from poly_pipeline.model.tables.activity import ACTIVITY, VALUED_AT_THEIR_PRICE
from poly_pipeline.model.tables.derived import DAY_FILES, ByDay, Derived, Inputs, only, sums

BALANCE_CHANGES = table(
    "balance_changes",
    "One row per wallet, token and UTC day with activity. The view balances sums it.",
    ("wallet", TEXT, "The wallet's address."),
    ("token_id", TEXT, "The outcome token. Null for cash that went with no shares, as into a pool."),
    ("condition_id", TEXT, "The condition. Null while that of the token is unknown."),
    schema.UTC_DAY,
    ("shares", NUMBER, "The change in shares."),
    ("cash_usd", NUMBER, "The change in cash."),
    ("bought_shares", NUMBER, "Shares bought on an exchange or from a pool."),
    ("bought_usd", NUMBER, "Dollars paid for them."),
    ("sold_shares", NUMBER, "Shares sold."),
    ("sold_usd", NUMBER, "Dollars got for them."),
    ("fee_usd", NUMBER, "All known fees, net of refunds."),
    ("transferred_shares", NUMBER, "The part of the change that came or went by transfer, or in an unclear step."),
    ("transfers", INTEGER, "The number of those transfers and steps."),
    ("pool_steps", INTEGER, "How often liquidity was added or removed."),
    ("unknown_fee_fills", INTEGER, "Trades imported without a fee, or that may have a refund that is missing."),
    ("settled_usd", NUMBER, "The part of the cash that is not from trading: redemptions, merges, splits and the like."),
    files=DAY_FILES,
    version=2,
    indexed=("wallet", "token_id", "condition_id"),
)


def _build(inputs: Inputs) -> pl.DataFrame:
    shares = pl.col("shares")
    volume = pl.col("volume_usd")
    kind = pl.col("kind")
    is_trade = kind.is_in(["trade", "pool trade"])
    buys = is_trade & (shares > 0)
    sells = is_trade & (shares <= 0)
    has_no_known_cash = kind.is_in(VALUED_AT_THEIR_PRICE)
    return inputs[ACTIVITY].select(
        "wallet",
        "token_id",
        "condition_id",
        DAY_OF_ROW,
        "shares",
        "cash_usd",
        "fee_usd",
        bought_shares=only(buys, shares),
        bought_usd=only(buys, volume),
        sold_shares=only(sells, -shares),
        sold_usd=only(sells, volume),
        settled_usd=only(~kind.is_in(["trade", "pool trade", "refund"]), pl.col("cash_usd")),
        transferred_shares=only(has_no_known_cash, shares),
        transfers=has_no_known_cash.cast(INTEGER),
        pool_steps=(kind == "liquidity").cast(INTEGER),
        unknown_fee_fills=(~pl.col("fee_known")).cast(INTEGER),
    )


_READ = (
    "timestamp",
    "wallet",
    "kind",
    "condition_id",
    "token_id",
    "shares",
    "cash_usd",
    "fee_usd",
    "volume_usd",
    "fee_known",
)
BALANCE_CHANGES_RECIPE = Derived(
    BALANCE_CHANGES,
    3,
    {ACTIVITY: _READ},
    _build,
    by_day=ByDay(("wallet", "token_id", "condition_id", "date"), sums(BALANCE_CHANGES)),
    asset="balances",
)
