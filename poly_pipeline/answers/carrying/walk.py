"""Taking everyone's books through a window, a few days at a time, so that memory follows the open positions alone."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from poly_pipeline.answers.carrying.books import Books, Day
from poly_pipeline.answers.carrying.codes import Array, Codes
from poly_pipeline.answers.carrying.flows import (
    CASH_OF_FILLS,
    NO_TOKEN,
    SHARES_OF_FILLS,
    VOLUME,
    Flows,
    as_flows,
    flows_slice,
    read_flows,
)
from poly_pipeline.answers.carrying.marking import marks_of_opening, open_for_marks
from poly_pipeline.answers.carrying.marks import IS_PAID, Marks
from poly_pipeline.answers.carrying.positions import Rows
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.scanning.opening_rows import marks_at
from poly_pipeline.base.errors import FolderChanged
from poly_pipeline.base.spans import DAY, Span, midnight, to_datetime
from poly_pipeline.model.carried_tables import DAILY_MARKS, SNAPSHOTS
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.model.schema import Table, from_raw, to_raw
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable

ROWS_AT_ONCE = 2_000_000  # Days are read until they have this many rows of flows, and then booked together.
# A stored position's shares and cash in millionths, and whether it was traded.
_OF_A_SNAPSHOT = (to_raw(pl.col("shares")), to_raw(pl.col("cash_usd")), pl.col("has_traded"))
_OF_OPENING_POSITIONS = (SHARES_OF_FILLS, CASH_OF_FILLS, (VOLUME > 0).alias("has_traded"))


def days_in(span: Span) -> list[Span]:
    """Return the UTC days of this time, with the first and the last cut to it."""
    if not span.seconds:
        return []
    midnights = range(midnight(span.start) + DAY, span.end, DAY)
    return [Span(*pair) for pair in pairwise([span.start, *midnights, span.end])]


class Walk:
    """A pass through the plan's window for all wallets.

    It begins at the plan's snapshot, or else at its opening positions, or else at the first flows.

    While `days` has just yielded a day, the other methods describe the books at that day's end.
    """

    def __init__(self, plan: Plan, wallets: Codes) -> None:
        self._plan, self._wallets = plan, wallets
        self._tokens, self._labels = Codes(), Codes()
        self._books = Books()
        self._marks: Marks | None = None
        self._is_in_play: Array = np.zeros(0, bool)  # By token: it is unresolved, or moved in the last time booked.
        self._second = 0
        self.traders: Array = np.zeros(0, np.int64)  # The wallets that have fills on the day, some more than once.

    def days(self) -> Iterator[Day]:
        """Yield the figures of each day of the window, in order."""
        start, start_marks = self._open_books()
        while start < self._plan.window.end:
            span, flows = self._prepare(start, start_marks)
            yield from self._book(span, flows)
            start, start_marks = span.end, self.marks().filter(~IS_PAID)
            self._forget_paid_tokens(start_marks["token_id"])

    def marks(self) -> pl.DataFrame:
        """Return the day's rows of `daily_marks`."""
        assert self._marks
        return self._marks.as_rows(self._is_in_play, midnight(self._second - 1))

    def position_count(self) -> int:
        """Return how many rows `positions` yields."""
        return len(self._books.positions)

    def positions(self) -> Iterator[pl.DataFrame]:
        """Yield the day's rows of `snapshots`, a few at a time."""
        for rows in self._books.positions.blocks():
            amounts = pl.DataFrame({"shares": rows.shares, "cash_usd": rows.cash, "has_traded": rows.has_traded})
            yield amounts.with_columns(
                from_raw(pl.col("shares")),
                from_raw(pl.col("cash_usd")),
                wallet=self._wallets.texts(rows.wallets),
                token_id=self._tokens.texts(rows.tokens),
                date=pl.lit(to_datetime(self._second - 1).date()),
            ).select(SNAPSHOTS.schema.names())

    def _open_books(self) -> tuple[int, pl.DataFrame]:
        """Load the positions with which the walk begins, and return their second and the marks of their tokens."""
        plan = self._plan
        if snapshot := plan.snapshot:
            marks = self._unpaid_in_plan(marks_at(plan.folder.scan, snapshot.second))
            self._load_positions(SNAPSHOTS, [snapshot.part], _OF_A_SNAPSHOT, marks["token_id"])
            return snapshot.second, marks
        if opening := plan.opening_positions:
            marks = self._unpaid_in_plan(marks_of_opening(plan, opening))
            self._load_positions(OPENING_POSITIONS, opening.parts, _OF_OPENING_POSITIONS, marks["token_id"])
            return opening.until, marks
        parts = plan.folder.scan.files.parts(plan.slice(plan.flows, plan.history))
        return parts[0].day if parts else plan.window.end, DAILY_MARKS.empty()

    def _unpaid_in_plan(self, marks: pl.DataFrame) -> pl.DataFrame:
        """Return the marks of the tokens that have not paid out and that belong to the plan's markets."""
        unpaid = marks.filter(~IS_PAID)
        if self._plan.markets is None:
            return unpaid
        return unpaid.join(self._plan.markets, on="market_id", how="semi", maintain_order="left")

    def _load_positions(
        self, table: Table, parts: Sequence[Part], amounts: Sequence[pl.Expr], tokens: pl.Series
    ) -> None:
        """Add the stored positions in these tokens to the books."""
        # These tokens are numbered before any other, so a number below their count means that a token is one of them.
        # They keep the order that they had when a snapshot was sorted.
        self._tokens.of(tokens)
        is_wanted = pl.col("token_id") < len(tokens)
        for part in parts:
            with StoredTable(self._plan.folder.lake, table).scanning(part) as stored:
                rows = stored.select(self._wallets.numbered("wallet"), self._tokens.numbered("token_id"), *amounts)
                for batch in rows.filter(is_wanted).collect_batches(chunk_size=1_000_000):
                    self._books.positions.add(Rows.of(*(column.to_numpy() for column in batch)))

    def _read_from(self, start: int) -> tuple[Span, pl.DataFrame]:
        """Return some whole days from this midnight on, which may end early with the window, and their flows."""
        plan = self._plan
        rest = Span(start, plan.window.end)
        found: list[pl.DataFrame] = []
        for piece in plan.folder.scan.in_pieces(flows_slice(plan, plan.flows, rest & plan.history)):
            found.append(read_flows(plan, piece, self._wallets, self._tokens, self._labels))
            if sum(map(len, found)) >= ROWS_AT_ONCE:
                break
        return Span(start, piece.end), pl.concat(found)

    def _prepare(self, start: int, start_marks: pl.DataFrame) -> tuple[Span, Flows]:
        """Return the next days and their flows, having loaded their marks and set those to the start."""
        span, rows = self._read_from(start)
        with open_for_marks(self._plan, span, start_marks, [rows]) as database:
            self._marks = marks = Marks(database, self._tokens)
            flows = as_flows(self._plan, span, rows, database, marks, self._wallets)
        marks.advance(span.start)
        self._second = span.start
        self._is_in_play = np.zeros(len(marks.current), bool)
        self._is_in_play[self._tokens.of(start_marks["token_id"])] = True
        if (self._is_in_play & (marks.paid_at < span.start) & ~marks.is_paid_on_chain).any():
            # A run has changed the markets since the days before were booked.
            raise FolderChanged("a market's payout has changed")
        return span, flows

    def _book(self, span: Span, flows: Flows) -> Iterator[Day]:
        """Book this time, and yield the figures of its days that lie in the window."""
        marks, window = self._marks, self._plan.window
        assert marks
        earlier = span & Span(0, window.start)
        if earlier.seconds:
            self._books.carry(self._advance(earlier, flows), marks, earlier.end)
        for day in days_in(span & window):
            worth_at_start = self._books.open_worth(marks)
            of_the_day = self._advance(day, flows)
            self.traders = of_the_day.wallets[of_the_day.is_fill]
            yield self._books.close(day, of_the_day, marks, worth_at_start)

    def _advance(self, span: Span, flows: Flows) -> Flows:
        """Move the marks on to the end of this time, note which tokens are in play, and return the time's flows."""
        assert self._marks
        marks, found = self._marks, flows.within(span)
        moved = np.concatenate([marks.advance(span.end), found.tokens[found.tokens != NO_TOKEN]])
        self._is_in_play = (self._is_in_play & (marks.paid_at >= span.start)) | marks.with_their_markets(moved)
        self._second = span.end
        return found

    def _forget_paid_tokens(self, unpaid: pl.Series) -> None:
        """Number the tokens anew once most of them have paid out, since all history has millions."""
        count = len(self._is_in_play)
        if len(unpaid) < count // 4:
            renewed, new_numbers = Codes(), np.zeros(count, np.int64)
            new_numbers[self._tokens.of(unpaid)] = renewed.of(unpaid)
            self._books.positions.renumber_tokens(new_numbers)
            self._tokens, self._labels = renewed, Codes()
