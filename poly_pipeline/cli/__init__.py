"""The poly-pipeline command."""

import os

# polars reads this when it is imported. With its defaults every part is made in fresh pages, and a large fetch is
# slower for it: see docs/performance.md. Only the command sets it, since a library must not retune its host.
os.environ.setdefault(
    "_RJEM_MALLOC_CONF",
    f"narenas:{(os.cpu_count() or 1) // 8 + 1},oversize_threshold:0,dirty_decay_ms:5000,muzzy_decay_ms:0",
)
