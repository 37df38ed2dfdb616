"""The import of the public Parquet archives of fills. Every file is checked and staged before any is stored."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.base.spans import HOUR, Span, intersect, union
from poly_pipeline.model.events.contracts import EXCHANGES, names
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.origins import IMPORT
from poly_pipeline.pipeline.imports.archive_reading import ArchiveFile, FileGroup, GroupContents, groups_of
from poly_pipeline.pipeline.imports.csv_files import Imported, set_start_if_missing
from poly_pipeline.pipeline.imports.csv_stage import stage_folder, stage_name
from poly_pipeline.pipeline.imports.intake import Intake, is_held, place
from poly_pipeline.store import files, parquet
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit_file, join_small_parts
from poly_pipeline.store.parts import Part
from poly_pipeline.store.state import StateFile
from poly_pipeline.store.table import StoredTable, encode


def import_archive(
    intake: Intake, archive: list[ArchiveFile], origin: Path, *, has_later_files: bool = False
) -> Imported:
    """Stage the wanted rows of all the files in `archive`, and then store them.

    `origin` is the file or folder that they came from. `has_later_files` says that the archive continues after these
    files, which is one sign that their last day is complete.
    """
    fills = StoredTable(intake.lake, ORDER_FILLED)
    with stage_folder(intake, origin.resolve()) as folder:
        groups = groups_of(archive, intake.wanted([intake.window]), has_later_files=has_later_files)
        staged: list[Path] = []
        spans: list[Span] = []
        rows = 0
        with Progress(f"Reading {origin.name}", "files", sum(len(group.files) for group in groups)) as progress:
            for group in groups:
                stage = _Stage(intake, group, folder)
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

    def __init__(self, intake: Intake, group: FileGroup, root: Path) -> None:
        self._intake, self._layout = intake, group.layout
        self._contents = contents = GroupContents(intake.lake, group)
        self.wanted = intake.wanted(contents.days)
        self.rows = 0
        self._folder = root / f"{stage_name(*(file.path for file in group.files))}-{contents.days[-1].end}"

    def runs(self) -> list[Path]:
        """Write the runs, or reuse those of an interrupted import, and return their paths.

        Return no paths if the group has nothing to add to the folder. This also sets `rows` to the rows in the runs.
        """
        stored = StoredTable(self._intake.lake, ORDER_FILLED).parts()
        label = self._intake.label_of_fills()
        incoming = (
            Part("", 0, *span, contracts=list(self._contents.contracts(day)), focus=label)
            for day in self._contents.days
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
        counts = self._contents.census.counts()
        new_by_hour = counts.group_by(pl.col("second") // HOUR * HOUR).agg(pl.sum("rows")).rows()
        return bool(imported) and any(rows > stored_by_hour[hour] for hour, rows in new_by_hour)

    def _batches(self) -> Iterator[Batch]:
        """Yield the group's wanted fills in time order, as batches that each fit into one part."""
        contents = self._contents
        for span, rows in contents.pieces(self._layout.columns[1:], self._folder):
            skipped = tuple(intersect(contents.doubted, [span]))
            batch = Batch(span, contents.fills(rows, span), IMPORT, contents.contracts(span), skipped=skipped)
            for wanted in self._intake.fills(batch):
                yield from wanted.in_parts()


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
