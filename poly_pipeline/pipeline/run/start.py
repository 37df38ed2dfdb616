"""Preparing a folder for a run, and deciding where the folder starts and which time the run wants."""

import logging
import time
from dataclasses import replace

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import HOUR, Span, show_time
from poly_pipeline.model.events.contracts import FIRST_FILL_DAY, FIRST_LEDGER_DAY
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.pipeline.imports.adoption import adopt
from poly_pipeline.pipeline.opening_positions.saving import finish_interrupted_save
from poly_pipeline.pipeline.poly_data.folder import refuse_wrong_folder
from poly_pipeline.pipeline.run.focusing import settle_focus
from poly_pipeline.pipeline.run.keep import first_kept, refuse_with_ledger
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.manifest import Manifest

log = logging.getLogger(__name__)

_GET_MORE = "For more history, give --start or set POLY_START: an earlier date, 30d or `all`."


def refuse_unusable_folder(run: Run) -> None:
    """Raise if the folder is the wrong one, cannot be written to, or has both POLY_KEEP and the ledger.

    Call this before using the network, which can take minutes to fail. A missing folder is created.
    """
    refuse_wrong_folder(run.lake)
    refuse_with_ledger(run)
    run.lake.root.mkdir(parents=True, exist_ok=True)
    run.lake.try_writing()


def adopt_folder(run: Run) -> None:
    """Adopt whatever poly_data left in the folder, and store the settings that the folder remembers."""
    adopt(run.lake, run.settings.made_up, believe_cursor=run.settings.start is None)
    finish_interrupted_save(run.lake)
    settle_focus(run)
    run.lake.change_manifest(
        lambda manifest: replace(manifest, ledger=run.keeps_ledger).with_payers(run.settings.reward_payers)
    )


def prepare_folder(run: Run, *, to_fetch: bool) -> int:
    """Check the folder, take it over, and return its start.

    Each step that asks a service does this first. It is safe to repeat.
    """
    refuse_unusable_folder(run)
    if to_fetch:
        # A source that is down must fail now, before the run stores a start that the next run would inherit.
        run.head()
    adopt_folder(run)
    return settle_start(run)


def settle_start(run: Run) -> int:
    """Store the folder's start if it is new or has moved, and return it."""
    start, rule = _choose_start(run)
    if rule is None:
        return start
    is_asked = run.settings.start is not None
    parts = run.coverage().parts(ORDER_FILLED)

    def with_start(manifest: Manifest) -> Manifest:
        is_same = manifest.start == start and manifest.after_id is None
        if manifest.start is not None and (is_same or not (is_asked or start == FIRST_LEDGER_DAY)):
            return manifest
        log.info("The folder starts at %s UTC: %s", show_time(start), rule)
        # The CSV files keep their start only if something was fetched there. Otherwise they would stay empty for good.
        first = manifest.csv_start
        is_used = first is not None and any(part.start <= first <= part.end for part in parts)
        return replace(manifest, start=start, csv_start=first if is_used else start, after_id=None)

    return run.lake.change_manifest(with_start).start or 0


def wanted_span(run: Run) -> Span:
    """Return the time for which this run wants fills, up to POLY_END or the source's head. Nothing is stored."""
    start = _asked_start(run)
    head = run.head()
    kept_from = first_kept(run)
    if start is None:
        start, _ = _choose_start(run)
    end = head if run.settings.end is None else min(head, run.settings.end)
    return Span(max(kept_from, start), end)


def _choose_start(run: Run) -> tuple[int, str | None]:
    """Return the folder's start by the first rule that applies, and that rule in words for the log.

    The rule is None if the stored start stays.
    """
    settings = run.settings
    stored = run.lake.manifest().start
    asked = _asked_start(run)
    if stored == FIRST_FILL_DAY and asked is None and run.focus.markets and not run.reads_subgraph:
        return _beginning(run), "the beginning, since its markets may have traded against pools."
    if stored is not None and (asked is None or settings.end is not None):
        return stored, None
    if asked is not None:
        return asked, "as was asked."
    if run.focus:
        return _beginning(run), "before Polymarket began, so that it has their whole history."
    if run.reads_subgraph:
        return _beginning(run), "the beginning, as poly_data does. POLY_START sets a later start."
    end = run.head() if settings.end is None else min(run.head(), settings.end)
    before = "the newest block" if end == run.head() else "POLY_END"
    return max(0, end - HOUR), f"one hour before {before}, so that a first run is short. {_GET_MORE}"


def _asked_start(run: Run) -> int | None:
    """Return POLY_START as a second, no earlier than POLY_KEEP allows, or None if it is not set."""
    start = run.settings.start
    if start == "all":
        start = _beginning(run)
    # Once stored, such a start would make every later run succeed and fetch nothing.
    if start is not None and start > time.time() and start > run.head():
        raise PipelineError(f"The start, {show_time(start)} UTC, lies in the future. Give an earlier one.")
    return None if start is None else max(start, first_kept(run))


def _beginning(run: Run) -> int:
    """Return the earliest second at which this folder can have rows."""
    has_pools = run.keeps_ledger or bool(run.focus.markets)
    first = FIRST_LEDGER_DAY if has_pools and not run.reads_subgraph else FIRST_FILL_DAY
    # A development chain's clock can stand before Polymarket's first day.
    return first if run.head() > first else 0
