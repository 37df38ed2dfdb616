"""Resources. A field left empty takes its POLY_ setting when the run starts.

So setting one field in the Launchpad cannot reset another, and no URL or token is ever part of a run's stored config.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field, PrivateAttr

from poly_pipeline.run.opening import Run
from poly_pipeline.settings import Settings, load_settings

if TYPE_CHECKING:
    from poly_pipeline.sources.goldsky import GoldskySource

_GIVEN: ContextVar[Settings | None] = ContextVar("given settings", default=None)


@contextmanager
def given_settings(settings: Settings) -> Iterator[None]:
    """For a job that runs in this process. They go round its config, which Dagster stores, since they hold secrets."""
    token = _GIVEN.set(settings)
    try:
        yield
    finally:
        _GIVEN.reset(token)


class GoldskyResource(dg.ConfigurableResource[Any]):
    """Any deployment of Polymarket's orderbook subgraph, read through gql with sticky pagination."""

    url: str | None = Field(
        default=None, description="POLY_GOLDSKY_URL. Dagster stores what is typed here: leave keys out."
    )
    batch_size: int | None = Field(default=None, description="POLY_BATCH_SIZE: events a page, at most 1000.")

    def source(self, **overrides: Any) -> "GoldskySource":
        from poly_pipeline.sources.goldsky import GoldskySource  # a run from the chain does without gql

        return GoldskySource(load_settings(**overrides, goldsky_url=self.url, batch_size=self.batch_size))


class PipelineResource(dg.ConfigurableResource[Any]):
    """The data folder, and the source and the window of time to fill it from."""

    goldsky: dg.ResourceDependency[GoldskyResource]
    # Any, so that Unix seconds need no quotes. Not None, so that the Launchpad shows them.
    start: Any = Field(
        default="", description="POLY_START: a UTC date, a time, Unix seconds, `30d` or `all`. Included."
    )
    end: Any = Field(default="", description="POLY_END: a UTC date, a time, Unix seconds or `30d`. Excluded.")
    source: str | None = Field(default=None, description="POLY_SOURCE: sqd, goldsky, rpc or hypersync.")
    workers: int | None = Field(default=None, description="POLY_WORKERS: the most segments fetched at once.")
    markets: str | None = Field(default=None, description="POLY_MARKETS: recent or all.")
    csv: bool | None = Field(default=None, description="POLY_CSV: keep the poly_data CSV files.")
    ledger: bool | None = Field(default=None, description="POLY_LEDGER: also keep every movement of shares and cash.")
    skip: str | None = Field(default=None, description="POLY_SKIP: tables to leave out, with commas between.")
    focus_wallets: str | None = Field(default=None, description="POLY_FOCUS_WALLETS: keep only these wallets.")
    focus_events: str | None = Field(default=None, description="POLY_FOCUS_EVENTS: keep only these events.")
    focus_markets: str | None = Field(default=None, description="POLY_FOCUS_MARKETS: keep only these markets.")
    keep: str | None = Field(default=None, description="POLY_KEEP: drop whole days older than this, such as `90d`.")
    data_dir: str | None = Field(default=None, description="POLY_DATA_DIR: where everything is written.")
    _opened: Run | None = PrivateAttr(None)

    def for_run(self) -> Run:
        """Shared by the steps that one process runs."""
        if self._opened is None:
            self._opened = self.open()
        return self._opened

    def open(self) -> Run:
        if given := _GIVEN.get():
            return Run(given)
        typed = {name: getattr(self, name) for name in type(self).model_fields if name != "goldsky"}
        overrides = {name: value for name, value in typed.items() if value != ""}
        settings = load_settings(**overrides)
        return Run(settings, self.goldsky.source(**overrides) if settings.source == "goldsky" else None)
