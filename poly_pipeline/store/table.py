"""A table on disk. Anyone may read it at any time; only a transaction changes it."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from statistics import median

import polars as pl
import tenacity

from poly_pipeline.base.spans import Span, subtract, union, without
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.schema import Table
from poly_pipeline.store import files, parquet
from poly_pipeline.store.formats import PART_FORMAT
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.listing import TableFiles
from poly_pipeline.store.parts import Part, Parts, in_groups
from poly_pipeline.store.scope import held
from poly_pipeline.store.state import State, StateFile

log = logging.getLogger(__name__)

# The file of verified ranges is keyed by source. Keys that begin with one of these are not sources.
_CONFIRMED, _LISTED = "confirmed", "listed"
_LONGEST_SWAP = 2.0  # seconds for which a reader waits for a replacement of parts to finish
_OPEN_AT_ONCE = 32
_FEW_ROWS = 1_000

# This decorates a step that reads a table. If another run replaces one of the files meanwhile, the step starts over.
again_if_replaced = tenacity.retry(
    retry=tenacity.retry_if_exception_type(FileNotFoundError), stop=tenacity.stop_after_attempt(20), reraise=True
)


class StoredTable:
    """One table of one data folder, with the methods that read it."""

    def __init__(self, lake: Lake, table: Table) -> None:
        self.lake = lake
        self.table = table
        self.name = table.name
        self.folder = lake.tables / table.name
        self._listing = lake.listing(table)
        self._owner = lake if lake.for_one_run else None

    def list_files(self) -> TableFiles:
        """List the table's files, without taking a lock.

        A replacement that is half done would look like a hole, so this waits briefly for one to finish.
        """
        deadline = time.monotonic() + _LONGEST_SWAP
        while True:
            stamp = self._listing.stamp()
            table_files = self._listing.list_files(self._owner)
            is_settled = not self.lake.state_path(State.JOURNAL, self.name).exists() and stamp == self._listing.stamp()
            if is_settled or time.monotonic() > deadline:
                return table_files
            time.sleep(0.02)

    def parts(self) -> Parts:
        return self.list_files().parts

    def stamp(self) -> bytes:
        """Return a value that changes with every change that a run makes to the table."""
        return self._listing.stamp()

    def lost(self, listed: Parts | None = None) -> list[Part]:
        """Return the parts that were deleted or damaged from outside, and whose time other parts do not hold by now."""
        parts = self.parts() if listed is None else listed
        present = {part.name for part in parts}
        gone = [entry.part for name, entry in self._listing.indexed().items() if entry.part and name not in present]
        holding = held(parts, with_tails=True) if gone else []
        return [part for part in gone if not part.has_time or without(held([part], with_tails=True), holding)]

    def overlapping_to_set_aside(self) -> list[str]:
        """Return the names of the overlapping parts that must be set aside.

        Parts overlap when, for example, one that was replaced comes back from a backup.
        """
        names = []
        for first, second in self.list_files().overlaps:
            unknown = [part.name for part in (first, second) if part.name not in self._listing.indexed()]
            if len(unknown) == 1:
                names += unknown
            elif first.footer() == second.footer():  # one is a copy of the other
                names.append(second.name)
            else:  # nothing shows which of the two is wrong
                names += [first.name, second.name]
        return list(dict.fromkeys(names))

    def path(self, name: str) -> Path:
        """Return where the part with this name lies on disk. For a published folder that is in the cache."""
        return self.folder / self.lake.file_name(self.table, name)

    def bring(self, parts: Iterable[Part]) -> None:
        """Make sure that these parts' files are on the disk. Those of a published folder are downloaded."""
        self.lake.bring(self.table, [part.name for part in parts])

    def lacks_columns(self, part: Part) -> bool:
        """Return whether the part may have been written before the table had all of today's columns."""
        return part.may_lack_columns or (part.recipe_version or part.event_version) < self.table.version

    @contextmanager
    def scanning(self, part: Part) -> Iterator[pl.LazyFrame]:
        """Yield a lazy scan of the part, in which any columns that it lacks are null.

        Raise DamagedFile if it is damaged, and FileNotFoundError if it has been replaced.
        """
        self.bring([part])
        with parquet.scanning(self.path(part.name)) as rows:
            if self.lacks_columns(part):
                found = rows.collect_schema()
                rows = rows.select(
                    name if name in found else pl.lit(None, dtype).alias(name)
                    for name, dtype in self.table.schema.items()
                )
            yield rows

    def rows_of(self, part: Part, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the part's rows. If it is in row order, rows appended since it was listed are left out."""
        with self.scanning(part) as scan:
            rows = scan.select(columns or pl.all()).collect(engine="in-memory")
        return rows.head(part.rows) if part.is_in_row_order else rows

    def each_with_rows(
        self, parts: Iterable[Part], columns: Sequence[str] | None = None
    ) -> Iterator[tuple[Part, pl.DataFrame]]:
        """Yield each part with its rows, as `rows_of` gives them. Small files are read together, which is faster."""
        for group in in_groups(parts, attrgetter("rows")):
            edges = [0, *accumulate(part.rows for part in group)]
            rows = None
            if len(group) > 1:
                rows = pl.concat(self.gather(group, lambda scan: scan.select(columns or pl.all())))
            if rows is not None and rows.height == edges[-1]:
                yield from ((part, rows.slice(first, part.rows)) for part, first in zip(group, edges, strict=False))
            else:  # the part is alone, or one of the group has grown since it was listed
                yield from ((part, self.rows_of(part, columns)) for part in group)

    def gather(self, parts: Sequence[Part], query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> Iterator[pl.DataFrame]:
        """Yield the query's result for a few parts at a time, which keeps every core busy with few files open."""
        for first in range(0, len(parts), _OPEN_AT_ONCE):
            some = parts[first : first + _OPEN_AT_ONCE]
            self.bring(some)
            with ExitStack() as stack:
                if not any(map(self.lacks_columns, some)):
                    rows = stack.enter_context(parquet.scanning_all([self.path(part.name) for part in some]))
                else:
                    rows = pl.concat([stack.enter_context(self.scanning(part)) for part in some])
                # polars prepares a filter anew for each file. For a long list, that costs more than a small file.
                flags = pl.QueryOptFlags(predicate_pushdown=median(part.rows for part in some) > _FEW_ROWS)
                yield query(rows).collect(engine="streaming", optimizations=flags)

    def verified(self) -> dict[str, list[Span]]:
        """Return, by source, the ranges that `verify` has found equal to it since they were last written."""
        return {
            name: spans for name, spans in self._checked_ranges().items() if not name.startswith((_CONFIRMED, _LISTED))
        }

    def confirmed(self, focus: Focus) -> list[Span]:
        """Return the ranges in which something other than the index has shown that skipping lost this focus nothing."""
        return self._checked_ranges().get(_confirmed_for(focus), [])

    def index_rechecked(self) -> list[Span]:
        """Return the ranges that Polymarket's index was asked about late enough that it cannot have lagged on them."""
        return self._checked_ranges().get(_LISTED, [])

    def _checked_ranges(self) -> dict[str, list[Span]]:
        """Return all the stored ranges, whether verified, confirmed or listed, by their key."""
        stored = self.lake.state_file(State.VERIFIED, self.name).load()
        return {source: [Span(*span) for span in spans] for source, spans in stored.items()}

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """Lock the table against other writers, finish what a killed one left half done, and yield a transaction."""
        self.lake.migrate()
        with self.lake.lock(self.name):
            transaction = Transaction(self.lake, self.table)
            transaction.roll_forward()
            yield transaction


class Transaction(StoredTable):
    """A locked table, with the methods that change it. Each change is atomic, even if the process is killed."""

    def write(self, part: Part, rows: pl.DataFrame) -> None:
        """Write the part's file, replacing any of the same name."""
        self.replace([], {part.name: encode(part, rows)})

    def replace(self, old: Sequence[str], new: Mapping[str, bytes | Path]) -> None:
        """Remove the files named in `old`, and add those in `new`.

        `new` maps each name to the file's bytes, or to a finished file that is moved into place.
        """
        self._listing.confirm([*old, *new])
        staged = {}
        for index, (name, content) in enumerate(new.items()):
            if isinstance(content, Path):
                staged[name] = content
            else:
                staged[name] = self.lake.state_path(State.SCRATCH, f"{self.name}-{index}")
                files.write_durably(staged[name], content)
        with self._listing.changing([*old, *new]):
            if len(old) + len(new) > 1:
                moves = [[self._relative(file), self._relative(self.path(name))] for name, file in staged.items()]
                removals = [self._relative(self.path(name)) for name in old]
                self._journal.save({"remove": removals, "move": moves})
                self._follow_journal()
            elif old:
                files.remove(self.path(old[0]))
            else:
                for name, file in staged.items():
                    files.move(file, self.path(name))

    def roll_forward(self) -> None:
        """Finish the replacement that a killed writer left in the journal, if there is one."""
        if self._journal.path.exists():
            with self._listing.changing([]):
                self._follow_journal()

    def set_aside(self, name: str) -> Path:
        """Move a file out of the table, so that a glob is right again and its rows count as missing."""
        target = self.lake.backup_path(f"set-aside/{self.name}/{name}.set-aside")
        with self._listing.changing([name]):
            files.move(self.path(name), target)
        return target

    def tidy(self) -> None:
        """Set aside every file that is damaged, is a stray copy or overlaps another, with a warning for each."""
        table_files = self.list_files()
        faults = {
            "is damaged and is made again": table_files.damaged,
            "is a stray copy": table_files.strays,
            "holds time that another part holds": self.overlapping_to_set_aside(),
        }
        for fault, names in faults.items():
            for name in names:
                log.warning("%s %s. It was moved to %s.", self.path(name), fault, self.set_aside(name))

    def save_index(self) -> None:
        self._listing.save_index(self._owner)

    def mark_verified(self, source: str, agreed: list[Span]) -> None:
        known = self._checked_ranges()
        self._save_verified({**known, source: union([*known.get(source, []), *agreed])})

    def mark_index_rechecked(self, spans: list[Span]) -> None:
        self.mark_verified(_LISTED, spans)

    def mark_confirmed(self, focus: Focus, spans: list[Span]) -> None:
        """Record that this time of the focus was compared with something that the index did not supply."""
        self._save_confirmed(focus, union([*self.confirmed(focus), *spans]))

    def withdraw_confirmed(self, focus: Focus, spans: list[Span]) -> None:
        self._save_confirmed(focus, without(self.confirmed(focus), spans))

    def _save_confirmed(self, focus: Focus, spans: list[Span]) -> None:
        others = {name: each for name, each in self._checked_ranges().items() if not name.startswith(_CONFIRMED)}
        self._save_verified(others | {_confirmed_for(focus): spans})

    def forget_verified(self, gone: Span) -> None:
        """Remove this time from all verified, confirmed and listed ranges, since its rows are changing."""
        if known := self._checked_ranges():
            self._save_verified(
                {key: [r for span in spans for r in subtract(span, [gone])] for key, spans in known.items()}
            )

    def _save_verified(self, spans: dict[str, list[Span]]) -> None:
        self.lake.state_file(State.VERIFIED, self.name).save(spans)

    @property
    def _journal(self) -> StateFile:
        return self.lake.state_file(State.JOURNAL, self.name)

    def _follow_journal(self) -> None:
        """Carry out the journal's removals and moves, and delete it. It is safe to repeat after a kill."""
        journal = self._journal.load()
        tables = self.lake.tables
        for path in journal.get("remove", []):
            files.remove(tables / path)
        for staged, final in journal.get("move", []):
            if (tables / staged).exists():
                files.move(tables / staged, tables / final)
        self._journal.remove()

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.lake.tables).as_posix()


def _confirmed_for(focus: Focus) -> str:
    """Return the name under which confirmed ranges are kept. They say nothing of a focus with other members."""
    return f"{_CONFIRMED} for {hashlib.sha256(','.join(sorted(focus.members)).encode()).hexdigest()[:16]}"


def encode(part: Part, rows: pl.DataFrame) -> bytes:
    """Return the bytes of the part's file, in today's format."""
    return parquet.encode(rows, part._replace(format_version=PART_FORMAT).footer())
