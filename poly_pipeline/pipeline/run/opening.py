"""What the steps of one run share: the settings, the folder and the services. `open_run` makes it."""

import math
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model import catalog
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.origins import SUBGRAPH
from poly_pipeline.model.schema import Table
from poly_pipeline.pipeline.poly_data.exports import ExportHook
from poly_pipeline.pipeline.poly_data.folder import refuse_mixing
from poly_pipeline.pipeline.run.request import Request
from poly_pipeline.settings import Settings
from poly_pipeline.sources.base import Source, source_named
from poly_pipeline.sources.chain import ChainSource
from poly_pipeline.sources.data_api import DataApi
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.sources.rpc import RpcSource
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.scope import Scope
from poly_pipeline.store.table import StoredTable, again_if_replaced

_HEAD_IS_FRESH_FOR = 60


class Services:
    """The source and the other services, each connected when first needed. Successive runs can share them."""

    def __init__(self, settings: Settings, source: Source | None = None) -> None:
        self._settings, self._source = settings, source
        self.proof_failed_at = -math.inf  # so that an update each second does not ask a failing node each second
        self.index_listed_at = 0  # the source's head when the index was last asked for moments
        self.index_asked_again_at = -math.inf  # the same, for time that had been skipped

    @cached_property
    def source(self) -> Source:
        return self._source or source_named(self._settings.source)(self._settings)

    @cached_property
    def gamma(self) -> Gamma:
        return Gamma(self._settings)

    @cached_property
    def data_api(self) -> DataApi:
        return DataApi(self._settings)

    @cached_property
    def node(self) -> RpcSource:
        """For balances, whichever the source is."""
        return RpcSource(self._settings)


class Head:
    """The source's head. Steps that follow each other share one answer, so a dead source is waited for once."""

    def __init__(self, services: Services, fixed: int | None = None) -> None:
        self._services, self.known = services, fixed
        self._asked_at = -math.inf if fixed is None else math.inf
        self._failure: str | None = None

    def __call__(self) -> int:
        if self._failure:
            raise PipelineError(self._failure)
        if self.known is None or time.monotonic() - self._asked_at > _HEAD_IS_FRESH_FOR:
            try:
                self._asked_at, self.known = time.monotonic(), self._services.source.head()
            except PipelineError as error:
                self._failure = str(error)
                raise
        return self.known


@dataclass(frozen=True, eq=False)
class Run:
    settings: Settings
    lake: Lake
    services: Services
    head: Head
    assets: frozenset[str] | None  # those selected; None for all
    skipped: frozenset[Table]  # by POLY_SKIP
    refreshes_unresolved: bool
    is_first: bool  # the folder had no markets when the run began
    added: Counter[str] = field(default_factory=Counter)  # rows, by asset: one step's requests also serve another's

    @property
    def source(self) -> Source:
        return self.services.source

    @property
    def chain(self) -> ChainSource:
        """The source, for work that a subgraph is never given."""
        return cast(ChainSource, self.source)

    @property
    def gamma(self) -> Gamma:
        return self.services.gamma

    @property
    def hook(self) -> ExportHook:
        return ExportHook(self.lake, keeps_csv=self.settings.csv)

    @property
    def reads_subgraph(self) -> bool:
        return self.settings.source == SUBGRAPH

    @property
    def is_one_off(self) -> bool:
        """Whether it fetches a window, which later runs do not go on from."""
        return self.settings.start is not None and self.settings.end is not None

    @property
    def keeps_ledger(self) -> bool:
        return self.lake.manifest().ledger if self.settings.ledger is None else self.settings.ledger

    @property
    def focus(self) -> Focus:
        return self.lake.manifest().focus

    @property
    def keep(self) -> int | None:
        """POLY_KEEP. A folder with a focus is about the past, and is never cut."""
        return None if self.focus or self.settings.names_a_focus else self.settings.keep

    def includes(self, asset: str) -> bool:
        return self.assets is None or asset in self.assets

    def coverage(self) -> Coverage:
        return Coverage(self.lake)

    def scope(self, event: Event) -> Scope:
        return self.coverage().scope(event, self.settings.source)

    @again_if_replaced
    def request(self, events: tuple[Event, ...]) -> Request:
        """For the folder as it is at this moment. Events with `senders` are asked for by themselves."""
        coverage, source, keys = self.coverage(), self.settings.source, None
        if (senders := events[0].senders) and (fact := senders.fact):
            stored, parts = StoredTable(self.lake, senders.table), coverage.parts(senders.table)
            found = stored.gather(parts, lambda rows: rows.select(fact.column))
            keys = [key for rows in found for key in rows.to_series()]
        with_ledger = self.keeps_ledger and not self.reads_subgraph
        selection = Selection(events, coverage.manifest.focus, keys, with_ledger, list(coverage.payers))
        return Request(source, selection, {event: coverage.scope(event, source) for event in events})

    def why_off(self, table: Table) -> str | None:
        """Why this run leaves the table alone, and how to change that."""
        needed = catalog.needs(table)
        if skipped := sorted(each.name for each in needed & self.skipped):
            return f"POLY_SKIP leaves out {skipped[0]}."
        if self.focus.kind not in (kinds := catalog.kept_for(table)):
            return f"Only a folder of {' or of '.join(kinds)} keeps this table."
        if catalog.is_ledger(table, of_markets=bool(self.focus.markets)) and not self.keeps_ledger:
            return f"The ledger is off. Set POLY_LEDGER=true, or run {self.lake.command('sync --ledger')}, to keep it."
        if table in catalog.RECIPE_OF and catalog.RECIPE_OF[table].needs_everyone and self.focus.wallets:
            return "The folder keeps only some wallets, and this table is about whole markets."
        if self.reads_subgraph and any(each in catalog.EVENT_OF and each is not ORDER_FILLED for each in needed):
            return "A subgraph gives fills alone. This table needs a chain source, such as POLY_SOURCE=sqd."
        return None

    def events(self) -> list[Event]:
        """Those that this run fetches."""
        return [event for event in catalog.EVENTS if self.includes(event.name) and not self.why_off(event.table)]


def open_run(
    settings: Settings,
    assets: Iterable[str] | None = None,
    *,
    lake: Lake | None = None,
    services: Services | None = None,
    head: int | None = None,
    refreshes_unresolved: bool = False,
) -> Run:
    """A run of these assets, or of all. It asks no service and writes nothing.

    It can take over an earlier run's `lake`, with its listings, and its `services`. Given a `head`, it goes by that.
    """
    lake, services = lake or Lake(settings.data_dir, for_one_run=True), services or Services(settings)
    refuse_mixing(lake, settings.made_up)
    return Run(
        settings,
        lake,
        services,
        Head(services, head),
        None if assets is None else frozenset(assets),
        _skipped(settings),
        refreshes_unresolved,
        is_first=not (lake.tables / MARKETS.name).exists(),
    )


def _skipped(settings: Settings) -> frozenset[Table]:
    optional = {table.name: table for table in catalog.STORED if table not in (ORDER_FILLED, MARKETS)}
    if wrong := [name for name in settings.skip if name.lower() not in optional]:
        raise PipelineError(
            f"POLY_SKIP is wrong: {wrong[0]!r} is not a table that can be left out. These are: {', '.join(optional)}."
        )
    return frozenset(optional[name.lower()] for name in settings.skip)
