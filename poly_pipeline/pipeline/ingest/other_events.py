"""Bringing every event but the fills up to the folder's time. One that fails does not stop the others."""

from contextlib import AbstractContextManager, nullcontext

from poly_pipeline.base.errors import Failures, PipelineError
from poly_pipeline.pipeline.ingest.fetch import fetch
from poly_pipeline.pipeline.ingest.finish import finish
from poly_pipeline.pipeline.ingest.lookups import look_up_facts
from poly_pipeline.pipeline.ingest.needs import NEEDS
from poly_pipeline.pipeline.ingest.plan import plan_by_senders, plan_other_events
from poly_pipeline.pipeline.ingest.proof import prove
from poly_pipeline.pipeline.run.opening import Run

RETRY_AFTER_A_FAILURE = 30


def update_other_events(run: Run) -> Failures:
    """Fetches their holes, then looks up the facts that they name, then fetches what needs those facts."""
    planned, events = plan_other_events(run), run.events()
    failures = finish(run, planned, fetch(run, planned.holes))
    if planned.holes and not failures:
        prove(run, planned.holes)
    for event in (event for event in NEEDS if event in events and event.name not in failures):
        try:
            with _patience(run, failures):
                look_up_facts(run, event)
        except PipelineError as error:
            failures[event.name] = str(error)
    for event in events:
        if event.senders and event.senders.name in failures:
            failures[event.name] = failures[event.senders.name]
        elif event.senders:
            with _patience(run, failures):
                later = plan_by_senders(run, event, planned.wanted)
                failures |= finish(run, later, fetch(run, later.holes))
    return failures


def _patience(run: Run, failures: Failures) -> AbstractContextManager[None]:
    """A source that is down must not be waited for anew by each event."""
    why = "another request has failed"
    return run.source.http.hurried(run.settings.timeout, RETRY_AFTER_A_FAILURE, why) if failures else nullcontext()
