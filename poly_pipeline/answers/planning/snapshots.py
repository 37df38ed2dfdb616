"""Which snapshots a folder should have, and which of them a period's P&L can begin from.

A snapshot has a row for each open position at its second, and one with no wallet for each last price. It is a cache:
its name holds a digest of all that it was made from, so one that is out of date is not found.
"""

import hashlib
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.spans import DAY, show_day
from poly_pipeline.model.events.combos import COMBOS
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.condition_tokens import CONDITION_TOKENS
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.parts import Part
from poly_pipeline.store.state import State, StateFile

VERSION = 2  # Raise it with any change to what a snapshot holds.
FEWEST_ROWS = 200_000  # Another snapshot is worth making only after this many more rows of flows.
_WEEKLY_FOR = 42 * DAY  # Most questions are about the last month, so it gets a snapshot each week.


class PositionSnapshot(NamedTuple):
    """A file with the open positions and their last prices as of one second."""

    second: int
    path: Path


def goes_by_gamma(coverage: Coverage) -> bool:
    """Return whether a snapshot takes Gamma's word for what has paid out.

    It does not where the chain's resolutions are kept, since a later one could overrule Gamma.
    """
    return not coverage.parts(RESOLUTIONS)


def wanted_snapshots(coverage: Coverage, flows: Table) -> list[PositionSnapshot]:
    """Return the snapshots that the folder should have, in time order.

    A folder with a focus is too small to need any, and one that drops old days cannot know its opening positions.
    """
    if coverage.manifest.focus or coverage.manifest.kept_from:
        return []
    cuts = _snapshot_seconds(coverage, flows)
    if not cuts:
        return []
    inputs = [
        (part.start, f"{table.name} {part.rows_id} {part.rows} {part.recipe_version}")
        for table in (flows, DAILY_CLOSE, RESOLUTIONS, COMBOS, CONDITION_TOKENS)
        for part in coverage.parts(table)
        if part.rows
    ]
    if goes_by_gamma(coverage):
        inputs += _digests_of_resolved_markets(coverage)
    waiting = sorted(inputs, reverse=True)
    digest, found = hashlib.sha256(f"{VERSION} {goes_by_gamma(coverage)}".encode()), []
    for cut in cuts:
        while waiting and waiting[-1][0] < cut:
            digest.update(waiting.pop()[1].encode())
        name = f"{flows.name}-{show_day(cut)}-{digest.hexdigest()[:16]}.parquet"
        found.append(PositionSnapshot(cut, coverage.lake.state_path(State.SNAPSHOT, name)))
    return found


def newest_snapshot(coverage: Coverage, flows: Table, second: int) -> PositionSnapshot | None:
    """Return the newest snapshot that is up to date, undamaged and from no later than this second, or None."""
    earlier = (each for each in reversed(wanted_snapshots(coverage, flows)) if each.second <= second)
    return next((each for each in earlier if StateFile(each.path).load_notes()), None)


def _snapshot_seconds(coverage: Coverage, flows: Table) -> list[int]:
    """Return the first second of each month and of each recent week, where enough rows have come since the last."""
    days = [part for part in coverage.parts(flows) if part.rows]
    end = min(coverage.end_of(table) or 0 for table in (flows, DAILY_CLOSE))
    cuts = set[int]()
    for period_of, since in ((_month, 0), (_week, end - _WEEKLY_FOR)):
        rows = 0
        for _, together in groupby(days, period_of):
            first, *others = together
            if rows >= FEWEST_ROWS and since <= first.day <= end:
                cuts.add(first.day)
                rows = 0
            rows += first.rows + sum(part.rows for part in others)
    return sorted(cuts)


def _month(part: Part) -> str:
    return show_day(part.day)[:7]


def _week(part: Part) -> int:
    return (part.day + 3 * DAY) // (7 * DAY)  # Weeks begin on Monday, and 1970 began on a Thursday.


def _digests_of_resolved_markets(coverage: Coverage) -> list[tuple[int, str]]:
    """Return each day's first second, with a digest of the markets that Gamma says were resolved on that day."""
    day = pl.coalesce("closed_at", "updated_at").dt.epoch("s") // DAY * DAY

    def by_day(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.filter("resolved").group_by(day=day).agg(digest=pl.col("market_id").hash().bitwise_xor())

    found = MarketTable(coverage.lake).gather(coverage.parts(MARKETS), by_day)
    days = pl.concat([by_day(MARKETS.empty().lazy()).collect(), *found]).drop_nulls("day")
    return [(second, str(digest)) for second, digest in days.group_by("day").agg(pl.col("digest").bitwise_xor()).rows()]
