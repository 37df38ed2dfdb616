"""The state that the steps of one run share: the settings, the folder and the services. `open_run` makes it."""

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

_HEAD_IS_FRESH_FOR = 60  # seconds


class Services:
    """The source and the other services, each connected when first needed. Successive runs can share them."""

    def __init__(self, settings: Settings, source: Source | None = None) -> None:
        self._settings = settings
        self._source = source
        # A failed proof is remembered, so that updates every second do not ask a failing node every second.
        self.proof_failed_at = -math.inf
        # These are the source's heads when the index was last asked for moments, and last asked about skipped time.
        self.index_listed_at = 0
        self.index_asked_again_at = -math.inf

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
        """The RPC node that is asked for balances, whichever source the run reads."""
        return RpcSource(self._settings)


class Head:
    """A callable that returns the source's head: the first second that is not yet final.

    An answer is reused for a minute, and a failure for the rest of the run, so a dead source is waited for only once.
    With `fixed`, the source is never asked.
    """

    def __init__(self, services: Services, fixed: int | None = None) -> None:
        self._services = services
        self.known = fixed
        self._asked_at = -math.inf if fixed is None else math.inf
        self._failure: str | None = None

    def __call__(self) -> int:
        if self._failure:
            raise PipelineError(self._failure)
        if self.known is None or time.monotonic() - self._asked_at > _HEAD_IS_FRESH_FOR:
            try:
                asked_at = time.monotonic()
                self.known = self._services.source.head()
                self._asked_at = asked_at
            except PipelineError as error:
                self._failure = str(error)
                raise
        return self.known


@dataclass(frozen=True, eq=False)
class Run:
    """One run of the pipeline: its settings, its folder, its services, and the assets that it is to make."""

    settings: Settings
    lake: Lake
    services: Services
    head: Head
    assets: frozenset[str] | None  # These are the selected assets. None selects all.
    skipped: frozenset[Table]  # POLY_SKIP leaves these out.
    refreshes_unresolved: bool
    is_first: bool  # The folder had no markets when the run began.
    # New rows are counted here, by asset, because one step's requests can also bring rows for another step's asset.
    added: Counter[str] = field(default_factory=Counter)

    @property
    def source(self) -> Source:
        return self.services.source

    @property
    def chain(self) -> ChainSource:
        """The source as a `ChainSource`. Use it only for work that is never done with a subgraph."""
        return cast(ChainSource, self.source)

    @property
    def gamma(self) -> Gamma:
        return self.services.gamma

    @property
    def hook(self) -> ExportHook:
        """The hook that keeps poly_data's cursor and CSV files in step with the lake."""
        return ExportHook(self.lake, keeps_csv=self.settings.csv)

    @property
    def reads_subgraph(self) -> bool:
        return self.settings.source == SUBGRAPH

    @property
    def is_one_off(self) -> bool:
        """True if the run fetches a window with a start and an end, which later runs do not continue from."""
        return self.settings.start is not None and self.settings.end is not None

    @property
    def keeps_ledger(self) -> bool:
        return self.lake.manifest().ledger if self.settings.ledger is None else self.settings.ledger

    @property
    def focus(self) -> Focus:
        return self.lake.manifest().focus

    @property
    def keep(self) -> int | None:
        """The seconds of history that POLY_KEEP keeps, or None to keep all.

        A folder with a focus is about the past, so it is never cut.
        """
        return None if self.focus or self.settings.names_a_focus else self.settings.keep

    def includes(self, asset: str) -> bool:
        """Return whether the asset is selected for this run."""
        return self.assets is None or asset in self.assets

    def coverage(self) -> Coverage:
        return Coverage(self.lake)

    def scope(self, event: Event) -> Scope:
        """Return what a range of the event must hold, with this run's source, to count as covered."""
        return self.coverage().scope(event, self.settings.source)

    @again_if_replaced
    def request(self, events: tuple[Event, ...]) -> Request:
        """Return the request for these events, given the folder's focus and payers as they are now.

        An event that waits for its senders must be passed alone. It is asked for only from the senders that are stored.
        """
        coverage = self.coverage()
        source = self.settings.source
        keys = None
        senders = events[0].waits_for
        if senders and senders.fact:
            column = senders.fact.column
            stored = StoredTable(self.lake, senders.table)
            found = stored.gather(coverage.parts(senders.table), lambda rows: rows.select(column))
            keys = [key for rows in found for key in rows.to_series()]
        with_ledger = self.keeps_ledger and not self.reads_subgraph
        selection = Selection(events, coverage.manifest.focus, keys, with_ledger, list(coverage.payers))
        return Request(source, selection, {event: coverage.scope(event, source) for event in events})

    def why_not_kept(self, table: Table) -> str | None:
        """Return a message that says why this run leaves the table alone, or None if the table is switched on."""
        needed = catalog.needs(table)
        if skipped := sorted(each.name for each in needed & self.skipped):
            return f"POLY_SKIP leaves out {skipped[0]}."
        kinds = catalog.kept_for(table)
        if self.focus.kind not in kinds:
            return f"Only a folder of {' or of '.join(kinds)} keeps this table."
        if catalog.is_ledger(table, of_markets=bool(self.focus.markets)) and not self.keeps_ledger:
            return f"The ledger is off. Set POLY_LEDGER=true, or run {self.lake.command('sync --ledger')}, to keep it."
        if table in catalog.RECIPE_OF and catalog.RECIPE_OF[table].needs_everyone and self.focus.wallets:
            return "The folder keeps only some wallets, and this table is about whole markets."
        if self.reads_subgraph and any(each in catalog.EVENT_OF and each is not ORDER_FILLED for each in needed):
            return "A subgraph gives fills alone. This table needs a chain source, such as POLY_SOURCE=sqd."
        return None

    def events(self) -> list[Event]:
        """Return the events that this run fetches."""
        return [event for event in catalog.EVENTS if self.includes(event.name) and not self.why_not_kept(event.table)]


def open_run(
    settings: Settings,
    assets: Iterable[str] | None = None,
    *,
    lake: Lake | None = None,
    services: Services | None = None,
    head: int | None = None,
    refreshes_unresolved: bool = False,
) -> Run:
    """Return a run of these assets, or of all assets. No service is asked, and nothing is written.

    Pass an earlier run's `lake` and `services` to reuse its file listings and its connections. If `head` is given, the
    run uses it and does not ask the source for one.
    """
    lake = lake or Lake(settings.data_dir, for_one_run=True)
    services = services or Services(settings)
    refuse_mixing(lake, settings.made_up)
    return Run(
        settings,
        lake,
        services,
        Head(services, head),
        None if assets is None else frozenset(assets),
        _skipped_tables(settings),
        refreshes_unresolved,
        is_first=not (lake.tables / MARKETS.name).exists(),
    )


def _skipped_tables(settings: Settings) -> frozenset[Table]:
    """Return the tables that POLY_SKIP names. Raise if it names one that cannot be left out."""
    optional = {table.name: table for table in catalog.STORED if table not in (ORDER_FILLED, MARKETS)}
    if wrong := [name for name in settings.skip if name.lower() not in optional]:
        raise PipelineError(
            f"POLY_SKIP is wrong: {wrong[0]!r} is not a table that can be left out. These are: {', '.join(optional)}."
        )
    return frozenset(optional[name.lower()] for name in settings.skip)
