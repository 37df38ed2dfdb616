"""The poly-pipeline command."""

import atexit
import gc
import os

# polars reads this when it is imported. With its defaults every part is made in fresh pages, and a large fetch is
# slower for it: see docs/performance.md. Only the command sets it, since a library must not retune its host.
os.environ.setdefault(
    "_RJEM_MALLOC_CONF",
    f"narenas:{(os.cpu_count() or 1) // 8 + 1},oversize_threshold:0,dirty_decay_ms:5000,muzzy_decay_ms:0",
)

# As it exits, Python searches all that was imported for garbage, which is a sixth of a small question's time. Frozen
# objects are passed over. No file depends on being closed that way.
atexit.register(gc.freeze)
