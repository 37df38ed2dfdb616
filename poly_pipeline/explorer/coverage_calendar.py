"""Which days the folder holds."""

from itertools import groupby

from poly_pipeline.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.explorer.markup import Html
from poly_pipeline.query.reading import Reading
from poly_pipeline.query.scene import flows_table
from poly_pipeline.spans import DAY, Span, intersect, parse_time, show_day, subtract
from poly_pipeline.tables.candles import CANDLES
from poly_pipeline.tables.daily_close import DAILY_CLOSE
from poly_pipeline.tables.daily_volume import DAILY_VOLUME

_MEANINGS = {"whole": "held", "partial": "partly held", "behind": "held, tables behind", "missing": "not held"}


def day_states(reading: Reading) -> dict[str, str]:
    """For each day from the first of the folder's first month to its last day."""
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
    return {show_day(day): state(Span(day, day + DAY)) for day in range(first, held[-1].end, DAY)}


def draw_calendar(states: dict[str, str]) -> Html:
    """A row for each month, the newest first."""
    months = [
        f'<div class="month"><b>{month}</b>{"".join(_cell(day, states[day]) for day in days)}</div>'
        for month, days in groupby(states, lambda day: day[:7])
    ]
    key = "".join(f'<span><i class="{state}"></i>{meaning}</span>' for state, meaning in _MEANINGS.items())
    return Html(f'<div class="calendar">{"".join(reversed(months))}</div><p class="details key">{key}</p>')


def _cell(day: str, state: str) -> str:
    return f'<i class="{state}" title="{day}: {_MEANINGS[state]}">{int(day[8:])}</i>'
