"""What a wallet's open shares cost, by average cost in row order, as Polymarket reckons it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

import polars as pl

from poly_pipeline.query import views
from poly_pipeline.query.choice import Choice
from poly_pipeline.query.scene import Scene
from poly_pipeline.schema import NUMBER, SECOND, TEXT
from poly_pipeline.spans import Span
from poly_pipeline.tables.activity import ACTIVITY
from poly_pipeline.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.tables.matches import BUYS, CASH_FEE, FEE_INPUTS
from poly_pipeline.tables.trades import TRADES

CARRY_THEIR_COST = ("conversion", "migration")
_MOVES = ("timestamp", "transaction_hash", "wallet", "kind", "token_id", "shares", "cash_usd")


@dataclass
class _Lot:
    shares: float = 0
    cost: float = 0
    entry_price: float | None = None  # the average after the last purchase; a sale leaves it as it is


Lots = dict[tuple[str, str], _Lot]  # by wallet and token


def open_lots(scene: Scene, choice: Choice, tables: views.Views) -> tuple[pl.DataFrame, pl.DataFrame]:
    """At the window's start and at its end."""
    moves, found = share_moves(scene, choice, tables), []
    lots: Lots = defaultdict(_Lot)
    for some in (moves.filter(choice.window.start > SECOND), moves.filter(choice.window.start <= SECOND)):
        rows = some.drop_nulls("token_id").select(_MOVES[1:]).iter_rows()
        for (_, wallet, kind), together in groupby(rows, key=lambda row: row[:3]):
            _book(lots, wallet, [row[3:] for row in together], carries_cost=kind in CARRY_THEIR_COST)
        schema = {"wallet": TEXT, "token_id": TEXT, "lot": NUMBER, "cost": NUMBER, "entry_price": NUMBER}
        described = [(*key, lot.shares, lot.cost, lot.entry_price) for key, lot in lots.items()]
        found.append(pl.DataFrame(described, schema, orient="row"))
    return found[0], found[1]


def share_moves(scene: Scene, choice: Choice, tables: views.Views) -> pl.DataFrame:
    """Each step of the wallets, in order, with its cash. A transfer has the cash that it was worth."""
    reading, history = scene.reading, Span(0 if scene.has_opening else choice.window.start, choice.window.end)
    if scene.flows is not BALANCE_CHANGES:
        return _of_trades(reading.rows(TRADES, history, choice.where(TRADES), _OF_TRADES, is_optional=True))
    moves = reading.rows(ACTIVITY, history, choice.where(ACTIVITY), _MOVES, is_optional=True)
    prices = tables.sql("SELECT DISTINCT token_id, since, price FROM _valued_transfers").pl()
    priced = moves.with_columns(since=SECOND).join(prices, on=["token_id", "since"], how="left", maintain_order="left")
    worth = pl.when(kind="transfer").then(-pl.col("shares") * pl.col("price"))
    return priced.with_columns(cash_usd=pl.coalesce(worth, "cash_usd")).select(_MOVES)


def _book(lots: Lots, wallet: str, moves: list[tuple[str, float, float]], *, carries_cost: bool) -> None:
    """A sale takes its share of the cost away, and no more shares than were seen."""
    carried, gained = 0.0, sum(shares for _, shares, _ in moves if shares > 0)
    for token, shares, cash in sorted(moves, key=lambda move: move[1] > 0) if carries_cost else moves:
        lot = lots[wallet, token]
        if shares > 0:
            lot.shares += shares
            lot.cost += carried * shares / gained if carries_cost else -cash
            lot.entry_price = lot.cost / lot.shares
        elif lot.shares > 0:
            kept = max(0.0, round(lot.shares + shares, 6)) / lot.shares
            carried += lot.cost * (1 - kept) - cash
            lot.shares, lot.cost = lot.shares * kept, lot.cost * kept


_OF_TRADES = (
    "timestamp",
    "transaction_hash",
    "maker",
    "maker_direction",
    "token_id",
    "usd_amount",
    "token_amount",
    *FEE_INPUTS,
)


def _of_trades(trades: pl.DataFrame) -> pl.DataFrame:
    shares, cash = pl.col("token_amount"), pl.col("usd_amount")
    return trades.select(
        *("timestamp", "transaction_hash", "token_id"),
        wallet="maker",
        kind=pl.lit("trade"),
        shares=pl.when(BUYS).then(shares - pl.col("fee_shares").fill_null(0)).otherwise(-shares),
        cash_usd=pl.when(BUYS).then(-cash).otherwise(cash) - CASH_FEE,
    )
