"""Resources. A field left empty takes its POLY_ setting when the run starts.

So setting one field in the Launchpad cannot reset another, and no URL or token is ever part of a run's stored config.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field

from poly_pipeline.pipeline.run.run import Run, Services, open_run
from poly_pipeline.settings import Settings, load_settings

if TYPE_CHECKING:
    from poly_pipeline.sources.goldsky import GoldskySource


class GoldskyResource(dg.ConfigurableResource[Any]):
    """Any deployment of Polymarket's orderbook subgraph, read through gql with sticky pagination."""

    url: str | None = Field(
        default=None, description="POLY_GOLDSKY_URL. Dagster stores what is typed here: leave keys out."
    )
    batch_size: int | None = Field(default=None, description="POLY_BATCH_SIZE: events a page, at most 1000.")

    def source(self, **overrides: Any) -> "GoldskySource":
        """Return the subgraph source. This resource's fields win over `overrides`, and those over the environment."""
        from poly_pipeline.sources.goldsky import GoldskySource  # a run from the chain does without gql

        own = {"goldsky_url": self.url, "batch_size": self.batch_size}
        return GoldskySource(load_settings(**overrides | {name: value for name, value in own.items() if value}))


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
    scan: bool | None = Field(default=None, description="POLY_SCAN: read every block of a focus's time.")
    keep: str | None = Field(default=None, description="POLY_KEEP: drop whole days older than this, such as `90d`.")
    opening: bool | None = Field(default=None, description="POLY_OPENING: sum up what was held before the start.")
    data_dir: str | None = Field(default=None, description="POLY_DATA_DIR: where everything is written.")
    refresh_unresolved: bool = Field(
        default=False, description="Also ask again about traded markets that are unresolved. It is done daily anyway."
    )

    def open(self, given: Mapping[str, Any], assets: Iterable[str] | None = None, **window: int | None) -> Run:
        """Open a run. For each setting, `window` wins over this resource's fields, and those over `given`.

        A None in `window` stands for the setting as it would be without this resource's field.
        """
        typed = {name: getattr(self, name) for name in type(self).model_fields.keys() & Settings.model_fields.keys()}
        overrides = {**given, **{name: value for name, value in (typed | window).items() if value not in (None, "")}}
        settings = load_settings(**overrides)
        services = Services(settings, self.goldsky.source(**overrides) if settings.source == "goldsky" else None)
        return open_run(settings, assets, services=services, refreshes_unresolved=self.refresh_unresolved)
