"""A wallet's report together with how it got there: its P&L over time, its statement, its steps and its payments."""

from dataclasses import dataclass, replace

import polars as pl

from poly_pipeline.answers.asking import Refusal, answer, or_refusal
from poly_pipeline.answers.figures import holdings, market_data, payments, pnl, statement
from poly_pipeline.answers.figures.leaderboard import Rank, rank_of_wallet
from poly_pipeline.answers.figures.moves import moves_of_trades, with_refunds
from poly_pipeline.answers.figures.pnl_notes import margin_of
from poly_pipeline.answers.figures.statement import Line
from poly_pipeline.answers.planning.basis import LEDGER
from poly_pipeline.answers.reports.wallet import WalletReport, wallet_report, with_signed_terms
from poly_pipeline.answers.session import Session
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.model.tables.matches import BUYS, FEE_INPUTS


@dataclass(frozen=True)
class Account:
    """A wallet's statement for the whole period, and its worth over time."""

    closing_usd: float
    time_weighted_return: float | None
    lines: list[Line]
    worth: pl.DataFrame  # As `statement.worth_by_day` gives it.
    days: pl.DataFrame  # The statement by day.


@dataclass(frozen=True)
class WalletHistory:
    """All that a wallet's page shows. The payments are None where the account already says why there are none."""

    report: WalletReport
    rank: Rank | None  # It is None in a folder of wallets too, which has no others to rank it among.
    open_positions: pl.DataFrame  # The report's rows, with signed terms. The most valuable comes first.
    closed_positions: pl.DataFrame
    pnl_over_time: pl.DataFrame  # `timestamp` and `pnl_usd`, as `pnl.over_time` gives them.
    account: Account | Refusal
    steps: pl.DataFrame | Refusal  # The newest comes first, as among the payments.
    payments: pl.DataFrame | Refusal | None


_OF_TRADES = (
    *("timestamp", "transaction_hash", "log_index", "market_id", "token_id", "outcome", "maker", "maker_direction"),
    *("price", "usd_amount", "token_amount", *FEE_INPUTS),
)
_SECTIONS = (market_data.trades.needs, holdings.activity.needs, payments.payments.needs)


@answer(replace(wallet_report.needs, has_curve=True, optional=(*wallet_report.needs.optional, *_SECTIONS)))
def wallet_history(session: Session, *, waits_for_rank: bool = False) -> WalletHistory:
    """Return the report on the plan's one wallet, with its history. A rank among many has to be asked for."""
    plan, report = session.plan, wallet_report(session)
    positions = with_signed_terms(report.rows)
    has_all_cash = bool(session.folder.focus.wallets) and plan.markets is None
    return WalletHistory(
        report,
        rank=None if session.folder.focus.wallets else rank_of_wallet(session, however_slow=waits_for_rank),
        open_positions=positions.filter(pnl.IS_OPEN).sort("value_usd", descending=True, nulls_last=True),
        closed_positions=positions.filter(~pnl.IS_OPEN),
        pnl_over_time=pnl.over_time(session),
        account=or_refusal(lambda: _account(session)),
        steps=or_refusal(lambda: session.folder.join_markets(_steps(session)).reverse()),
        payments=or_refusal(lambda: payments.payments(session).reverse()) if has_all_cash else None,
    )


def _account(session: Session) -> Account:
    plan = session.plan
    if plan.markets is not None:
        raise CannotKnow("A statement is of the whole account, and cash belongs to no market. Remove the filter.")
    statement.require_all_cash(plan.folder, plan.question)
    if plan.basis != LEDGER:
        raise CannotKnow("A statement counts every trade, transfer and payout, and this page's P&L counts less.")
    days = statement.statement(session, "day")
    whole = statement.sum_days(days).row(0, named=True)
    lines = statement.lines_of(whole, is_estimate=margin_of(session.notes) is not None)
    return Account(whole["closing_usd"], whole["time_weighted_return"], lines, statement.worth_by_day(days), days)


def _steps(session: Session) -> pl.DataFrame:
    """Return the wallet's trades and, with the ledger, every other step, each with a `side` and a `price`."""
    side = pl.when(BUYS).then(pl.lit("Buy")).otherwise(pl.lit("Sell"))
    trades = market_data.trades(session, _OF_TRADES).with_columns(side=side)
    if not session.folder.coverage.manifest.ledger:
        return trades.with_columns(moves_of_trades(trades).select("shares", "cash_usd"))
    steps, key = with_refunds(holdings.activity(session)), ["transaction_hash", "log_index", "kind"]
    fills = trades.with_columns(kind=pl.lit("trade")).select(*key, "side", "price")
    price_in_a_pool = pl.when(kind="pool trade").then(pl.col("volume_usd") / pl.col("shares").abs())
    return steps.join(fills, on=key, how="left", maintain_order="left").with_columns(
        pl.coalesce("side", pl.col("kind").str.to_titlecase()), pl.coalesce("price", price_in_a_pool)
    )
