"""Finding the stored days that a change to the markets, or a later resolution, has put out of date.

A token that has paid out on the chain can change no more. So only the others are looked at again: those that were still
open, and those that had paid out on Gamma's word alone.
"""

import polars as pl

from poly_pipeline.answers.carrying.marking import open_for_marks
from poly_pipeline.answers.carrying.marks import IS_PAID
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.stored_days import StoredDays, digest_of_references, matching_days
from poly_pipeline.answers.scanning.opening_rows import marks_at
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.base.spans import END_OF_TIME, Span, midnight
from poly_pipeline.model.carried_tables import DAILY_MARKS, PAYOUT, PROVISIONAL_PAYOUT
from poly_pipeline.model.schema import TEXT

PROVISIONAL = "provisional"  # A file of daily_marks has this note if one of its payouts is.


def current_days(plan: Plan) -> StoredDays:
    """Return the stored days, up to the end of the plan's window, that are right as of the plan's moment."""
    coverage = plan.folder.coverage
    stored = matching_days(coverage).before(plan.window.end)
    if stored.until < plan.window.end:  # A part of a day is of use only to a window that ends with it.
        stored = stored.before(midnight(stored.until))
    if not stored.days or stored.references == digest_of_references(coverage, plan.moment):
        return stored
    return stored.before(_first_changed_day(plan, stored.until))


def _first_changed_day(plan: Plan, until: int) -> int:
    """Return the first midnight after which a stored token's market or payout is no longer right, or END_OF_TIME."""
    stored = _unsettled_tokens(plan, until)
    if stored.is_empty():
        return END_OF_TIME
    with open_for_marks(plan, Span(until, until), stored) as database:
        current = database.frame("SELECT token_id, market_id, payout, paid_at, is_paid_on_chain FROM _token_facts")
    is_paid_now = (pl.col("paid_at") < until).fill_null(False)
    source_now = pl.when("is_paid_on_chain").then(pl.lit(PAYOUT)).otherwise(pl.lit(PROVISIONAL_PAYOUT))
    payout_now = pl.when(is_paid_now).then(pl.struct(mark="payout", source=source_now, at="paid_at"))
    paid_then = pl.col("marked_at").dt.epoch("s")
    payout_then = pl.when(IS_PAID).then(pl.struct(mark="mark", source="mark_source", at=paid_then))
    both = stored.join(current, on="token_id", how="left", suffix="_now")
    repaid = both.filter(payout_now.ne_missing(payout_then))
    seconds = repaid.select(pl.min_horizontal(pl.when(IS_PAID).then(paid_then), "paid_at")).to_series().to_list()

    # A token that has changed its market, or that a market has gained, would have had other prices all along.
    moved = both.filter(pl.col("market_id").ne_missing(pl.col("market_id_now")))
    open_markets = stored.filter(~IS_PAID).select("market_id")
    gained = current.filter(~is_paid_now).join(open_markets, on="market_id", how="semi")
    siblings = stored.join(gained.join(stored, on="token_id", how="anti"), on="market_id", how="semi")
    tokens = pl.concat([moved["token_id"], siblings["token_id"]]).cast(TEXT)
    days = plan.folder.scan.rows(Slice(DAILY_MARKS, Span(0, until), {"token_id": tokens}), ["date"])["date"]
    seconds += days.dt.epoch("s").to_list()
    return midnight(min(seconds)) if seconds else END_OF_TIME


def _unsettled_tokens(plan: Plan, until: int) -> pl.DataFrame:
    """Return the newest row of `daily_marks`, up to this second, of each token that has not paid out on the chain."""
    folder = plan.folder
    days = {part.day for part in folder.coverage.parts(DAILY_MARKS) if part.notes.get(PROVISIONAL)}
    provisional = Slice(DAILY_MARKS, Span(0, until), {"mark_source": [PROVISIONAL_PAYOUT]}, days=days)
    still_open = marks_at(folder.scan, until).filter(~IS_PAID)
    return pl.concat([folder.scan.rows(provisional), still_open]).unique("token_id", keep="last")
