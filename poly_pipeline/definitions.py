"""The Dagster entry point: `dagster asset materialize --select '*' -m poly_pipeline.definitions`."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from poly_pipeline.defs.assembly import assemble
from poly_pipeline.defs.site import Site
from poly_pipeline.settings import as_settings


def build_defs(key_prefix: str | Sequence[str] | None = None, **settings: Any) -> dg.Definitions:
    """Return definitions to merge into another project. They set no default executor and no default IO manager.

    `settings` are those of `poly_pipeline.sync`, such as `data_dir`. If any is given, the prefix also goes before the
    names of the jobs, the sensor, the schedules, the groups and the resources, so that one project can keep several
    folders.
    """
    prefix = (key_prefix,) if isinstance(key_prefix, str) else tuple(key_prefix or ())
    return assemble(Site.with_settings(as_settings(settings), prefix))


defs = assemble(Site.with_settings({}), sets_executor=True)
