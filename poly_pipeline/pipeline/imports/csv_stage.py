"""Where an import's rows wait until the whole file has been read.

They are staged as sorted runs, each shaped as a finished part. The runs of a file in time order tile its range and
are published by renaming; runs that overlap are merged.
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
    """Changes with the files."""
    return _digest([(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in sources])


@contextmanager
def stage_folder(intake: Intake, source: object) -> Iterator[Path]:
    """Keeps out other imports. The folder is still there if the same import was stopped."""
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
    with stage_folder(intake, stage_name(source)) as folder:
        try:
            stage = ImportStage(intake, folder)
        except (FileNotFoundError, parquet.DamagedFile):
            shutil.rmtree(folder)
            stage = ImportStage(intake, folder)
        yield stage


class ImportStage:
    def __init__(self, intake: Intake, folder: Path) -> None:
        """Raises where a staged file has been lost or damaged."""
        self._intake, self._fills, self.folder = intake, StoredTable(intake.lake, ORDER_FILLED), folder
        self._state_file = StateFile(folder / _STATE_FILE)
        state = self._state_file.load()
        self.runs = [Part.of(name, footer) for name, footer in state.get("runs", [])]
        self.notes: dict[str, Any] = state.get("notes", {})
        self._published: int = state.get("published", 0)
        self._saves: int = state.get("saves", 0)
        # The newest second waits for the next block, which may go on in it.
        self._waiting = parquet.read_rows(self._waiting_file()) if state else ORDER_FILLED.empty()
        holding = held(self._fills.parts(), with_tails=True)
        for run in (run for cluster in self._clusters()[self._published :] for run in cluster):
            if (folder / run.name).exists() or without([run.span], holding):
                parquet.check(folder / run.name)

    def add(self, rows: pl.DataFrame, *, last: bool = False) -> None:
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
        """A kill after this resumes here, with `notes` as they are now."""
        outdated = self._waiting_file()
        self._saves += 1
        files.write_durably(self._waiting_file(), parquet.encode(self._waiting, {}))
        self._save_state()
        outdated.unlink(missing_ok=True)
        # A slice keeps the text of all the rows that it was cut from, and so of every earlier block.
        self._waiting = parquet.read_rows(self._waiting_file())

    def span(self) -> Span:
        """From the first row's second to the last row's. Neither need be whole."""
        return Span(min(run.start for run in self.runs), self.notes["last_second"])

    def publish(self, label: str, doubted: list[Span]) -> Iterator[tuple[int, int]]:
        """Move the rows into the lake's gaps, yielding the rows dealt with and the rows added at each step.

        `label` says whose rows the file holds, as a footer would. The `doubted` time is marked as skipped.
        """
        clusters = self._clusters()
        ends = [cluster[0].start for cluster in clusters[1:]] + [self.span().end]
        for index in range(self._published, len(clusters)):
            cluster, span = clusters[index], Span(clusters[index][0].start, ends[index])
            run, staged = cluster[0], self.folder / cluster[0].name
            fits = len(cluster) == 1 and run.span == span and run.partial_start == (index == 0)
            fits = fits and not self._intake.focus and self._intake.wanted([run.extent]) == [run.extent]
            fits = fits and not intersect(doubted, [span])
            with self._fills.transaction() as fills:
                is_placed = fits and (not staged.exists() or commit_file(fills, staged, run))
            added = run.rows * is_placed
            if not is_placed:
                for batch in self._merged(cluster, span):
                    labelled = replace(batch, focus=label, skipped=tuple(intersect(doubted, [batch.span])))
                    added += sum(map(self._commit, self._intake.fills(labelled)))
                self._published = index + 1
                self._save_state()
                for run in cluster:
                    (self.folder / run.name).unlink()
            yield sum(run.rows for run in cluster), added

    def _commit(self, batch: Batch) -> int:
        with self._fills.transaction() as fills:
            before = sum(part.rows for part in fills.parts())
            place(fills, FILLS, _sharing_cut_seconds(fills, batch))
            return sum(part.rows for part in fills.parts()) - before

    def _write_run(self, batch: Batch) -> None:
        run = batch.as_part(f"{len(self.runs):07d}.run")
        files.write_durably(self.folder / run.name, encode(run, batch.rows))
        last = batch.rows.tail(1).select(SECOND).item()
        self.notes["last_second"] = max(last, self.notes.get("last_second", 0))
        self.runs.append(run)

    def _clusters(self) -> list[list[Part]]:
        """Groups of runs that may share a second. None reaches past its day, since no run's rows do."""
        clusters: list[list[Part]] = []
        for day, runs in groupby(sorted(self.runs, key=lambda run: run.start), key=lambda run: run.day):
            reach = day
            for run in runs:
                if run.start >= reach:
                    clusters.append([])
                clusters[-1].append(run)
                reach = max(reach, run.end)
        return clusters

    def _merged(self, cluster: list[Part], span: Span) -> Iterator[Batch]:
        """The cluster's rows in time order, then file order, a part's worth at a time."""
        if not self._intake.wanted([Span(span.start, span.end + 1)]):
            return
        census, paths = Census(), sorted(self.folder / run.name for run in cluster)
        for path in paths:
            census.add(parquet.read_rows(path, ["timestamp"]).select(SECOND).to_series())
        starts = [span.start, *(start for start in census.starts()[1:] if start < span.end)]
        runs, first = map(parquet.read_rows, paths), self.span().start
        pieces = cut_at(runs, starts) if census.is_sorted else sort_at(runs, starts, self.folder / "sort")
        for (start, end), rows in zip(pairwise([*starts, span.end]), pieces, strict=True):
            yield Batch(Span(start, end), rows, IMPORT, V1, partial_start=start == first)

    def _save_state(self) -> None:
        runs = [(run.name, run.footer()) for run in self.runs]
        state = {"runs": runs, "notes": self.notes, "published": self._published, "saves": self._saves}
        self._state_file.save(state)

    def _waiting_file(self) -> Path:
        return self.folder / f"waiting-{self._saves}.run"


def _sharing_cut_seconds(fills: Transaction, batch: Batch) -> Batch:
    """Where two files are both cut in one second, that second keeps the rows of both, and stays a hole."""
    cut = [batch.span.start] * batch.partial_start + [batch.span.end] * bool(batch.tail_rows)
    for second in dict.fromkeys(cut):
        moment = Span(second, second + 1)
        for part in [part for part in fills.parts() if part.source == IMPORT and part.extent.overlaps(moment)]:
            if part.focus != batch.focus:
                continue
            stored = Batch.load(fills, part)
            ours, theirs = within(batch.rows, moment), within(stored.rows, moment)
            extra = surplus(ours, theirs, FILL_COLUMNS)
            if part.partial_start and part.start == second < part.end and extra.height:
                rewrite(fills, [part], [replace(stored, rows=pl.concat([extra, stored.rows]), lineage=None)])
            if part.end == second == batch.span.start:
                batch = replace(batch, rows=pl.concat([surplus(theirs, ours, FILL_COLUMNS), batch.rows]))
    return batch
