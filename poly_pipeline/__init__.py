"""Polymarket's trade history on your own disk. The public API is `Reader` and `PipelineError`."""

from typing import TYPE_CHECKING

from poly_pipeline.errors import PipelineError

if TYPE_CHECKING:
    from poly_pipeline.query.reader import Reader

__all__ = ["PipelineError", "Reader"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the command line does not pay for DuckDB and pandas.
    if name == "Reader":
        from poly_pipeline.query.reader import Reader

        return Reader
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
