"""Each disposal of shares with its cost and its proceeds, first in first out. Amounts are whole millionths."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers import pnl
from poly_pipeline.answers.market_data import with_market
from poly_pipeline.answers.moves import Step, share_moves, steps_in
from poly_pipeline.errors import PipelineError
from poly_pipeline.query.choice import Question, subjects
from poly_pipeline.query.reading import Reading
from poly_pipeline.schema import INTEGER, TEXT, UNIT, as_time, from_raw

_AMOUNTS = ("shares", "cost_usd", "proceeds_usd")
_DISPOSAL = {
    **dict.fromkeys(("wallet", "kind", "transaction_hash", "token_id"), TEXT),
    **dict.fromkeys(("disposed", "acquired", *_AMOUNTS), INTEGER),
}


class _Lot(NamedTuple):
    acquired: int | None  # None for shares that nothing is known to have brought
    shares: int
    cost: int


def disposals(reading: Reading, question: Question) -> pl.DataFrame:
    """One row for each lot that a step of the period used."""
    if not subjects(reading, question).wallets:
        raise PipelineError("Lots are of a wallet: name one.")
    # A lot of the period can have its cost from a market that had ended before it.
    pnl.period_of(reading, replace(question, start=None, basis=pnl.LEDGER))
    period, book = pnl.period_of(reading, replace(question, basis=pnl.LEDGER)), _Book()
    with pnl.connected(period) as (tables, _):
        rows = [row for step in steps_in(share_moves(period.scene, period.choice, tables)) for row in book.take(step)]
        labels = tables.sql("SELECT token_id, market_id, outcome FROM _tokens").pl()
    found = pl.DataFrame(rows, _DISPOSAL, orient="row").filter(pl.col("disposed") >= period.choice.window.start)
    return with_market(reading, found.join(labels, on="token_id", how="left", maintain_order="left")).select(
        *("wallet", "question", "outcome", "kind", as_time(pl.col("acquired")), as_time(pl.col("disposed"))),
        *(from_raw(pl.col(name)) for name in _AMOUNTS),
        from_raw(pl.col("proceeds_usd") - pl.col("cost_usd")).alias("gain_usd"),
        *("market_id", "token_id", "transaction_hash"),
    )


class _Book:
    def __init__(self) -> None:
        self._lots = defaultdict[tuple[str, str | None], deque[_Lot]](deque)

    def take(self, step: Step) -> Iterator[tuple[object, ...]]:
        """Books the step, and gives its disposals."""
        moves = [(token, round(shares * UNIT), round(cash * UNIT)) for token, shares, cash in step.moves]
        for token, lot, proceeds in (self._carry if step.carries_cost else self._trade)(step, moves):
            yield step.wallet, step.kind, step.transaction_hash, token, step.second, *lot, proceeds

    def _trade(self, step: Step, moves: list[tuple[str | None, int, int]]) -> Iterator[tuple[str | None, _Lot, int]]:
        for token, shares, cash in moves:
            if shares > 0:
                self._lots[step.wallet, token].append(_Lot(step.second, shares, -cash))
            elif shares < 0:
                used = list(self._oldest(step.wallet, token, -shares))
                yield from zip([token] * len(used), used, _shared_out(cash, [lot.shares for lot in used]), strict=True)
            elif cash:  # with no shares, as into a pool or out of it
                yield token, _Lot(None, 0, max(0, -cash)), max(0, cash)

    def _carry(self, step: Step, moves: list[tuple[str | None, int, int]]) -> Iterator[tuple[str | None, _Lot, int]]:
        """Cash that comes with it pays back cost first, and only the rest is a gain."""
        used = [lot for token, shares, _ in moves if shares < 0 for lot in self._oldest(step.wallet, token, -shares)]
        came, cash = [(token, shares) for token, shares, _ in moves if shares > 0], sum(move[2] for move in moves)
        if (
            step.kind == "migration"
            and not cash
            and [shares for _, shares in came] == [sum(lot.shares for lot in used)]
        ):
            lots = self._lots[step.wallet, came[0][0]]
            self._lots[step.wallet, came[0][0]] = deque(sorted([*lots, *used], key=lambda lot: lot.acquired or 0))
            return
        cost = sum(lot.cost for lot in used) - cash
        for (token, shares), share in zip(came, _shared_out(max(0, cost), [each for _, each in came]), strict=True):
            self._lots[step.wallet, token].append(_Lot(step.second, shares, share))
        if cost < 0:
            yield moves[0][0], _Lot(used[0].acquired, 0, 0), -cost

    def _oldest(self, wallet: str, token: str | None, shares: int) -> Iterator[_Lot]:
        """Takes so many shares out."""
        lots = self._lots[wallet, token]
        while shares:
            lot = lots.popleft() if lots else _Lot(None, shares, 0)
            if lot.shares > shares:
                cost = lot.cost * shares // lot.shares
                lots.appendleft(_Lot(lot.acquired, lot.shares - shares, lot.cost - cost))
                lot = _Lot(lot.acquired, shares, cost)
            shares -= lot.shares
            yield lot


def _shared_out(amount: int, weights: Sequence[int]) -> list[int]:
    """In whole parts that add up to it."""
    total = sum(weights)
    return [after - before for before, after in pairwise(amount * each // total for each in accumulate([0, *weights]))]
