"""One set of our definitions in a Dagster project: its names, and the settings that it was given."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import dagster as dg

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.defs.resources import PipelineResource
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.settings import load_settings


@dataclass(frozen=True)
class Site:
    prefix: tuple[str, ...] = ()  # goes before asset keys and the names of ops
    prefixes_names: bool = False  # whether it also goes before the jobs, the sensor, the schedules and the resources
    settings: Mapping[str, Any] = field(default_factory=dict)  # kept out of Dagster's config, as they can be secret
    on_celery: bool = False
    publishes: bool = False

    @staticmethod
    def with_settings(given: Mapping[str, Any], prefix: tuple[str, ...] = ()) -> "Site":
        """Return the site that these settings describe, on top of those in the environment."""
        site = Site(prefix, prefixes_names=bool(given), settings=given)
        try:
            settings = load_settings(**given)
        except PipelineError:  # A run reports a wrong setting. Failing here would take the whole UI down.
            return site
        return replace(site, on_celery=settings.celery_url is not None, publishes=settings.publish_url is not None)

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def op(self, name: str) -> str:
        """Return the name of an op, with the prefix."""
        return "__".join([*self.prefix, name]).replace("-", "_")

    def name(self, name: str) -> str:
        """Return the name of a job, sensor, schedule, group or resource, with the prefix if those take one."""
        return self.op(name) if self.prefixes_names else name

    def ours(self, keys: Iterable[dg.AssetKey]) -> set[str]:
        """Return the asset names of the keys that have this site's prefix."""
        return {key.path[-1] for key in keys if tuple(key.path[:-1]) == self.prefix}

    @property
    def resource_keys(self) -> set[str]:
        return {self.name("pipeline")}

    @property
    def tables_io(self) -> str:
        """The resource key of the IO manager for the tables."""
        return self.name("poly_pipeline_tables")

    @property
    def steps_io(self) -> str:
        """The resource key of the IO manager for what Celery's ops pass to each other."""
        return self.name("poly_pipeline_steps")

    def pipeline(self, resources: Any) -> PipelineResource:
        """Return this site's own among the resources of a Dagster context."""
        found: PipelineResource = getattr(resources, self.name("pipeline"))
        return found

    def open(self, resources: Any, assets: Iterable[str] | None = None, **window: int | None) -> Run:
        """Open a run with this site's settings. `resources` are those of a Dagster context."""
        return self.pipeline(resources).open(self.settings, assets, **window)
