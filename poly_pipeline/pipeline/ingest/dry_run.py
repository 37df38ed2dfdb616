"""Working out what a run would fetch and drop, without storing anything."""

from typing import NamedTuple

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.completeness import time_missing_from_opening
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span, union
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.pipeline.ingest.estimates import Size, estimate_for
from poly_pipeline.pipeline.ingest.guide import guided
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.ingest.opening_positions import describe_reading
from poly_pipeline.pipeline.ingest.plan import all_holes
from poly_pipeline.pipeline.poly_data.folder import refuse_wrong_folder
from poly_pipeline.pipeline.run.focusing import asked_focus, with_focus
from poly_pipeline.pipeline.run.keep import parts_to_drop
from poly_pipeline.pipeline.run.run import Run, open_run
from poly_pipeline.pipeline.run.start import wanted_span
from poly_pipeline.settings import Settings
from poly_pipeline.store.lake import LakeWithManifest
from poly_pipeline.store.parts import Part


class DryRun(NamedTuple):
    """The holes that a run would fetch, and the parts that it would drop."""

    run: Run
    holes: list[Hole]
    dropped: list[Part]  # POLY_KEEP would drop these parts of fills.
    index_failure: str | None = None  # If the Data API failed, this says why, and the holes would be scanned.

    @property
    def missing(self) -> list[Span]:
        """The time that any table lacks."""
        return union(hole.span for hole in self.holes)

    def size(self) -> Size:
        """Estimate the rows, disk space and time of the fetch. This sends a few requests to the source."""
        return estimate_for(self.run, self.holes)

    def opening(self) -> tuple[float, str]:
        """Estimate the seconds that POLY_OPENING adds, and describe that work. The text is empty if there is none."""
        run, coverage = self.run, self.run.coverage()
        if not run.settings.opening or run.why_not_kept(OPENING_POSITIONS):
            return 0, ""
        start = wanted_span(run).start
        missing = time_missing_from_opening(Folder.of(coverage), start)
        if not missing:
            return 0, ""
        seconds, text = describe_reading(run, missing, coverage.opening_at(start))
        if not coverage.parts(MARKETS):
            text += " That is the most: they go back only to the oldest open market, which is not known yet."
        return seconds, text


def dry_run(settings: Settings) -> DryRun:
    """Return what a run with these settings would fetch and drop. A new focus is applied in memory only."""
    run = open_run(settings)
    refuse_wrong_folder(run.lake)
    added, _ = asked_focus(run)
    if added:
        imagined = LakeWithManifest(run.lake.root, with_focus(run, added, run.lake.manifest()))
        run = open_run(settings, lake=imagined, services=run.services)
    holes = all_holes(run)
    try:
        return DryRun(run, guided(run, holes), parts_to_drop(run))
    except PipelineError as error:
        return DryRun(run, holes, parts_to_drop(run), str(error))
