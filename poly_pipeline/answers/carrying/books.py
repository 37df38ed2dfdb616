"""The formula of a day's P&L, for all wallets at once.

    P&L = cash - shares transferred, at their worth + worth at the end - worth at the start

A position leaves the books once its market has resolved, since its worth can change no more.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from poly_pipeline.answers.carrying.codes import Array, Codes, count_of, padded
from poly_pipeline.answers.carrying.flows import NO_TOKEN, Flows
from poly_pipeline.answers.carrying.marks import Marks
from poly_pipeline.answers.carrying.positions import Positions, Rows, rounded_sums
from poly_pipeline.base.spans import DAY, Span
from poly_pipeline.model.carried_tables import WALLET_DAYS
from poly_pipeline.model.schema import DATE, NUMBER, from_raw

AMOUNTS = [name for name in WALLET_DAYS.schema if name not in ("wallet", "date")]
DOLLARS = [name for name in AMOUNTS if WALLET_DAYS.schema[name] == NUMBER]


class Day(NamedTuple):
    """The figures of a day, or of a part of one, for each wallet that acted or whose worth moved."""

    span: Span
    wallets: Array  # Their numbers, each once.
    amounts: Mapping[str, Array]  # The columns of `wallet_days`, with dollars in millionths.


class Books:
    """All positions in unresolved markets as of one second, which `carry` and `close` move forward."""

    def __init__(self) -> None:
        self.positions = Positions()
        self._open_worth: Array | None = None  # Each wallet's, once it has been worked out for the current second.

    def carry(self, flows: Flows, marks: Marks, until: int) -> Rows:
        """Book the flows up to this second, and return the positions that have paid out and so left the books."""
        changes = Rows.of(
            flows.wallets, flows.tokens, flows.shares, flows.cash - np.rint(flows.transferred), flows.volume > 0
        )
        has_token = flows.tokens != NO_TOKEN
        self.positions.add(changes if has_token.all() else changes.at(has_token))
        self._open_worth = None
        return self.positions.remove(marks.paid_at < until)

    def open_worth(self, marks: Marks) -> Array:
        """Return the worth of each wallet's positions. The marks must be those of the books' current second."""
        if self._open_worth is None:
            self._open_worth = self.positions.sum_by_wallet(lambda rows: rows.worth(marks.current))
        return self._open_worth

    def close(self, span: Span, flows: Flows, marks: Marks, worth_at_start: Array) -> Day:
        """Book the flows of this time, and return its figures.

        The marks must be those of its end, and `worth_at_start` is what `open_worth` gave at its start.
        """
        ended = self.carry(flows, marks, span.end)
        paid, worth_at_end = ended.worth(marks.current), self.open_worth(marks)
        count = max(len(worth_at_end), count_of(flows.wallets))
        worth_at_start, worth_at_end = padded(worth_at_start, count), padded(worth_at_end, count)

        def by_wallet(wallets: Array, amounts: Array) -> Array:
            return np.bincount(wallets, amounts, count)

        cash, transferred = by_wallet(flows.wallets, flows.cash), rounded_sums(flows.wallets, flows.transferred, count)
        traders, gains = _results_by_market(ended, paid, marks, span)
        amounts = {
            "pnl_usd": cash - transferred + rounded_sums(ended.wallets, paid, count) + worth_at_end - worth_at_start,
            "volume_usd": by_wallet(flows.wallets, flows.volume),
            "fee_usd": by_wallet(flows.wallets, flows.fees),
            "maker_usd": by_wallet(flows.wallets, flows.maker_volume),
            "cash_usd": cash,
            "transferred_usd": transferred,
            "open_usd": worth_at_end,
            "markets_ended": np.bincount(traders, minlength=count),
            "markets_won": by_wallet(traders, gains > 0),
            "doubts": by_wallet(flows.wallets, flows.doubts) + padded(self._doubtful_positions(marks), count),
        }
        has_row = (amounts["pnl_usd"] != 0) | (worth_at_end != worth_at_start) | (amounts["markets_ended"] > 0)
        has_row[flows.wallets] = True
        wallets = np.flatnonzero(has_row)
        return Day(span, wallets, {name: values[wallets] for name, values in amounts.items()})

    def _doubtful_positions(self, marks: Marks) -> Array:
        """Return how many of each wallet's positions have no price, or a balance that cannot be."""
        has_no_price = np.isnan(marks.current)

        def is_doubtful(rows: Rows) -> Array:
            tokens = rows.tokens
            is_unpriced: Array = has_no_price[tokens] & (rows.shares != 0)
            is_impossible: Array = marks.has_whole_life[tokens] & (rows.shares < 0)
            return (is_unpriced | is_impossible).astype(np.float64)

        return self.positions.sum_by_wallet(is_doubtful)


def _results_by_market(ended: Rows, paid: Array, marks: Marks, span: Span) -> tuple[Array, Array]:
    """Return a wallet and its whole gain, for each market that it had traded and that resolved in this time."""
    tokens = ended.tokens
    by_market = Rows.of(
        ended.wallets, marks.markets[tokens], ended.shares, ended.cash + np.rint(paid), ended.has_traded
    )
    results = by_market.at(marks.paid_at[tokens] >= span.start).summed()
    return results.wallets[results.has_traded], results.cash[results.has_traded]


def as_wallet_days(days: list[Day], wallets: Codes) -> pl.DataFrame:
    """Return the days as rows of `wallet_days`."""
    if not days:
        return WALLET_DAYS.empty()
    dates = np.repeat([day.span.start // DAY for day in days], [len(day.wallets) for day in days])
    rows = pl.DataFrame({name: np.concatenate([day.amounts[name] for day in days]) for name in AMOUNTS})
    rows = rows.with_columns(
        *(from_raw(pl.col(name).cast(NUMBER)).fill_nan(None) for name in DOLLARS),
        wallet=wallets.texts(np.concatenate([day.wallets for day in days])),
        date=pl.Series(dates).cast(DATE),
    )
    return WALLET_DAYS.conform(rows)
