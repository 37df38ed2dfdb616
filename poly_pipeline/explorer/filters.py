"""The filters that a page offers: periods and tags."""

import time
from collections import Counter

import polars as pl

from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.spans import HOUR, parse_duration, show_time
from poly_pipeline.explorer.visit import ALL, Visit
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.lookups.market_table import MarketTable

_PERIODS = {"Day": "1d", "Week": "1w", "Month": "30d"}
_MOST_TAGS, _BUCKETS_READ = 200, 20


def periods(visit: Visit, reading: Reading) -> dict[str, Visit]:
    """Each goes back from the folder's end, which for one that is up to date is now."""
    end = reading.coverage.folder_time[-1].end if reading.coverage.folder_time else time.time()
    is_current = end > time.time() - HOUR
    starts = {
        title: ago if is_current else show_time(int(end) - (parse_duration(ago) or 0))
        for title, ago in _PERIODS.items()
    }
    return {title: visit.changed({"start": start, "end": None}) for title, start in (starts | {"All": ALL}).items()}


def common_tags(reading: Reading) -> list[str]:
    """Those of the newest markets. The search box finds any other."""
    tags = pl.concat_list(pl.col("tags").fill_null([]), pl.col("category").str.to_lowercase()).explode().drop_nulls()
    newest = reading.coverage.parts(MARKETS)[-_BUCKETS_READ:]
    counts = Counter[str]()
    for found in MarketTable(reading.lake).gather(newest, lambda rows: rows.select(tags).group_by("tags").len()):
        counts.update(dict(found.rows()))
    return sorted(tag for tag, _ in counts.most_common(_MOST_TAGS))
