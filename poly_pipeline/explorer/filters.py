"""The filters that a page offers: periods and tags."""

import time
from collections import Counter

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.base.spans import HOUR, Span, parse_duration, parse_time, show_day, show_time
from poly_pipeline.explorer.page import Elsewhere
from poly_pipeline.explorer.visit import ALL, Visit
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.lookups.market_table import MarketTable

_PERIODS = {"Day": "1d", "Week": "1w", "Month": "30d"}
_MOST_TAGS, _BUCKETS_READ = 200, 20
_MOST_FILLS_BY_DEFAULT = 20_000_000


def redirect_to_recent_days(folder: Folder, visit: Visit) -> None:
    """Raise Elsewhere, with a start in the last days, if a page about all markets has no start in a large folder.

    Such a page reads every trade of its period.
    """
    if visit.get("start") is not None:
        return
    end = visit.question().end
    fills = 0
    for part in reversed(folder.coverage.parts(ORDER_FILLED)):
        if end is None or part.start < parse_time(end):
            fills += part.rows
        if fills > _MOST_FILLS_BY_DEFAULT:
            raise Elsewhere(visit.changed({"start": show_day(part.day)}).url)


def periods(visit: Visit, folder: Folder) -> dict[str, Visit]:
    """Return the visit for each button of a period that the folder has, by its title. Each goes back from its end."""
    coverage, now = folder.coverage, int(time.time())
    starts = {}
    for title, ago in _PERIODS.items() if coverage.folder_time else ():
        is_current = folder.end > now - HOUR
        start = (now if is_current else folder.end) - (parse_duration(ago) or 0)
        if not coverage.lacking(ORDER_FILLED, Span(start, folder.end)):
            starts[title] = ago if is_current else show_time(start)
    return {title: visit.changed({"start": start, "end": None}) for title, start in (starts | {"All": ALL}).items()}


def common_tags(folder: Folder) -> list[str]:
    """Return the commonest tags of the newest markets. The search box finds any other."""
    tags = pl.concat_list(pl.col("tags").fill_null([]), pl.col("category").str.to_lowercase()).explode().drop_nulls()
    newest = folder.coverage.parts(MARKETS)[-_BUCKETS_READ:]
    counts = Counter[str]()
    for found in MarketTable(folder.lake).gather(newest, lambda rows: rows.select(tags).group_by("tags").len()):
        counts.update(dict(found.rows()))
    return sorted(tag for tag, _ in counts.most_common(_MOST_TAGS))
