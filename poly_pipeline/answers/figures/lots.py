"""Each disposal of shares with its cost and its proceeds, first in first out. Amounts are whole millionths.

A resolution disposes of every lot at its payout, whether or not the shares are redeemed. They stay in the books at that
value, so a later step with them shows only if it gets more or less than that.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures.moves import WalletStep, share_moves, steps_in
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import LEDGER
from poly_pipeline.answers.planning.completeness import missing_history
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.question import Question, as_list
from poly_pipeline.answers.session import Session
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import END_OF_TIME
from poly_pipeline.model.schema import INTEGER, TEXT, UNIT, as_time, from_raw

RESOLUTION = "resolution"
_AMOUNTS = ("shares", "cost_usd", "proceeds_usd")
_DISPOSAL = {
    **dict.fromkeys(("wallet", "kind", "transaction_hash", "token_id"), TEXT),
    **dict.fromkeys(("disposed", "acquired", *_AMOUNTS), INTEGER),
}
_RESOLUTIONS = "SELECT since, token_id, mark FROM _marks WHERE mark_source = 'payout' AND since < _end() ORDER BY ALL"


class _Lot(NamedTuple):
    acquired: int | None  # It is None for shares whose origin is not known.
    shares: int
    cost: int
    is_settled: bool = False  # A resolution has disposed of it, and its cost is now its payout.


class _Resolution(NamedTuple):
    second: int
    token: str
    payout: float


class _Amounts(NamedTuple):
    token: str | None
    shares: int
    cash: int


Row = tuple[object, ...]  # It has the columns of _DISPOSAL.


def _require_a_wallet(folder: Folder, question: Question) -> None:
    wallets = folder.focus.wallets if question.wallet is None else as_list(question.wallet)
    if not wallets:
        raise PipelineError("Lots are of a wallet: name one.")


@answer(Needs(valuation="pnl", basis=LEDGER, precondition=_require_a_wallet))
def disposals(session: Session) -> pl.DataFrame:
    """Return one row for each lot that a step or a resolution of the period disposed of."""
    plan, database = session.plan, session.database
    # A lot of the period can have its cost from a market that had ended before the period.
    if lack := missing_history(session.folder, plan.flows, plan.history, plan.markets):
        raise lack.refusal("what the wallet owned before")
    book = _Book(_Resolution(*row) for row in database.relation(_RESOLUTIONS).fetchall())
    rows = list(book.disposals(steps_in(share_moves(session))))
    labels = database.frame("SELECT token_id, market_id, outcome FROM _tokens")
    found = pl.DataFrame(rows, _DISPOSAL, orient="row").filter(pl.col("disposed") >= plan.window.start)
    return session.folder.join_markets(found.join(labels, on="token_id", how="left", maintain_order="left")).select(
        *("wallet", "question", "outcome", "kind", as_time(pl.col("acquired")), as_time(pl.col("disposed"))),
        *(from_raw(pl.col(name)) for name in _AMOUNTS),
        from_raw(pl.col("proceeds_usd") - pl.col("cost_usd")).alias("gain_usd"),
        *("market_id", "token_id", "transaction_hash"),
    )


class _Book:
    """The open lots of some wallets, by token and then by wallet, the oldest lot first."""

    def __init__(self, resolutions: Iterable[_Resolution]) -> None:
        self._lots = defaultdict[str | None, defaultdict[str, deque[_Lot]]](lambda: defaultdict(deque))
        self._coming = deque(resolutions)
        self._payouts: dict[str | None, float] = {}

    def disposals(self, steps: Iterable[WalletStep]) -> Iterator[Row]:
        """Book the steps and the resolutions in time order, and yield what they dispose of."""
        for step in steps:
            yield from self._resolve_until(step.second)
            moves = [_Amounts(each.token, round(each.shares * UNIT), round(each.cash * UNIT)) for each in step.moves]
            disposed = self._carry_cost(step, moves) if step.carries_cost else self._trade(step, moves)
            for token, lot, proceeds in disposed:
                # A redemption is rounded down, by a millionth at most.
                if not lot.is_settled or abs(proceeds - lot.cost) > 1:
                    yield step.wallet, step.kind, step.transaction_hash, token, step.second, *lot[:3], proceeds
            for token in dict.fromkeys(move.token for move in moves if move.token in self._payouts):
                yield from self._settle(step.wallet, token, step.second)
        yield from self._resolve_until(END_OF_TIME)

    def _resolve_until(self, second: int) -> Iterator[Row]:
        """Apply each resolution up to this second, and yield the lots that it disposes of."""
        while self._coming and self._coming[0].second <= second:
            resolution = self._coming.popleft()
            self._payouts[resolution.token] = resolution.payout
            for wallet in sorted(self._lots[resolution.token]):
                yield from self._settle(wallet, resolution.token, resolution.second)

    def _settle(self, wallet: str, token: str | None, second: int) -> Iterator[Row]:
        """Dispose of the wallet's lots of a resolved token, and keep the shares as one lot that cost its payout."""
        lots, shares, worth = self._lots[token][wallet], 0, 0
        for lot in lots:
            shares += lot.shares
            proceeds = lot.cost if lot.is_settled else round(shares * self._payouts[token]) - worth
            worth += proceeds
            if not lot.is_settled:
                yield wallet, RESOLUTION, None, token, second, *lot[:3], proceeds
        self._lots[token][wallet] = deque([_Lot(second, shares, worth, is_settled=True)] if shares else [])

    def _trade(self, step: WalletStep, moves: list[_Amounts]) -> Iterator[tuple[str | None, _Lot, int]]:
        """Add a lot for each purchase, and yield the token, the lot and the proceeds of each disposal."""
        for token, shares, cash in moves:
            if shares > 0:
                self._lots[token][step.wallet].append(_Lot(step.second, shares, -cash))
            elif shares < 0:
                used = list(self._take_oldest(step.wallet, token, -shares))
                for lot, proceeds in zip(used, _split_amount(cash, [lot.shares for lot in used]), strict=True):
                    yield token, lot, proceeds
            elif cash:  # Cash moved with no shares, as it does into a pool or out of it.
                yield token, _Lot(None, 0, max(0, -cash)), max(0, cash)

    def _carry_cost(self, step: WalletStep, moves: list[_Amounts]) -> Iterator[tuple[str | None, _Lot, int]]:
        """Pass the cost of the shares that went on to those that came, and yield any gain as a lot with no shares.

        Cash that comes with the step pays back cost first, and only the rest is a gain.
        """
        used = [
            lot for token, shares, _ in moves if shares < 0 for lot in self._take_oldest(step.wallet, token, -shares)
        ]
        came, cash = [move for move in moves if move.shares > 0], sum(move.cash for move in moves)
        is_one_for_one = [move.shares for move in came] == [sum(lot.shares for lot in used)]
        if step.kind == "migration" and not cash and is_one_for_one:
            lots = self._lots[came[0].token]
            lots[step.wallet] = deque(sorted([*lots[step.wallet], *used], key=lambda lot: lot.acquired or 0))
            return
        cost = sum(lot.cost for lot in used) - cash
        for move, share in zip(came, _split_amount(max(0, cost), [each.shares for each in came]), strict=True):
            self._lots[move.token][step.wallet].append(_Lot(step.second, move.shares, share))
        if cost < 0:
            yield moves[0].token, _Lot(used[0].acquired, 0, 0), -cost

    def _take_oldest(self, wallet: str, token: str | None, shares: int) -> Iterator[_Lot]:
        """Take so many shares out, and yield the lots that they were in."""
        lots = self._lots[token][wallet]
        while shares:
            lot = lots.popleft() if lots else _Lot(None, shares, 0)
            if lot.shares > shares:
                cost = lot.cost * shares // lot.shares
                lots.appendleft(lot._replace(shares=lot.shares - shares, cost=lot.cost - cost))
                lot = lot._replace(shares=shares, cost=cost)
            shares -= lot.shares
            yield lot


def _split_amount(amount: int, weights: Sequence[int]) -> list[int]:
    """Return the amount split in proportion to the weights, in whole parts that add up to it."""
    total = sum(weights)
    return [after - before for before, after in pairwise(amount * each // total for each in accumulate([0, *weights]))]
