"""Which days the folder holds."""

from itertools import groupby

from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.answers.sql.macros import flows_table
from poly_pipeline.base.spans import DAY, Span, intersect, parse_time, show_day, subtract
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME


def calendar(reading: Reading) -> dict[str, dict[str, str]]:
    """By month, the newest first, the state of each day up to the folder's last."""
    coverage = reading.coverage
    if not (held := coverage.folder_time):
        return {}
    whole = [*coverage.whole(ORDER_FILLED), *coverage.scope(FILLS).idle]
    shown = (CANDLES, DAILY_CLOSE, DAILY_VOLUME, flows_table(coverage))
    tables = [table for table in shown if not coverage.why_absent(table)]
    behind = [span for table in tables for span in coverage.behind(table)]

    def state(day: Span) -> str:
        if intersect(behind, [day]):
            return "behind"
        if not subtract(day, whole):
            return "whole"
        return "partial" if intersect(held, [day]) else "missing"

    first = parse_time(f"{show_day(held[0].start)[:7]}-01")
    months = groupby(range(first, held[-1].end, DAY), lambda day: show_day(day)[:7])
    found = [(month, {show_day(day): state(Span(day, day + DAY)) for day in days}) for month, days in months]
    return dict(reversed(found))
