"""The memory of which files have matched their checksums, so that each is read for that only once in a while.

It is kept in the process. `soundness.py` also saves it for later processes, for folders that are slow to check.
"""

import os
import time

from poly_pipeline.base.spans import DAY

TRUSTED_FOR = 30 * DAY  # A disk can lose a bit without touching the file's times.
_MOST_REMEMBERED = 200_000

# For each path: the time at which it passed, and then the version of the file that did.
Entries = dict[str, list[int]]
_passed: Entries = {}


def has_passed(path: str, status: os.stat_result) -> bool:
    """Return whether this version of the file has matched its checksum lately."""
    entry = _passed.get(path)
    return entry is not None and entry[1:] == _version(status) and 0 <= time.time() - entry[0] < TRUSTED_FOR


def note_passed(path: str, status: os.stat_result) -> None:
    """Remember that this version of the file has just matched its checksum."""
    if len(_passed) > _MOST_REMEMBERED:
        forget_all()
    _passed[path] = [int(time.time()), *_version(status)]


def entries_under(folder: str) -> Entries:
    """Return what is remembered of the files in a folder, by their paths within it."""
    prefix = folder + os.sep
    return {path.removeprefix(prefix): entry for path, entry in list(_passed.items()) if path.startswith(prefix)}


def restore(folder: str, entries: Entries) -> None:
    """Take in what `entries_under` gave in an earlier process. What this process has found itself stays."""
    for name, entry in entries.items():
        _passed.setdefault(folder + os.sep + name, entry)


def forget_all() -> None:
    """Forget every file, as a new process would have."""
    _passed.clear()


def _version(status: os.stat_result) -> list[int]:
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
