"""A wallet's steps in their order, each with the shares and the cash that it moved. Costs are reckoned from them."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.session import Session
from poly_pipeline.model.schema import SECOND
from poly_pipeline.model.tables.activity import ACTIVITY, VALUED_AT_THEIR_PRICE
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.matches import BUYS, CASH_FEE, FEE_INPUTS
from poly_pipeline.model.tables.trades import TRADES

_PLACE = ("timestamp", "token_id")
_OF_ACTIVITY = (*_PLACE, "transaction_hash", "log_index", "wallet", "kind", "shares", "cash_usd", "fee_usd")
_OF_TRADES = (*_PLACE, "maker", "maker_direction", "usd_amount", "token_amount", *FEE_INPUTS)
KINDS_THAT_CARRY_COST = ("conversion", "migration")


class Move(NamedTuple):
    """The change in a wallet's shares of one token, with the change in its cash and the fee that is part of those."""

    token: str | None
    shares: float
    cash: float
    fee: float


class WalletStep(NamedTuple):
    """One thing that a wallet did, such as a trade, a split or a conversion."""

    second: int
    transaction_hash: str
    wallet: str
    kind: str
    moves: list[Move]  # Where the step carries cost, the shares that went come first.

    @property
    def carries_cost(self) -> bool:
        """True if the shares that came take over the cost of those that went."""
        return self.kind in KINDS_THAT_CARRY_COST and self.moves[0].shares < 0 < self.moves[-1].shares


def share_moves(session: Session) -> pl.DataFrame:
    """Return every move of the plan's wallets in time order, from their first if opening positions count.

    A trade is net of its refund, and a transfer has the cash that it was worth. Only the ledger's moves have a
    `transaction_hash`.
    """
    plan, scan = session.plan, session.folder.scan
    if plan.flows is not BALANCE_CHANGES:
        return moves_of_trades(scan.rows(plan.slice(TRADES, plan.history), _OF_TRADES))
    moves = with_refunds(scan.rows(plan.slice(ACTIVITY, plan.history), _OF_ACTIVITY))
    prices = session.database.frame("SELECT DISTINCT token_id, since, price FROM _valued_transfers")
    priced = moves.with_columns(since=SECOND).join(prices, on=["token_id", "since"], how="left", maintain_order="left")
    worth = pl.when(pl.col("kind").is_in(VALUED_AT_THEIR_PRICE)).then(-pl.col("shares") * pl.col("price"))
    return priced.with_columns(cash_usd=pl.coalesce(worth, "cash_usd"))


def with_refunds(activity: pl.DataFrame) -> pl.DataFrame:
    """Return the activity with each refund added to its trade, which has the same transaction and log index."""
    fill, is_refund = ["transaction_hash", "log_index", "wallet", "token_id"], pl.col("kind") == "refund"
    amounts = [name for name in ("shares", "cash_usd", "fee_usd") if name in activity.columns]
    refunds = activity.filter(is_refund).select(*fill, *amounts, kind=pl.lit("trade"))
    joined = activity.filter(~is_refund).join(refunds, on=[*fill, "kind"], how="left", maintain_order="left")
    totals = ((pl.col(name) + pl.col(f"{name}_right").fill_null(0)).round(6) for name in amounts)
    return joined.with_columns(totals).select(activity.columns)


def steps_in(moves: pl.DataFrame) -> Iterator[WalletStep]:
    """Group the moves into steps, and yield those in order.

    A step that carries cost comes at its last move, since other steps can lie between its moves.
    """
    rows = moves.select(SECOND, "transaction_hash", "wallet", "kind", "token_id", "shares", "cash_usd", "fee_usd")
    for (second, transaction), in_transaction in groupby(rows.iter_rows(), itemgetter(0, 1)):
        handed_in: dict[tuple[str, str], list[Move]] = {}
        for (wallet, kind), together in groupby(in_transaction, itemgetter(2, 3)):
            found = [*handed_in.pop((wallet, kind), ()), *(Move(*row[4:]) for row in together)]
            if kind in KINDS_THAT_CARRY_COST and all(move.shares < 0 for move in found):
                handed_in[wallet, kind] = found
                continue
            if kind == "migration":
                groups = _pair_migrated_tokens(found)
            elif kind == "conversion":
                groups = _separate_conversions(found)
            else:
                groups = [found]
            for group in groups:
                yield WalletStep(second, transaction, wallet, kind, group)
        for (wallet, kind), found in handed_in.items():
            yield WalletStep(second, transaction, wallet, kind, found)


def _pair_migrated_tokens(moves: list[Move]) -> list[list[Move]]:
    """Return each move of an old token with that of the new token that replaced it, which has the same size."""
    went = [move for move in moves if move.shares <= 0]
    came = [move for move in moves if move.shares > 0]
    if len(went) != len(came):
        return [went + came]
    went.sort(key=lambda move: -move.shares)
    came.sort(key=lambda move: move.shares)
    return [list(pair) for pair in zip(went, came, strict=True)]


def _separate_conversions(moves: list[Move]) -> list[list[Move]]:
    """Return the moves of each conversion in a transaction. A new one begins where shares go after others came."""
    starts = [place for place in range(1, len(moves)) if moves[place].shares < 0 < moves[place - 1].shares]
    conversions = (moves[first:end] for first, end in pairwise([0, *starts, len(moves)]))
    # Within each, the shares that went come first, then any cash alone, and then the shares that came.
    return [sorted(each, key=lambda move: (move.shares >= 0, move.shares > 0)) for each in conversions]


def moves_of_trades(trades: pl.DataFrame) -> pl.DataFrame:
    """Return each trade as the change in its maker's shares and cash, after fees."""
    shares, cash = pl.col("token_amount"), pl.col("usd_amount")
    return trades.select(
        *_PLACE,
        wallet="maker",
        kind=pl.lit("trade"),
        shares=pl.when(BUYS).then(shares - pl.col("fee_shares").fill_null(0)).otherwise(-shares),
        cash_usd=pl.when(BUYS).then(-cash).otherwise(cash) - CASH_FEE,
        fee_usd=pl.col("fee_usd").fill_null(0),
    )
