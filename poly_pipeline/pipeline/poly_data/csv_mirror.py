"""A CSV file that mirrors sections of a table, at the cost of what changed.

The offsets file says which sections the file holds and where each ends. Where it cannot vouch for the file, the
sections are spelled again and compared with the bytes on disk, which are rewritten only from the first difference.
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

LARGE_REWRITE = 256_000_000
SMALL_REWRITE = 32_000_000  # done even while a large one is put off, so that new markets still arrive
SMALL_FILE = 64_000_000  # backed up whole


class Section(NamedTuple):
    """Consecutive rows. A new `key` must reach the file at once; a new `detail` may wait for the daily rewrite."""

    key: str
    detail: str
    rows: int
    load: Callable[[], pl.DataFrame]
    appends: bool = True  # under one key, rows keep their places and new ones come last


class Written(NamedTuple):
    key: str
    detail: str
    rows: int
    end: int


class CsvMirror:
    def __init__(self, lake: Lake, name: Path, form: CsvFormat, sections: Callable[[], list[Section]]) -> None:
        self.path, self._lake, self._form, self._sections = lake.root / name, lake, form, sections

    @property
    def _offsets_file(self) -> StateFile:
        return self._lake.state_file(State.CSV_OFFSETS, self.path.name)

    def update(self, *, append_only: int | None = None) -> None:
        """Bring the file up to its sections. With `append_only`, write at most that many, if nothing is cut."""
        with self._lake.lock(self.path.name):
            wanted = self._sections()
            written, foreign, rewritten_at = self._offsets()
            may_wait = 0 <= time.time() - rewritten_at < DAY
            kept = self._still_good(written, wanted, may_wait)
            if append_only is not None:
                if foreign or kept != written:
                    return
                wanted = wanted[: len(kept) + append_only]
            if not foreign and self._size() == self._end(kept) and not _to_write(kept, wanted):
                self._save(kept, rewritten_at)
                return
            if self._end(written) - self._end(kept) > LARGE_REWRITE:
                rewritten_at = time.time()
            self._save(kept, rewritten_at, busy=True, foreign=foreign)
            self._write(kept, wanted, foreign, rewritten_at)
            if any(old.detail != new.detail for old, new in zip(kept, wanted, strict=False)):
                log.info("Changes to old rows of %s wait for its daily rewrite; the lake has them now.", self.path.name)

    def faults(self, *, locked: bool) -> list[str]:
        """Where the file differs from the sections that the offsets file says it holds. Reads the whole file."""
        with self._lake.lock(self.path.name) if locked else nullcontext():
            sections, noted = self._sections(), self._offsets_file.load()
            if not noted or noted["foreign"]:
                return []
            if not self.path.exists():
                return [f"{self.path} is missing"]
            written, current = (
                [Written(*entry) for entry in noted["written"]],
                {section.key: section for section in sections},
            )
            total = sum(entry.rows for entry in written)
            with self.path.open("rb") as file, Progress(f"Checking {self.path.name}", "rows", total) as bar:
                if file.readline() != self._form.header_line:
                    return [f"{self.path} has a wrong header"]
                for entry in written:
                    section = current.get(entry.key)
                    if section and section.detail == entry.detail and section.rows >= entry.rows:
                        for content in lines_in_pieces(self._form.cells(section.load().head(entry.rows))):
                            found, place = file.read(len(content)), file.tell()
                            if found != content:
                                place += common_length(found, content) - len(found)
                                return [f"{self.path} differs from the lake at byte {place:,}"]
                    file.seek(entry.end)
                    bar.advance(entry.rows)
            if self._size() != self._end(written):
                return [f"{self.path} does not end where the lake's rows do"]
            return []

    def is_current(self) -> bool:
        written, foreign, _ = self._offsets()
        return not foreign and [entry[:3] for entry in written] == [section[:3] for section in self._sections()]

    def has_foreign_rows(self) -> bool:
        """Whether the file holds anything but the beginning of what the lake would give."""
        if not self._offsets()[1]:
            return False
        texts = (self._form.text(section.load().head(section.rows)) for section in self._sections())
        with self.path.open("rb") as file:
            for text in chain([self._form.header_line], texts):
                if not text.startswith(file.read(len(text))):
                    return True
            return bool(file.read(1))

    def distrust(self) -> None:
        """Make the next update compare every byte."""
        with self._lake.lock(self.path.name):
            self._offsets_file.remove()

    def _offsets(self) -> tuple[list[Written], bool, float]:
        """What the file is known to hold, whether someone else wrote the rest, and when it was last rewritten."""
        noted = self._offsets_file.load()
        if not self.path.exists():
            return [], False, 0
        if not noted:
            return [], True, 0
        written = [Written(*entry) for entry in noted["written"]]
        # After a kill the file's size and time are not those noted, but what is listed was on disk.
        sound = self._size() >= self._end(written) if noted["busy"] and written else noted["busy"]
        if sound or noted["status"] == self._status():
            return written, noted["foreign"], noted["rewritten_at"]
        return [], True, noted["rewritten_at"]

    def _still_good(self, written: list[Written], wanted: list[Section], may_wait: bool) -> list[Written]:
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

    def _write(self, kept: list[Written], wanted: list[Section], foreign: bool, rewritten_at: float) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.open("ab").close()
        written, todo = list(kept), _to_write(kept, wanted)
        total = sum(section.rows - done for section, done in todo)
        with self.path.open("r+b") as file, Progress(self.path.name, "rows", total) as progress:
            writer = Overwriter(file, self._back_up if foreign else None)
            file.seek(self._end(kept) if kept else 0)
            if not kept:
                writer.write(self._form.header_line)
            saved_at = time.monotonic()
            for (section, done), cells in zip(todo, read_ahead(self._cells(todo)), strict=True):
                detail = written.pop().detail if done else section.detail
                writer.write_rows(cells)
                progress.advance(section.rows - done)
                written.append(Written(section.key, detail, section.rows, file.tell()))
                if time.monotonic() - saved_at > 30:
                    writer.flush()
                    self._save(written, rewritten_at, busy=True, foreign=foreign and not writer.has_cut)
                    saved_at = time.monotonic()
            writer.cut()
            writer.flush()
        self._save(written, rewritten_at)

    def _cells(self, todo: list[tuple[Section, int]]) -> Iterator[pl.DataFrame]:
        """Of each section. Small ones are spelled together, since the fixed cost is most of theirs."""
        for group in in_groups(todo, lambda each: each[0].rows - each[1]):
            loaded = [section.load()[done : section.rows] for section, done in group]
            cells = self._form.cells(pl.concat(loaded, rechunk=len(loaded) > 1))
            yield from (cells[first:end] for first, end in pairwise([0, *accumulate(map(len, loaded))]))

    def _back_up(self, offset: int) -> None:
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

    def _save(self, written: list[Written], rewritten_at: float, *, busy: bool = False, foreign: bool = False) -> None:
        noted = {"written": written, "busy": busy, "foreign": foreign, "rewritten_at": rewritten_at}
        self._offsets_file.save({**noted, "status": self._status()})

    def _end(self, written: list[Written]) -> int:
        return written[-1].end if written else len(self._form.header_line)

    def _size(self) -> int:
        return self._status()[0]

    def _status(self) -> list[int]:
        status = self.path.stat() if self.path.exists() else None
        return [status.st_size, status.st_mtime_ns] if status else [0, 0]


def _to_write(kept: list[Written], wanted: list[Section]) -> list[tuple[Section, int]]:
    """Each section that has rows to add, with the number that the file holds already."""
    todo = [(section, 0) for section in wanted[len(kept) :]]
    if kept and (last := wanted[len(kept) - 1]).appends and last.rows > kept[-1].rows:
        return [(last, kept[-1].rows), *todo]
    return todo
