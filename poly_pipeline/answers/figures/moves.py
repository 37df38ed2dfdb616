"""A wallet's steps in their order, each with the shares and the cash that it moved. Costs are reckoned from them."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.planning.subjects import Choice
from poly_pipeline.answers.sql import database as views
from poly_pipeline.answers.sql.macros import Scene
from poly_pipeline.base.spans import Span
from poly_pipeline.model.schema import SECOND
from poly_pipeline.model.tables.activity import ACTIVITY, VALUED_AT_THEIR_PRICE
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.matches import BUYS, CASH_FEE, FEE_INPUTS
from poly_pipeline.model.tables.trades import TRADES

_PLACE = ("timestamp", "transaction_hash", "token_id")
_OF_ACTIVITY = (*_PLACE, "log_index", "wallet", "kind", "shares", "cash_usd", "fee_usd")
_OF_TRADES = (*_PLACE, "maker", "maker_direction", "usd_amount", "token_amount", *FEE_INPUTS)
_CARRYING = ("conversion", "migration")


class Move(NamedTuple):
    """The change in a wallet's shares of one token, with the change in its cash and the fee that is part of those."""

    token: str | None
    shares: float
    cash: float
    fee: float


class Step(NamedTuple):
    second: int
    transaction_hash: str
    wallet: str
    kind: str
    moves: list[Move]  # where it carries cost, the shares that went come first

    @property
    def carries_cost(self) -> bool:
        """Whether the shares that came take over the cost of those that went."""
        return self.kind in _CARRYING and self.moves[0].shares < 0 < self.moves[-1].shares


def share_moves(scene: Scene, choice: Choice, tables: views.Views) -> pl.DataFrame:
    """A trade is net of its refund, and a transfer has the cash that it was worth."""
    reading, history = scene.reading, Span(0 if scene.has_opening else choice.window.start, choice.window.end)
    if scene.flows is not BALANCE_CHANGES:
        return of_trades(reading.rows(TRADES, history, choice.where(TRADES), _OF_TRADES, is_optional=True))
    moves = with_refunds(reading.rows(ACTIVITY, history, choice.where(ACTIVITY), _OF_ACTIVITY, is_optional=True))
    prices = tables.sql("SELECT DISTINCT token_id, since, price FROM _valued_transfers").pl()
    priced = moves.with_columns(since=SECOND).join(prices, on=["token_id", "since"], how="left", maintain_order="left")
    worth = pl.when(pl.col("kind").is_in(VALUED_AT_THEIR_PRICE)).then(-pl.col("shares") * pl.col("price"))
    return priced.with_columns(cash_usd=pl.coalesce(worth, "cash_usd"))


def with_refunds(activity: pl.DataFrame) -> pl.DataFrame:
    """Adds each refund to its trade, whose place it has."""
    fill, is_refund = ["transaction_hash", "log_index", "wallet", "token_id"], pl.col("kind") == "refund"
    amounts = [name for name in ("shares", "cash_usd", "fee_usd") if name in activity.columns]
    refunds = activity.filter(is_refund).select(*fill, *amounts, kind=pl.lit("trade"))
    joined = activity.filter(~is_refund).join(refunds, on=[*fill, "kind"], how="left", maintain_order="left")
    totals = ((pl.col(name) + pl.col(f"{name}_right").fill_null(0)).round(6) for name in amounts)
    return joined.with_columns(totals).select(activity.columns)


def steps_in(moves: pl.DataFrame) -> Iterator[Step]:
    """Yield the steps in order. One that carries cost comes at its last move, as others can lie within it."""
    rows = moves.select(SECOND, "transaction_hash", "wallet", "kind", "token_id", "shares", "cash_usd", "fee_usd")
    for (second, transaction), in_transaction in groupby(rows.iter_rows(), itemgetter(0, 1)):
        handed_in: dict[tuple[str, str], list[Move]] = {}
        for (wallet, kind), together in groupby(in_transaction, itemgetter(2, 3)):
            found = [*handed_in.pop((wallet, kind), ()), *(Move(*row[4:]) for row in together)]
            if kind in _CARRYING and all(move.shares < 0 for move in found):
                handed_in[wallet, kind] = found
                continue
            for some in _that_belong_together(kind, found) if kind in _CARRYING else [found]:
                yield Step(second, transaction, wallet, kind, some)
        for (wallet, kind), found in handed_in.items():
            yield Step(second, transaction, wallet, kind, found)


def _that_belong_together(kind: str, moves: list[Move]) -> Iterator[list[Move]]:
    """A migration swaps each token for its twin. A transaction's conversions follow each other."""
    if kind == "migration":
        went, came = ([move for move in moves if (move.shares > 0) == has_come] for has_come in (False, True))
        by_size = (sorted(each, key=lambda move: abs(move.shares)) for each in (went, came))
        yield from map(list, zip(*by_size, strict=True)) if len(went) == len(came) else [went + came]
        return
    starts = [place for place in range(1, len(moves)) if moves[place].shares < 0 < moves[place - 1].shares]
    for first, end in zip([0, *starts], [*starts, len(moves)], strict=True):
        yield sorted(moves[first:end], key=lambda move: (move.shares >= 0, move.shares > 0))


def of_trades(trades: pl.DataFrame) -> pl.DataFrame:
    shares, cash = pl.col("token_amount"), pl.col("usd_amount")
    return trades.select(
        *_PLACE,
        wallet="maker",
        kind=pl.lit("trade"),
        shares=pl.when(BUYS).then(shares - pl.col("fee_shares").fill_null(0)).otherwise(-shares),
        cash_usd=pl.when(BUYS).then(-cash).otherwise(cash) - CASH_FEE,
        fee_usd=pl.col("fee_usd").fill_null(0),
    )
