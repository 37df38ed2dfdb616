"""Asking the index again about time that was skipped on its word, until it can no longer be behind on that time."""

from poly_pipeline.base.spans import Span, intersect, union, without
from poly_pipeline.pipeline.ingest.balance_proof import has_position_not_compared
from poly_pipeline.pipeline.ingest.confirming import withdraw_confirmation
from poly_pipeline.pipeline.ingest.guide import list_moments
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.ingest.rereading import read_skipped
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.sources.data_api import LONGEST_LAG
from poly_pipeline.store.coverage.footing import GUIDED_EVENTS
from poly_pipeline.store.scope import skipped_time
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable

_PAUSE = 60  # seconds of the chain
_REQUESTS_FOR_A_PAUSE = 20


def note_what_was_listed(run: Run, fetched: list[Hole]) -> None:
    """Record the time of these holes that was already too old for the index to be behind on, when it was asked."""
    for event in GUIDED_EVENTS:
        guided = [hole.span for hole in fetched if hole.moments is not None and event.name in hole.tables]
        if old_enough := intersect(guided, [Span(0, run.services.index_listed_at - LONGEST_LAG)]):
            with StoredTable(run.lake, event.table).transaction() as table:
                table.mark_listed(old_enough)


def time_to_ask_about(run: Run) -> list[Span]:
    """Return the skipped time on which the index may have been behind when it was last asked."""
    coverage, spans = run.coverage(), list[Span]()
    for event in GUIDED_EVENTS:
        if not run.why_off(event.table):
            spans += without(skipped_time(coverage.parts(event.table)), StoredTable(run.lake, event.table).listed())
    return union(spans)


def is_time_to_ask(run: Run) -> bool:
    """Return whether the pause since the last asking is over. Listings that take many requests make it longer."""
    noted = run.lake.state_file(State.ASKED).load()
    pause = _PAUSE * (noted.get("requests", 0) // _REQUESTS_FOR_A_PAUSE)
    is_soon_after_own = run.head() < run.services.index_asked_again_at + _PAUSE
    return not (is_soon_after_own or 0 <= run.head() - noted.get("head", 0) < pause)


def ask_again(run: Run, spans: list[Span]) -> None:
    """Read whatever the index now lists in this skipped time. Such a find puts that time in doubt again."""
    index, head = run.services.data_api, run.head()
    run.services.index_asked_again_at, sent_before = head, index.http.sent
    listing = list_moments(run, spans)
    to_read = [*intersect(spans, (Span(each, each + 1) for each in listing.moments)), *without(spans, [listing.span])]
    if to_read or has_position_not_compared(run, spans[0].start):
        withdraw_confirmation(run, spans)
    read_skipped(run, to_read)
    tables = tuple(event.name for event in GUIDED_EVENTS if not run.why_off(event.table))
    note_what_was_listed(run, [Hole(span, tables, moments=()) for span in spans])
    run.lake.state_file(State.ASKED).save({"head": head, "requests": index.http.sent - sent_before})
