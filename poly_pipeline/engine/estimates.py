"""How many rows, and how much disk, a fetch will take."""

import logging
import shutil

from poly_pipeline.engine.plan import Hole
from poly_pipeline.engine.run import Run
from poly_pipeline.engine.segments import Segment
from poly_pipeline.progress import show_bytes
from poly_pipeline.spans import total_seconds

log = logging.getLogger(__name__)

# Bytes a fill in all tables together, and in the two event CSV files; see docs/performance.md.
LAKE_BYTES, CSV_BYTES = 190, 495
SAMPLES = 8


def sample_rows(run: Run, holes: list[Hole]) -> float:
    """From one reply at each of a few times, spread evenly."""
    seconds, rows = total_seconds(hole.span for hole in holes), 0.0
    for hole in holes:
        for span in hole.span.split(max(1, SAMPLES * hole.span.seconds // seconds)):
            segment = Segment(later := span._replace(start=span.start + span.seconds // 2), hole.events)
            segment.take(next(run.source.pages(later, run.selection(hole.events))))
            rows += segment.density * span.seconds
    return rows


def announce_size(run: Run, rows: float, rows_left: float) -> bool:
    """Say what a fetch is expected to bring. Returns whether the disk can hold it."""
    row_bytes = LAKE_BYTES + CSV_BYTES * run.settings.csv
    log.info("Going by the replies so far, expect about %s rows and %s.", f"{rows:,.0f}", show_bytes(rows * row_bytes))
    free = shutil.disk_usage(run.lake.root).free
    if rows_left * row_bytes <= free:
        return True
    without_csv = f"POLY_CSV=false would need {show_bytes(rows_left * LAKE_BYTES)}. " if run.settings.csv else ""
    log.warning(
        "The disk cannot hold this fetch: it needs about %s, and %s is free. %sA later POLY_START, or a POLY_DATA_DIR "
        "on a larger disk, also helps.",
        show_bytes(rows_left * row_bytes),
        show_bytes(free),
        without_csv,
    )
    return False
