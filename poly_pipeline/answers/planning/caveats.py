"""Why rows that a table holds for some time may be wrong or incomplete."""

from collections.abc import Iterator

from poly_pipeline.answers.planning.basis import flows_of_pnl
from poly_pipeline.answers.planning.stored_days import matching_days, recorded_end, start_of_days
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import END_OF_TIME, Span, intersect, midnight, show_spans, time_in_words, union
from poly_pipeline.base.text import plural
from poly_pipeline.markets.freshness import is_being_refetched
from poly_pipeline.model.carried_tables import CARRIED
from poly_pipeline.model.catalog import BY_TIME, EVENT_OF, needs
from poly_pipeline.model.events.fee_refunds import REFUNDS
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.opening_tables import OPENING_TABLES
from poly_pipeline.model.profiles import PROFILES
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.store.coverage.folder import Coverage, faults_in
from poly_pipeline.store.scope import partial_seconds, skipped_time
from poly_pipeline.store.table import StoredTable

USUAL_LAG = 300  # While a folder is being updated, a table can be this many seconds behind the fills.


def caveats(coverage: Coverage, table: Table, window: Span) -> Iterator[Note]:
    """Yield a note for each reason to doubt the table's rows in the window.

    Time before the folder's start gets no note, since a question that needs it is refused.
    """
    lake, sync = coverage.lake, f"Run {coverage.lake.command('sync')}."
    if table in CARRIED:
        if behind := intersect(days_behind(coverage), [window]):
            text = f"The table {table.name} is out of date for {show_spans(behind)}."
            yield Note("behind", text, sync)
        yield from caveats(coverage, flows_of_pnl(coverage), window)
        return
    if table is PROFILES or table in OPENING_TABLES:
        return
    if table not in BY_TIME:
        if StoredTable(lake, table).lost(coverage.parts(table)) or is_being_refetched(lake):
            yield Note("lost file", f"A file of {table.name} was lost, so some markets are missing.", sync)
        return
    # A lost file may have been the newest, so a window that runs to the folder's end is checked beyond that end too.
    runs_to_the_end = window.end >= (coverage.end_of(ORDER_FILLED) or 0)
    checked = Span(window.start, END_OF_TIME) if runs_to_the_end else window
    if lacking := intersect(_gaps(coverage), [checked]):
        yield Note("hole", describe_gaps(coverage, lacking), coverage.sync_for(lacking[0].start))
    if behind := coverage.behind(table, window):
        text = f"The table {table.name} is out of date for {show_spans(behind)}."
        yield Note("behind", text, sync)
    if intersect(coverage.footing.unconfirmed, [window]):
        yield Note("not confirmed", str(coverage.footing))
    if not coverage.manifest.focus and (silent := intersect(skipped_time(coverage.parts(ORDER_FILLED)), [window])):
        yield Note("hole", f"An imported file may lack rows, since it has none for {show_spans(silent)}.", sync)
    for event in (EVENT_OF[each] for each in needs(table, with_optional=True) if each in EVENT_OF):
        logs = (log for part in coverage.parts(event.table) for log in part.odd_logs)
        if odd := sum(window.start <= log["second"] < window.end for log in logs):
            text = f"{plural(odd, 'log')} of that time could not be decoded for {event.name}."
            yield Note("odd logs", text, f"{lake.command('status')} names them.", rows=odd)
    if ACTIVITY in needs(table):
        for fault, each in faults_in(part for part in coverage.parts(ACTIVITY) if part.extent.overlaps(window)).items():
            text = f"The ledger is in doubt for {each.transactions:,} transactions ({fault}), such as {each.example}."
            yield Note(fault, text, rows=each.transactions)


def describe_gaps(coverage: Coverage, gaps: list[Span]) -> str:
    """Return a sentence that says which of the time that was asked about the folder lacks."""
    if len(gaps) == 1 and coverage.folder_time and gaps[0].end == coverage.folder_time[0].start:
        start, asked = time_in_words(gaps[0].end), time_in_words(gaps[0].start)
        return f"This folder starts on {start} UTC, and lacks the time from {asked} until then."
    return f"This folder lacks some or all trades for {show_spans(gaps)}."


def days_behind(coverage: Coverage) -> list[Span]:
    """Return the time of the flows for which the carried tables are missing or out of date.

    The last minutes do not count, since an update may be under way.
    """
    until, made = max(matching_days(coverage).until, start_of_days(coverage)), recorded_end(coverage.lake)
    flows = intersect(coverage.held(flows_of_pnl(coverage)), [Span(until, END_OF_TIME)])
    is_being_updated = bool(flows) and midnight(made - 1) <= flows[0].start and flows[-1].end - USUAL_LAG < made
    return [] if is_being_updated else flows


def days_without_refunds(coverage: Coverage) -> list[int]:
    """Return the midnights of the days whose flows an old release made without subtracting refunds from the fees."""
    parts = coverage.parts(WALLET_FLOWS)
    return [part.day for part in parts if part.ignores_refunds and intersect([part.span], REFUNDS.live)]


def _gaps(coverage: Coverage) -> list[Span]:
    """Return the time after the folder's start for which fills are missing, partly held or lost."""
    holding, fills, manifest = coverage.folder_time, coverage.parts(ORDER_FILLED), coverage.manifest
    lost = [part.span for part in StoredTable(coverage.lake, ORDER_FILLED).lost(fills)]
    if not holding:
        return lost
    first = min(holding[0].start, max(manifest.start or holding[0].start, manifest.kept_from))
    cut = partial_seconds(fills.stretches[1:])
    return union([*coverage.lacking(ORDER_FILLED, Span(first, holding[-1].end)), *cut, *lost])
