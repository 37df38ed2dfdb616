"""Taking the public Parquet archives of fills into the lake. Every file is checked and staged before any is stored."""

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
from poly_pipeline.pipeline.imports.csv_files import Imported, begin_at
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
_MOST_USUAL_GAPS = 10  # by chance, one silence in 20,000 is longer
FILLS_FOLDER = "OrderFilled"
NO_CHANGE = "Nothing was stored."
_TEXTS = (pl.String, pl.Categorical, pl.Enum)
_V3 = next(each for each in EXCHANGES if each.name == "v3")


class ArchiveFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.layout, self.rows = _layout_of(path, file.schema_arrow), file.metadata.num_rows

    def chunks(self, days: Span, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The rows of those days, with their time as `timestamp`."""
        second, latest = pl.col(self.layout.time).cast(INTEGER, strict=False), int(time.time()) + HOUR
        with self._opened() as file:
            for batch in file.iter_batches(ROWS_AT_ONCE, self._groups(file, days), [self.layout.time, *columns]):
                rows = pl.DataFrame(batch)
                if not rows.select(second.is_between(0, latest).fill_null(False).all()).item():
                    raise PipelineError(
                        f"{self.path} has a {self.layout.time} that is not a past time in Unix seconds. {NO_CHANGE}"
                    )
                yield rows.filter(second.is_between(*days, closed="left")).select(
                    *(pl.col(name).cast(NUMBER if name in NUMBERS else TEXT) for name in columns),
                    timestamp=as_time(second),
                )

    def _groups(self, file: pq.ParquetFile, days: Span) -> list[int]:
        place = [column.path for column in file.schema].index(self.layout.time)
        ranges = (file.metadata.row_group(group).column(place).statistics for group in range(file.num_row_groups))
        return [
            group
            for group, known in enumerate(ranges)
            if not (known and known.has_min_max and known.max < time.time())
            or Span(known.min, known.max + 1).overlaps(days)
        ]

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
class _Group:
    """Files of one layout that share days. Usually it is one file."""

    files: list[ArchiveFile]
    days: Span

    @property
    def layout(self) -> Layout:
        return self.files[0].layout

    def chunks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return (chunk for file in self.files for chunk in file.chunks(self.days, columns))


def archive_files(path: Path) -> list[ArchiveFile] | None:
    """None for a file that is not Parquet. Of a download, only the folders named OrderFilled hold every fill."""
    if path.is_file():
        with path.open("rb") as file:
            is_parquet = path.suffix.lower() == ".parquet" or file.read(4) == b"PAR1"
        return [ArchiveFile(path)] if is_parquet else None
    found = sorted(path.rglob("*.parquet"))
    found = [file for file in found if not any(name.startswith(".") for name in file.relative_to(path).parts)]
    of_fills = [file for file in found if FILLS_FOLDER in file.relative_to(path).parts]
    return [ArchiveFile(file) for file in of_fills or found] or None


def import_archive(intake: Intake, archive: list[ArchiveFile], origin: Path, *, goes_on: bool = False) -> Imported:
    """`goes_on` says that the archive has later files than these."""
    fills = StoredTable(intake.lake, ORDER_FILLED)
    with stage_folder(intake, origin.resolve()) as folder:
        groups, staged, spans, rows = _groups(archive, intake), list[Path](), list[Span](), 0
        with Progress(f"Reading {origin.name}", "files", sum(len(group.files) for group in groups)) as progress:
            for group, following in zip_longest(groups, groups[1:]):
                is_followed = goes_on if following is None else following.layout is group.layout
                stage = _Stage(intake, group, folder, is_followed=is_followed)
                staged += stage.runs()
                spans, rows = [*spans, *stage.wanted], rows + stage.rows
                progress.advance(len(group.files))
        if spans:
            begin_at(intake.lake, min(spans).start, names(EXCHANGES), origin.name)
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
    """A group's rows as finished parts. They outlast a kill, so a large import goes on with the next file."""

    def __init__(self, intake: Intake, group: _Group, root: Path, *, is_followed: bool) -> None:
        self._intake, self._group, self._layout = intake, group, group.layout
        self._census, self._days_with_v3 = Census(), set[int]()
        may_have_v3 = self._layout is V2_LAYOUT and _V3.life.overlaps(group.days)
        for chunk in group.chunks(["taker"] * may_have_v3):
            self._census.add(chunk.select(SECOND).to_series())
            if may_have_v3:
                on_v3 = chunk.filter(pl.col("taker").str.to_lowercase() == _V3.address)
                self._days_with_v3.update(on_v3.select(SECOND // DAY * DAY).to_series().unique())
        seconds = self._census.counts()["second"]
        self._days = [Span(day, day + DAY) for day in (seconds // DAY * DAY).unique(maintain_order=True)]
        if not (is_followed and _runs_to_midnight(seconds)):
            # The file may have been saved at any moment of that day, even inside its last second.
            self._days[-1] = Span(self._days[-1].start, seconds[-1])
        self.wanted, self.rows = intake.wanted(self._days), 0
        self._folder = root / f"{stage_name(*(file.path for file in group.files))}-{self._days[-1].end}"
        hours = (seconds // HOUR * HOUR).unique(maintain_order=True)
        self._doubted = doubted_time(intake.lake, group.files[0].path.name, hours.to_list(), self._days)

    def runs(self) -> list[Path]:
        stored, label = StoredTable(self._intake.lake, ORDER_FILLED).parts(), self._intake.label_of_fills()
        coming = (
            Part("", 0, *span, contracts=list(self._contracts(day.start)), focus=label)
            for day in self._days
            for span in self._intake.wanted([day])
        )
        if all(is_held(FILLS, stored, part) for part in coming) and not self._may_be_fuller(stored):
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

    def _may_be_fuller(self, stored: list[Part]) -> bool:
        """Than the files from which this time was imported before. Footers count their rows by the hour."""
        near = [part for part in stored if intersect([part.extent], self.wanted)]
        imported = [part for part in near if part.source == IMPORT]
        if any(part.focus or not names(self._layout.exchanges).issuperset(part.contracts) for part in imported):
            return True  # their counts are of other rows
        ours = Counter[int]()
        for hour, rows in (counted for part in near for counted in part.hours):
            ours[hour] += rows
        theirs = self._census.counts().group_by(pl.col("second") // HOUR * HOUR).agg(pl.sum("rows")).rows()
        return bool(imported) and any(rows > ours[hour] for hour, rows in theirs)

    def _batches(self) -> Iterator[Batch]:
        starts, days = self._census.starts(), {day.start: day for day in self._days}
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
        """Nothing says that the archive reads V3, so a day holds it only if its rows show it."""
        return names(each for each in self._layout.exchanges if each is not _V3 or day in self._days_with_v3)


def _groups(archive: list[ArchiveFile], intake: Intake) -> list[_Group]:
    wanted = intake.wanted([intake.window])
    if not wanted:
        return []
    # One day more, whose rows can show that the last one is whole.
    days = Span(midnight(wanted[0].start), midnight(wanted[-1].end - 1) + 2 * DAY)
    alone = []
    for file in archive:
        ranges = (chunk.select(first=SECOND.min(), last=SECOND.max()) for chunk in file.chunks(days, []))
        if edges := [edge for each in ranges for edge in each.row(0) if edge is not None]:
            alone.append(_Group([file], Span(midnight(min(edges)), midnight(max(edges)) + DAY)))
    groups: list[_Group] = []
    for group in sorted(alone, key=lambda group: (group.layout.time, group.days)):
        last = groups[-1] if groups else None
        if last and last.layout is group.layout and last.days.overlaps(group.days):
            groups[-1] = _Group(last.files + group.files, union([last.days, group.days])[0])
        else:
            groups.append(group)
    return groups


def _runs_to_midnight(seconds: pl.Series) -> bool:
    """Whether the silence after the last of these seconds is a likely one, by the pace of its day until then."""
    day = midnight(last := int(seconds[-1]))
    usual_gap = (last + 1 - day) / (seconds >= day).sum()
    return bool(day + DAY - last <= _MOST_USUAL_GAPS * usual_gap)


def _publish(fills: StoredTable, path: Path) -> int:
    part = Part.of(path.name, parquet.read_footer(path))
    with fills.transaction() as table:
        if commit_file(table, path, part):
            return part.rows
        return place(table, FILLS, Batch.of(part, parquet.read_rows(path)))


def _is_sound(path: Path) -> bool:
    try:
        parquet.check(path)
    except (FileNotFoundError, parquet.DamagedFile):
        return False
    return True


def _layout_of(path: Path, schema: pa.Schema) -> Layout:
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
        fits = found.is_integer() if name == layout.time else found == NUMBER if name in NUMBERS else found in _TEXTS
        if not (fits or found == pl.Null):
            raise PipelineError(f"{path} has an unknown layout: its column {name} is of type {found}. {NO_CHANGE}")
    return layout
