"""Keeping the markets table up to date by walking Gamma's listings, which means reading them page by page."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.markets.freshness import is_daily_refresh_due
from poly_pipeline.model.market_parsing import parse_markets
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.sources.failures import Denied, Refused
from poly_pipeline.sources.gamma import Gamma, MarketPage
from poly_pipeline.store.key_index import update_index
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.state import State

log = logging.getLogger(__name__)

OVERLAP = 900  # seconds that a walk reads again: three times as long as the CDN caches a page
SAVE_EVERY = 8.0
QUICK_PAGES, QUICK_SECONDS = 50, 15.0  # the limits of a walk while the trades wait for it
MOST_PAGES = 2_000  # the limit of an incremental walk in one run; the next run continues it


@dataclass(frozen=True)
class MarketWalk:
    """A listing, read newest first, either in full or down to a time in `column`."""

    name: str
    closed: bool
    order: str
    column: str | None = None
    enough_pages: int | None = None


OPEN = MarketWalk("open markets", False, "id")
CLOSED = MarketWalk("closed markets", True, "id")
NEWLY_CREATED = MarketWalk("new markets", False, "createdAt,id", "created_at")
NEWLY_CLOSED = MarketWalk("newly closed markets", True, "closedTime,id", "closed_at")
# This catches most resolutions that come after the close. Gamma sometimes touches every old market, hence the limit.
NEWLY_UPDATED = MarketWalk("updated closed markets", True, "updatedAt,id", "updated_at", enough_pages=50)


@contextmanager
def locked_market_table(lake: Lake) -> Iterator[MarketTable]:
    """Yield the markets table, under a lock that keeps out other runs' walks and lookups.

    If a file of the table was lost, the state of the walks and lookups is first reset, so that they start over. Damaged
    files are set aside and old ones upgraded before the table is yielded, and its indexes are updated afterwards.
    """
    table = MarketTable(lake)
    with lake.lock("gamma"):
        with table.transaction() as transaction:
            if transaction.lost() or transaction.list_files().damaged:
                log.warning("A file of the markets table is lost, so the markets are fetched again.")
                lake.state_file(State.UNKNOWN_TOKENS).remove()
                lake.state_file(State.WALKS).save({"refetching": True})
            transaction.tidy()
            table.upgrade()
            transaction.save_index()
        try:
            yield table
        finally:
            with table.transaction() as transaction:
                transaction.save_index()
                update_index(transaction)


class Walker:
    """A reader of Gamma's listings that stores their markets and remembers how far it got.

    A listing's mark is the newest time seen in it, and the next walk reads down to there. Marks are times that Gamma
    gave, never our clock's, so a run with nothing new changes no file.
    """

    def __init__(self, gamma: Gamma, table: MarketTable, closed_since: int) -> None:
        self._gamma, self._table = gamma, table
        self._file = table.lake.state_file(State.WALKS)
        self._state = self._file.load()
        self._closed_since = min(closed_since, self._state.get("closed_since", closed_since))
        self._deadline: float | None = None
        self.changed = 0

    def catch_up(self) -> None:
        """Store what is new since the last run, or as much of it as comes quickly."""
        self._deadline = time.monotonic() + QUICK_SECONDS
        try:
            self._incremental([NEWLY_CREATED, NEWLY_UPDATED, NEWLY_CLOSED])
        finally:
            self._deadline = None

    def complete(self, *, caught_up: bool) -> None:
        """Finish the incremental walks, and then do the full walks that are due.

        `caught_up` says that `catch_up` has just run, so only the incremental walks that it left unfinished are needed.
        """
        # These come first, so that whatever changes during a long walk lies after their marks.
        walks = [NEWLY_CREATED, NEWLY_UPDATED, NEWLY_CLOSED]
        self._incremental([walk for walk in walks if not caught_up or walk.name in self._state.get("walks", {})])
        if is_daily_refresh_due(self._table.lake):
            self._walk(OPEN, None)
            self._save(open_walked_at=int(time.time()))
        if not self._closed_since and self._state.get("closed_since") != 0:
            self._walk(CLOSED, None)
            self._save(closed_since=0)
        if self._state.pop("refetching", None):
            self._save()

    def _save(self, **changes: Any) -> None:
        self._state |= changes
        self._file.save(self._state)

    def _incremental(self, walks: list[MarketWalk]) -> None:
        """Walk each listing down to its mark, or the newly closed markets further if the folder's start needs it."""
        for walk in walks:
            reaches_back = walk is NEWLY_CLOSED and self._state.get("closed_since") != self._closed_since
            self._since_mark(walk, self._closed_since if reaches_back and self._closed_since else None)

    def _since_mark(self, walk: MarketWalk, floor: int | None) -> None:
        """Walk a listing down to `floor`, or without one to a little before its mark, and then move the mark."""
        marks = self._state.setdefault("marks", {})
        # The rest of an interrupted walk lacks what came since, so a fresh one follows it.
        was_interrupted = walk.name in self._state.get("walks", {})
        for _ in range(2 if was_interrupted else 1):
            mark = marks.get(walk.name)
            if mark and mark > time.time() + HOUR:
                mark = marks[walk.name] = int(time.time()) - 7 * DAY
            down_to = floor
            if floor is None and mark is not None:
                down_to = mark - OVERLAP
            # With neither a floor nor a mark, one page is enough to set the first mark.
            enough = 1 if down_to is None else walk.enough_pages
            top = self._walk(walk, down_to, self._page_limit(floor), enough)
            if top is None:
                break
            # With nothing listed yet, everything that turns up later is new.
            marks[walk.name] = max(top, mark or 0)
            if floor is not None:
                self._state["closed_since"] = floor
                floor = None
        self._save()

    def _page_limit(self, floor: int | None) -> int | None:
        """Return after how many pages a walk pauses. A walk down to a floor has no limit unless it must be quick."""
        if self._deadline:
            return QUICK_PAGES
        return None if floor else MOST_PAGES

    def _walk(
        self, walk: MarketWalk, floor: int | None, most: int | None = None, enough: int | None = None
    ) -> int | None:
        """Store a listing's markets down to the time `floor`, resuming an interrupted walk to the same floor.

        The walk counts as finished after `enough` pages, and pauses after `most` pages or at the deadline. Return the
        newest time seen in the walk's column, or None if it paused.
        """
        walks: dict[str, Any] = self._state.setdefault("walks", {})
        place = walks.get(walk.name)
        if place is None or place["floor"] != floor:
            place = {"floor": floor, "cursor": None, "top": None}
        pages: list[pl.DataFrame] = []
        saved_at = time.monotonic()
        finished = False

        def save() -> None:
            self._store(pl.concat([MARKETS.empty(), *pages]))
            pages.clear()
            walks.pop(walk.name, None)
            if not finished and place["cursor"]:
                walks[walk.name] = place
                self._save()

        with Progress(f"Listing {walk.name}", "markets") as progress:
            try:
                for number, page in enumerate(self._pages(walk, place["cursor"]), start=1):
                    markets = parse_markets(page.objects)
                    pages.append(markets)
                    times = markets[walk.column].drop_nulls().dt.epoch("s").to_list() if walk.column else []
                    # A time in the future would put the mark past markets that are yet to come.
                    place["top"] = max((t for t in [*times, place["top"] or 0] if t <= time.time()), default=0)
                    place["cursor"] = page.cursor
                    progress.total = _estimated_total(times, floor, place["top"], progress.done + markets.height)
                    progress.advance(markets.height)
                    is_at_floor = floor is not None and bool(times) and times[-1] < floor
                    finished = page.cursor is None or number == enough or is_at_floor
                    if finished:
                        break
                    if number == most or (self._deadline and time.monotonic() > self._deadline):
                        level = logging.INFO if self._deadline else logging.WARNING
                        log.log(level, "The walk of %s pauses after %s pages, and goes on later.", walk.name, number)
                        break
                    if time.monotonic() - saved_at > SAVE_EVERY:
                        save()
                        saved_at = time.monotonic()
            finally:
                save()
        return int(place["top"]) if finished else None

    def _pages(self, walk: MarketWalk, cursor: str | None) -> Iterator[MarketPage]:
        """Return a listing's pages after `cursor`, or from the top if Gamma no longer accepts that cursor."""
        pages = self._gamma.newest_first(closed=walk.closed, order=walk.order, cursor=cursor)
        try:
            return chain([next(pages)], pages)
        except Refused as refusal:
            if cursor is None or isinstance(refusal, Denied):
                raise
        log.warning("Gamma no longer takes the place where the walk of %s stopped, so it starts over.", walk.name)
        return self._pages(walk, None)

    def _store(self, markets: pl.DataFrame) -> None:
        """Store listed markets. One that closed before the time that is wanted is only updated, never added."""
        too_old = (pl.col("closed") & (pl.col("closed_at").dt.epoch("s") < self._closed_since)).fill_null(False)
        self.changed += self._table.upsert(markets.filter(~too_old), "listed")
        self.changed += self._table.upsert(markets.filter(too_old), "passing")


def _estimated_total(times: list[int], floor: int | None, top: int, done: float) -> float | None:
    """Estimate how many markets a walk will list, from how far down its times have come. Gamma gives no count."""
    if times and floor and floor < times[-1] < top:
        return done * (top - floor) / (top - times[-1])
    return None
