"""What a wallet's open shares cost, by average cost in row order and without fees, as Polymarket reckons it."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from poly_pipeline.answers.figures.moves import Step, share_moves, steps_in
from poly_pipeline.answers.session import Session
from poly_pipeline.model.schema import NUMBER, SECOND, TEXT

_LOT_COLUMNS = {"wallet": TEXT, "token_id": TEXT, "lot": NUMBER, "cost": NUMBER, "entry_price": NUMBER}


@dataclass
class _Lot:
    shares: float = 0
    cost: float = 0
    entry_price: float | None = None  # The average price after the last purchase. A sale leaves it as it is.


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
    for step in steps_in(moves):
        _book(lots, step)
    rows = [(*key, lot.shares, lot.cost, lot.entry_price) for key, lot in lots.items()]
    return pl.DataFrame(rows, _LOT_COLUMNS, orient="row")


def _book(lots: Lots, step: Step) -> None:
    """Add a step's purchases to the lots. A sale takes its part of the cost away, and no more shares than were seen."""
    carried = 0.0
    gained = sum(move.shares for move in step.moves if move.shares > 0)
    for token, shares, cash, fee in step.moves:
        lot = lots[step.wallet, token]
        if shares > 0:
            lot.shares += shares
            lot.cost += carried * shares / gained if step.carries_cost else -cash - fee
            lot.entry_price = lot.cost / lot.shares
        elif lot.shares > 0:
            kept = max(0.0, round(lot.shares + shares, 6)) / lot.shares
            carried += lot.cost * (1 - kept) - cash
            lot.shares, lot.cost = lot.shares * kept, lot.cost * kept
