"""Checking that a folder holds all that a figure depends on. If it does not, the figure is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import TRADES, flows_of_pnl
from poly_pipeline.answers.planning.caveats import caveats, days_behind, describe_gaps
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.stored_days import start_of_days
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import (
    ALL_TIME,
    END_OF_TIME,
    Span,
    intersect,
    show_spans,
    show_time,
    subtract,
    total_seconds,
    union,
)
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.markets import MARKETS, paid_out_before
from poly_pipeline.model.schema import Table
from poly_pipeline.store.coverage.opening import Opening
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import MarketTable

FIRST_TRADE_AFTER = 120  # A market trades this many seconds after its creation at the soonest.
_CREATED = pl.col("created_at").dt.epoch("s").fill_null(0)


@dataclass(frozen=True)
class Lack:
    """Some time that a folder does not hold: why that matters, and the command that would fetch it."""

    cause: str
    cure: str
    is_before_start: bool = False  # The folder's start lies between that time and the window.

    def refusal(self, figure: str) -> CannotKnow:
        """Return the error that refuses this figure."""
        return CannotKnow(f"This folder cannot know {figure}: {self.cause}. {self.cure}")


class _OldMarket(NamedTuple):
    market_id: str  # It is empty where the folder cannot tell which market it is.
    created: int


def require_table(folder: Folder, table: Table) -> None:
    """Raise CannotKnow unless the folder keeps this table, and holds some time of it."""
    coverage = folder.coverage
    if why := coverage.why_absent(table):
        raise CannotKnow(why)
    if coverage.end_of(table) is None:
        coverage.require_sound(table)
        raise CannotKnow(f"This folder has no {table.name} yet. {coverage.sync_for(END_OF_TIME)}")


def require_planned(plan: Plan, tables: Sequence[Table]) -> None:
    """Raise CannotKnow, with the reason, if the plan had to leave out one of these tables."""
    coverage = plan.folder.coverage
    if plan.tables.issuperset(tables):
        return
    for table in tables:
        require_table(plan.folder, table)
    end, name = min((coverage.end_of(table) or 0, table.name) for table in tables)
    assert end < plan.moment, "The answer reads a table that it did not declare."
    raise CannotKnow(f"The table {name} lacks {Span(end, plan.moment)}. {coverage.sync_for(END_OF_TIME)}")


def check_window(plan: Plan, table: Table) -> list[Note]:
    """Return the notes on the table's rows in the plan's window. Raise CannotKnow if part of the window is not held.

    A question with no start is about whatever the folder holds, so it gets a note in place of the refusal.
    """
    folder, window = plan.folder, plan.window
    folder.coverage.require_sound(table, window)
    require_overlap_with_folder(plan)
    notes = list(caveats(folder.coverage, table, window))
    if plan.question.start is not None:
        require_window(folder, table, window, plan.markets, for_pnl=plan.basis == TRADES)
    elif lack := missing_history(folder, table, Span(0, folder.coverage.folder_time[0].start), plan.markets):
        # Warn only when the question names markets, since the user then expects all their rows.
        text = f"This is partial, since the folder lacks earlier trades: {lack.cause}."
        notes.append(Note("earlier life", text, lack.cure, is_warning=plan.markets is not None))
    return notes


def require_overlap_with_folder(plan: Plan) -> None:
    """Raise CannotKnow if the plan's window is wholly before or after the time that the folder holds."""
    coverage = plan.folder.coverage
    if coverage.folder_time and plan.window.seconds and plan.window.end > coverage.folder_time[0].start:
        return
    if plan.moment == plan.question.as_of:
        cure = f"It is read as of {show_time(plan.moment)} UTC."
    else:
        cure = coverage.sync_for(None if plan.question.start is None else plan.window.start)
    since = "" if plan.question.start is None else f", from {show_time(plan.window.start)} UTC,"
    raise CannotKnow(f"That period{since} is outside this folder, which has {show_spans(coverage.folder_time)}. {cure}")


def require_window(
    folder: Folder, table: Table, window: Span, markets: pl.DataFrame | None, *, for_pnl: bool = False
) -> None:
    """Raise CannotKnow if the table lacks part of the window in which one of the markets may have traded."""
    gaps = folder.coverage.lacking(table, window)
    if gaps and _oldest_market(folder, gaps[-1], markets, 0) is not None:
        cure = folder.coverage.sync_for(gaps[0].start, for_pnl=for_pnl)
        raise CannotKnow(f"{describe_gaps(folder.coverage, gaps)} {cure}")


def incomplete_time(folder: Folder, table: Table, window: Span) -> list[Span]:
    """Return the time that is outside the window or that the table lacks. A day that overlaps it is not whole."""
    gaps = union([*folder.coverage.lacking(table, ALL_TIME), *subtract(ALL_TIME, [window])])
    if folder.focus.markets:
        return intersect(gaps, [market.life for market in folder.focus.markets])
    return gaps


def missing_history(
    folder: Folder, table: Table, window: Span, markets: pl.DataFrame | None, opening: Opening | None = None
) -> Lack | None:
    """Return what the table lacks of the markets' rows, from their creation to the window's end, or None.

    Markets that had paid out before the window do not count, since nothing in them can gain or lose any more. With
    `opening`, those positions stand in for the rows before them.
    """
    coverage = folder.coverage
    gaps = coverage.gaps_before(window.end, table, opening)
    if not gaps:
        return None
    known_since = max(gaps[-1].end, opening.until if opening else 0)
    oldest = _oldest_market(folder, gaps[-1], markets, min(window.start, known_since))
    if oldest is None:
        return None
    gap = next(gap for gap in gaps if oldest.created < gap.end)
    if opening and gap.start < opening.until:
        cause = f"its opening positions lack {gap}"
    elif gap.end <= coverage.folder_time[0].start:
        cause = f"it begins on {show_time(gap.end)[:-3]}"
    else:
        cause = f"it lacks {gap}"
    if oldest.market_id and oldest.created:
        cause += f", and market {oldest.market_id} was created on {show_time(oldest.created)[:-3]}"
    is_start_known = markets is not None and oldest.created > 0
    cure = coverage.sync_for(max(oldest.created, gap.start) if is_start_known else None)
    return Lack(cause, cure, is_before_start=gaps[-1].end <= coverage.own_start <= (window.start or window.end))


def lack_of_opening_positions(folder: Folder) -> Lack | None:
    """Return why the folder cannot know what wallets held at its start, or None if it can."""
    coverage = folder.coverage
    start = start_of_days(coverage)
    lack = missing_history(folder, flows_of_pnl(coverage), Span(start, start), None, coverage.opening)
    if lack and not (coverage.manifest.focus or coverage.manifest.made_up):
        return replace(lack, cure=how_to_get_opening(coverage.lake))
    return lack


def time_missing_from_opening(folder: Folder, start: int) -> list[Span]:
    """Return the time whose fills must still be summed for the folder to know what was held at this second.

    It goes back to the creation of the oldest market that was open then, or to the beginning if no market is stored.
    """
    coverage = folder.coverage
    usable = [None, *(each for each in coverage.openings if each.until <= start)]
    gaps = min((coverage.gaps_before(start, ORDER_FILLED, each) for each in usable), key=total_seconds)
    buckets = coverage.parts(MARKETS)
    if not (gaps and buckets):
        return gaps
    found = MarketTable(folder.lake).gather(
        buckets, lambda rows: rows.filter(~paid_out_before(start)).select(_CREATED.min().fill_null(start))
    )
    created = min(each.item() for each in found)
    return intersect(gaps, [Span(created, start)]) if gaps[-1].end > created + FIRST_TRADE_AFTER else []


def how_to_get_opening(lake: Lake) -> str:
    """Return a sentence with the command that completes the folder's opening positions."""
    return f"To work out what wallets owned at its start, run {lake.command('sync --opening')}."


def time_of_known_pnl(folder: Folder) -> Span:
    """Return the time, from the folder's start to its first hole, in which it knows everyone's P&L. It may be empty."""
    coverage = folder.coverage
    if not coverage.folder_time or lack_of_opening_positions(folder):
        return Span(0, 0)
    held = Span(start_of_days(coverage), folder.end)
    gaps = coverage.lacking(flows_of_pnl(coverage), held)
    return Span(held.start, gaps[0].start) if gaps else held


def days_to_make(folder: Folder) -> list[Span]:
    """Return the time for which the carried tables should have days, and lack them or have old ones."""
    behind = days_behind(folder.coverage)
    return intersect(behind, [time_of_known_pnl(folder)]) if behind else []


def _oldest_market(folder: Folder, gap: Span, markets: pl.DataFrame | None, open_at: int) -> _OldMarket | None:
    """Return a market that may have traded before the gap's end, and that had not paid out by the second `open_at`."""
    has_paid_out = paid_out_before(open_at) & (gap.end <= open_at)

    def oldest_of(rows: pl.LazyFrame) -> pl.LazyFrame:
        found = rows.filter(gap.end > _CREATED + FIRST_TRADE_AFTER, ~has_paid_out)
        return found.select("market_id", _CREATED).bottom_k(1, by="created_at")

    if markets is not None:
        found = oldest_of(markets.lazy()).collect()
        return _OldMarket(*found.row(0)) if found.height else None
    buckets = folder.coverage.parts(MARKETS)
    if not buckets or folder.focus.wallets:
        return _OldMarket("", 0)  # Such a folder knows only the markets of which it has rows.
    # A folder lists every open market, so the first bucket usually settles it.
    for some in (buckets[:1], buckets[1:]):
        for found in MarketTable(folder.lake).gather(some, oldest_of):
            if found.height:
                return _OldMarket(*found.row(0))
    return None
