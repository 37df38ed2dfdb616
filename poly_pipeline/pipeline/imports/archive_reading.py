"""Reading the Parquet files of the public archives: which days they cover, and their rows in time order."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.base.spans import DAY, HOUR, Span, midnight, show_day, union
from poly_pipeline.model.events.contracts import V3_EXCHANGE, names
from poly_pipeline.model.schema import INTEGER, NUMBER, SECOND, TEXT, as_time
from poly_pipeline.pipeline.imports.archive_rows import (
    NUMBERS,
    TOKEN_PATTERN,
    V1_LAYOUT,
    V2_LAYOUT,
    ArchiveLayout,
    BadRow,
    fills_of,
    traded_token,
)
from poly_pipeline.pipeline.imports.silences import doubted_time
from poly_pipeline.pipeline.imports.sorting import Census, cut_at, sort_at
from poly_pipeline.store.lake import Lake

ROWS_AT_ONCE = 65_536
_MOST_USUAL_GAPS = 10  # By chance, only one gap between fills in 20,000 is longer than ten times the average.
FILLS_FOLDER = "OrderFilled"
NO_CHANGE = "Nothing was stored."
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)

TokenChoice = Callable[[pl.Series], pl.Series]  # It returns those of some distinct tokens whose rows are wanted.


class ArchiveFile:
    """One Parquet file of an archive. The constructor refuses a file with an unknown layout."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.layout = _layout_of(path, file.schema_arrow)
            self.rows = file.metadata.num_rows

    def chunks(
        self, days: Span, columns: Sequence[str], of_tokens: TokenChoice | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows within `days` in chunks, with `columns` and with their time as `timestamp`."""
        second = pl.col(self.layout.time).cast(INTEGER, strict=False)
        latest = int(time.time()) + HOUR
        with self._opened() as file:
            for batch in file.iter_batches(ROWS_AT_ONCE, self._row_groups(file, days), [self.layout.time, *columns]):
                rows = pl.DataFrame(self._chosen_rows(batch, of_tokens) if of_tokens else batch)
                if not rows.select(second.is_between(0, latest).fill_null(False).all()).item():
                    raise PipelineError(
                        f"{self.path} has a {self.layout.time} that is not a past time in Unix seconds. {NO_CHANGE}"
                    )
                yield rows.filter(second.is_between(*days, closed="left")).select(
                    *(pl.col(name).cast(NUMBER if name in NUMBERS else TEXT) for name in columns),
                    timestamp=as_time(second),
                )

    def _chosen_rows(self, batch: pa.RecordBatch, of_tokens: TokenChoice) -> pa.RecordBatch:
        """Return the rows of the chosen tokens. A batch with a malformed token is kept whole, to be refused later."""
        token = traded_token(self.layout)
        naming = pl.DataFrame(batch.select(list(set(token.meta.root_names())))).cast(TEXT)
        tokens = naming.select(token).to_series()
        distinct = tokens.unique()
        if not distinct.str.contains(TOKEN_PATTERN).fill_null(False).all():
            return batch
        return batch.filter(tokens.is_in(of_tokens(distinct).implode()).to_arrow())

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
class FileGroup:
    """Files of one layout whose days overlap, and which are therefore read together. Usually there is only one."""

    files: list[ArchiveFile]
    days: Span
    is_followed: bool = True  # The archive has a later file, which is one sign that the last day is complete.

    @property
    def layout(self) -> ArchiveLayout:
        return self.files[0].layout

    def chunks(self, columns: Sequence[str], of_tokens: TokenChoice | None = None) -> Iterator[pl.DataFrame]:
        """Yield the chunks of each file in turn."""
        return (chunk for file in self.files for chunk in file.chunks(self.days, columns, of_tokens))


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


def groups_of(archive: list[ArchiveFile], wanted: list[Span], *, has_later_files: bool) -> list[FileGroup]:
    """Return the files that may have wanted rows, grouped by overlapping days, in order of layout and time.

    `has_later_files` says that the archive continues after these files.
    """
    if not wanted:
        return []
    # Read one extra day, since its rows can show that the last wanted day is complete.
    days = Span(midnight(wanted[0].start), midnight(wanted[-1].end - 1) + 2 * DAY)
    single_files = []
    for file in archive:
        ranges = (chunk.select(first=SECOND.min(), last=SECOND.max()) for chunk in file.chunks(days, []))
        edges = [edge for each in ranges for edge in each.row(0) if edge is not None]
        if edges:
            single_files.append(FileGroup([file], Span(midnight(min(edges)), midnight(max(edges)) + DAY)))
    groups: list[FileGroup] = []
    for group in sorted(single_files, key=lambda group: (group.layout.time, group.days)):
        last = groups[-1] if groups else None
        if last and last.layout is group.layout and last.days.overlaps(group.days):
            groups[-1] = FileGroup(last.files + group.files, union([last.days, group.days])[0])
        else:
            groups.append(group)
    for group, following in zip_longest(groups, groups[1:]):
        group.is_followed = has_later_files if following is None else following.layout is group.layout
    return groups


class GroupContents:
    """What a group of files holds, as a count of its rows by second shows it."""

    def __init__(self, lake: Lake, group: FileGroup) -> None:
        self.group = group
        self.census = Census()
        self._days_with_v3: set[int] = set()
        may_have_v3 = group.layout is V2_LAYOUT and V3_EXCHANGE.life.overlaps(group.days)
        for chunk in group.chunks(["taker"] if may_have_v3 else []):
            self.census.add(chunk.select(SECOND).to_series())
            if may_have_v3:
                on_v3 = chunk.filter(pl.col("taker").str.to_lowercase() == V3_EXCHANGE.address)
                self._days_with_v3.update(on_v3.select(SECOND // DAY * DAY).to_series().unique())
        seconds = self.census.counts()["second"]
        self.days = [Span(day, day + DAY) for day in (seconds // DAY * DAY).unique(maintain_order=True)]
        if not (group.is_followed and _last_day_looks_complete(seconds)):
            # The file may have been saved at any time of its last day, so even its last second may be incomplete.
            self.days[-1] = Span(self.days[-1].start, seconds[-1])
        hours = (seconds // HOUR * HOUR).unique(maintain_order=True)
        self.doubted = doubted_time(lake, group.files[0].path.name, hours.to_list(), self.days)

    def pieces(
        self, columns: Sequence[str], scratch: Path, of_tokens: TokenChoice | None = None
    ) -> Iterator[tuple[Span, pl.DataFrame]]:
        """Yield the rows in time order, about a part's worth at once, each piece with the time that it covers.

        With `of_tokens`, files that are in order leave out the rows of other tokens, before those cost any work.
        """
        starts = self.census.starts()
        days = {day.start: day for day in self.days}
        chunks = read_ahead(self.group.chunks(columns, of_tokens if self.census.is_sorted else None))
        pieces = cut_at(chunks, starts) if self.census.is_sorted else sort_at(chunks, starts, scratch / "sort")
        for index, rows in enumerate(pieces):
            day = days[midnight(starts[index])]
            is_first = index == 0 or starts[index - 1] < day.start
            end = starts[index + 1] if index + 1 < len(starts) else day.end
            yield Span(day.start if is_first else starts[index], end) & day, rows

    def fills(self, rows: pl.DataFrame, span: Span) -> pl.DataFrame:
        """Return the rows of the piece with this span as fills, or raise PipelineError if one is invalid."""
        try:
            return fills_of(rows, self.group.layout)
        except BadRow as fault:
            raise PipelineError(
                f"{' or '.join(str(file.path) for file in self.group.files[:3])}, on {show_day(span.start)}: "
                f"{fault}. {NO_CHANGE} Download the file again, or leave it out, and a sync fetches its days."
            ) from None

    def contracts(self, span: Span) -> frozenset[str]:
        """Return the names of the exchanges that the group covers in this time, which lies within one day.

        The archive is not known to read the V3 exchange, so a day covers V3 only if it has a row from it.
        """
        has_v3 = midnight(span.start) in self._days_with_v3
        return names(each for each in self.group.layout.exchanges if each is not V3_EXCHANGE or has_v3)


def _last_day_looks_complete(seconds: pl.Series) -> bool:
    """Return whether the last day looks complete, given the seconds that have rows.

    It does if the gap from the last row to midnight is plausible at that day's pace of fills.
    """
    last = int(seconds[-1])
    day = midnight(last)
    usual_gap = (last + 1 - day) / (seconds >= day).sum()
    return bool(day + DAY - last <= _MOST_USUAL_GAPS * usual_gap)


def _layout_of(path: Path, schema: pa.Schema) -> ArchiveLayout:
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
