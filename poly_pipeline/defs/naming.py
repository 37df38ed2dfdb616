"""What our definitions are called. In another Dagster project, all that could clash takes a prefix."""

from collections.abc import Iterable
from dataclasses import dataclass

import dagster as dg

JOB = "update"
TABLES_IO = "poly_pipeline_tables"


@dataclass(frozen=True)
class Naming:
    prefix: tuple[str, ...] = ()
    steps_io: str = "io_manager"

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def op(self, name: str) -> str:
        return "__".join([*self.prefix, name]).replace("-", "_")

    def ours(self, keys: Iterable[dg.AssetKey]) -> set[str]:
        return {key.path[-1] for key in keys if tuple(key.path[:-1]) == self.prefix}
