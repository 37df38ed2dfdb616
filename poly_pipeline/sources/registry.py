"""The sources of fills, by the name that POLY_SOURCE takes."""

from collections.abc import Callable

from poly_pipeline.settings import Settings
from poly_pipeline.sources.base import Source
from poly_pipeline.sources.goldsky import GoldskySource
from poly_pipeline.sources.hypersync import HyperSyncSource
from poly_pipeline.sources.rpc import RpcSource
from poly_pipeline.sources.sqd import SqdSource

SOURCES: dict[str, Callable[[Settings], Source]] = {
    "sqd": SqdSource,
    "goldsky": GoldskySource,
    "rpc": RpcSource,
    "hypersync": HyperSyncSource,
}
