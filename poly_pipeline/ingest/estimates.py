"""How many rows, and how much disk, a fetch will take."""

import logging
import time
from typing import NamedTuple

from poly_pipeline.events.order_filled import FILLS
from poly_pipeline.ingest.plan import Hole
from poly_pipeline.progress import show_bytes
from poly_pipeline.run.opening import Run
from poly_pipeline.spans import total_seconds

log = logging.getLogger(__name__)

# Bytes a fill in all tables together, and in the two event CSV files; see docs/performance.md.
LAKE_BYTES, CSV_BYTES = 157, 495
LOGS_A_FILL, OTHER_LOG_BYTES = 2.8, 72  # of the ledger
SAMPLES = 8


class Size(NamedTuple):
    rows: float
    disk: float  # bytes
    seconds: float


def sample(run: Run, holes: list[Hole]) -> Size:
    """From one reply at each of a few times, spread evenly."""
    length, rows, disk, seconds = total_seconds(hole.span for hole in holes), 0.0, 0.0, 0.0
    fill_bytes, least_pause = LAKE_BYTES + CSV_BYTES * run.settings.csv, 1 / (run.source.http.requests_a_second or 1e9)
    for hole in holes:
        for span in hole.span.split(max(1, SAMPLES * hole.span.seconds // length)):
            later, began = span._replace(start=span.start + span.seconds // 2), time.monotonic()
            page = next(run.source.pages(later, run.request(hole.events).selection))
            replies = span.seconds / max(1, page.end - later.start)
            rows += replies * page.rows
            for event, found in page.events.items():
                disk += replies * found.rows.height * (fill_bytes if event is FILLS else OTHER_LOG_BYTES)
            seconds += replies * max((time.monotonic() - began) / run.settings.workers, least_pause)
    return Size(rows, disk, seconds)


def sample_rows(run: Run, holes: list[Hole]) -> float:
    """Fills alone."""
    fills = [Hole(hole.span, (FILLS.name,)) for hole in holes if FILLS.name in hole.tables]
    return sample(run, fills).rows


def announce_size(run: Run, rows: float, rows_left: float) -> bool:
    """Say what a fetch is expected to bring. Returns whether the disk can hold it."""
    lake_bytes = LAKE_BYTES + LOGS_A_FILL * OTHER_LOG_BYTES * run.keeps_ledger
    row_bytes = lake_bytes + CSV_BYTES * run.settings.csv
    log.info("Going by the replies so far, expect about %s rows and %s.", f"{rows:,.0f}", show_bytes(rows * row_bytes))
    free = run.lake.free_bytes()
    if rows_left * row_bytes <= free:
        return True
    without_csv = f"POLY_CSV=false would need {show_bytes(rows_left * lake_bytes)}. " if run.settings.csv else ""
    log.warning(
        "The disk cannot hold this fetch: it needs about %s, and %s is free. %sA later POLY_START, or a POLY_DATA_DIR "
        "on a larger disk, also helps.",
        show_bytes(rows_left * row_bytes),
        show_bytes(free),
        without_csv,
    )
    return False
