"""Polymarket's trade history on your own disk. The public API is `sync`, `Reader` and `PipelineError`."""

import os
from typing import TYPE_CHECKING

from poly_pipeline.errors import PipelineError

if TYPE_CHECKING:
    from poly_pipeline.answers.reader import Reader
    from poly_pipeline.syncing import sync

__all__ = ["PipelineError", "Reader", "sync"]

# polars reads this when it is imported. By default each thread has its own spare memory, and gives it back to the
# system within a second, so every part is made in fresh pages. Here eight cores share theirs, and keep it for longer.
os.environ.setdefault(
    "_RJEM_MALLOC_CONF",
    f"narenas:{(os.cpu_count() or 1) // 8 + 1},oversize_threshold:0,dirty_decay_ms:5000,muzzy_decay_ms:0",
)


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the command line does not pay for DuckDB, pandas and Dagster.
    if name == "Reader":
        from poly_pipeline.answers.reader import Reader

        return Reader
    if name == "sync":
        from poly_pipeline.syncing import sync

        return sync
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
