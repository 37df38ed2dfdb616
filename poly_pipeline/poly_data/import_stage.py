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

from poly_pipeline.events.contracts import V1
from poly_pipeline.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.poly_data.dropped_rows import backing_up
from poly_pipeline.poly_data.formats import FILL_COLUMNS
from poly_pipeline.schema import SECOND, during
from poly_pipeline.spans import DAY, Span, midnight, without
from poly_pipeline.store import files, parquet, parts
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit, commit_file, rewrite
from poly_pipeline.store.coverage import Scope, held
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.multisets import surplus
from poly_pipeline.store.parts import IMPORT, Part, rows_before, within
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, Transaction, encode


@contextmanager
def staging(lake: Lake, source: Path) -> Iterator["ImportStage"]:
    """Keeps out other imports, and goes on where one of the same file was stopped."""
    status = source.stat()
    identity = f"{source.resolve()} {status.st_size} {status.st_mtime_ns}".encode(errors="replace")
    folder = lake.state_file(State.IMPORT, hashlib.sha256(identity).hexdigest()[:16])
    lake.migrate()
    with lake.lock("import"):
        for abandoned in folder.parent.glob("*/"):
            if abandoned != folder and abandoned.is_dir():
                shutil.rmtree(abandoned)
        try:
            stage = ImportStage(lake, folder)
        except (FileNotFoundError, parquet.DamagedFile):
            shutil.rmtree(folder)
            stage = ImportStage(lake, folder)
        yield stage


class ImportStage:
    def __init__(self, lake: Lake, folder: Path) -> None:
        """Raises where a staged file has been lost or damaged."""
        self._fills, self.folder = StoredTable(lake, ORDER_FILLED), folder
        self._state_file = folder / "state.json"
        state = files.load_json(self._state_file)
        self.runs = [Part.of(name, footer) for name, footer in state.get("runs", [])]
        self.notes: dict[str, Any] = state.get("notes", {})
        self._published: int = state.get("published", 0)
        self._saves: int = state.get("saves", 0)
        # The newest second waits for the next block, which may go on in it.
        self._waiting = parquet.read_rows(self._waiting_file()) if state else ORDER_FILLED.empty()
        holding = held(self._fills.parts(), with_tails=True)
        for run in self.runs:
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

    def span(self) -> Span:
        """From the first row's second to the last row's. Neither need be whole."""
        return Span(min(run.start for run in self.runs), self.notes["last_second"])

    def publish(self) -> Iterator[tuple[int, int]]:
        """Move the rows into the lake's gaps, yielding the rows dealt with and the rows added at each step."""
        clusters = self._clusters()
        ends = [cluster[0].start for cluster in clusters[1:]] + [self.span().end]
        for index in range(self._published, len(clusters)):
            cluster, span = clusters[index], Span(clusters[index][0].start, ends[index])
            run, staged = cluster[0], self.folder / cluster[0].name
            fits = len(cluster) == 1 and run.span == span and run.partial_start == (index == 0)
            with self._fills.transaction() as fills:
                is_placed = fits and (not staged.exists() or commit_file(fills, staged, run))
            added = run.rows if is_placed else sum(map(self._commit, self._merged(cluster, span)))
            if not is_placed:
                self._published = index + 1
                self._save_state()
                for run in cluster:
                    (self.folder / run.name).unlink()
            yield sum(run.rows for run in cluster), added

    def discard(self) -> None:
        files.remove(self._state_file)
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _commit(self, batch: Batch) -> int:
        with self._fills.transaction() as fills:
            before = sum(part.rows for part in fills.parts())
            commit(fills, _sharing_cut_seconds(fills, batch), Scope(FILLS, V1), backing_up(fills))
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
        counts = pl.concat(self._scan(run).group_by(SECOND).len().collect() for run in cluster)
        counts = counts.group_by("timestamp").sum().sort("timestamp")
        starts = counts.filter(((pl.col("len").cum_sum() - 1) // parts.FULL_ROWS).is_first_distinct())["timestamp"]
        edges = [span.start, *(start for start in starts[1:] if start < span.end), span.end]
        in_file_order, first = sorted(cluster, key=lambda run: run.name), self.span().start
        for start, end in pairwise(edges):
            reach = Span(start, end + (end == span.end))
            found = [
                self._scan(run).filter(during(reach)).collect() for run in in_file_order if run.span.overlaps(reach)
            ]
            rows = pl.concat(found).sort("timestamp", maintain_order=True)
            yield Batch(Span(start, end), rows, IMPORT, V1, partial_start=start == first)

    def _scan(self, run: Part) -> pl.LazyFrame:
        return pl.scan_parquet(self.folder / run.name, glob=False)

    def _save_state(self) -> None:
        runs = [(run.name, run.footer()) for run in self.runs]
        state = {"runs": runs, "notes": self.notes, "published": self._published, "saves": self._saves}
        files.save_json(self._state_file, state)

    def _waiting_file(self) -> Path:
        return self.folder / f"waiting-{self._saves}.run"


def _sharing_cut_seconds(fills: Transaction, batch: Batch) -> Batch:
    """Where two files are both cut in one second, that second keeps the rows of both, and stays a hole."""
    cut = [batch.span.start] * batch.partial_start + [batch.span.end] * bool(batch.tail_rows)
    for second in dict.fromkeys(cut):
        moment = Span(second, second + 1)
        for part in [part for part in fills.parts() if part.source == IMPORT and part.extent.overlaps(moment)]:
            stored = Batch.load(fills, part)
            ours, theirs = within(batch.rows, moment), within(stored.rows, moment)
            extra = surplus(ours, theirs, FILL_COLUMNS)
            if part.partial_start and part.start == second < part.end and extra.height:
                rewrite(fills, [part], [replace(stored, rows=pl.concat([extra, stored.rows]), lineage=None)])
            if part.end == second == batch.span.start:
                batch = replace(batch, rows=pl.concat([surplus(theirs, ours, FILL_COLUMNS), batch.rows]))
    return batch
