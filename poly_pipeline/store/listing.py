"""The one cache over a table's footers. The files remain the truth.

Listing a table looks at each of its files, and a run asks for the list many times. So a writer empties the
table's stamp file before a change, and writes a new stamp after it. While the stamp stays as it was, a run need not
look. A kill in between leaves it empty, which vouches for nothing. A new process starts from the index file, and opens
only the files whose size or time is not the one noted there.
"""

import fnmatch
import os
import re
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.store import parquet
from poly_pipeline.store.index_file import Entries, Entry, packed, unpacked
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.parts import Part, Parts
from poly_pipeline.store.state import StateFile

LOOK_EVERY = 60  # seconds between full listings, since a user who deletes a file during a run writes no stamp


class TableFiles(NamedTuple):
    """A table's files at one moment. Names are `folder/file.parquet`, relative to the table."""

    parts: Parts
    damaged: list[str]
    strays: list[str]  # Parquet files that are not ours by their names, such as a sync client's copies
    overlaps: list[tuple[Part, Part]]
    size: int  # in bytes


class Listing:
    """The cached list of one table's files, with their footers."""

    def __init__(self, folder: Path, patterns: tuple[str, ...], stamp_file: Path, index_file: Path) -> None:
        self._folder = folder
        self._stamp_file = stamp_file
        self._index_file = StateFile(index_file)
        self._is_ours = _matching_any(patterns).match
        self._lock = threading.RLock()
        self._entries: Entries = {}
        self._table_files = TableFiles(Parts(), [], [], [], 0)
        self._index: tuple[object, Entries] = (None, {})
        self._changed: set[str] = set()  # files that this process has changed since they were last listed
        self._owner: object = None
        self._stamp = b""
        self._looked_at = 0.0

    def list_files(self, owner: object) -> TableFiles:
        """Return the table's files.

        The last listing is reused only for the `owner` that made it. With None, the folder is always listed again.
        """
        with self._lock:
            stamp = self.stamp()
            now = time.monotonic()
            is_same_owner = owner and owner is self._owner
            is_same_stamp = stamp and stamp == self._stamp
            if not (is_same_owner and is_same_stamp and now < self._looked_at + LOOK_EVERY):
                found = self._parquet_files()
                ours = [(name, file) for name, file in found if self._is_ours(name)]
                strays = sorted(name for name, _ in found if not self._is_ours(name)) if len(found) > len(ours) else []
                self._set_entries(self._entries_of(ours, self._unchanged() or self.indexed()), strays)
                self._owner = owner
                self._stamp = stamp
                self._looked_at = now
            elif self._changed:
                paths = ((name, self._folder / name) for name in self._changed)
                strays = [name for name in self._table_files.strays if name not in self._changed]
                self._set_entries(self._unchanged() | self._entries_of(paths, {}), strays)
            return self._table_files

    def indexed(self) -> Entries:
        """Return the files as a writer last saved them in the index. One that is gone was deleted from outside."""
        with self._lock, suppress(OSError):
            if (version := self._index_version()) != self._index[0]:
                self._index = version, unpacked(self._index_file.load())
            return self._index[1]
        return {}

    def save_index(self, owner: object) -> None:
        """Save the index if files have come or gone, or if over 1% of them have changed.

        A few files that only grew are not worth writing megabytes of index.
        """
        with self._lock:
            self.list_files(owner)
            entries = {name: each for name, each in self._entries.items() if each.part}
            indexed = self.indexed()
            outdated = sum(entry != indexed.get(name) for name, entry in entries.items())
            if entries.keys() != indexed.keys() or outdated > len(entries) // 100:
                self._index_file.save(packed(entries))
                self._index = self._index_version(), entries

    def confirm(self, names: Iterable[str]) -> None:
        """Raise PipelineError if the footer of one of these files differs from what was listed.

        The index is then discarded, so that the next listing reads every footer.
        """
        with self._lock:
            for name in names:
                entry = self._entries.get(name)
                if not (entry and entry.part):
                    continue
                with suppress(FileNotFoundError):
                    part = read_part(self._folder, name)
                    if part and part != entry.part:
                        self._index_file.remove()
                        self._entries = {}
                        self._index = (None, {})
                        self._owner = None
                        raise PipelineError(f"{self._folder / name} changed during the run, and was kept. Run again.")

    @contextmanager
    def changing(self, names: Iterable[str]) -> Iterator[None]:
        """Empty the stamp while the caller changes these files, and write a new one afterwards.

        Every change to the table must be made inside this block, within a transaction.
        """
        before, after = self.stamp(), uuid.uuid4().bytes
        self._stamp_file.write_bytes(b"")
        yield
        with self._lock:
            self._changed.update(names)
            self._stamp = after if before and before == self._stamp else b""
            with suppress(OSError):  # on a full disk it stays empty
                self._stamp_file.write_bytes(after)

    def stamp(self) -> bytes:
        with suppress(OSError):
            return self._stamp_file.read_bytes()
        return b""

    def _index_version(self) -> object:
        status = self._index_file.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _set_entries(self, entries: Entries, strays: list[str]) -> None:
        """Make these entries the current listing, and sort them into parts and faults."""
        readable = sorted((part.start, name, part, size, at) for name, (size, at, part) in entries.items() if part)
        parts = Parts([each[2] for each in readable], [each[3:] for each in readable])
        damaged = sorted(name for name, entry in entries.items() if entry.part is None)
        self._entries = entries
        self._table_files = TableFiles(
            parts, damaged, strays, _overlaps(parts), sum(entry.size for entry in entries.values())
        )
        self._changed.clear()

    def _unchanged(self) -> Entries:
        """Return the listed entries, without the files that this process has changed since."""
        entries = self._entries.copy()
        for name in self._changed:
            entries.pop(name, None)
        return entries

    def _parquet_files(self) -> list[tuple[str, os.DirEntry[str]]]:
        """Return every Parquet file under the table's folder that is not hidden, with its relative name."""
        found = []
        folders = [("", str(self._folder))]  # subfolders are appended as they are found
        for prefix, folder in folders:
            with suppress(FileNotFoundError, NotADirectoryError):
                for entry in list(os.scandir(folder)):
                    if entry.name.startswith("."):
                        continue
                    if entry.is_dir():
                        folders.append((f"{prefix}{entry.name}/", entry.path))
                    elif entry.name.endswith(".parquet"):
                        found.append((prefix + entry.name, entry))
        return found

    def _entries_of(self, paths: Iterable[tuple[str, Path | os.DirEntry[str]]], known: Entries) -> Entries:
        """Return an entry for each file, reading its footer only if its size or time is not the one in `known`."""
        found = {}
        for name, file in paths:
            try:
                status = file.stat()
                entry = known.get(name)
                if entry is None or entry.size != status.st_size or entry.modified != status.st_mtime_ns:
                    entry = Entry(status.st_size, status.st_mtime_ns, read_part(self._folder, name))
            except FileNotFoundError:  # removed since it was listed
                continue
            found[name] = entry
        return found


class FixedListing(Listing):
    """A list of files that is given, and never changes."""

    def __init__(self, entries: Entries) -> None:
        self._changed = set()
        self._set_entries(entries, [])

    def list_files(self, owner: object) -> TableFiles:
        return self._table_files

    def indexed(self) -> Entries:
        return self._entries

    def stamp(self) -> bytes:
        return b""


@cache
def _matching_any(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Return an expression that matches any of these globs. Most tables have the same ones."""
    return re.compile("|".join(map(fnmatch.translate, patterns)))


def _overlaps(parts: list[Part]) -> list[tuple[Part, Part]]:
    """Return each part that begins inside an earlier one, as the pair (earlier, later)."""
    found = []
    furthest = None
    reach = 0  # where the extent of `furthest` ends
    for part in parts:
        if furthest and part.start < reach:
            found.append((furthest, part))
        end = part.end + 1 if part.tail_rows > 0 else part.end
        if end > reach:
            reach, furthest = end, part
    return found


@lru_cache(maxsize=128)
def listing_of(folder: Path, patterns: tuple[str, ...], stamp_file: Path, index_file: Path) -> Listing:
    """Return this process's one listing of the table, which its steps and threads share."""
    return Listing(folder, patterns, stamp_file, index_file)


def read_part(folder: Path, name: str) -> Part | None:
    """Return the part that the file's footer describes now, or None if the footer cannot be read."""
    try:
        return Part.of(name, parquet.read_footer(folder / name))
    except (DamagedFile, LookupError, TypeError):
        return None
