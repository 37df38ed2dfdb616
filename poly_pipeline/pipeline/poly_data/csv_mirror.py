"""A CSV file that is kept equal to sections of a table, by writing only what has changed.

An offsets file records which sections the CSV file holds and where each ends. If that record is missing or does not
match the file, the sections are formatted again and compared with the bytes on disk, which are rewritten only from the
first difference.

Content is called foreign if the record does not vouch for it. It may be the user's, so it is backed up before it is
overwritten.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.base.spans import DAY
from poly_pipeline.pipeline.poly_data.formats import CsvFormat
from poly_pipeline.pipeline.poly_data.overwriter import Overwriter, common_length, lines_in_pieces
from poly_pipeline.store import files
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import in_groups
from poly_pipeline.store.state import State, StateFile

log = logging.getLogger(__name__)

LARGE_REWRITE = 256_000_000  # A changed `detail` causes a rewrite of more bytes than this at most once a day.
SMALL_REWRITE = 32_000_000  # This much is rewritten even while a large rewrite waits, so that new markets arrive.
SMALL_FILE = 64_000_000  # A file of up to this many bytes is backed up whole.


class CsvSection(NamedTuple):
    """Consecutive rows that the file should hold, from one part or one bucket of markets.

    A changed `key` must reach the file at once. A changed `detail` may wait for the daily rewrite.
    """

    key: str
    detail: str
    rows: int
    load: Callable[[], pl.DataFrame]
    appends: bool = True  # While the key stays the same, rows keep their places and new ones come last.


class Written(NamedTuple):
    """The record of a section that is in the file. `end` is the byte offset after its last row."""

    key: str
    detail: str
    rows: int
    end: int


class CsvMirror:
    """One CSV file in a data folder. Calling `sections` gives what the file should hold now."""

    def __init__(self, lake: Lake, name: Path, form: CsvFormat, sections: Callable[[], list[CsvSection]]) -> None:
        self.path = lake.root / name
        self._lake = lake
        self._form = form
        self._sections = sections

    @property
    def _offsets_file(self) -> StateFile:
        return self._lake.state_file(State.CSV_OFFSETS, self.path.name)

    def update(self, *, append_only: int | None = None) -> None:
        """Bring the file up to date with its sections.

        With `append_only`, add at most that many new sections, and do nothing if existing content would have to change.
        """
        with self._lake.lock(self.path.name):
            wanted = self._sections()
            written, foreign, rewritten_at = self._load_record()
            may_wait = 0 <= time.time() - rewritten_at < DAY
            kept = self._sections_to_keep(written, wanted, may_wait)
            if append_only is not None:
                if foreign or kept != written:
                    return
                wanted = wanted[: len(kept) + append_only]
            if not foreign and self._size() == self._end(kept) and not _to_write(kept, wanted):
                self._save_record(kept, rewritten_at)
                return
            if self._end(written) - self._end(kept) > LARGE_REWRITE:
                rewritten_at = time.time()
            self._save_record(kept, rewritten_at, busy=True, foreign=foreign)
            self._write(kept, wanted, foreign, rewritten_at)
            if any(old.detail != new.detail for old, new in zip(kept, wanted, strict=False)):
                log.info("Changes to old rows of %s wait for its daily rewrite; the lake has them now.", self.path.name)

    def faults(self, *, locked: bool) -> list[str]:
        """Return a message for the first difference between the file and its recorded sections, if any.

        This reads the whole file, and takes its lock only if `locked` is set. A file with no record, or with content
        that is recorded as foreign, is not checked.
        """
        with self._lake.lock(self.path.name) if locked else nullcontext():
            sections = self._sections()
            record = self._offsets_file.load()
            if not record or record["foreign"]:
                return []
            if not self.path.exists():
                return [f"{self.path} is missing"]
            written = [Written(*entry) for entry in record["written"]]
            current = {section.key: section for section in sections}
            total = sum(entry.rows for entry in written)
            with self.path.open("rb") as file, Progress(f"Checking {self.path.name}", "rows", total) as bar:
                if file.readline() != self._form.header_line:
                    return [f"{self.path} has a wrong header"]
                for entry in written:
                    section = current.get(entry.key)
                    if section and section.detail == entry.detail and section.rows >= entry.rows:
                        for content in lines_in_pieces(self._form.cells(section.load().head(entry.rows))):
                            found = file.read(len(content))
                            if found != content:
                                place = file.tell() - len(found) + common_length(found, content)
                                return [f"{self.path} differs from the lake at byte {place:,}"]
                    file.seek(entry.end)
                    bar.advance(entry.rows)
            if self._size() != self._end(written):
                return [f"{self.path} does not end where the lake's rows do"]
            return []

    def is_current(self) -> bool:
        """Return whether the record shows that the file holds exactly the current sections."""
        written, foreign, _ = self._load_record()
        if foreign:
            return False
        in_file = [(entry.key, entry.detail, entry.rows) for entry in written]
        return in_file == [(section.key, section.detail, section.rows) for section in self._sections()]

    def has_foreign_rows(self) -> bool:
        """Return whether the file holds anything other than a prefix of what the lake would write."""
        _, foreign, _ = self._load_record()
        if not foreign:
            return False
        texts = (self._form.text(section.load().head(section.rows)) for section in self._sections())
        with self.path.open("rb") as file:
            for text in chain([self._form.header_line], texts):
                if not text.startswith(file.read(len(text))):
                    return True
            return bool(file.read(1))

    def distrust(self) -> None:
        """Delete the record, so that the next update compares every byte and backs up what it removes."""
        with self._lake.lock(self.path.name):
            self._offsets_file.remove()

    def _load_record(self) -> tuple[list[Written], bool, float]:
        """Return the sections known to be in the file, whether the rest is foreign, and a rewrite time.

        The time is that of the last large rewrite, in Unix seconds.
        """
        record = self._offsets_file.load()
        if not self.path.exists():
            return [], False, 0
        if not record:
            return [], True, 0
        written = [Written(*entry) for entry in record["written"]]
        # After a kill the file's size and time differ from the record, but the listed sections had reached the disk.
        survived_kill = record["busy"] and (not written or self._size() >= self._end(written))
        if survived_kill or record["status"] == self._size_and_time():
            return written, record["foreign"], record["rewritten_at"]
        return [], True, record["rewritten_at"]

    def _sections_to_keep(self, written: list[Written], wanted: list[CsvSection], may_wait: bool) -> list[Written]:
        """Return the leading entries of `written` that can stay in the file as they are.

        With `may_wait`, a section whose detail has changed stays too, if rewriting the file from there would be costly.
        The last entry that is returned may have rows to append.
        """
        kept: list[Written] = []
        waiting = False
        for entry, section in zip(written, wanted, strict=False):
            if entry.key != section.key:
                break
            if entry.detail != section.detail:
                rewrite = written[-1].end - self._end(kept)
                if not may_wait or rewrite <= (SMALL_REWRITE if waiting else LARGE_REWRITE):
                    break
                waiting = True
            if section.appends and entry.rows > section.rows:
                break
            kept.append(entry)
            if section.appends and entry.rows < section.rows:
                break
        return kept

    def _write(self, kept: list[Written], wanted: list[CsvSection], foreign: bool, rewritten_at: float) -> None:
        """Write everything after the `kept` sections, and record the progress about every 30 seconds."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.open("ab").close()
        written = list(kept)
        todo = _to_write(kept, wanted)
        total = sum(section.rows - done for section, done in todo)
        with self.path.open("r+b") as file, Progress(self.path.name, "rows", total) as progress:
            writer = Overwriter(file, self._back_up if foreign else None)
            file.seek(self._end(kept) if kept else 0)
            if not kept:
                writer.write(self._form.header_line)
            saved_at = time.monotonic()
            for (section, done), cells in zip(todo, read_ahead(self._cells(todo)), strict=True):
                detail = section.detail
                if done:
                    # The section's earlier rows stay as they were written, so its new entry keeps their detail.
                    detail = written.pop().detail
                writer.write_rows(cells)
                progress.advance(section.rows - done)
                written.append(Written(section.key, detail, section.rows, file.tell()))
                if time.monotonic() - saved_at > 30:
                    writer.flush()
                    self._save_record(written, rewritten_at, busy=True, foreign=foreign and not writer.has_cut)
                    saved_at = time.monotonic()
            writer.cut()
            writer.flush()
        self._save_record(written, rewritten_at)

    def _cells(self, todo: list[tuple[CsvSection, int]]) -> Iterator[pl.DataFrame]:
        """Yield the formatted cells of the rows to write, one frame for each section in `todo`.

        Small sections are formatted together, since most of their cost is the fixed cost of a call.
        """
        for group in in_groups(todo, lambda each: each[0].rows - each[1]):
            loaded = [section.load()[done : section.rows] for section, done in group]
            cells = self._form.cells(pl.concat(loaded, rechunk=len(loaded) > 1))
            yield from (cells[first:end] for first, end in pairwise([0, *accumulate(map(len, loaded))]))

    def _back_up(self, offset: int) -> None:
        """Copy the file from `offset` on to the backup folder, or all of it if it is small, and warn."""
        start = 0 if self._size() <= SMALL_FILE else offset
        target = self._lake.backup_path(self.path.name + (f".from-byte-{start}" if start else ""))
        scratch = self._lake.state_path(State.SCRATCH, self.path.name)
        scratch.parent.mkdir(parents=True, exist_ok=True)
        progress = Progress(f"Backing up {self.path.name}", "MB", (self._size() - start) / 1e6)
        try:
            with self.path.open("rb") as original, scratch.open("wb") as copy, progress:
                original.seek(start)
                while content := original.read(2**24):
                    progress.advance(copy.write(content) / 1e6)
                copy.flush()
                os.fsync(copy.fileno())
        except OSError:
            scratch.unlink(missing_ok=True)
            raise
        files.move(scratch, target)
        log.warning(
            "%s is rewritten from byte %s on, where it first differs from the lake: in its rows, their order, or their "
            "spelling, such as CRLF line ends. What stood there is kept in %s.",
            self.path,
            f"{offset:,}",
            target,
        )

    def _save_record(
        self, written: list[Written], rewritten_at: float, *, busy: bool = False, foreign: bool = False
    ) -> None:
        """Save the record, with the file's size and time. `busy` says that a write is under way."""
        record = {"written": written, "busy": busy, "foreign": foreign, "rewritten_at": rewritten_at}
        self._offsets_file.save({**record, "status": self._size_and_time()})

    def _end(self, written: list[Written]) -> int:
        """Return the byte offset after these sections, or after the header if there are none."""
        return written[-1].end if written else len(self._form.header_line)

    def _size(self) -> int:
        return self._size_and_time()[0]

    def _size_and_time(self) -> list[int]:
        """Return the file's size and modification time, or zeros if it does not exist."""
        status = self.path.stat() if self.path.exists() else None
        return [status.st_size, status.st_mtime_ns] if status else [0, 0]


def _to_write(kept: list[Written], wanted: list[CsvSection]) -> list[tuple[CsvSection, int]]:
    """Return each section that has rows to write, with the number of its rows that are already in the file."""
    todo = [(section, 0) for section in wanted[len(kept) :]]
    if kept:
        last = wanted[len(kept) - 1]
        if last.appends and last.rows > kept[-1].rows:
            return [(last, kept[-1].rows), *todo]
    return todo
