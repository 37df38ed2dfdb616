"""The stage: a folder in which an import's rows wait until the whole file has been read.

The rows are staged as runs, which are sorted files in the form of finished parts. If the CSV file is in time order, its
runs follow each other without overlap and are published by renaming. Runs that overlap are merged.
"""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.base.spans import DAY, Span, intersect, midnight, without
from poly_pipeline.model.events.contracts import V1
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.origins import IMPORT
from poly_pipeline.model.schema import SECOND
from poly_pipeline.pipeline.imports.intake import Intake, place
from poly_pipeline.pipeline.imports.sorting import Census, cut_at, sort_at
from poly_pipeline.pipeline.poly_data.formats import FILL_COLUMNS
from poly_pipeline.store import files, parquet, parts
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit_file, rewrite
from poly_pipeline.store.multisets import surplus
from poly_pipeline.store.parts import Part, rows_before, within
from poly_pipeline.store.scope import held
from poly_pipeline.store.state import State, StateFile
from poly_pipeline.store.table import StoredTable, Transaction, encode

_STATE_FILE = "state.json"


def stage_name(*sources: Path) -> str:
    """Return a name for the stage of these files, which changes with their paths, sizes or modification times."""
    return _digest([(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in sources])


@contextmanager
def stage_folder(intake: Intake, source: object) -> Iterator[Path]:
    """Lock out other imports, and yield the path of the folder in which to stage `source`.

    The folder is removed only on success, so the same import can resume from it. Folders that other imports left behind
    are removed first.
    """
    lake = intake.lake
    folder = lake.state_path(State.IMPORT, _digest([source, intake.window, intake.focus, intake.keeps_ledger]))
    lake.migrate()
    with lake.lock("import"):
        for abandoned in folder.parent.glob("*/"):
            if abandoned != folder and abandoned.is_dir():
                shutil.rmtree(abandoned)
        yield folder
        files.remove(folder / _STATE_FILE)
        if folder.exists():
            shutil.rmtree(folder)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:16]


@contextmanager
def staging(intake: Intake, source: Path) -> Iterator["ImportStage"]:
    """Yield the stage for a CSV file, resuming an interrupted one unless its files are lost or damaged."""
    with stage_folder(intake, stage_name(source)) as folder:
        try:
            stage = ImportStage(intake, folder)
        except (FileNotFoundError, parquet.DamagedFile):
            shutil.rmtree(folder)
            stage = ImportStage(intake, folder)
        yield stage


class ImportStage:
    """The staged runs of one CSV file, and the progress of reading and publishing them.

    `notes` holds whatever else the import must remember in order to resume.
    """

    def __init__(self, intake: Intake, folder: Path) -> None:
        """Load the stage saved in `folder`, if any. Raise an error if a staged file is lost or damaged."""
        self._intake, self.folder = intake, folder
        self._fills = StoredTable(intake.lake, ORDER_FILLED)
        self._state_file = StateFile(folder / _STATE_FILE)
        state = self._state_file.load()
        self.runs = [Part.of(name, footer) for name, footer in state.get("runs", [])]
        self.notes: dict[str, Any] = state.get("notes", {})
        self._published: int = state.get("published", 0)
        self._saves: int = state.get("saves", 0)
        # The rows of the newest second are held back, since the next block may have more rows of that second.
        self._waiting = parquet.read_rows(self._waiting_file()) if state else ORDER_FILLED.empty()
        holding = held(self._fills.parts(), with_tails=True)
        for cluster in self._clusters()[self._published :]:
            for run in cluster:
                # A run whose file is gone and whose time is held has been renamed into the lake.
                if (folder / run.name).exists() or without([run.span], holding):
                    parquet.check(folder / run.name)

    def add(self, rows: pl.DataFrame, *, last: bool = False) -> None:
        """Write the rows as sorted runs. Hold back those of the newest second, unless this is the `last` call."""
        rows = pl.concat([self._waiting, rows])
        if not rows["timestamp"].is_sorted():
            rows = rows.sort("timestamp", maintain_order=True)
        seconds = rows.select(SECOND).to_series()
        while rows.height and (last or seconds[0] < seconds[-1]):
            first = seconds[0]
            size = min(rows_before(rows, midnight(first) + DAY), parts.MOST_ROWS)
            end = max(first + 1, seconds[min(size, rows.height - 1)])
            size = rows_before(rows, end)
            self._write_run(Batch(Span(first, end), rows[:size], IMPORT, V1, partial_start=not self.runs))
            rows, seconds = rows[size:], seconds[size:]
        self._waiting = rows

    def save(self) -> None:
        """Save the stage, so that an import that is killed later resumes here with the current `notes`."""
        outdated = self._waiting_file()
        self._saves += 1
        files.write_durably(self._waiting_file(), parquet.encode(self._waiting, {}))
        self._save_state()
        outdated.unlink(missing_ok=True)
        # Read the rows back to free memory. A slice keeps alive the text of the rows that it was cut from, and so
        # that of every earlier block.
        self._waiting = parquet.read_rows(self._waiting_file())

    def span(self) -> Span:
        """Return the span from the first row's second to the last row's. Both seconds may be incomplete."""
        return Span(min(run.start for run in self.runs), self.notes["last_second"])

    def publish(self, label: str, doubted: list[Span]) -> Iterator[tuple[int, int]]:
        """Move the staged rows into the lake, and yield the rows processed and added for each cluster.

        A cluster is a group of sorted staged files that overlap in time. `label` is the imported file's focus, as a
        footer spells it. The `doubted` time is marked as skipped.
        """
        clusters = self._clusters()
        ends = [cluster[0].start for cluster in clusters[1:]] + [self.span().end]
        for index in range(self._published, len(clusters)):
            cluster = clusters[index]
            run = cluster[0]
            span = Span(run.start, ends[index])
            staged = self.folder / run.name
            can_rename = (
                len(cluster) == 1
                and run.span == span
                and run.partial_start == (index == 0)
                and not self._intake.focus
                and self._intake.wanted([run.extent]) == [run.extent]
                and not intersect(doubted, [span])
            )
            with self._fills.transaction() as fills:
                # If the staged file is gone, an interrupted import has already renamed it.
                is_renamed = can_rename and (not staged.exists() or commit_file(fills, staged, run))
            if is_renamed:
                added = run.rows
            else:
                added = 0
                for batch in self._merged(cluster, span):
                    labelled = replace(batch, focus=label, skipped=tuple(intersect(doubted, [batch.span])))
                    added += sum(map(self._commit, self._intake.fills(labelled)))
                self._published = index + 1
                self._save_state()
                for run in cluster:
                    (self.folder / run.name).unlink()
            yield sum(run.rows for run in cluster), added

    def _commit(self, batch: Batch) -> int:
        """Store a batch in one transaction, and return the number of rows that the table gained."""
        with self._fills.transaction() as fills:
            before = sum(part.rows for part in fills.parts())
            place(fills, FILLS, _merge_incomplete_seconds(fills, batch))
            return sum(part.rows for part in fills.parts()) - before

    def _write_run(self, batch: Batch) -> None:
        run = batch.as_part(f"{len(self.runs):07d}.run")
        files.write_durably(self.folder / run.name, encode(run, batch.rows))
        last = batch.rows.tail(1).select(SECOND).item()
        self.notes["last_second"] = max(last, self.notes.get("last_second", 0))
        self.runs.append(run)

    def _clusters(self) -> list[list[Part]]:
        """Return the runs in time order, grouped into clusters of runs that overlap.

        A cluster lies within one day, since the rows of each run do.
        """
        clusters: list[list[Part]] = []
        for day, runs in groupby(sorted(self.runs, key=lambda run: run.start), key=lambda run: run.day):
            cluster_end = day
            for run in runs:
                if run.start >= cluster_end:
                    clusters.append([])
                clusters[-1].append(run)
                cluster_end = max(cluster_end, run.end)
        return clusters

    def _merged(self, cluster: list[Part], span: Span) -> Iterator[Batch]:
        """Yield the cluster's rows in batches of about a part's size, in order of time and then of line."""
        if not self._intake.wanted([Span(span.start, span.end + 1)]):
            return
        census = Census()
        paths = sorted(self.folder / run.name for run in cluster)
        for path in paths:
            census.add(parquet.read_rows(path, ["timestamp"]).select(SECOND).to_series())
        starts = [span.start, *(start for start in census.starts()[1:] if start < span.end)]
        runs = map(parquet.read_rows, paths)
        first = self.span().start
        pieces = cut_at(runs, starts) if census.is_sorted else sort_at(runs, starts, self.folder / "sort")
        for (start, end), rows in zip(pairwise([*starts, span.end]), pieces, strict=True):
            yield Batch(Span(start, end), rows, IMPORT, V1, partial_start=start == first)

    def _save_state(self) -> None:
        runs = [(run.name, run.footer()) for run in self.runs]
        state = {"runs": runs, "notes": self.notes, "published": self._published, "saves": self._saves}
        self._state_file.save(state)

    def _waiting_file(self) -> Path:
        return self.folder / f"waiting-{self._saves}.run"


def _merge_incomplete_seconds(fills: Transaction, batch: Batch) -> Batch:
    """Combine the rows of a second in which both this file and an earlier import begin or end.

    That second keeps the rows of both files, and remains a hole, since it may still be incomplete. This may rewrite a
    stored part. Return the batch, with any stored rows that it has to carry.
    """
    incomplete_seconds = set()
    if batch.partial_start:
        incomplete_seconds.add(batch.span.start)
    if batch.tail_rows:
        incomplete_seconds.add(batch.span.end)
    for second in sorted(incomplete_seconds):
        one_second = Span(second, second + 1)
        for part in [part for part in fills.parts() if part.source == IMPORT and part.extent.overlaps(one_second)]:
            if part.focus != batch.focus:
                continue
            stored = Batch.load(fills, part)
            ours, theirs = within(batch.rows, one_second), within(stored.rows, one_second)
            extra = surplus(ours, theirs, FILL_COLUMNS)
            if part.partial_start and part.start == second < part.end and extra.height:
                rewrite(fills, [part], [replace(stored, rows=pl.concat([extra, stored.rows]), lineage=None)])
            if part.end == second == batch.span.start:
                batch = replace(batch, rows=pl.concat([surplus(theirs, ours, FILL_COLUMNS), batch.rows]))
    return batch
