"""Polymarket's trade history on your own disk. The public API is `sync` and `Reader`, and the names in `__all__`."""

from typing import TYPE_CHECKING

from poly_pipeline.base.errors import PipelineError

if TYPE_CHECKING:
    from poly_pipeline.answers.reader import Reader
    from poly_pipeline.component import PolymarketComponent
    from poly_pipeline.defs.syncing import sync

__all__ = ["PipelineError", "PolymarketComponent", "Reader", "sync"]


def __dir__() -> list[str]:
    # Dagster's dg finds the component by listing the package.
    return __all__


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the command line does not pay for DuckDB, pandas and Dagster.
    if name == "Reader":
        from poly_pipeline.answers.reader import Reader

        return Reader
    if name == "sync":
        from poly_pipeline.defs.syncing import sync

        return sync
    if name == "PolymarketComponent":
        from poly_pipeline.component import PolymarketComponent

        return PolymarketComponent
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
