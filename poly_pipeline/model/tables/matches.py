"""What really changed hands in a match.

An aggressor's row logs its input before the unspent part is returned, and a V1 fill logs its fee before the refund.
"""

import polars as pl

from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.contracts import V2_EXCHANGES, addresses
from poly_pipeline.model.schema import CASH, NUMBER, during, from_raw, to_raw

MATCH_INPUTS = (
    "timestamp",
    "block_number",
    "transaction_hash",
    "maker",
    "taker",
    "is_taker_order",
    "maker_direction",
    "token_id",
    "usd_amount",
    "token_amount",
)
FEE_INPUTS = ("fee_usd", "fee_shares")
REFUND_INPUTS = ("timestamp", "block_number", "transaction_hash", "wallet", "asset_id", "amount")

BUYS = pl.col("maker_direction") == "BUY"
IS_AGGRESSOR = pl.col("is_taker_order")
CASH_FEE = pl.when(pl.col("fee_shares") > 0).then(0.0).otherwise("fee_usd").fill_null(0)
_CASH, _SHARES = to_raw(pl.col("usd_amount")), to_raw(pl.col("token_amount"))


def of_aggressor(value: pl.Expr) -> pl.Expr:
    """Return, for each row of `in_matches`, the value on the aggressor's row, which is the last of its match."""
    return pl.when(IS_AGGRESSOR).then(value).backward_fill()


def in_matches(trades: pl.DataFrame) -> pl.LazyFrame:
    """Return the trades with each match's rows together and the aggressor's last.

    The added columns `resting_shares` and `resting_cash` are the totals of the match's resting orders, in millionths.
    The cash is as the aggressor sees it.
    """
    rows = trades.lazy()
    if trades["block_number"].null_count():
        aggressor = pl.when(IS_AGGRESSOR).then("maker").otherwise("taker")
        rows = rows.sort("timestamp", "transaction_hash", aggressor, IS_AGGRESSOR, maintain_order=True)
    is_resting = (
        ~IS_AGGRESSOR
        & (pl.col("taker") == of_aggressor(pl.col("maker")))
        & pl.col("transaction_hash").eq_missing(of_aggressor(pl.col("transaction_hash")))
    ).fill_null(False)
    # In a mint or a merge the two sides' cash adds up to the shares.
    cash = pl.when(of_aggressor(BUYS) == BUYS).then(_SHARES - _CASH).otherwise(_CASH)
    rows = rows.with_columns(
        match=IS_AGGRESSOR.cum_sum() - IS_AGGRESSOR,
        is_resting=is_resting,
        resting_shares=_SHARES * is_resting,
        resting_cash=(cash * is_resting).fill_null(0),
    )
    return rows.with_columns(pl.col("resting_shares", "resting_cash").sum().over("match"))


def true_amounts(trades: pl.DataFrame) -> pl.LazyFrame:
    """Return the trades with `usd_amount` and `token_amount` net of what an aggressor got back unspent.

    A match that does not add up stays as it was logged.
    """
    cash, shares = pl.col("resting_cash"), pl.col("resting_shares")
    overpaid = IS_AGGRESSOR & BUYS & (shares > 0) & (shares == _SHARES) & (cash < _CASH)
    oversold = IS_AGGRESSOR & ~BUYS & (shares > 0) & (cash == _CASH) & (shares < _SHARES)
    return in_matches(trades).with_columns(
        usd_amount=pl.when(overpaid).then(from_raw(cash)).otherwise("usd_amount"),
        token_amount=pl.when(oversold).then(from_raw(shares)).otherwise("token_amount"),
    )


def with_refunds(trades: pl.LazyFrame, refunds: pl.DataFrame, lacking: list[Span]) -> pl.LazyFrame:
    """Add `cash_fee_usd`, `refund` (in millionths of the fee's asset) and `fee_known`. The fees stay as logged.

    A refund need not name its order, so a wallet's refunds in a transaction go to its fills there that paid in that
    asset, each up to its fee. `lacking` is the time for which refunds are not held.
    """
    in_shares = pl.col("fee_shares") > 0
    may_lack_refund = pl.any_horizontal(pl.lit(False), *map(during, lacking)) & (pl.col("fee_usd") > 0)
    in_a_match = pl.col("is_resting") | IS_AGGRESSOR
    is_on_v2 = in_a_match & of_aggressor(pl.col("taker").is_in(addresses(V2_EXCHANGES)))
    trades = trades.with_columns(
        pl.col(*FEE_INPUTS).fill_null(0),
        fee_known=pl.col("fee_usd").is_not_null() & ~(may_lack_refund & ~is_on_v2.fill_null(False)),
        cash_fee_usd=CASH_FEE,
    )
    if refunds.is_empty():
        return trades.with_columns(refund=0.0)
    # Rows from a public archive have a block but no transaction hash.
    has_hashes = not trades.select(pl.col("transaction_hash").null_count()).collect().item()
    key = ["transaction_hash" if has_hashes else "timestamp", "maker", "asset_id"]
    due = refunds.lazy().rename({"wallet": "maker"}).group_by(key).agg(due=pl.col("amount").cast(NUMBER).sum())
    fee = to_raw(pl.col("fee_shares") + pl.col("cash_fee_usd"))
    return (
        trades.with_columns(asset_id=pl.when(in_shares).then("token_id").otherwise(pl.lit(CASH)), fee=fee)
        .join(due, on=key, how="left", maintain_order="left")
        .with_columns(refund=(pl.col("due") - (fee.cum_sum().over(key) - fee)).clip(0, fee).fill_null(0))
    )


def net_fees(trades: pl.LazyFrame) -> pl.LazyFrame:
    """Take the refund off `fee_usd`, `fee_shares` and `cash_fee_usd`, in rows that come from `with_refunds`."""
    fee = to_raw(pl.col("fee_shares") + pl.col("cash_fee_usd"))
    kept = pl.when(pl.col("refund") > 0).then((fee - pl.col("refund")) / fee).otherwise(1.0)
    return trades.with_columns(from_raw(to_raw(pl.col(name) * kept)) for name in (*FEE_INPUTS, "cash_fee_usd"))
