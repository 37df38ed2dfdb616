"""The files of a table and their footers. An index spares opening thousands of them; the files remain the truth."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import polars as pl
import tenacity

from poly_pipeline.store import files, parquet
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.listing import Entries, Entry, listing_of
from poly_pipeline.store.parquet import Footer

log = logging.getLogger(__name__)

# For a step that reads a table while another run may replace one of its files: it starts over with a new scan.
again_if_replaced = tenacity.retry(
    retry=tenacity.retry_if_exception_type(FileNotFoundError), stop=tenacity.stop_after_attempt(20), reraise=True
)


class Catalog:
    """Names are `folder/file.parquet`, relative to the table."""

    def __init__(self, lake: Lake, table: str) -> None:
        self.lake, self.table = lake, table
        self.folder = lake.tables / table
        self._index_file = lake.state / f"{table}.index.json"
        self._listing = listing_of(self.folder, lake.state / f"{table}.stamp")

    def scan(self) -> dict[str, Footer]:
        """The footers of the readable files, by name."""
        return {name: entry.footer for name, entry in self.entries().items() if entry.footer is not None}

    def entries(self) -> Entries:
        return self._listing.entries(self.lake if self.lake.for_one_run else None, self.indexed)

    def indexed(self) -> Entries:
        """The files as a writer last noted them. One that is gone since was deleted from outside."""
        with suppress(OSError, TypeError):
            status = self._index_file.stat()
            return _read_index(self._index_file, (status.st_ino, status.st_size, status.st_mtime_ns))
        return {}

    def save_index(self) -> None:
        """The caller holds the table's lock. A few files that only grew are not worth megabytes of index."""
        entries, indexed = self.entries(), self.indexed()
        outdated = sum(entry != indexed.get(name) for name, entry in entries.items())
        if entries.keys() != indexed.keys() or outdated > len(entries) // 100:
            files.save_json(self._index_file, entries)

    def path(self, name: str) -> Path:
        return self.folder / name

    def read(self, name: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return parquet.read_rows(self.path(name), columns)

    def write(self, name: str, rows: pl.DataFrame, footer: Footer) -> None:
        self.put(name, parquet.encode(rows, footer))

    def put(self, name: str, content: bytes) -> None:
        """The caller holds the table's lock, as for every change."""
        files.write_durably(scratch := self.lake.scratch(self.table), content)
        with self._listing.changing([name]):
            files.move(scratch, self.path(name))

    def rename(self, name: str, new_name: str) -> None:
        with self._listing.changing([name, new_name]):
            files.move(self.path(name), self.path(new_name))

    def remove(self, name: str) -> None:
        with self._listing.changing([name]):
            files.remove(self.path(name))

    def swap(self, old: list[str], staged: dict[str, Path]) -> None:
        """Remove `old` and give each staged file its name, all or nothing. The caller holds `lake.committing`."""
        with self._listing.changing([*old, *staged]):
            self.lake.swap(list(map(self.path, old)), {file: self.path(name) for name, file in staged.items()})

    def set_aside(self, name: str) -> Path:
        """Move a damaged file out of the table, so that a glob works again and its rows count as missing."""
        target = self.lake.backup_path(f"damaged/{self.table}/{name}.damaged")
        with self._listing.changing([name]):
            files.move(self.path(name), target)
        return target

    def set_aside_unreadable(self) -> None:
        """The caller holds the table's lock."""
        for name, entry in self.entries().items():
            if entry.footer is None:
                log.warning(
                    "%s is damaged and is made again. It was moved to %s.", self.path(name), self.set_aside(name)
                )


@lru_cache(maxsize=8)
def _read_index(path: Path, version: object) -> Entries:
    return {name: Entry(*entry) for name, entry in files.load_json(path).items()}
