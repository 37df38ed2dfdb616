"""Making the plan for a question, or refusing a question that the folder cannot answer."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from poly_pipeline.answers.carrying.payout_changes import current_days
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning import completeness
from poly_pipeline.answers.planning.basis import (
    NEW_TRADES,
    default_flows,
    first_choice_of_basis,
    flows_of,
    flows_of_pnl,
)
from poly_pipeline.answers.planning.caveats import USUAL_LAG, caveats
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.planning.opening import note_on_period, notes_on_opening, opening_for, refusal_of_pnl
from poly_pipeline.answers.planning.plan import Plan, Reads
from poly_pipeline.answers.planning.stored_days import start_of_days
from poly_pipeline.answers.planning.subjects import Subjects, find_markets, find_subjects, lives_in_focus
from poly_pipeline.answers.question import Question
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import ALL_TIME, END_OF_TIME, HOUR, Span, parse_time, show_time
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS

_MOST_MARKETS_IN_MEMORY = 2_000
_STEPS_OF_A_CURVE = (60, 300, 900, HOUR, 3 * HOUR)
_MOST_STEPS = 25
# What each wallet's figures by day need. The fills' flows tell makers from takers, also on the ledger's basis.
DAYS_NEEDS = Needs(valuation="pnl", is_summary=True, optional=(Needs(also_reads=(WALLET_FLOWS,)),))


def make_plan(folder: Folder, question: Question, needs: Needs) -> Plan:
    """Return the plan for an answer with these needs. Raise CannotKnow, with the cure, if the folder lacks them."""
    if needs.precondition:
        needs.precondition(folder, question)
    asked = _asked_window(question)
    if needs.valuation is None:
        return _plan_on_basis(folder, question, needs, asked, None)
    if needs.valuation == "movements":
        return _with_all_movements(_plan_on_basis(folder, question, needs, asked, None))
    asked_basis = needs.basis or question.basis
    basis = first_choice_of_basis(folder.coverage, asked_basis)
    plan = _plan_on_basis(folder, question, needs, asked, basis)
    if basis == NEW_TRADES:  # This basis leaves out what was held before the window, so there is no more to plan.
        return plan
    opening, lack = opening_for(plan)
    if lack:
        raise refusal_of_pnl(plan, asked_basis, lack)
    if opening and question.start is None:
        # Nothing is known of the time before the opening positions, so a P&L with no start is planned from there.
        since_the_opening = make_plan(folder, replace(question, start=opening.until), needs)
        return replace(since_the_opening, notes=(note_on_period(since_the_opening), *since_the_opening.notes))
    return _with_earlier_holdings(replace(plan, opening_positions=opening))


def plan_of_stored_days(folder: Folder) -> Plan | None:
    """Return the plan for the days that the carried tables should hold, or None if the folder knows no day's P&L."""
    known = completeness.time_of_known_pnl(folder)
    if not known.seconds:
        return None
    try:
        plan = make_plan(folder, Question(start=known.start, end=known.end), DAYS_NEEDS)
    except CannotKnow:
        return None
    # The days stay right even if a market turns up for which the opening positions are needed after all.
    return replace(plan, opening_positions=folder.coverage.opening)


def _plan_on_basis(folder: Folder, question: Question, needs: Needs, asked: Span, basis: str | None) -> Plan:
    """Return the plan for a given basis of P&L, or for none, having checked that the window is held."""
    if basis:
        flows = flows_of(basis)
    else:
        flows = flows_of_pnl(folder.coverage) if needs.valuation else default_flows(folder.coverage)
    checked, required = needs.checked_tables(folder), needs.all_tables(folder)
    if needs.valuation:
        checked, required = (flows, *checked), (DAILY_CLOSE, flows, *required)
    for table in required:
        completeness.require_table(folder, table)
    if needs.is_limited_to_focus:
        subjects = find_subjects(folder, question)
    else:
        subjects = Subjects(find_markets(folder, question), None)

    latest = END_OF_TIME if question.as_of is None else question.as_of
    sums_whole_lives = folder.coverage.manifest.ledger and any(
        each.sums_whole_lives for each in (needs, *needs.optional)
    )
    if sums_whole_lives and (lives := lives_in_focus(folder.focus, subjects.markets)):
        # Shares go on moving after a market has closed, and a folder of markets keeps only three days of that.
        latest = min(latest, max(life.end for life in lives))
    wanted_until = min(asked.end, _newest_moment(folder, required, latest))
    given = [each for each in needs.optional if _has_tables_for(folder, each, wanted_until)]
    tables = list(dict.fromkeys([*required, *(table for each in given for table in each.all_tables(folder))]))
    moment = _newest_moment(folder, tables, latest)

    reads_files = needs.is_summary and _is_too_wide_for_memory(subjects.markets, subjects.wallets)
    plan = Plan(
        folder=folder,
        question=question,
        moment=moment,
        window=asked & Span(0, moment),
        tables=frozenset(tables),
        flows=flows,
        reads=Reads.LISTED_FILES if reads_files else Reads.CHOSEN_ROWS,
        checked_tables=checked,
        markets=subjects.markets,
        wallets=subjects.wallets,
        basis=basis,
        # A P&L counts them too, once `make_plan` has found that the folder knows them.
        counts_earlier_holdings=sums_whole_lives,
        asked_end=None if question.end is None else asked.end,
        only_traded_markets=reads_files,
    )
    if needs.has_curve:
        fitting = (step for step in _STEPS_OF_A_CURVE if plan.held_window.seconds <= step * _MOST_STEPS)
        plan = replace(plan, step=next(fitting, None))
    notes = [*subjects.notes, *_notes_on_the_end(plan, tables), *caveats(folder.coverage, MARKETS, ALL_TIME)]
    for table in checked:
        notes += completeness.check_window(plan, table)
    if needs.valuation:
        notes += caveats(folder.coverage, DAILY_CLOSE, plan.window)
    return replace(plan, notes=tuple(notes))


def _with_all_movements(plan: Plan) -> Plan:
    """Return the plan with the opening positions, if it has no start and they hold what the folder lacks."""
    if plan.question.start is not None or not plan.folder.coverage.opening:
        return plan
    opening, lack = opening_for(plan)
    if lack or not opening:
        return plan
    plan = replace(plan, opening_positions=opening)
    text = f"Markets that had paid out before {show_time(opening.until)} UTC are left out."
    left_out = Note("earlier life", text, plan.folder.coverage.sync_for(None), is_warning=False)
    return replace(plan, notes=(left_out, *plan.notes, *notes_on_opening(plan)))


def _with_earlier_holdings(plan: Plan) -> Plan:
    """Return the plan of a P&L that also counts what was held before the window."""
    plan, coverage = replace(plan, counts_earlier_holdings=True), plan.folder.coverage
    notes = (*plan.notes, *caveats(coverage, plan.flows, plan.history), *notes_on_opening(plan))
    return _with_stored_days(replace(plan, notes=notes))


def for_all_wallets(plan: Plan) -> Plan:
    """Return the plan of a P&L with no limit on its wallets, and all else the same."""
    plan = replace(plan, wallets=None, step=None)
    if not _is_too_wide_for_memory(plan.markets, None):
        return plan
    return _with_stored_days(replace(plan, reads=Reads.LISTED_FILES, only_traded_markets=True))


def _with_stored_days(plan: Plan) -> Plan:
    """Return the plan with the stored days that it may use.

    Those are used only for all wallets in many markets, and only on the basis on which they were stored.
    """
    coverage = plan.folder.coverage
    is_about_everyone = plan.reads is Reads.LISTED_FILES  # Only then are the rows too many to be read into memory.
    is_on_stored_basis = plan.counts_earlier_holdings and plan.flows is flows_of_pnl(coverage)
    if not (is_about_everyone and is_on_stored_basis):
        return plan
    begins_before_them = max(plan.window.start, coverage.folder_time[0].start) < start_of_days(coverage)
    return plan if begins_before_them else replace(plan, stored=current_days(plan))


def _asked_window(question: Question) -> Span:
    start = 0 if question.start is None else parse_time(question.start)
    end = END_OF_TIME if question.end is None else parse_time(question.end)
    if start >= end:
        raise PipelineError("The start must be before the end. The start is included, and the end is not.")
    return Span(start, end)


def _newest_moment(folder: Folder, tables: Iterable[Table], latest: int) -> int:
    """Return the newest second that the fills and all these tables reach, but no later than `latest`."""
    return min(folder.end, latest, *(folder.coverage.end_of(table) or 0 for table in tables))


def _has_tables_for(folder: Folder, optional: Needs, wanted_until: int) -> bool:
    """Return whether the folder has the tables of an answer's optional part, up to about the answer's end.

    A part that is further behind is refused, so that it does not hold the rest of the answer back.
    """
    coverage = folder.coverage
    return all(
        not coverage.why_absent(table) and (coverage.end_of(table) or 0) >= wanted_until - USUAL_LAG
        for table in optional.all_tables(folder)
    )


def _is_too_wide_for_memory(markets: pl.DataFrame | None, wallets: list[str] | None) -> bool:
    return wallets is None and (markets is None or markets.height > _MOST_MARKETS_IN_MEMORY)


def _notes_on_the_end(plan: Plan, tables: Iterable[Table]) -> list[Note]:
    """Return the notes that say why the answer ends earlier than one would expect."""
    coverage, moment, notes = plan.folder.coverage, plan.moment, []
    for table in tables:
        if coverage.end_of(table) == moment < plan.folder.end - USUAL_LAG:
            text = f"The table {table.name} is out of date, so this answer ends at {show_time(moment)} UTC."
            notes.append(Note("lag", text, coverage.sync_for(END_OF_TIME), is_warning=False))
    markets = plan.folder.focus.markets
    have_all_markets_ended = bool(markets) and all(market.life.end <= moment for market in markets)
    was_asked_for_more = plan.asked_end is not None and moment + HOUR < plan.asked_end
    if was_asked_for_more and moment != plan.question.as_of and not have_all_markets_ended:
        text = f"The folder ends at {show_time(moment)} UTC, and so does this answer."
        notes.append(Note("ends early", text, coverage.sync_for(plan.asked_end)))
    return notes
