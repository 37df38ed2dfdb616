"""Long silences in an imported file. A failed fetch leaves such a thing, so they are not taken on the file's word."""

import logging

from poly_pipeline.base.spans import DAY, HOUR, Span, intersect, parse_time, show_spans, union, without
from poly_pipeline.store.lake import Lake

log = logging.getLogger(__name__)

# Before this, whole days passed with no fill.
_BUSY_SINCE = parse_time("2024-01-01")


def doubted_time(lake: Lake, name: str, hours: list[int], spans: list[Span]) -> list[Span]:
    """Of `spans`, in which only `hours` have rows. A silence begins and ends inside the hours next to it."""
    gaps = without(spans, (Span(hour, hour + HOUR) for hour in hours))
    silences = [gap for gap in gaps if gap.seconds >= (3 * HOUR if gap.start >= _BUSY_SINCE else 3 * DAY)]
    if silences:
        cure = lake.command("sync")
        log.warning("%s has long silences (%s). The next %s reads that time.", name, show_spans(silences, 3), cure)
    return intersect(union(Span(gap.start - HOUR, gap.end + HOUR) for gap in silences), spans)
