"""Detection of silences: long stretches of an imported file that have no fills.

A failed fetch leaves such a stretch in a file, so that time is marked as skipped and the next sync reads it.
"""

import logging

from poly_pipeline.base.spans import DAY, HOUR, Span, intersect, parse_time, show_spans, union, without
from poly_pipeline.store.lake import Lake

log = logging.getLogger(__name__)

# Before this date, whole days really did pass without a fill.
_BUSY_SINCE = parse_time("2024-01-01")


def doubted_time(lake: Lake, name: str, hours: list[int], spans: list[Span]) -> list[Span]:
    """Return the time within `spans` in which the file `name` has a long silence, and warn if there is any.

    `hours` lists the first second of each hour that has rows. Each silence is widened by an hour on both sides, since
    it begins and ends somewhere inside the neighbouring hours.
    """
    gaps = without(spans, (Span(hour, hour + HOUR) for hour in hours))
    silences = [gap for gap in gaps if gap.seconds >= (3 * HOUR if gap.start >= _BUSY_SINCE else 3 * DAY)]
    if silences:
        cure = lake.command("sync")
        log.warning("%s has long silences (%s). The next %s reads that time.", name, show_spans(silences, 3), cure)
    return intersect(union(Span(gap.start - HOUR, gap.end + HOUR) for gap in silences), spans)
