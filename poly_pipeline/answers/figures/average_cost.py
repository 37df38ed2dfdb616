"""What a wallet's open shares cost, by average cost in row order and without fees, as Polymarket reckons it."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from poly_pipeline.answers.figures.moves import KINDS_THAT_CARRY_COST, WalletStep, steps_in
from poly_pipeline.model.schema import NUMBER, SECOND, TEXT, from_raw, to_raw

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


def open_lots(moves: pl.DataFrame, start: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each wallet's shares of each token, `lot`, with their cost: at the second `start`, and after all moves."""
    return _lots_after(moves.filter(start > SECOND)), _lots_after(moves)


def _lots_after(moves: pl.DataFrame) -> pl.DataFrame:
    """Return the lots that these moves leave."""
    linked = moves.filter(pl.col("kind").is_in(KINDS_THAT_CARRY_COST))["token_id"].unique()
    if linked.is_empty():
        return _lots_of_lone_tokens(moves)
    # A step that carries cost links its tokens, so their moves have to be booked one after another.
    is_linked = pl.col("token_id").is_in(linked.implode())
    lots: Lots = defaultdict(_Lot)
    for step in steps_in(moves.filter(is_linked)):
        _book_step(lots, step)
    rows = [(*key, lot.shares, lot.cost, lot.entry_price) for key, lot in lots.items()]
    return pl.concat([pl.DataFrame(rows, _LOT_COLUMNS, orient="row"), _lots_of_lone_tokens(moves.filter(~is_linked))])


def _lots_of_lone_tokens(moves: pl.DataFrame) -> pl.DataFrame:
    """Return what booking each move into its `_Lot` would, for all at once, since a wallet can have millions.

    Each sale keeps a share of the lot, and so of the cost of every purchase before it.
    """
    change, paid = to_raw(pl.col("shares")), -pl.col("cash_usd") - pl.col("fee_usd")
    lots = moves.group_by("wallet", "token_id").agg(change=change, paid=paid).with_row_index("place")
    steps = lots.select(pl.col("place").set_sorted(), "change", "paid").explode("change", "paid").lazy()
    change, held, net = pl.col("change"), pl.col("held"), pl.col("net")
    held_before, is_purchase = held.shift(fill_value=0).over("place"), change > 0
    kept = pl.when(change < 0, held_before > 0, pl.col("purchases_to_come") > 0).then(held / held_before).otherwise(1.0)
    totals = (
        steps.with_columns(
            net=change.cum_sum().over("place"), purchases_to_come=is_purchase.cum_sum(reverse=True).over("place")
        )
        # No more can be sold than is held, so the deepest shortfall so far is written off.
        .with_columns(held=net - net.cum_min().over("place").clip(None, 0))
        .with_columns(kept=kept)
        .with_columns(cost=pl.col("paid") * pl.col("kept").cum_prod(reverse=True).over("place"))
        .group_by("place")
        .agg(
            lot=from_raw(held.last()),
            entry_price=pl.col("cost").filter(is_purchase).sum() / from_raw(held.filter(is_purchase).last()),
        )
        .with_columns(cost=(pl.col("lot") * pl.col("entry_price")).fill_null(0))
    )
    return lots.select("place", "wallet", "token_id").join(totals.collect(), on="place").select(list(_LOT_COLUMNS))


def _book_step(lots: Lots, step: WalletStep) -> None:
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
