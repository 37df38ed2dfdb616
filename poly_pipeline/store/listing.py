"""What a process knows of a table's files, and when it must look again.

Looking at all of history's files takes a tenth of a second, and a run asks dozens of times. So a writer empties the
table's stamp file before a change, and writes a new stamp after it. While the stamp stays as it was, a run need not
look. A kill in between leaves it empty, which vouches for nothing.
"""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from poly_pipeline.store import parquet
from poly_pipeline.store.parquet import DamagedFile, Footer

LOOK_EVERY = 60  # a user who deletes a file during a run writes no stamp


class Entry(NamedTuple):
    size: int
    modified: int
    footer: Footer | None  # None for a file whose footer cannot be read


Entries = dict[str, Entry]


class Listing:
    def __init__(self, folder: Path, stamp_file: Path) -> None:
        self._folder, self._stamp_file = folder, stamp_file
        self._lock = threading.Lock()
        self._entries: Entries = {}
        self._changed: set[str] = set()
        self._run: object = None
        self._stamp, self._looked_at = b"", 0.0

    def entries(self, run: object, indexed: Callable[[], Entries]) -> Entries:
        """By name, and the same object while nothing has changed. A `run` of None, or a new one, always looks."""
        with self._lock:
            stamp, now = self._read_stamp(), time.monotonic()
            if not (run and run is self._run and stamp and stamp == self._stamp and now < self._looked_at + LOOK_EVERY):
                self._entries = self._look(self._unchanged() or indexed())
                self._run, self._stamp, self._looked_at = run, stamp, now
            elif self._changed:
                paths = ((name, self._folder / name) for name in self._changed)
                self._entries = dict(sorted((self._unchanged() | self._entries_of(paths, {})).items()))
            self._changed.clear()
            return self._entries

    @contextmanager
    def changing(self, names: Iterable[str]) -> Iterator[None]:
        """Goes around every change to the table. The caller holds the table's lock."""
        before, after = self._read_stamp(), uuid.uuid4().bytes
        self._stamp_file.parent.mkdir(parents=True, exist_ok=True)
        self._stamp_file.write_bytes(b"")
        yield
        with self._lock:
            self._changed.update(names)
            self._stamp = after if before and before == self._stamp else b""
            with suppress(OSError):  # on a full disk it stays empty
                self._stamp_file.write_bytes(after)

    def _unchanged(self) -> Entries:
        return {name: entry for name, entry in self._entries.items() if name not in self._changed}

    def _read_stamp(self) -> bytes:
        with suppress(OSError):
            return self._stamp_file.read_bytes()
        return b""

    def _look(self, known: Entries) -> Entries:
        if not self._folder.is_dir():
            return {}
        listed = {
            f"{folder.name}/{file.name}": file
            for folder in list(os.scandir(self._folder))
            if folder.is_dir()
            for file in list(os.scandir(folder))
            if file.name.endswith(".parquet") and not file.name.startswith(".")
        }
        return self._entries_of(((name, listed[name]) for name in sorted(listed)), known)

    def _entries_of(self, files: Iterable[tuple[str, Path | os.DirEntry[str]]], known: Entries) -> Entries:
        found = {}
        for name, file in files:
            try:
                status, entry = file.stat(), known.get(name)
                if entry is None or entry.size != status.st_size or entry.modified != status.st_mtime_ns:
                    entry = Entry(status.st_size, status.st_mtime_ns, _footer(self._folder / name))
            except FileNotFoundError:  # removed since it was listed
                continue
            found[name] = entry
        return found


@lru_cache(maxsize=32)
def listing_of(folder: Path, stamp_file: Path) -> Listing:
    """One for each table in a process, which its steps and threads share."""
    return Listing(folder, stamp_file)


def _footer(path: Path) -> Footer | None:
    try:
        return parquet.read_footer(path)
    except DamagedFile:
        return None
