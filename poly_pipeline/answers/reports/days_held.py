"""Which time a folder holds: as ranges for each table, and as a calendar."""

from itertools import groupby

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.planning.basis import default_flows
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.session import Session
from poly_pipeline.base.spans import DAY, END_OF_TIME, Span, intersect, parse_time, show_day, subtract, to_datetime
from poly_pipeline.model import catalog
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.schema import TIME
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME
from poly_pipeline.store.coverage.folder import Coverage


@answer(Needs(is_limited_to_focus=False))
def ranges_held(session: Session) -> pl.DataFrame:
    """Return a row for each range of time that a table holds."""
    known = [Span(0, session.plan.question.as_of or END_OF_TIME)]
    rows = [
        (table.name, to_datetime(span.start), to_datetime(span.end))
        for table in catalog.BY_TIME
        for span in intersect(session.folder.coverage.held(table), known)
    ]
    return pl.DataFrame(rows, schema={"table": pl.String(), "start": TIME, "end": TIME}, orient="row")


def calendar(coverage: Coverage) -> dict[str, dict[str, str]]:
    """Return each day's state by month, the newest month first: "whole", "partial", "missing" or "behind"."""
    held = coverage.folder_time
    if not held:
        return {}
    whole = [*coverage.whole(ORDER_FILLED), *coverage.scope(FILLS).idle]
    shown = (CANDLES, DAILY_CLOSE, DAILY_VOLUME, default_flows(coverage))
    behind = [span for table in shown if not coverage.why_absent(table) for span in coverage.behind(table)]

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
