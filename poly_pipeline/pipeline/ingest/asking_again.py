"""Asking the index (the Data API) again about skipped time.

The index can lag, so time in which it listed nothing is asked about until it is too old for the index to be behind on.
"""

from poly_pipeline.base.spans import Span, intersect, union, without
from poly_pipeline.pipeline.ingest.balance_proof import has_position_not_compared
from poly_pipeline.pipeline.ingest.confirming import withdraw_confirmation
from poly_pipeline.pipeline.ingest.guide import list_moments
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.ingest.rereading import read_skipped
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.sources.data_api import LONGEST_LAG
from poly_pipeline.store.coverage.footing import GUIDED_EVENTS
from poly_pipeline.store.scope import skipped_time
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable

# The index is asked again at most once a pause, and left alone for one pause for each so many requests that it took.
_PAUSE = 60  # seconds of chain time
_REQUESTS_PER_PAUSE = 20


def note_what_was_listed(run: Run, fetched: list[Hole]) -> None:
    """Record the time of these holes that needs no more asking of the index.

    That is the guided time which, when the index was asked, was already too old for it to be behind on.
    """
    for event in GUIDED_EVENTS:
        guided = [hole.span for hole in fetched if hole.moments is not None and event.name in hole.tables]
        if old_enough := intersect(guided, [Span(0, run.services.index_listed_at - LONGEST_LAG)]):
            with StoredTable(run.lake, event.table).transaction() as table:
                table.mark_index_rechecked(old_enough)


def time_to_ask_about(run: Run) -> list[Span]:
    """Return the skipped time on which the index may have been behind when it was last asked."""
    coverage = run.coverage()
    spans: list[Span] = []
    for event in GUIDED_EVENTS:
        if not run.why_not_kept(event.table):
            spans += without(
                skipped_time(coverage.parts(event.table)), StoredTable(run.lake, event.table).index_rechecked()
            )
    return union(spans)


def is_time_to_ask(run: Run) -> bool:
    """Return whether the pause since the index was last asked is over.

    The more requests that took, the longer it is.
    """
    noted = run.lake.state_file(State.ASKED).load()
    pause = _PAUSE * (noted.get("requests", 0) // _REQUESTS_PER_PAUSE)
    has_just_asked = run.head() < run.services.index_asked_again_at + _PAUSE
    if has_just_asked:
        return False
    # The state file also tells of other processes, and of earlier runs.
    is_paused = 0 <= run.head() - noted.get("head", 0) < pause
    return not is_paused


def ask_again(run: Run, spans: list[Span]) -> None:
    """Ask the index about this skipped time, and read whatever it now lists there or cannot answer for.

    If there is any such time, or the index lists a new position, the time is no longer counted as confirmed.
    """
    index = run.services.data_api
    head = run.head()
    run.services.index_asked_again_at = head
    sent_before = index.http.sent
    listing = list_moments(run, spans)
    newly_listed = intersect(spans, (Span(second, second + 1) for second in listing.moments))
    not_answered = without(spans, [listing.span])
    to_read = newly_listed + not_answered
    if to_read or has_position_not_compared(run, spans[0].start):
        withdraw_confirmation(run, spans)
    read_skipped(run, to_read)
    tables = tuple(event.name for event in GUIDED_EVENTS if not run.why_not_kept(event.table))
    note_what_was_listed(run, [Hole(span, tables, moments=()) for span in spans])
    run.lake.state_file(State.ASKED).save({"head": head, "requests": index.http.sent - sent_before})
