"""Fetching missing ranges with several workers, committing as they go."""

import logging
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field

from poly_pipeline.errors import PipelineError, explain
from poly_pipeline.progress import Progress, show_bytes
from poly_pipeline.sources.http import Stopped
from poly_pipeline.spans import DAY, Span, divide, show_spans, total_seconds
from poly_pipeline.store import parts
from poly_pipeline.store.commit import join_small_parts
from poly_pipeline.store.cursor import unbroken_range, write_cursor
from poly_pipeline.store.lake import Manifest
from poly_pipeline.store.parts import Part, fills_table, held, missing_spans, settled_parts
from poly_pipeline.sync import exports
from poly_pipeline.sync.pipeline import Pipeline
from poly_pipeline.sync.plan import Plan
from poly_pipeline.sync.segments import Scheduler, Segment

log = logging.getLogger(__name__)

COMMIT_EVERY = 8.0
EXPORT_EVERY = 4.0
SHORTEST_SEGMENT = 60
SHORTEST_WINDOW = 600
# Bytes a row in all tables together, and in the two event CSV files; see docs/performance.md.
LAKE_BYTES, CSV_BYTES = 190, 495


@dataclass
class Fetched:
    added: int = 0
    failures: list[str] = field(default_factory=list)


def windows(pipeline: Pipeline, missing: list[Span]) -> list[list[Span]]:
    """The pieces to hand to Dagster. On one machine there is one, since threads share work better than steps do."""
    if pipeline.settings.celery_url is None:
        return [missing] if missing else []
    # Many more than there are workers, because activity is uneven; each costs a step's start-up, hence the cap.
    spans = divide(missing, min(max(16, total_seconds(missing) // DAY), 500), SHORTEST_WINDOW)
    if total_seconds(spans) > 7 * DAY:
        _sample_size(pipeline, spans)
    return [[span] for span in spans]


def fetch(pipeline: Pipeline, spans: list[Span]) -> Fetched:
    """A failed segment is reported in the result, and lets the others finish."""
    return _Fetch(pipeline, spans).run() if spans else Fetched()


def finish(pipeline: Pipeline, planned: Plan, failures: list[str]) -> None:
    """Bring the cursor and orderFilled.csv up to the lake, and fail unless all that was wanted is held."""
    lake, table = pipeline.lake, fills_table(pipeline.lake)
    try:
        join_small_parts(lake, planned.missing)
        with lake.committing():
            write_cursor(lake)
            table.save_index()
        if pipeline.settings.csv:
            exports.update_fills_csv(lake)
    except OSError as error:
        failures = [*failures, explain(error)]
    manifest, stored = lake.manifest(), settled_parts(lake)
    left = missing_spans(manifest, stored, planned.wanted, pipeline.source.exchanges)
    if failures or left:
        still = [f"Still missing: {show_spans(left)}. The next run fetches only that."] if left else []
        raise PipelineError(" ".join([*list(dict.fromkeys(failures))[:3], *still]))
    _say_what_the_csv_files_lack(manifest, stored, pipeline.source.exchanges)


def _say_what_the_csv_files_lack(manifest: Manifest, stored: list[Part], sees: frozenset[str]) -> None:
    if (unbroken := unbroken_range(manifest, stored)) is None:
        return
    if narrower := missing_spans(manifest, stored, unbroken.span, sees):
        log.warning(
            "%s lacks exchanges that this source sees, in the CSV files too, and lies outside the time asked for. "
            "A run with POLY_START=%s replaces it.",
            show_spans(narrower),
            narrower[0].start,
        )
    if apart := [span for span in held(stored) if not span.overlaps(unbroken.span)]:
        log.warning(
            "%s is in the lake alone. The CSV files and the cursor describe %s, and take in another range once the "
            "time between the two is fetched.",
            show_spans(apart),
            unbroken.span,
        )


def announce_size(pipeline: Pipeline, rows: float, rows_left: float) -> bool:
    """Say what a fetch is expected to bring. Returns whether the disk can hold it."""
    row_bytes = LAKE_BYTES + CSV_BYTES * pipeline.settings.csv
    log.info("Going by the replies so far, expect about %s rows and %s.", f"{rows:,.0f}", show_bytes(rows * row_bytes))
    free = shutil.disk_usage(pipeline.lake.root).free
    if rows_left * row_bytes <= free:
        return True
    without_csv = f"POLY_CSV=false would need {show_bytes(rows_left * LAKE_BYTES)}. " if pipeline.settings.csv else ""
    log.warning(
        "The disk cannot hold this fetch: it needs about %s, and %s is free. %sA later POLY_START, or a POLY_DATA_DIR "
        "on a larger disk, also helps.",
        show_bytes(rows_left * row_bytes),
        show_bytes(free),
        without_csv,
    )
    return False


def _sample_size(pipeline: Pipeline, windows: list[Span]) -> None:
    """For windows that run apart, where no worker sees the whole: one reply each from a few of them."""
    densities = []
    for window in windows[len(windows) // 10 :: len(windows) // 5 + 1]:
        with suppress(PipelineError):  # the window's own fetch reports it
            segment = Segment(window)
            segment.take(next(pipeline.source.batches(window)))
            densities.append(segment.density)
    if densities:
        rows = total_seconds(windows) * sum(densities) / len(densities)
        announce_size(pipeline, rows, rows)


class _Fetch:
    def __init__(self, pipeline: Pipeline, spans: list[Span]) -> None:
        self._pipeline, self._lake, self._source = pipeline, pipeline.lake, pipeline.source
        self._workers = pipeline.settings.workers
        self._scheduler = Scheduler(divide(spans, self._workers, SHORTEST_SEGMENT))
        self._result = Fetched()
        self._counting = threading.Lock()
        self._rows = self._commits = self._exported = self._failures_in_a_row = 0
        self._announce_above = 0.0
        self._disk_holds_it = True
        self._exported_at = time.monotonic()

    def run(self) -> Fetched:
        with ThreadPoolExecutor(self._workers) as pool, Progress("Fetching fills", "rows") as progress:
            workers = [pool.submit(self._work) for _ in range(self._workers)]
            try:
                while wait(workers, timeout=0.1).not_done:
                    self._supervise(progress)
            except BaseException:
                # On Ctrl-C each worker commits what it has before the pool lets go.
                self._stop()
                wait(workers)
                self._export()
                raise
            progress.advance(self._rows - progress.done)
        for worker in workers:
            worker.result()
        log.info("Fetched %s rows.", f"{self._rows:,}")
        return self._result

    def _stop(self) -> None:
        self._scheduler.abandon()
        self._source.http.stop.set()

    def _work(self) -> None:
        while (segment := self._scheduler.next()) is not None:
            try:
                self._read(segment)
            except Stopped:
                return
            except PipelineError as error:
                self._fail(error)
            except OSError as error:
                self._fail(error)
                self._stop()
            except BaseException:
                self._stop()
                raise
            finally:
                self._scheduler.done(segment)

    def _read(self, segment: Segment) -> None:
        segment.resume_inside_second(self._pipeline)
        try:
            while segment.seconds_left:
                self._read_until_split(segment)
        finally:
            self._flush(segment)

    def _read_until_split(self, segment: Segment) -> None:
        """The source is then asked anew, so that its last reply does not run on into another worker's range."""
        span = Span(segment.position, segment.end)
        for batch in self._source.batches(span, segment.last_id):
            rows = self._scheduler.deliver(segment, batch)
            with self._counting:
                self._rows, self._failures_in_a_row = self._rows + rows, 0
            if segment.waiting_rows >= parts.FULL_ROWS or _is_due(segment):
                self._flush(segment)
            if segment.end != span.end:
                return

    def _fail(self, error: PipelineError | OSError) -> None:
        log.warning("A segment failed: %s", explain(error))
        with self._counting:
            self._result.failures.append(explain(error))
            self._failures_in_a_row += 1
            # The source is down, and each further segment would wait out POLY_RETRY_FOR again.
            if self._failures_in_a_row >= self._workers + 2:
                self._scheduler.abandon()

    def _flush(self, segment: Segment) -> None:
        added = segment.flush(self._lake, self._source)
        with self._counting:
            self._result.added += added
            self._commits += 1

    def _supervise(self, progress: Progress) -> None:
        # A worker that waits on a stalled request cannot commit what it has.
        for segment in filter(_is_due, self._scheduler.active()):
            self._flush(segment)
        if (left := self._scheduler.rows_left()) is not None:
            progress.total = expected = self._rows + left
            if self._disk_holds_it and expected > self._announce_above:
                self._announce_above = 2 * expected + 10_000
                self._disk_holds_it = announce_size(self._pipeline, expected, left)
        progress.advance(self._rows - progress.done)
        if self._commits > self._exported and time.monotonic() - self._exported_at > EXPORT_EVERY:
            self._exported, self._exported_at = self._commits, time.monotonic()
            self._export(most_parts=8)

    def _export(self, most_parts: int = 16) -> None:
        # Whatever stops this also stops `finish`, which reports it.
        with suppress(OSError, PipelineError):
            if self._pipeline.settings.csv:
                exports.update_fills_csv(self._lake, append_only=most_parts)


def _is_due(segment: Segment) -> bool:
    since = segment.waiting_since
    return since is not None and time.monotonic() - since >= COMMIT_EVERY
