"""What a wallet's open shares cost, by average cost in row order, as Polymarket reckons it."""

from collections import defaultdict
from itertools import groupby

import polars as pl

from poly_pipeline.events.fee_refunds import FEE_REFUNDS
from poly_pipeline.query import views
from poly_pipeline.query.choice import Choice
from poly_pipeline.query.reading import Reading, Where
from poly_pipeline.schema import NUMBER, SECOND, TEXT
from poly_pipeline.spans import Span
from poly_pipeline.tables import matches
from poly_pipeline.tables.activity import ACTIVITY
from poly_pipeline.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.tables.matches import BUYS
from poly_pipeline.tables.trades import TRADES

_CARRY_THEIR_COST = ("conversion", "migration")
_MOVES = ("timestamp", "transaction_hash", "wallet", "kind", "token_id", "shares", "cash_usd")
_TRANSFER_PRICES = """
SELECT place, coalesce(mark, 1 / coalesce(outcomes, 2)) AS price FROM moved
ASOF LEFT JOIN _marks ON _marks.token_id = moved.token_id AND _marks.date <= moved.timestamp::DATE
LEFT JOIN _tokens ON _tokens.token_id = moved.token_id
"""

Lots = dict[tuple[str, str], list[float]]  # by wallet and token: shares, and what they cost


def open_lots(reading: Reading, choice: Choice, tables: views.Views) -> tuple[pl.DataFrame, pl.DataFrame]:
    """At the window's start and at its end."""
    history = Span(0, choice.window.end)
    if views.flows_table(reading.coverage) is BALANCE_CHANGES:
        moves = _at_prices(reading.rows(ACTIVITY, history, choice.where(ACTIVITY), _MOVES, is_optional=True), tables)
    else:
        moves = _of_trades(reading, choice, history)
    lots: Lots = defaultdict(lambda: [0.0, 0.0])
    found = []
    for some in (moves.filter(choice.window.start > SECOND), moves.filter(choice.window.start <= SECOND)):
        rows = some.drop_nulls("token_id").select(_MOVES[1:]).iter_rows()
        for (_, wallet, kind), together in groupby(rows, key=lambda row: row[:3]):
            _book(lots, wallet, [row[3:] for row in together], carries_cost=kind in _CARRY_THEIR_COST)
        schema = {"wallet": TEXT, "token_id": TEXT, "lot": NUMBER, "cost": NUMBER}
        found.append(pl.DataFrame([(*key, *lot) for key, lot in lots.items()], schema, orient="row"))
    return found[0], found[1]


def _book(lots: Lots, wallet: str, moves: list[tuple[str, float, float]], *, carries_cost: bool) -> None:
    """A sale takes its share of the cost away, and no more shares than were seen."""
    carried, gained = 0.0, sum(shares for _, shares, _ in moves if shares > 0)
    for token, shares, cash in sorted(moves, key=lambda move: move[1] > 0) if carries_cost else moves:
        lot = lots[wallet, token]
        if shares > 0:
            lot[:] = lot[0] + shares, lot[1] + (carried * shares / gained if carries_cost else -cash)
        elif lot[0] > 0:
            kept = max(0.0, round(lot[0] + shares, 6)) / lot[0]
            carried += lot[1] * (1 - kept) - cash
            lot[:] = lot[0] * kept, lot[1] * kept


def _at_prices(moves: pl.DataFrame, tables: views.Views) -> pl.DataFrame:
    moves = moves.with_row_index("place")
    tables.register("moved", moves.filter(kind="transfer"))
    priced = moves.join(tables.sql(_TRANSFER_PRICES).pl(), on="place", how="left", maintain_order="left")
    return priced.with_columns(cash_usd=pl.coalesce(-pl.col("shares") * pl.col("price"), "cash_usd"))


def _of_trades(reading: Reading, choice: Choice, history: Span) -> pl.DataFrame:
    """With the rows of those who rested against the wallet, from which its true amounts follow."""
    wallets, columns = choice.wallets or [], [*matches.MATCH_INPUTS, *matches.FEE_INPUTS]
    where: Where = {key: values for key, values in choice.where(TRADES).items() if key != "maker"} | {
        ("maker", "taker"): wallets
    }
    trades = reading.rows(
        TRADES, history, where, columns, is_optional=True, among=reading.parts(TRADES, history, choice.where(TRADES))
    )
    refunds = reading.rows(FEE_REFUNDS, history, {"wallet": wallets}, matches.REFUND_INPUTS, is_optional=True)
    settled = matches.net_fees(matches.with_refunds(matches.true_amounts(trades), refunds, []))
    shares, cash = pl.col("token_amount"), pl.col("usd_amount")
    return (
        settled.filter(pl.col("maker").is_in(wallets))
        .select(
            *("timestamp", "transaction_hash", "token_id"),
            wallet="maker",
            kind=pl.lit("trade"),
            shares=pl.when(BUYS).then(shares - pl.col("fee_shares")).otherwise(-shares),
            cash_usd=pl.when(BUYS).then(-cash).otherwise(cash) - pl.col("cash_fee_usd"),
        )
        .collect()
    )
