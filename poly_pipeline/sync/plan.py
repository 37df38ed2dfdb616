"""Which time a run wants, and which of it is missing."""

import logging
import time
from dataclasses import dataclass, replace

from poly_pipeline.errors import PipelineError
from poly_pipeline.polymarket.exchanges import FIRST_FILL_DAY
from poly_pipeline.spans import HOUR, Span, show_duration, show_spans, show_time, subtract, total_seconds
from poly_pipeline.store.cursor import unbroken_range, write_cursor
from poly_pipeline.store.imported_rows import keep_rows_of_lost_parts
from poly_pipeline.store.lake import Lake, Manifest
from poly_pipeline.store.parts import fills_table, missing_spans
from poly_pipeline.sync.adoption import adopt, refuse_unusable_folder
from poly_pipeline.sync.pipeline import Pipeline

log = logging.getLogger(__name__)

_GET_MORE = "For more history, set POLY_START to an earlier date, or to `all`."


@dataclass(frozen=True)
class Plan:
    wanted: Span
    missing: list[Span]


def settle_start(pipeline: Pipeline) -> int:
    """Store the folder's start, by the first rule that applies, and return it."""
    lake, settings = pipeline.lake, pipeline.settings
    adopt(lake, settings.made_up, believe_cursor=settings.start is None)
    stored, asked = lake.manifest().start, _asked_start(pipeline)
    if stored is not None and (asked is None or settings.end is not None):
        return stored
    if asked is not None:
        start, rule = asked, "as POLY_START says."
    elif settings.source == "goldsky":
        start, rule = _beginning(pipeline), "the beginning, as poly_data does. POLY_START sets a later start."
    else:
        end = pipeline.head() if settings.end is None else min(pipeline.head(), settings.end)
        before = "the source's head" if end == pipeline.head() else "POLY_END"
        start, rule = max(0, end - HOUR), f"one hour before {before}, so that a first run is short. {_GET_MORE}"
    with lake.committing():
        manifest = lake.manifest()
        if manifest.start is not None and (asked is None or (start, None) == (manifest.start, manifest.after_id)):
            return manifest.start
        lake.save_manifest(_moved(lake, manifest, start))
    log.info("The folder starts at %s UTC: %s", show_time(start), rule)
    return start


def plan(pipeline: Pipeline) -> Plan:
    lake, sees = pipeline.lake, pipeline.source.exchanges
    refuse_unusable_folder(lake)
    # The head comes first: a source that is down must not leave a start behind that the next one inherits.
    head = pipeline.head()
    wanted = wanted_span(pipeline, settle_start(pipeline), head)
    table = fills_table(lake)
    keep_rows_of_lost_parts(lake)
    with lake.committing():
        table.set_aside_unreadable()
        manifest, parts = lake.manifest(), table.parts()
        unbroken = unbroken_range(manifest, parts)
        # A narrower run must not pull the cursor back over ranges that it is not going to replace.
        if unbroken is None or sees <= set(manifest.exchanges) or not subtract(unbroken.span, [wanted]):
            lake.save_manifest(replace(manifest, exchanges=tuple(sorted(sees))))
        write_cursor(lake, parts)
    missing = missing_spans(manifest, parts, wanted, sees)
    if missing:
        length = show_duration(total_seconds(missing))
        log.info("To fetch from %s: %s of chain time (%s).", pipeline.source.name, length, show_spans(missing))
    elif wanted.seconds:
        log.info("Nothing to fetch: %s is held.", wanted)
    else:
        log.warning(
            "Nothing to fetch: the start, %s UTC, is not before the end, %s UTC. An earlier POLY_START moves it.",
            *map(show_time, wanted),
        )
    if pipeline.settings.end is not None and pipeline.settings.end > head:
        log.warning("POLY_END is past the source's head, %s UTC, so this run ends there.", show_time(head))
    return Plan(wanted, missing)


def wanted_span(pipeline: Pipeline, stored_start: int, head: int) -> Span:
    asked, end = _asked_start(pipeline), pipeline.settings.end
    return Span(stored_start if asked is None else asked, head if end is None else min(head, end))


def _asked_start(pipeline: Pipeline) -> int | None:
    start = pipeline.settings.start
    if start == "all":
        return _beginning(pipeline)
    # Once stored, such a start would make every later run succeed and fetch nothing.
    if start is not None and start > time.time() and start > pipeline.head():
        raise PipelineError(f"The start, {show_time(start)} UTC, lies in the future. Give an earlier one.")
    return start


def _beginning(pipeline: Pipeline) -> int:
    # A development chain's clock can stand before Polymarket's first day.
    return FIRST_FILL_DAY if pipeline.head() > FIRST_FILL_DAY else 0


def _moved(lake: Lake, manifest: Manifest, start: int) -> Manifest:
    # A first start where nothing was ever fetched would leave the CSV files empty for good.
    anchor = manifest.anchor
    if anchor is None or not any(part.start <= anchor <= part.end for part in fills_table(lake).parts()):
        anchor = start
    return replace(manifest, start=start, anchor=anchor, after_id=None)
