"""The days of a plan's wallets: from `wallet_days` where that has them, and else worked out from the flows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from poly_pipeline.answers.carrying.books import AMOUNTS, DOLLARS, Books, Day
from poly_pipeline.answers.carrying.codes import Codes
from poly_pipeline.answers.carrying.flows import as_flows, flow_columns
from poly_pipeline.answers.carrying.marks import Marks
from poly_pipeline.answers.carrying.walk import Walk, days_in
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.stored_days import start_of_days
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.session import Session
from poly_pipeline.answers.sql.inputs import OPENING_FLOWS
from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.base.spans import DAY, Span, midnight, midnight_from, subtract
from poly_pipeline.model.carried_tables import WALLET_DAYS
from poly_pipeline.model.schema import to_raw


def wallets_days(session: Session, wallets: Codes) -> Iterator[Day]:
    """Yield the figures of each day of the plan's window, in order. A day on which nothing happened may be left out."""
    plan = session.plan
    if plan.wallets is not None:
        yield from (day for day in days_of_named_wallets(session, wallets) if day.span.start >= plan.window.start)
        return
    stored = stored_time(plan)
    if not stored.seconds:
        yield from Walk(plan, wallets).days()
        return
    # A stored row sums a whole day. So a cut first day, and any time after the stored days, come from the flows.
    yield from _walk_through(plan, Span(plan.window.start, stored.start), wallets)
    yield from read_ahead(_read_days(plan, stored, wallets))
    yield from _walk_through(plan, Span(stored.end, plan.window.end), wallets)


def days_of_named_wallets(session: Session, wallets: Codes, *, in_steps: bool = False) -> Iterator[Day]:
    """Yield the days of the plan's few wallets, whose flows and marks the session has anyway.

    All the time before the window comes first, as if it were one day. With `in_steps`, the plan's steps count as days.
    """
    plan, database = session.plan, session.database
    rows = session.inputs.rows(plan.flows.name)
    if plan.opening_positions:
        rows = pl.concat([session.inputs.rows(OPENING_FLOWS), rows])
    if rows.is_empty():
        return
    marks, books = Marks(database, Codes()), Books()
    rows = rows.select("since", *flow_columns(plan, wallets, marks.tokens, Codes()))
    flows = as_flows(plan, plan.history, rows, database, marks, wallets)
    active = Span(midnight(int(flows.since[0])), plan.window.end)
    earlier = active & Span(0, plan.window.start)
    if in_steps:
        spans = [Span(*edges) for edges in pairwise([*plan.cuts, plan.window.end])]
    else:
        spans = days_in(active & plan.window)
    for span in [earlier, *spans] if earlier.seconds else spans:
        of_the_day = flows.within(span)
        if len(of_the_day.since) or marks.changes_before(span.end):
            worth_at_start = books.open_worth(marks)
            marks.advance(span.end)
            yield books.close(span, of_the_day, marks, worth_at_start)


def stored_time(plan: Plan) -> Span:
    """Return the part of the plan's window that whole rows of `wallet_days` cover. It may be empty."""
    if plan.markets is not None:
        return Span(0, 0)
    start = plan.window.start
    if start > start_of_days(plan.folder.coverage):
        start = midnight_from(start)
    return Span(start, plan.stored.until)


def rows_to_read(plan: Plan) -> int:
    """Return about how many stored rows `wallets_days` would read for all wallets, to tell whether that is quick."""
    files, stored = plan.folder.scan.files, stored_time(plan)
    count = sum(part.rows for part in files.parts(Slice(WALLET_DAYS, stored))) if stored.seconds else 0
    for span in subtract(plan.window, [stored] if stored.seconds else []):
        walked = replace(plan, window=span)
        first = walked.snapshot.second if walked.snapshot else walked.history.start
        if walked.snapshot:
            count += walked.snapshot.part.rows
        elif walked.opening_positions:
            count += sum(part.rows for part in walked.opening_positions.parts)
        count += sum(part.rows for part in files.parts(plan.slice(plan.flows, Span(first, span.end))))
    return count


def _walk_through(plan: Plan, span: Span, wallets: Codes) -> Iterator[Day]:
    """Yield the days of this part of the plan's window, worked out from the flows."""
    if span.seconds:
        yield from Walk(replace(plan, window=span), wallets).days()


def _read_days(plan: Plan, span: Span, wallets: Codes) -> Iterator[Day]:
    """Yield the days of this time from the stored rows of `wallet_days`."""
    scan = plan.folder.scan
    columns = [
        wallets.numbered("wallet"),
        to_raw(pl.col(DOLLARS)).fill_null(np.nan),
        pl.exclude("wallet", *DOLLARS),
    ]
    for piece in scan.in_pieces(Slice(WALLET_DAYS, span)):
        for day, of_the_day in _by_day(scan.files.read(Slice(WALLET_DAYS, piece), columns)):
            amounts = {name: of_the_day[name].to_numpy() for name in AMOUNTS}
            yield Day(Span(day, day + DAY) & span, of_the_day["wallet"].to_numpy(), amounts)


def _by_day(rows: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield each day's first second with its rows, which must be in the order of their days."""
    first = 0
    for length, day in rows["date"].dt.epoch("s").rle().struct.unnest().iter_rows():
        yield day, rows.slice(first, length)
        first += length
