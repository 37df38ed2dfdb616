"""What a wallet's open shares cost, by average cost in row order and without fees, as Polymarket reckons it."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from poly_pipeline.answers.figures.moves import KINDS_THAT_CARRY_COST, Step, share_moves, steps_in
from poly_pipeline.answers.session import Session
from poly_pipeline.model.schema import NUMBER, SECOND, TEXT

_LOT_COLUMNS = {"wallet": TEXT, "token_id": TEXT, "lot": NUMBER, "cost": NUMBER, "entry_price": NUMBER}


@dataclass(slots=True)
class _Lot:
    shares: float = 0
    cost: float = 0
    entry_price: float | None = None  # The average price after the last purchase. A sale leaves it as it is.

    def book(self, shares: float, paid: float) -> None:
        """Add shares at this cost. A sale takes its part of the cost away, and no more shares than are held."""
        if shares > 0:
            self.shares += shares
            self.cost += paid
            self.entry_price = self.cost / self.shares
        elif self.shares > 0:
            kept = max(0.0, round(self.shares + shares, 6)) / self.shares
            self.shares *= kept
            self.cost *= kept


Lots = dict[tuple[str, str | None], _Lot]  # The keys are a wallet and a token.


def open_lots(session: Session) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each wallet's shares of each token, `lot`, with their cost: at the window's start, and at its end."""
    moves = share_moves(session).drop_nulls("token_id")
    is_earlier = session.plan.window.start > SECOND
    lots: Lots = defaultdict(_Lot)
    at_start = _book_all(lots, moves.filter(is_earlier))
    at_end = _book_all(lots, moves.filter(~is_earlier))
    return at_start, at_end


def _book_all(lots: Lots, moves: pl.DataFrame) -> pl.DataFrame:
    """Book the moves into the lots, and return the lots as they then are."""
    if moves["kind"].is_in(KINDS_THAT_CARRY_COST).any():
        for step in steps_in(moves):
            _book_step(lots, step)
    else:
        # Each move stands alone, and grouping them into steps would take most of the time.
        cost = -pl.col("cash_usd") - pl.col("fee_usd")
        for wallet, token, shares, paid in moves.select("wallet", "token_id", "shares", cost).iter_rows():
            lots[wallet, token].book(shares, paid)
    rows = [(*key, lot.shares, lot.cost, lot.entry_price) for key, lot in lots.items()]
    return pl.DataFrame(rows, _LOT_COLUMNS, orient="row")


def _book_step(lots: Lots, step: Step) -> None:
    """Book a step's moves. Where it carries cost, new shares get the cost of those that went, less any cash."""
    carried = 0.0
    gained = sum(move.shares for move in step.moves if move.shares > 0)
    for token, shares, cash, fee in step.moves:
        lot = lots[step.wallet, token]
        if not step.carries_cost:
            lot.book(shares, -cash - fee)
        elif shares > 0:
            lot.book(shares, carried * shares / gained)
        elif lot.shares > 0:
            cost_before = lot.cost
            lot.book(shares, 0)
            carried += cost_before - lot.cost - cash
