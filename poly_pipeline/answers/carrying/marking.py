"""A database that knows the prices and payouts of just some tokens, for just some days."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

import polars as pl

from poly_pipeline.answers.carrying.codes import Codes
from poly_pipeline.answers.carrying.marks import Marks
from poly_pipeline.answers.planning.plan import Plan, Reads, rows_about
from poly_pipeline.answers.planning.stored_days import StoredDays
from poly_pipeline.answers.scanning.opening_rows import as_closes, opening_closes, opening_tokens
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.sql.database import Database, open_database
from poly_pipeline.answers.sql.inputs import TRANSFERS, SqlInputs
from poly_pipeline.base.spans import Span, midnight
from poly_pipeline.model.schema import DATE, INTEGER
from poly_pipeline.model.tables.activity import ACTIVITY, VALUED_AT_THEIR_PRICE
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.store.coverage.opening import Opening

_NAMING_A_TOKEN = ("token_id", "market_id", "condition_id")


def open_for_marks(
    plan: Plan, span: Span, start_marks: pl.DataFrame, flows: Iterable[pl.DataFrame] = ()
) -> AbstractContextManager[Database]:
    """Open a database for the marks of this time, which must begin at a midnight or at the opening positions.

    It knows the tokens that move in the flows, and those in `start_marks`, which are earlier rows of `daily_marks`.
    """
    closes = DAILY_CLOSE.empty().with_columns(since=pl.lit(0, INTEGER))
    if span.seconds:
        of_markets = rows_about(DAILY_CLOSE, plan.markets, None)
        closes = plan.folder.scan.rows(Slice(DAILY_CLOSE, span, of_markets, plan.cuts))
    return _open_on_closes(plan, span, pl.concat([as_closes(start_marks), closes]), [start_marks, closes, *flows])


def marks_of_opening(plan: Plan, opening: Opening) -> pl.DataFrame:
    """Return the marks that go with the opening positions, as the rows that `daily_marks` would have for them."""
    lake, second = plan.folder.lake, opening.until
    tokens = opening_tokens(lake, opening)
    with _open_on_closes(plan, Span(second, second), opening_closes(lake, opening), [tokens]) as database:
        marks = Marks(database, Codes())
    marks.advance(second)
    return marks.as_rows(marks.with_their_markets(marks.tokens.of(tokens["token_id"])), midnight(second - 1))


def _open_on_closes(
    plan: Plan, span: Span, closes: pl.DataFrame, naming_tokens: Iterable[pl.DataFrame]
) -> AbstractContextManager[Database]:
    """Open a database that has just these closes, and knows the tokens that the other frames name."""
    naming = (rows.select(pl.col(name) for name in _NAMING_A_TOKEN if name in rows) for rows in naming_tokens)
    named = pl.concat((rows.unique().cast(pl.String) for rows in naming), how="diagonal")
    narrow = replace(
        plan,
        window=span,
        tables=frozenset([plan.flows, DAILY_CLOSE]),
        reads=Reads.CHOSEN_ROWS,
        opening_positions=None,
        stored=StoredDays(),
        only_traded_markets=False,
    )
    given = {
        # The SQL learns from the flows only which tokens there are, so one row of no amounts stands for each.
        plan.flows.name: plan.flows.conform(named).with_columns(since=pl.lit(0, INTEGER), date=pl.lit(0, DATE)),
        DAILY_CLOSE.name: closes,
    }
    return open_database(_InputsForMarks(narrow, given))


class _InputsForMarks(SqlInputs):
    """Inputs that read all the transfers of the window.

    Usually the flows say on which days there are transfers. Here they are placeholders, and cannot.
    """

    def rows(self, name: str) -> pl.DataFrame:
        if name == TRANSFERS and name not in self.known_rows:
            where = rows_about(ACTIVITY, self.plan.markets, None) | {"kind": VALUED_AT_THEIR_PRICE}
            self.known_rows[name] = self.plan.folder.scan.rows(Slice(ACTIVITY, self.plan.window, where))
        return super().rows(name)
