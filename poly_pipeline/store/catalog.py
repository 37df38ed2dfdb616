"""The files of a table and their footers. An index spares opening thousands of them; the files remain the truth."""

import logging
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import polars as pl
import tenacity

from poly_pipeline.store import files, parquet
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parquet import DamagedFile, Footer

log = logging.getLogger(__name__)

# For a step that reads a table while another run may replace one of its files: it starts over with a new scan.
again_if_replaced = tenacity.retry(
    retry=tenacity.retry_if_exception_type(FileNotFoundError), stop=tenacity.stop_after_attempt(20), reraise=True
)


class Entry(NamedTuple):
    size: int
    modified: int
    footer: Footer | None  # None for a file whose footer cannot be read


class Catalog:
    """Names are `folder/file.parquet`, relative to the table."""

    def __init__(self, lake: Lake, table: str) -> None:
        self.lake, self.table = lake, table
        self.folder = lake.tables / table
        self._index_file = lake.state / f"{table}.index.json"
        self._seen = _memory(self._index_file)

    def scan(self) -> dict[str, Footer]:
        """The footers of the readable files, by name."""
        return {name: entry.footer for name, entry in self.entries().items() if entry.footer is not None}

    def entries(self) -> dict[str, Entry]:
        with self._seen.lock:
            known = self._seen.entries or self.indexed()
            found = {}
            for name, file in self._list():
                with suppress(FileNotFoundError):  # replaced since it was listed
                    status, entry = file.stat(), known.get(name)
                    if entry is None or entry.size != status.st_size or entry.modified != status.st_mtime_ns:
                        entry = Entry(status.st_size, status.st_mtime_ns, self._footer(name))
                    found[name] = entry
            self._seen.entries = found
            return found

    def indexed(self) -> dict[str, Entry]:
        """The files as a writer last left them. One that is gone since was deleted from outside."""
        with suppress(TypeError):
            return {name: Entry(*entry) for name, entry in files.load_json(self._index_file).items()}
        return {}

    def save_index(self) -> None:
        """The caller holds the table's lock."""
        files.save_json(self._index_file, self.entries())

    def path(self, name: str) -> Path:
        return self.folder / name

    def read(self, name: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return parquet.read_rows(self.path(name), columns)

    def write(self, name: str, rows: pl.DataFrame, footer: Footer, row_group_size: int | None = None) -> None:
        files.replace(self.path(name), parquet.encode(rows, footer, row_group_size), self.lake.scratch(self.table))

    def remove(self, name: str) -> None:
        files.remove(self.path(name))

    def set_aside(self, name: str) -> Path:
        """Move a damaged file out of the table, so that a glob works again and its rows count as missing."""
        target = self.lake.backup_path(f"damaged/{self.table}/{name}.damaged")
        files.move(self.path(name), target)
        return target

    def set_aside_unreadable(self) -> None:
        """The caller holds the table's lock."""
        for name, entry in self.entries().items():
            if entry.footer is None:
                log.warning(
                    "%s is damaged and is made again. It was moved to %s.", self.path(name), self.set_aside(name)
                )

    def _footer(self, name: str) -> Footer | None:
        try:
            return parquet.read_footer(self.path(name))
        except DamagedFile:
            return None

    def _list(self) -> list[tuple[str, os.DirEntry[str]]]:
        if not self.folder.is_dir():
            return []
        listed = [
            (f"{folder.name}/{file.name}", file)
            for folder in list(os.scandir(self.folder))
            if folder.is_dir()
            for file in list(os.scandir(folder))
            if file.name.endswith(".parquet") and not file.name.startswith(".")
        ]
        return sorted(listed, key=lambda pair: pair[0])


class _Memory:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.entries: dict[str, Entry] = {}


@lru_cache(maxsize=32)
def _memory(index_file: Path) -> _Memory:
    """Shared by the steps of a run, so that each table's index is parsed once."""
    return _Memory()
