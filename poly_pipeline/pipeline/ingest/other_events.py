"""Fetching every event but the fills for the folder's time. An event that fails does not stop the others."""

from contextlib import AbstractContextManager, nullcontext

from poly_pipeline.base.errors import Failures, PipelineError
from poly_pipeline.pipeline.ingest.fetch import fetch
from poly_pipeline.pipeline.ingest.finish import finish
from poly_pipeline.pipeline.ingest.lookups import look_up_facts
from poly_pipeline.pipeline.ingest.needs import NEEDS
from poly_pipeline.pipeline.ingest.plan import plan_by_senders, plan_other_events
from poly_pipeline.pipeline.ingest.proof import confirm_skipped_time
from poly_pipeline.pipeline.run.run import Run

RETRY_AFTER_A_FAILURE = 30


def update_other_events(run: Run) -> Failures:
    """Fetch the other events' holes, look up the facts that they name, and then fetch what needs those facts.

    Return a message for each event that failed.
    """
    planned = plan_other_events(run)
    events = run.events()
    failures = finish(run, planned, fetch(run, planned.holes))
    if planned.holes and not failures:
        confirm_skipped_time(run, planned.holes)
    for event in NEEDS:
        if event not in events or event.name in failures:
            continue
        try:
            with _hurry_after_failure(run, failures):
                look_up_facts(run, event)
        except PipelineError as error:
            failures[event.name] = str(error)
    for event in events:
        if event.waits_for and event.waits_for.name in failures:
            failures[event.name] = failures[event.waits_for.name]
        elif event.waits_for:
            with _hurry_after_failure(run, failures):
                later = plan_by_senders(run, event, planned.wanted)
                failures |= finish(run, later, fetch(run, later.holes))
    return failures


def _hurry_after_failure(run: Run, failures: Failures) -> AbstractContextManager[None]:
    """Return a context that shortens the source's retries if anything has failed.

    Otherwise each event would wait the full time again for a source that is down.
    """
    if not failures:
        return nullcontext()
    return run.source.http.hurried(run.settings.timeout, RETRY_AFTER_A_FAILURE, "another request has failed")
