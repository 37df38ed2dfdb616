"""Reading time that was skipped on an index's word."""

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span
from poly_pipeline.pipeline.ingest.fetch import fetch
from poly_pipeline.pipeline.ingest.finish import tidy_up
from poly_pipeline.pipeline.ingest.guide import to_read_again
from poly_pipeline.pipeline.ingest.plan import shared_holes
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.coverage.footing import GUIDED_EVENTS


def read_skipped(run: Run, spans: list[Span]) -> int:
    """Fetch whatever was skipped in these spans, for every guided event, and return the number of rows added."""
    events = [event for event in GUIDED_EVENTS if not run.why_not_kept(event.table)]
    before = run.added.total()
    coverage = run.coverage()
    holes = shared_holes({event: to_read_again(coverage, event, spans, run.settings.source) for event in events})
    causes = fetch(run, holes)
    if holes:
        tidy_up(run, events, holes)
    if causes:
        raise PipelineError(causes[0])
    return run.added.total() - before
