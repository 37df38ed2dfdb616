"""The import of the public Parquet archives of fills. Every file is checked and staged before any is stored."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.base.spans import DAY, HOUR, Span, intersect, midnight, show_day, union
from poly_pipeline.model.events.contracts import EXCHANGES, names
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.origins import IMPORT
from poly_pipeline.model.schema import INTEGER, NUMBER, SECOND, TEXT, as_time
from poly_pipeline.pipeline.imports.archive_rows import NUMBERS, V1_LAYOUT, V2_LAYOUT, BadRow, Layout, fills_of
from poly_pipeline.pipeline.imports.csv_files import Imported, set_start_if_missing
from poly_pipeline.pipeline.imports.csv_stage import stage_folder, stage_name
from poly_pipeline.pipeline.imports.intake import Intake, is_held, place
from poly_pipeline.pipeline.imports.silences import doubted_time
from poly_pipeline.pipeline.imports.sorting import Census, cut_at, sort_at
from poly_pipeline.store import files, parquet
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit_file, join_small_parts
from poly_pipeline.store.parts import Part
from poly_pipeline.store.state import StateFile
from poly_pipeline.store.table import StoredTable, encode

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 65_536
_MOST_USUAL_GAPS = 10  # By chance, only one gap between fills in 20,000 is longer than ten times the average.
FILLS_FOLDER = "OrderFilled"
NO_CHANGE = "Nothing was stored."
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_V3 = next(each for each in EXCHANGES if each.name == "v3")


class ArchiveFile:
    """One Parquet file of an archive. The constructor refuses a file with an unknown layout."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.layout = _layout_of(path, file.schema_arrow)
            self.rows = file.metadata.num_rows

    def chunks(self, days: Span, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield the rows within `days` in chunks, with `columns` and with their time as `timestamp`."""
        second = pl.col(self.layout.time).cast(INTEGER, strict=False)
        latest = int(time.time()) + HOUR
        with self._opened() as file:
            for batch in file.iter_batches(ROWS_AT_ONCE, self._row_groups(file, days), [self.layout.time, *columns]):
                rows = pl.DataFrame(batch)
                if not rows.select(second.is_between(0, latest).fill_null(False).all()).item():
                    raise PipelineError(
                        f"{self.path} has a {self.layout.time} that is not a past time in Unix seconds. {NO_CHANGE}"
                    )
                yield rows.filter(second.is_between(*days, closed="left")).select(
                    *(pl.col(name).cast(NUMBER if name in NUMBERS else TEXT) for name in columns),
                    timestamp=as_time(second),
                )

    def _row_groups(self, file: pq.ParquetFile, days: Span) -> list[int]:
        """Return the numbers of the row groups that may have rows within `days`.

        A row group is also included if its statistics are missing or show a future time, so that its rows get checked.
        """
        time_column = [column.path for column in file.schema].index(self.layout.time)
        groups = []
        for group in range(file.num_row_groups):
            times = file.metadata.row_group(group).column(time_column).statistics
            is_credible = times and times.has_min_max and times.max < time.time()
            if not is_credible or Span(times.min, times.max + 1).overlaps(days):
                groups.append(group)
        return groups

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            # With a buffer, a row group of any size is read a page at a time.
            with pq.ParquetFile(
                self.path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise PipelineError(
                f"{self.path} is cut short, damaged or not Parquet ({str(error)[:200]}). Download it again. {NO_CHANGE}"
            ) from None


@dataclass
class _FileGroup:
    """Files of one layout whose days overlap, and which are therefore read together. Usually there is only one."""

    files: list[ArchiveFile]
    days: Span

    @property
    def layout(self) -> Layout:
        return self.files[0].layout

    def chunks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return (chunk for file in self.files for chunk in file.chunks(self.days, columns))


def archive_files(path: Path) -> list[ArchiveFile] | None:
    """Return the archive files at `path`, which is a file or a folder, or None if it has no Parquet file.

    In a downloaded archive only the folders named OrderFilled hold every fill, so where those exist, the others are
    ignored.
    """
    if path.is_file():
        with path.open("rb") as file:
            is_parquet = path.suffix.lower() == ".parquet" or file.read(4) == b"PAR1"
        return [ArchiveFile(path)] if is_parquet else None
    found = sorted(path.rglob("*.parquet"))
    found = [file for file in found if not any(name.startswith(".") for name in file.relative_to(path).parts)]
    in_fills_folder = [file for file in found if FILLS_FOLDER in file.relative_to(path).parts]
    if not found:
        return None
    return [ArchiveFile(file) for file in in_fills_folder or found]


def import_archive(
    intake: Intake, archive: list[ArchiveFile], origin: Path, *, has_later_files: bool = False
) -> Imported:
    """Stage the wanted rows of all the files in `archive`, and then store them.

    `origin` is the file or folder that they came from. `has_later_files` says that the archive continues after these
    files, which is one sign that their last day is complete.
    """
    fills = StoredTable(intake.lake, ORDER_FILLED)
    with stage_folder(intake, origin.resolve()) as folder:
        groups = _group_files(archive, intake)
        staged: list[Path] = []
        spans: list[Span] = []
        rows = 0
        with Progress(f"Reading {origin.name}", "files", sum(len(group.files) for group in groups)) as progress:
            for group, following in zip_longest(groups, groups[1:]):
                is_followed = has_later_files if following is None else following.layout is group.layout
                stage = _Stage(intake, group, folder, is_followed=is_followed)
                staged += stage.runs()
                spans += stage.wanted
                rows += stage.rows
                progress.advance(len(group.files))
        if spans:
            set_start_if_missing(intake.lake, min(spans).start, names(EXCHANGES), origin.name)
        with Progress("Placing rows", "parts", len(staged)) as progress:
            added = 0
            for path in staged:
                added += _publish(fills, path)
                progress.advance(1)
        join_small_parts(fills, union(spans))
        with fills.transaction() as table:
            table.save_index()
    return Imported(union(spans), rows, added)


class _Stage:
    """The staging of one group's rows as runs, which are files in the form of finished parts.

    The runs survive a kill, so a large import resumes with the next file.
    """

    def __init__(self, intake: Intake, group: _FileGroup, root: Path, *, is_followed: bool) -> None:
        """Count the group's rows by second, and work out which time they cover.

        `is_followed` says that a later file of the same archive exists.
        """
        self._intake, self._group, self._layout = intake, group, group.layout
        self._census = Census()
        self._days_with_v3: set[int] = set()
        may_have_v3 = self._layout is V2_LAYOUT and _V3.life.overlaps(group.days)
        for chunk in group.chunks(["taker"] if may_have_v3 else []):
            self._census.add(chunk.select(SECOND).to_series())
            if may_have_v3:
                on_v3 = chunk.filter(pl.col("taker").str.to_lowercase() == _V3.address)
                self._days_with_v3.update(on_v3.select(SECOND // DAY * DAY).to_series().unique())
        seconds = self._census.counts()["second"]
        self._days = [Span(day, day + DAY) for day in (seconds // DAY * DAY).unique(maintain_order=True)]
        if not (is_followed and _last_day_looks_complete(seconds)):
            # The file may have been saved at any time of its last day, so even its last second may be incomplete.
            self._days[-1] = Span(self._days[-1].start, seconds[-1])
        self.wanted = intake.wanted(self._days)
        self.rows = 0
        self._folder = root / f"{stage_name(*(file.path for file in group.files))}-{self._days[-1].end}"
        hours = (seconds // HOUR * HOUR).unique(maintain_order=True)
        self._doubted = doubted_time(intake.lake, group.files[0].path.name, hours.to_list(), self._days)

    def runs(self) -> list[Path]:
        """Write the runs, or reuse those of an interrupted import, and return their paths.

        Return no paths if the group has nothing to add to the folder. This also sets `rows` to the rows in the runs.
        """
        stored = StoredTable(self._intake.lake, ORDER_FILLED).parts()
        label = self._intake.label_of_fills()
        incoming = (
            Part("", 0, *span, contracts=list(self._contracts(day.start)), focus=label)
            for day in self._days
            for span in self._intake.wanted([day])
        )
        if all(is_held(FILLS, stored, part) for part in incoming) and not self._may_have_more_rows(stored):
            return []
        done = StateFile(self._folder / "done.json")
        paths = [self._folder / name for name in done.load().get("runs", [])]
        if not (paths and all(map(_is_sound, paths))):
            done.remove()
            paths = []
            for batch in read_ahead(self._batches()):
                paths.append(self._folder / f"{len(paths):07d}.run")
                files.write_durably(paths[-1], encode(batch.as_part(), batch.rows))
            done.save({"runs": [path.name for path in paths]})
        self.rows = sum(parquet.read_footer(path)["rows"] for path in paths)
        return paths

    def _may_have_more_rows(self, stored: list[Part]) -> bool:
        """Return whether the group may have more rows than the files from which its time was imported before.

        The row counts are compared by the hour, since that is what the footers record.
        """
        near = [part for part in stored if intersect([part.extent], self.wanted)]
        imported = [part for part in near if part.source == IMPORT]
        if any(part.focus or not names(self._layout.exchanges).issuperset(part.contracts) for part in imported):
            return True  # These parts count a different set of rows, so the counts cannot be compared.
        stored_by_hour = Counter[int]()
        for part in near:
            for hour, rows in part.hours:
                stored_by_hour[hour] += rows
        new_by_hour = self._census.counts().group_by(pl.col("second") // HOUR * HOUR).agg(pl.sum("rows")).rows()
        return bool(imported) and any(rows > stored_by_hour[hour] for hour, rows in new_by_hour)

    def _batches(self) -> Iterator[Batch]:
        """Yield the group's wanted fills in time order, as batches that each fit into one part."""
        starts = self._census.starts()
        days = {day.start: day for day in self._days}
        chunks = read_ahead(self._group.chunks(self._layout.columns[1:]))
        pieces = cut_at(chunks, starts) if self._census.is_sorted else sort_at(chunks, starts, self._folder / "sort")
        for index, rows in enumerate(pieces):
            day = days[midnight(starts[index])]
            is_first = index == 0 or starts[index - 1] < day.start
            end = starts[index + 1] if index + 1 < len(starts) else day.end
            span = Span(day.start if is_first else starts[index], end) & day
            try:
                fills = fills_of(rows, self._layout)
            except BadRow as fault:
                raise PipelineError(
                    f"{' or '.join(str(file.path) for file in self._group.files[:3])}, on {show_day(day.start)}: "
                    f"{fault}. {NO_CHANGE} Download the file again, or leave it out, and a sync fetches its days."
                ) from None
            skipped = tuple(intersect(self._doubted, [span]))
            for wanted in self._intake.fills(Batch(span, fills, IMPORT, self._contracts(day.start), skipped=skipped)):
                yield from wanted.in_parts()

    def _contracts(self, day: int) -> frozenset[str]:
        """Return the names of the exchanges that the group covers on `day`.

        The archive is not known to read the V3 exchange, so a day covers V3 only if it has a row from it.
        """
        return names(each for each in self._layout.exchanges if each is not _V3 or day in self._days_with_v3)


def _group_files(archive: list[ArchiveFile], intake: Intake) -> list[_FileGroup]:
    """Return the files that may have wanted rows, grouped by overlapping days, in order of layout and time."""
    wanted = intake.wanted([intake.window])
    if not wanted:
        return []
    # Read one extra day, since its rows can show that the last wanted day is complete.
    days = Span(midnight(wanted[0].start), midnight(wanted[-1].end - 1) + 2 * DAY)
    single_files = []
    for file in archive:
        ranges = (chunk.select(first=SECOND.min(), last=SECOND.max()) for chunk in file.chunks(days, []))
        edges = [edge for each in ranges for edge in each.row(0) if edge is not None]
        if edges:
            single_files.append(_FileGroup([file], Span(midnight(min(edges)), midnight(max(edges)) + DAY)))
    groups: list[_FileGroup] = []
    for group in sorted(single_files, key=lambda group: (group.layout.time, group.days)):
        last = groups[-1] if groups else None
        if last and last.layout is group.layout and last.days.overlaps(group.days):
            groups[-1] = _FileGroup(last.files + group.files, union([last.days, group.days])[0])
        else:
            groups.append(group)
    return groups


def _last_day_looks_complete(seconds: pl.Series) -> bool:
    """Return whether the last day looks complete, given the seconds that have rows.

    It does if the gap from the last row to midnight is plausible at that day's pace of fills.
    """
    last = int(seconds[-1])
    day = midnight(last)
    usual_gap = (last + 1 - day) / (seconds >= day).sum()
    return bool(day + DAY - last <= _MOST_USUAL_GAPS * usual_gap)


def _publish(fills: StoredTable, path: Path) -> int:
    """Store a staged run, and return the rows added. The file is just renamed if none of its time is held."""
    part = Part.of(path.name, parquet.read_footer(path))
    with fills.transaction() as table:
        if commit_file(table, path, part):
            return part.rows
        return place(table, FILLS, Batch.of(part, parquet.read_rows(path)))


def _is_sound(path: Path) -> bool:
    """Return whether the file exists and matches its checksums."""
    try:
        parquet.check(path)
    except (FileNotFoundError, parquet.DamagedFile):
        return False
    return True


def _layout_of(path: Path, schema: pa.Schema) -> Layout:
    """Return the layout that the file's columns match, or raise PipelineError if it cannot be imported."""
    if any(name.startswith("daily_aligned") for name in path.resolve().parts[-3:]):
        raise PipelineError(f"{path} is of a folder that leaves out rows. Import the folder {FILLS_FOLDER} instead.")
    lacking = {
        layout: [name for name in layout.columns if name not in schema.names] for layout in (V1_LAYOUT, V2_LAYOUT)
    }
    layout = min(lacking, key=lambda each: len(lacking[each]))
    if lacking[layout]:
        raise PipelineError(
            f"{path} has an unknown layout: it lacks the columns {', '.join(lacking[layout])}. Give the files of "
            f"{FILLS_FOLDER}/ in one of the archives that docs/archives.md names, or a whole data folder. {NO_CHANGE}"
        )
    types = pl.DataFrame(pa.schema(map(schema.field, layout.columns)).empty_table()).schema
    for name, found in types.items():
        if name == layout.time:
            fits = found.is_integer()
        elif name in NUMBERS:
            fits = found == NUMBER
        else:
            fits = found in _TEXT_TYPES
        if not (fits or found == pl.Null):
            raise PipelineError(f"{path} has an unknown layout: its column {name} is of type {found}. {NO_CHANGE}")
    return layout
