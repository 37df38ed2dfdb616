"""Keeping the markets table up with Gamma's listings."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import polars as pl

from poly_pipeline.polymarket.schemas import MARKETS
from poly_pipeline.progress import Progress
from poly_pipeline.sources.gamma import MarketPage
from poly_pipeline.sources.http import Refused
from poly_pipeline.spans import DAY
from poly_pipeline.store import files
from poly_pipeline.store.checklist import Checklist
from poly_pipeline.store.market_table import MarketTable
from poly_pipeline.sync import exports
from poly_pipeline.sync.adoption import refuse_unusable_folder
from poly_pipeline.sync.pipeline import Pipeline
from poly_pipeline.sync.plan import settle_start

log = logging.getLogger(__name__)

OVERLAP = 900  # three times what the CDN caches a page for
SAVE_EVERY = 8.0
_STATE_FILE = "gamma.json"


@dataclass(frozen=True)
class Walk:
    """A listing, read newest first, either in full or down to a time in `column`."""

    name: str
    closed: bool
    order: str
    column: str | None = None
    most_pages: int | None = None


OPEN = Walk("open markets", False, "id")
CLOSED = Walk("closed markets", True, "id")
NEWLY_CREATED = Walk("new markets", False, "createdAt,id", "created_at")
NEWLY_CLOSED = Walk("newly closed markets", True, "closedTime,id", "closed_at")
# Catches most resolutions that come after the close. Gamma sometimes touches every old market, hence the limit.
NEWLY_UPDATED = Walk("updated closed markets", True, "updatedAt,id", "updated_at", most_pages=50)


def sync_markets(pipeline: Pipeline, *, fills_follow: bool = False) -> int:
    """Returns how many markets are new or changed."""
    lake, table = pipeline.lake, MarketTable(pipeline.lake)
    refuse_unusable_folder(lake)
    if fills_follow and not table.folder.exists():
        pipeline.head()  # a dead source should fail the run now, not after a first walk of hours
    start = settle_start(pipeline)
    with lake.lock("gamma"):
        with lake.lock(table.table):
            table.set_aside_unreadable()
            if table.indexed().keys() - table.scan().keys():
                log.warning("A file of the markets table is gone, so the markets are fetched again.")
                files.remove(lake.state / _STATE_FILE)
                Checklist.forget_all(lake)
        changed = _Walker(pipeline, 0 if pipeline.settings.markets == "all" else start).run()
    publish_markets(pipeline)
    return changed


def publish_markets(pipeline: Pipeline) -> None:
    table = MarketTable(pipeline.lake)
    with pipeline.lake.lock(table.table):
        table.save_index()
    if pipeline.settings.csv:
        exports.update_market_csvs(pipeline.lake)


class _Walker:
    """Its marks are times that Gamma gave, never our clock's, so a run with nothing new changes no file."""

    def __init__(self, pipeline: Pipeline, closed_since: int) -> None:
        self._gamma, self._table = pipeline.gamma, MarketTable(pipeline.lake)
        self._file = pipeline.lake.state / _STATE_FILE
        self._state = files.load_json(self._file)
        self._closed_since = min(closed_since, self._state.get("closed_since", closed_since))
        self._changed = 0

    def run(self) -> int:
        state = self._state
        # These come first, so that whatever changes during a long walk lies after their marks.
        for walk in (NEWLY_CREATED, NEWLY_UPDATED):
            self._since_mark(walk)
        reaches_back = state.get("closed_since") != self._closed_since
        self._since_mark(NEWLY_CLOSED, self._closed_since if reaches_back and self._closed_since else None)
        if time.time() - state.get("open_walked_at", 0) >= DAY:
            self._walk(OPEN, None)
            state["open_walked_at"] = int(time.time())
            files.save_json(self._file, state)
        if reaches_back and not self._closed_since:
            self._walk(CLOSED, None)
        files.save_json(self._file, state | {"closed_since": self._closed_since})
        return self._changed

    def _since_mark(self, walk: Walk, floor: int | None = None) -> None:
        marks = self._state.setdefault("marks", {})
        # The rest of an interrupted walk lacks what came since, so a fresh one follows it.
        for _ in range(1 + (walk.name in self._state.get("walks", {}))):
            mark = marks.get(walk.name)
            down_to = floor if floor is not None or mark is None else mark - OVERLAP
            top = self._walk(walk, down_to, first_page_only=down_to is None)
            # With nothing listed yet, everything that turns up later is new.
            marks[walk.name] = max(top or 0, mark or 0)
            if floor is not None:
                self._state["closed_since"], floor = floor, None
        files.save_json(self._file, self._state)

    def _walk(self, walk: Walk, floor: int | None, *, first_page_only: bool = False) -> int | None:
        """Returns the newest time seen in the walk's column."""
        walks: dict[str, Any] = self._state.setdefault("walks", {})
        place = walks.get(walk.name)
        if place is None or place["floor"] != floor:
            place = {"floor": floor, "cursor": None, "top": None}
        pages: list[pl.DataFrame] = []
        saved_at, finished = time.monotonic(), False

        def save() -> None:
            self._store(pl.concat([MARKETS.empty(), *pages]))
            pages.clear()
            walks.pop(walk.name, None)
            if not finished and place["cursor"]:
                walks[walk.name] = place
                files.save_json(self._file, self._state)

        with Progress(f"Listing {walk.name}", "markets") as progress:
            try:
                for page in islice(self._pages(walk, place["cursor"]), 1 if first_page_only else walk.most_pages):
                    pages.append(page.markets)
                    times = page.markets[walk.column].drop_nulls().dt.epoch("s").to_list() if walk.column else []
                    # A time in the future would put the mark past markets that are yet to come.
                    place["top"] = max((t for t in [*times, place["top"] or 0] if t <= time.time()), default=0)
                    place["cursor"] = page.cursor
                    progress.total = _expected(walk, page, floor, place["top"], progress.done + page.markets.height)
                    progress.advance(page.markets.height)
                    if floor is not None and times and times[-1] < floor:
                        break
                    if time.monotonic() - saved_at > SAVE_EVERY:
                        save()
                        saved_at = time.monotonic()
                finished = True
            finally:
                save()
        top: int | None = place["top"]
        return top

    def _pages(self, walk: Walk, cursor: str | None) -> Iterator[MarketPage]:
        pages = self._gamma.newest_first(closed=walk.closed, order=walk.order, cursor=cursor)
        try:
            return chain([next(pages)], pages)
        except Refused:
            if cursor is None:
                raise
        log.warning("Gamma no longer takes the place where the walk of %s stopped, so it starts over.", walk.name)
        return self._pages(walk, None)

    def _store(self, markets: pl.DataFrame) -> None:
        too_old = (pl.col("closed") & (pl.col("closed_at").dt.epoch("s") < self._closed_since)).fill_null(False)
        self._changed += self._table.upsert(markets.filter(~too_old), "listed")
        self._changed += self._table.upsert(markets.filter(too_old), "passing")


def _expected(walk: Walk, page: MarketPage, floor: int | None, top: int, done: float) -> float | None:
    """A guess at a walk's length, from how far down its times have come. Gamma gives no count."""
    reached = page.markets[walk.column].drop_nulls().dt.epoch("s").tail(1).to_list() if walk.column else []
    return done * (top - floor) / (top - reached[0]) if reached and floor and floor < reached[0] < top else None
