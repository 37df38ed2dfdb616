"""Where an import's rows wait until the whole file has been read.

They are staged as sorted runs, each shaped as a finished part. The runs of a file in time order tile its range and
are published by renaming; runs that overlap are merged.
"""

import hashlib
import shutil
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.polymarket.exchanges import V1
from poly_pipeline.polymarket.schemas import ORDER_FILLED, SECOND, during
from poly_pipeline.spans import DAY, Span
from poly_pipeline.store import files, parquet, parts
from poly_pipeline.store.commit import Chunk, commit, commit_file
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import IMPORT, Part, rows_before


class ImportStage:
    """The caller holds the lock "import"."""

    def __init__(self, lake: Lake, source: Path) -> None:
        status = source.stat()
        identity = f"{source.resolve()} {status.st_size} {status.st_mtime_ns}".encode(errors="replace")
        self._lake = lake
        self.folder = lake.state / "import" / hashlib.sha256(identity).hexdigest()[:16]
        for abandoned in self.folder.parent.glob("*"):
            if abandoned != self.folder:
                shutil.rmtree(abandoned)
        self._state_file = self.folder / "state.json"
        state = files.load_json(self._state_file)
        self.runs = [Part(*run) for run in state.get("runs", [])]
        self.notes: dict[str, Any] = state.get("notes", {})
        self._published: int = state.get("published", 0)
        self._saves: int = state.get("saves", 0)
        # The newest second waits for the next block, which may go on in it.
        self._waiting = parquet.read_rows(self._waiting_file()) if state else ORDER_FILLED.empty()

    def add(self, rows: pl.DataFrame, *, last: bool = False) -> None:
        rows = pl.concat([self._waiting, rows])
        if not rows["timestamp"].is_sorted():
            rows = rows.sort("timestamp", maintain_order=True)
        seconds = rows.select(SECOND).to_series()
        while rows.height and (last or seconds[0] < seconds[-1]):
            first = seconds[0]
            size = min(rows_before(rows, first - first % DAY + DAY), parts.MOST_ROWS)
            end = max(first + 1, seconds[min(size, rows.height - 1)])
            size = rows_before(rows, end)
            self._write_run(Chunk(Span(first, end), rows[:size], IMPORT, V1))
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
        """From the first row's second to the last row's, which may not be whole."""
        return Span(min(run.start for run in self.runs), self.notes["last_second"])

    def publish(self) -> Iterator[tuple[int, int]]:
        """Move the rows into the lake's gaps, yielding the rows dealt with and the rows added at each step."""
        clusters = self._clusters()
        ends = [cluster[0].start for cluster in clusters[1:]] + [self.span().end]
        for index in range(self._published, len(clusters)):
            cluster, span = clusters[index], Span(clusters[index][0].start, ends[index])
            run, staged = cluster[0], self.folder / cluster[0].name
            fits = len(cluster) == 1 and run.span == span
            if fits and (not staged.exists() or commit_file(self._lake, staged, run)):
                added = run.rows
            else:
                added = sum(commit(self._lake, chunk) for chunk in self._merged(cluster, span))
            if not fits or staged.exists():
                self._published = index + 1
                self._save_state()
                for run in cluster:
                    (self.folder / run.name).unlink()
            yield sum(run.rows for run in cluster), added

    def discard(self) -> None:
        files.remove(self._state_file)
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _write_run(self, chunk: Chunk) -> None:
        run = chunk.as_part(f"{len(self.runs):07d}.run")
        files.write_durably(self.folder / run.name, parquet.encode(chunk.rows, run.footer()))
        last = chunk.rows.tail(1).select(SECOND).item()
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

    def _merged(self, cluster: list[Part], span: Span) -> Iterator[Chunk]:
        """The cluster's rows in time order, then file order, a part's worth at a time."""
        counts = (
            pl.concat(map(self._scan, cluster)).group_by(SECOND).len().sort("timestamp").collect(engine="streaming")
        )
        starts = counts.filter(((pl.col("len").cum_sum() - 1) // parts.FULL_ROWS).is_first_distinct())["timestamp"]
        edges = [span.start, *(start for start in starts[1:] if start < span.end), span.end]
        in_file_order = sorted(cluster, key=lambda run: run.name)
        for start, end in pairwise(edges):
            reach = Span(start, end + (end == span.end))
            found = [
                self._scan(run).filter(during(reach)).collect() for run in in_file_order if run.span.overlaps(reach)
            ]
            yield Chunk(Span(start, end), pl.concat(found).sort("timestamp", maintain_order=True), IMPORT, V1)

    def _scan(self, run: Part) -> pl.LazyFrame:
        return pl.scan_parquet(self.folder / run.name, glob=False)

    def _save_state(self) -> None:
        state = {"runs": self.runs, "notes": self.notes, "published": self._published, "saves": self._saves}
        files.save_json(self._state_file, state)

    def _waiting_file(self) -> Path:
        return self.folder / f"waiting-{self._saves}.run"
