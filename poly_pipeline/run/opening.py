"""What the steps of one run share: the settings, the folder and the services."""

import math
import time
import uuid
from collections import Counter
from collections.abc import Collection
from functools import cached_property

from poly_pipeline import catalog
from poly_pipeline.coverage.folder import Coverage
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.event import Event
from poly_pipeline.events.order_filled import ORDER_FILLED
from poly_pipeline.events.selection import Selection
from poly_pipeline.focus import Focus
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.poly_data.folder import refuse_mixing
from poly_pipeline.run.request import Request
from poly_pipeline.schema import Table
from poly_pipeline.settings import Settings
from poly_pipeline.sources.base import Source, source_named
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.scope import Scope, seen_by
from poly_pipeline.store.table import StoredTable, again_if_replaced

_HEAD_IS_FRESH_FOR = 60


class Run:
    def __init__(self, settings: Settings, source: Source | None = None) -> None:
        self.settings = settings
        self.lake = Lake(settings.data_dir, for_one_run=True)
        refuse_mixing(self.lake, settings.made_up)
        self.id = uuid.uuid4().hex
        self.assets: Collection[str] | None = None  # those selected; None for all
        self.is_retry = False  # Dagster runs only what failed in an earlier run, and what follows it
        self.refreshes_unresolved = False
        self.added = Counter[str]()  # rows, by table: one step's requests also serve another's tables
        self.found_no_markets = not (self.lake.tables / MARKETS.name).exists()
        self._skipped = _skipped(settings)
        self._source = source
        self._head: tuple[float, int] | None = None
        self._head_failure: str | None = None

    def successor(self) -> "Run":
        """A run for later steps. It goes by this one's head however long it takes, and so leaves the source alone."""
        run = Run(self.settings, self.source)
        run.lake, run._head = self.lake, self._head and (math.inf, self._head[1])
        return run

    @cached_property
    def source(self) -> Source:
        return self._source or source_named(self.settings.source)(self.settings)

    @cached_property
    def gamma(self) -> Gamma:
        return Gamma(self.settings)

    @property
    def sees(self) -> frozenset[str] | None:
        return seen_by(self.settings.source)

    @property
    def keeps_ledger(self) -> bool:
        return self.lake.manifest().ledger if self.settings.ledger is None else self.settings.ledger

    @property
    def focus(self) -> Focus:
        return self.lake.manifest().focus

    @property
    def keep(self) -> int | None:
        """POLY_KEEP. A folder with a focus is about the past, and is never cut."""
        settings = self.settings
        has_focus = self.focus or settings.focus_wallets or settings.focus_events or settings.focus_markets
        return None if has_focus else settings.keep

    def head(self) -> int:
        """Asked once for steps that follow each other, so that a dead source is waited for once."""
        if self._head_failure:
            raise PipelineError(self._head_failure)
        if self._head is None or time.monotonic() - self._head[0] > _HEAD_IS_FRESH_FOR:
            try:
                self._head = time.monotonic(), self.source.head()
            except PipelineError as error:
                self._head_failure = str(error)
                raise
        return self._head[1]

    @property
    def known_head(self) -> int | None:
        return self._head[1] if self._head else None

    def includes(self, asset: str) -> bool:
        return self.assets is None or asset in self.assets

    def coverage(self) -> Coverage:
        return Coverage(self.lake)

    def scope(self, event: Event) -> Scope:
        return self.coverage().scope(event, self.sees)

    @again_if_replaced
    def request(self, events: tuple[Event, ...]) -> Request:
        """For the folder as it is at this moment. Events with `senders` are asked for by themselves."""
        coverage, keys = self.coverage(), None
        if (senders := events[0].senders) and (fact := senders.fact):
            stored, parts = StoredTable(self.lake, senders.table), coverage.parts(senders.table)
            found = stored.gather(parts, lambda rows: rows.select(fact.column))
            keys = [key for rows in found for key in rows.to_series()]
        with_ledger = self.sees is None and (self.keeps_ledger or any(event.is_ledger for event in events))
        selection = Selection(events, coverage.manifest.focus, keys, with_ledger)
        return Request(self.source.name, selection, {event: coverage.scope(event, self.sees) for event in events})

    def why_off(self, table: Table) -> str | None:
        """Why this run leaves the table alone, and how to change that."""
        needed = catalog.needs(table)
        if skipped := sorted(each.name for each in needed & self._skipped):
            return f"POLY_SKIP leaves out {skipped[0]}."
        if catalog.is_ledger(table) and not self.keeps_ledger:
            return f"The ledger is off. Set POLY_LEDGER=true, or run {self.lake.command('sync --ledger')}, to keep it."
        if table in catalog.RECIPE_OF and catalog.RECIPE_OF[table].needs_everyone and self.focus.wallets:
            return "The folder keeps only some wallets, and this table is about whole markets."
        if self.sees is not None and any(each in catalog.EVENT_OF and each is not ORDER_FILLED for each in needed):
            return "A subgraph gives fills alone. This table needs a chain source, such as POLY_SOURCE=sqd."
        return None

    def events(self) -> list[Event]:
        """Those that this run fetches."""
        return [event for event in catalog.EVENTS if self.includes(event.name) and not self.why_off(event.table)]


def _skipped(settings: Settings) -> set[Table]:
    optional = {table.name: table for table in catalog.STORED if table not in (ORDER_FILLED, MARKETS)}
    if wrong := [name for name in settings.skip if name.lower() not in optional]:
        raise PipelineError(
            f"POLY_SKIP is wrong: {wrong[0]!r} is not a table that can be left out. These are: {', '.join(optional)}."
        )
    return {optional[name.lower()] for name in settings.skip}
