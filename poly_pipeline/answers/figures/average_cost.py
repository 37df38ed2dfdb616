"""What a wallet's open shares cost, by average cost in row order and without fees, as Polymarket reckons it."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from poly_pipeline.answers.figures.moves import Step, share_moves, steps_in
from poly_pipeline.answers.planning.subjects import Choice
from poly_pipeline.answers.sql import database as views
from poly_pipeline.answers.sql.macros import Scene
from poly_pipeline.model.schema import NUMBER, SECOND, TEXT


@dataclass
class _Lot:
    shares: float = 0
    cost: float = 0
    entry_price: float | None = None  # the average after the last purchase; a sale leaves it as it is


Lots = dict[tuple[str, str | None], _Lot]  # by wallet and token


def open_lots(scene: Scene, choice: Choice, tables: views.Views) -> tuple[pl.DataFrame, pl.DataFrame]:
    """At the window's start and at its end."""
    moves, found = share_moves(scene, choice, tables).drop_nulls("token_id"), []
    lots: Lots = defaultdict(_Lot)
    for some in (moves.filter(choice.window.start > SECOND), moves.filter(choice.window.start <= SECOND)):
        for step in steps_in(some):
            _book(lots, step)
        schema = {"wallet": TEXT, "token_id": TEXT, "lot": NUMBER, "cost": NUMBER, "entry_price": NUMBER}
        described = [(*key, lot.shares, lot.cost, lot.entry_price) for key, lot in lots.items()]
        found.append(pl.DataFrame(described, schema, orient="row"))
    return found[0], found[1]


def _book(lots: Lots, step: Step) -> None:
    """A sale takes its share of the cost away, and no more shares than were seen."""
    carried, gained = 0.0, sum(move.shares for move in step.moves if move.shares > 0)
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
