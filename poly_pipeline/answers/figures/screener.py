"""Each wallet's P&L, return, win rate, drawdown and other figures for a period, all worked out from its days."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.carrying.books import Day
from poly_pipeline.answers.carrying.codes import Array, Codes, count_of, padded
from poly_pipeline.answers.carrying.days import wallets_days
from poly_pipeline.answers.figures import payments
from poly_pipeline.answers.figures.first_days import first_days
from poly_pipeline.answers.figures.pnl_notes import note_doubtful_wallets, note_doubts
from poly_pipeline.answers.planning.planner import DAYS_NEEDS
from poly_pipeline.answers.session import Session
from poly_pipeline.base.spans import DAY, midnight
from poly_pipeline.model.events.contracts import SYSTEM_ADDRESSES
from poly_pipeline.model.schema import INTEGER, NUMBER, from_raw

SCREENER_NEEDS = replace(DAYS_NEEDS, optional=(*DAYS_NEEDS.optional, payments.rewards.needs))
COLUMNS = [
    *("wallet", "name", "pnl_usd", "rewards_usd", "volume_usd", "fee_usd", "roi", "win_rate", "markets_ended"),
    *("max_drawdown_usd", "sharpe", "active_days", "maker_share", "first_day"),
]

_SUMMED = ("pnl_usd", "volume_usd", "fee_usd", "maker_usd", "markets_ended", "markets_won", "doubts")
_DAYS_IN_A_YEAR = 365


class _Totals:
    """Each wallet's totals over the days that have been added so far. Dollars are in millionths."""

    def __init__(self) -> None:
        running = ("open_usd", "peak", "max_drawdown_usd", "squares", "active_days", "days_since_first")
        self._columns: dict[str, Array] = {name: np.zeros(0) for name in (*_SUMMED, *running)}

    def add(self, day: Day, days_left: int) -> None:
        """Add the next day. `days_left` counts it and the period's later days."""
        count = count_of(day.wallets)
        self._columns = {name: padded(values, count) for name, values in self._columns.items()}
        totals, wallets = self._columns, day.wallets
        for name in _SUMMED:
            np.add.at(totals[name], wallets, day.amounts[name].astype(float, copy=False))
        pnl = totals["pnl_usd"][wallets]
        np.maximum.at(totals["peak"], wallets, pnl)
        np.maximum.at(totals["max_drawdown_usd"], wallets, totals["peak"][wallets] - pnl)
        np.add.at(totals["squares"], wallets, day.amounts["pnl_usd"] ** 2)
        np.add.at(totals["active_days"], wallets, (day.amounts["volume_usd"] > 0).astype(float))
        # `days_left` only falls, so its maximum is that of the wallet's first day.
        np.maximum.at(totals["days_since_first"], wallets, float(days_left))
        totals["open_usd"][wallets] = day.amounts["open_usd"]

    def as_frame(self) -> pl.DataFrame:
        """Return a row for each wallet that has had a day, with its number in `code`."""
        return pl.DataFrame(self._columns).with_row_index("code").filter(pl.col("days_since_first") > 0)


@answer(SCREENER_NEEDS)
def wallets(session: Session) -> pl.DataFrame:
    """Return the figures of every wallet that acted, was rewarded or changed in worth, the highest P&L first."""
    found = all_figures(session).sort("pnl_usd", "wallet", descending=[True, False])
    return with_details(session, found).select(COLUMNS)


def all_figures(session: Session) -> pl.DataFrame:
    """Return each wallet's figures, apart from those that `with_details` adds. Unknown rewards are null."""
    found = trading_figures(session)
    rewards = payments.rewards_if_known(session)
    if rewards is None:
        return found.with_columns(rewards_usd=pl.lit(None, NUMBER))
    amounts = pl.col("pnl_usd", "rewards_usd", "volume_usd", "fee_usd", "max_drawdown_usd", "open_usd")
    counts = pl.col("markets_ended", "markets_won", "active_days", "doubts")
    return found.join(rewards, on="wallet", how="full", coalesce=True).with_columns(
        amounts.fill_null(0), counts.fill_null(0)
    )


def trading_figures(session: Session) -> pl.DataFrame:
    """Return the figures that come from each wallet's days, with `markets_won`, `open_usd` and `doubts` too."""
    window, codes, totals = session.plan.window, Codes(), _Totals()

    def days_from(second: int) -> int:
        return math.ceil((window.end - midnight(second)) / DAY)

    for day in wallets_days(session, codes):
        totals.add(day, days_from(day.span.start))
    found = totals.as_frame()
    # With no start, idle days count from a wallet's first, so that they do not depend on when the folder began.
    days = pl.col("days_since_first") if session.plan.question.start is None else pl.lit(days_from(window.start))
    pnl, volume, ended = pl.col("pnl_usd"), pl.col("volume_usd"), pl.col("markets_ended")
    dollars = ("pnl_usd", "volume_usd", "fee_usd", "max_drawdown_usd", "open_usd")
    figures = found.select(
        *(from_raw(pl.col(name)) for name in dollars),
        pl.col("markets_ended", "markets_won", "active_days", "doubts").cast(INTEGER),
        wallet=codes.texts(found["code"].to_numpy()),
        roi=pl.when(volume > 0).then(pnl / volume),
        win_rate=pl.when(ended > 0).then(pl.col("markets_won") / ended),
        sharpe=_sharpe(days),
        maker_share=pl.when(volume > 0).then(pl.col("maker_usd") / volume).fill_nan(None),
    )
    return figures.filter(~pl.col("wallet").is_in(SYSTEM_ADDRESSES))


def with_details(session: Session, rows: pl.DataFrame) -> pl.DataFrame:
    """Return these wallets' rows with `name` and `first_day`, and add the notes on how far their P&L can be trusted."""
    if session.plan.wallets is None:
        note_doubtful_wallets(session, rows)
    else:
        note_doubts(session, session.database.frame("FROM _pnl").join(rows, on="wallet", how="semi"))
    return session.folder.with_names(rows).with_columns(first_day=first_days(session, rows["wallet"]))


def _sharpe(days: pl.Expr) -> pl.Expr:
    """Return the mean daily P&L over its sample standard deviation, for a year. It is null if no two days differ."""
    pnl, squares = pl.col("pnl_usd"), pl.col("squares")
    spread = squares - pnl * pnl / days
    has_spread = spread > squares * 1e-12  # Less than this is the error of rounding.
    return pl.when(has_spread).then(pnl / days / (spread / (days - 1)).sqrt() * math.sqrt(_DAYS_IN_A_YEAR))
