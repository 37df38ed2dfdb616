"""The work after a fetch: tidying the parts, updating the CSV files, and reporting what is still missing."""

import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from poly_pipeline.base.errors import Failures, explain
from poly_pipeline.base.spans import Span, intersect, show_spans, show_time, union
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.ingest.plan import FetchPlan
from poly_pipeline.pipeline.poly_data.cursor import csv_range
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.commit import join_small_parts
from poly_pipeline.store.key_index import update_index
from poly_pipeline.store.scope import held, holes
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)


def tidy_up(run: Run, events: Iterable[Event], fetched: list[Hole]) -> None:
    """Join the small parts that a fetch left in these events' tables, and update their indexes and exports."""

    def join_parts(event: Event) -> StoredTable:
        table = StoredTable(run.lake, event.table)
        join_small_parts(table, union(hole.span for hole in fetched if event.name in hole.tables))
        return table

    # Another thread joins the later tables while this one writes the CSV file. The work that can take long stays in
    # this thread, where Ctrl-C reaches it.
    with ThreadPoolExecutor(1) as pool:
        for table in pool.map(join_parts, events):
            if table.folder.exists():
                with table.transaction() as transaction:
                    transaction.save_index()
                    update_index(transaction)
            run.hook.after_update(table.table)


def finish(run: Run, planned: FetchPlan, causes: list[str]) -> Failures:
    """Tidy up after a fetch, and return a message for each planned table that failed.

    `causes` says why segments failed. The tables that still lack wanted time count as failed. If there are causes and
    no table lacks time, all the planned ones do.
    """
    touched = {*planned.scopes, *(name for hole in planned.holes for name in hole.tables)}
    events = [event for event in EVENTS if event.name in planned.scopes]
    if FILLS in events:
        _forget_finished_windows(run)
    try:
        tidy_up(run, [event for event in EVENTS if event.name in touched], planned.holes)
    except OSError as error:
        causes = [*causes, explain(error)]
    missing: dict[str, list[Span]] = {}
    for event in events:
        if spans := _still_missing(run, event, planned):
            missing[event.name] = spans
    sentences = list(dict.fromkeys(causes))[:3]
    if missing:
        spans = union(span for spans in missing.values() for span in spans)
        sentences.append(f"Still missing: {show_spans(spans)}. {_how_to_go_on(run, planned)}")
    elif FILLS in events and not sentences:
        _warn_of_what_the_csv_files_lack(run)
    if not sentences:
        return {}
    return dict.fromkeys(missing or planned.scopes, " ".join(sentences))


def _how_to_go_on(run: Run, planned: FetchPlan) -> str:
    """Return a sentence that tells the user how the missing time gets fetched."""
    if not run.is_one_off:
        return "The next run fetches only that."
    again = run.lake.command(f"sync --start {planned.wanted[0].start} --end {planned.wanted[-1].end}")
    return f"Only a run of the same window goes back for it: re-execute this one, or run {again}."


def _still_missing(run: Run, event: Event, planned: FetchPlan) -> list[Span]:
    """Return the wanted time that the event lacks, both by the plan's scope and by the folder's present one.

    Whatever another run has added to the focus since the plan was made is that run's to fetch.
    """
    coverage = run.coverage()
    as_planned = holes(coverage.parts(event.table), planned.wanted, planned.scopes[event.name])
    return intersect(as_planned, coverage.holes(event, planned.wanted, run.settings.source))


def _forget_finished_windows(run: Run) -> None:
    """Remove from the manifest the one-off windows whose fills are now all held."""
    coverage = run.coverage()
    unfinished = tuple(
        window for window in coverage.manifest.windows if coverage.holes(FILLS, [window], run.settings.source)
    )
    if unfinished != coverage.manifest.windows:
        finished = set(coverage.manifest.windows) - set(unfinished)
        run.lake.change_manifest(lambda old: replace(old, windows=tuple(w for w in old.windows if w not in finished)))


def _warn_of_what_the_csv_files_lack(run: Run) -> None:
    """Warn of time that the CSV files hold incompletely, and of time that is in the lake but not in them."""
    coverage = run.coverage()
    manifest = coverage.manifest
    parts = coverage.parts(ORDER_FILLED)
    described = csv_range(manifest, parts)
    if described is None:
        return
    if narrower := coverage.holes(FILLS, [described.span], run.settings.source):
        log.warning(
            "%s lacks exchanges that this source sees, or the start of a second, in the CSV files too, and lies "
            "outside the time asked for. A run with POLY_START=%s replaces it.",
            show_spans(narrower),
            narrower[0].start,
        )
    kept_from = coverage.manifest.kept_from
    if apart := [span for span in held(parts) if not span.overlaps(described.span) and span.end > kept_from]:
        log.warning(
            "%s is in the Parquet files alone. poly_data's CSV files and cursor cover one unbroken range from %s UTC, "
            "and take in another once the time between the two is fetched.",
            show_spans(apart),
            show_time(described.span.start),
        )
