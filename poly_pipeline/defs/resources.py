"""Resources. A field left empty takes its POLY_ setting when the run starts.

So setting one field in the Launchpad cannot reset another, and no URL or token is ever part of a run's stored config.
"""

from typing import Any

import dagster as dg
from pydantic import Field, PrivateAttr

from poly_pipeline.settings import load_settings
from poly_pipeline.sources.goldsky import GoldskySource
from poly_pipeline.sync.pipeline import Pipeline


class GoldskyResource(dg.ConfigurableResource[Any]):
    """Any deployment of Polymarket's orderbook subgraph, read through gql with sticky pagination."""

    url: str | None = Field(
        default=None, description="POLY_GOLDSKY_URL. Dagster stores what is typed here: leave keys out."
    )
    batch_size: int | None = Field(default=None, description="POLY_BATCH_SIZE: events a page, at most 1000.")

    def source(self, **overrides: Any) -> GoldskySource:
        return GoldskySource(load_settings(**overrides, goldsky_url=self.url, batch_size=self.batch_size))


class PipelineResource(dg.ConfigurableResource[Any]):
    """The data folder, and the source and the window of time to fill it from."""

    goldsky: dg.ResourceDependency[GoldskyResource]
    start: str | None = Field(
        default=None, description="POLY_START: a UTC date, an ISO time, Unix seconds or `all`. Included."
    )
    end: str | None = Field(default=None, description="POLY_END: the same forms but `all`. Excluded.")
    source: str | None = Field(default=None, description="POLY_SOURCE: sqd, goldsky, rpc or hypersync.")
    workers: int | None = Field(default=None, description="POLY_WORKERS: segments fetched at once.")
    markets: str | None = Field(default=None, description="POLY_MARKETS: recent or all.")
    csv: bool | None = Field(default=None, description="POLY_CSV: keep the poly_data CSV files.")
    data_dir: str | None = Field(default=None, description="POLY_DATA_DIR: where everything is written.")
    _opened: Pipeline | None = PrivateAttr(None)

    def for_run(self) -> Pipeline:
        """Shared by the steps that one process runs."""
        if self._opened is None:
            self._opened = self.open()
        return self._opened

    def open(self, **overrides: Any) -> Pipeline:
        names = ("start", "end", "source", "workers", "markets", "csv", "data_dir")
        overrides = {name: getattr(self, name) for name in names} | overrides
        settings = load_settings(**overrides)
        return Pipeline(settings, self.goldsky.source(**overrides) if settings.source == "goldsky" else None)
