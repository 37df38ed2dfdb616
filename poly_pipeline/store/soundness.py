"""Checking a table's files before DuckDB or a lazy scan reads them, since neither knows our checksums.

Which files were found sound is remembered in the user's cache folder: a reader writes nothing to the data folder.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress

import platformdirs

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import DAY
from poly_pipeline.store import parquet
from poly_pipeline.store.parts import Part
from poly_pipeline.store.state import StateFile
from poly_pipeline.store.table import StoredTable

WORTH_REMEMBERING = 50_000_000  # bytes
TRUSTED_FOR = 30 * DAY  # a disk can lose a bit without touching the file's times


def require_undamaged(table: StoredTable, parts: Sequence[Part]) -> None:
    """Raise DamagedFile if one of these parts does not match its checksum. Files that passed lately are skipped."""
    folder_id = hashlib.sha256(os.fsencode(table.folder.resolve())).hexdigest()[:32]
    memory = StateFile(platformdirs.user_cache_path("poly-pipeline") / "checked" / f"{folder_id}.json")
    now = time.time()
    # Each entry is the version of the file that passed, and the time at which it did.
    checked = {name: entry for name, entry in memory.load().items() if 0 <= now - entry[1] < TRUSTED_FOR}
    new_bytes = 0
    try:
        with Progress(f"Checking {table.name}", "files", len(parts)) as progress:
            for part in parts:
                with suppress(FileNotFoundError):  # a run has replaced it
                    status = table.path(part.name).stat()
                    version = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
                    if checked.get(part.name, [None])[0] != version:
                        parquet.check(table.path(part.name))
                        checked[part.name] = [version, now]
                        new_bytes += status.st_size
                        progress.advance(1)
    finally:
        if new_bytes >= WORTH_REMEMBERING:
            with suppress(OSError):  # without a cache folder, each process checks for itself
                memory.save(checked)
