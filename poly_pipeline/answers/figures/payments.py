"""Deposits, withdrawals, rewards and rebates. The rules are in sql/scripts/payments.sql."""

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.planning.cash_tables import REWARDS_ONLY, payment_tables, reward_tables
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.session import Session
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import END_OF_TIME, intersect, show_spans, without
from poly_pipeline.model.schema import SECOND

DEPOSIT, WITHDRAWAL, SWAP, UNCLEAR = "deposit", "withdrawal", "swap", "unclear"
_REWARDS = """
SELECT wallet, sum(amount)::DOUBLE / 1e6 AS rewards_usd FROM _rewards
WHERE _second(timestamp) >= _start() GROUP BY wallet
"""


@answer(Needs(more_tables=payment_tables, is_summary=True))
def payments(session: Session) -> pl.DataFrame:
    """Return the payments of the window, in time order."""
    if not session.folder.focus.wallets:
        session.note(REWARDS_ONLY)
    return all_payments(session).filter(session.plan.window.start <= SECOND)


def all_payments(session: Session) -> pl.DataFrame:
    """Return the payments of the window and, where a folder of wallets counts opening positions, all earlier ones."""
    found = session.database.frame("FROM payments ORDER BY timestamp, transaction_hash, wallet, kind")
    return _of_planned_wallets(session, found)


@answer(Needs(more_tables=reward_tables, is_summary=True))
def rewards(session: Session) -> pl.DataFrame:
    """Return `wallet` and `rewards_usd` for each wallet that was paid rewards or rebates in the window."""
    require_rewards(session)
    return _of_planned_wallets(session, session.database.frame(_REWARDS))


def require_rewards(session: Session) -> None:
    """Raise CannotKnow, with the reason, unless `rewards` can be given."""
    session.require(rewards.needs)
    if session.plan.markets is not None:
        raise CannotKnow("A reward names no market, so rewards are given only for all markets together.")
    coverage = session.folder.coverage
    for table in reward_tables(coverage):
        if gaps := intersect(without(coverage.behind(table), coverage.held(table)), [session.plan.window]):
            raise CannotKnow(f"This folder lacks the rewards for {show_spans(gaps)}. {coverage.sync_for(END_OF_TIME)}")


def why_no_rewards(session: Session) -> str | None:
    """Return why `rewards` cannot be given, or None if it can."""
    try:
        require_rewards(session)
    except CannotKnow as refusal:
        return str(refusal)
    return None


def rewards_if_known(session: Session) -> pl.DataFrame | None:
    """Return what `rewards` does, or else None. A folder that is meant to have them, but lacks some, gets a note."""
    coverage = session.folder.coverage
    if session.plan.markets is not None or any(map(coverage.why_absent, reward_tables(coverage))):
        return None
    if why := why_no_rewards(session):
        session.note(Note("no rewards", f"Rewards are left out. {why}", is_warning=False))
        return None
    return rewards(session)


def _of_planned_wallets(session: Session, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of the plan's wallets. A transfer between two wallets also gives a row for the other one."""
    wallets = session.plan.wallets
    return rows if wallets is None else rows.filter(pl.col("wallet").is_in(wallets))
