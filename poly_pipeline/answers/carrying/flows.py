"""Wallets' daily changes in shares and cash, from either table of flows, in the one form that the books take."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from poly_pipeline.answers.carrying.codes import Array, Codes
from poly_pipeline.answers.carrying.marks import Marks
from poly_pipeline.answers.planning.caveats import days_without_refunds
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.sql.database import Database
from poly_pipeline.base.spans import Span
from poly_pipeline.model.schema import UNIT, Table, to_raw
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS

NO_TOKEN = -1
# What a row of `wallet_flows` comes to, in millionths.
SHARES_OF_FILLS = to_raw(pl.col("bought_shares")) - to_raw(pl.col("sold_shares")) - to_raw(pl.col("fee_shares"))
CASH_OF_FILLS = to_raw(pl.col("sold_usd")) - to_raw(pl.col("bought_usd")) - to_raw(pl.col("cash_fee_usd"))
VOLUME = to_raw(pl.col("bought_usd")) + to_raw(pl.col("sold_usd"))
_MAKER_VOLUME = to_raw(pl.col("maker_usd")).fill_null(np.nan)  # The files of an earlier release lack it.


class Flows(NamedTuple):
    """Changes in time order. Wallets and tokens are numbers, and amounts are in millionths."""

    since: Array
    wallets: Array
    tokens: Array  # NO_TOKEN stands for cash that belongs to no known market.
    shares: Array
    cash: Array
    transferred: Array
    volume: Array
    fees: Array
    maker_volume: Array  # It is NaN where that is not known.
    doubts: Array
    is_fill: Array  # The row sums up fills on an exchange.

    def within(self, span: Span) -> "Flows":
        """Return the rows that belong to this time."""
        first, end = self.since.searchsorted(span)
        return Flows(*(column[first:end] for column in self))


def flows_slice(plan: Plan, table: Table, span: Span) -> Slice:
    """Return the slice of a table of flows for this time, with no row that sums across the window's start."""
    return replace(plan.slice(table, span), split_at=plan.cuts)


def read_flows(plan: Plan, span: Span, wallets: Codes, tokens: Codes, labels: Codes) -> pl.DataFrame:
    """Return the plan's flows of this time, as `flow_columns` gives them. A key may have several rows."""
    return plan.folder.scan.amounts(flows_slice(plan, plan.flows, span), flow_columns(plan, wallets, tokens, labels))


def flow_columns(plan: Plan, wallets: Codes, tokens: Codes, labels: Codes) -> list[pl.Expr]:
    """Return the columns that `as_flows` takes, as expressions on the plan's table of flows.

    One of them names each token's market or condition, and `labels` numbers those.
    """
    columns = {
        "wallet": pl.col("wallet").cast(wallets.dtype),
        "token_id": pl.col("token_id").cast(tokens.dtype),
        "volume": VOLUME,
        "fees": _raw("fee_usd"),
    }
    doubts = pl.col("unknown_fee_fills")
    if plan.flows is WALLET_FLOWS:
        if unrefunded := days_without_refunds(plan.folder.coverage):
            doubts += pl.col("date").dt.epoch("s").is_in(unrefunded) & (pl.col("fee_usd") > 0)
        columns |= {
            "market_id": pl.col("market_id").cast(labels.dtype),
            "shares": SHARES_OF_FILLS,
            "cash": CASH_OF_FILLS,
            "maker_volume": _MAKER_VOLUME,
        }
    else:
        columns |= {
            "condition_id": pl.col("condition_id").cast(labels.dtype),
            "shares": _raw("shares"),
            "cash": _raw("cash_usd"),
            "has_transfers": pl.col("transfers") > 0,
        }
    columns["doubts"] = doubts.cast(pl.Int32)
    return [column.alias(name) for name, column in columns.items()]


def as_flows(plan: Plan, span: Span, rows: pl.DataFrame, database: Database, marks: Marks, wallets: Codes) -> Flows:
    """Return the rows of this time as `Flows`, and empty the frame on the way, since it is large.

    The database values the transfers among them.
    """
    if plan.flows is WALLET_FLOWS:
        absent = {"transferred": 0.0, "is_fill": True}
    else:
        absent = {"transferred": 0.0, "is_fill": False, "maker_volume": 0.0 if WALLET_FLOWS in plan.tables else np.nan}
        pieces = [_with_a_token_each(rows, marks), _makers_volume(plan, span, wallets)]
        if rows["has_transfers"].any():
            pieces.append(_transfers(database, marks, wallets))
        rows = pl.concat(pieces, how="diagonal").sort("since", maintain_order=True)
    count = rows.height
    arrays: dict[str, Array] = {name: np.broadcast_to(value, count) for name, value in absent.items()}
    for name, column in (("wallets", "wallet"), ("tokens", "token_id")):
        arrays[name] = rows.drop_in_place(column).to_physical().cast(pl.Int32).fill_null(NO_TOKEN).to_numpy()
    for name in set(Flows._fields) & set(rows.columns):
        arrays[name] = rows.drop_in_place(name).fill_null(strategy="zero").to_numpy()
    return Flows(**arrays)


def _raw(name: str) -> pl.Expr:
    return to_raw(pl.col(name))


def _with_a_token_each(rows: pl.DataFrame, marks: Marks) -> pl.DataFrame:
    """Return the ledger's rows, with cash that went with no shares put down to one of its condition's tokens.

    A step in a module that is not understood is also counted as a doubt.
    """
    token = pl.col("token_id")
    is_unclear = pl.col("has_transfers") & token.is_in(marks.tokens_of_unknown_modules())
    if rows["token_id"].has_nulls():
        stand_ins = marks.first_token_of_each_condition()
        condition = pl.when(token.is_null()).then("condition_id").cast(pl.String)
        stand_in = condition.replace_strict(*stand_ins.get_columns(), default=None, return_dtype=pl.String)
        token = token.fill_null(stand_in.cast(marks.tokens.dtype))
    return rows.with_columns(token, pl.col("doubts") + is_unclear.fill_null(False))


def _makers_volume(plan: Plan, span: Span, wallets: Codes) -> pl.DataFrame:
    """Return the volume of resting orders. The ledger does not tell them apart, so it comes from the fills' flows."""
    if WALLET_FLOWS not in plan.tables:
        return pl.DataFrame()
    wanted = flows_slice(plan, WALLET_FLOWS, span & plan.window)
    rows = plan.folder.scan.amounts(wanted, [pl.col("wallet").cast(wallets.dtype), _MAKER_VOLUME.alias("maker_volume")])
    return rows.group_by("since", "wallet").sum().with_columns(is_fill=True)


def _transfers(database: Database, marks: Marks, wallets: Codes) -> pl.DataFrame:
    valued = database.frame("SELECT since, wallet, token_id, shares * price AS usd FROM _valued_transfers")
    return valued.drop_nulls("token_id").select(
        "since",
        pl.col("wallet").cast(wallets.dtype),
        pl.col("token_id").cast(marks.tokens.dtype),
        transferred=pl.col("usd") * UNIT,
    )
