"""Where a folder starts, and which time a run wants."""

import logging
import time
from dataclasses import replace

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import HOUR, Span, show_time
from poly_pipeline.model.events.contracts import FIRST_FILL_DAY, FIRST_LEDGER_DAY
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.pipeline.imports.adoption import adopt
from poly_pipeline.pipeline.poly_data.folder import refuse_wrong_folder
from poly_pipeline.pipeline.run.focusing import settle_focus
from poly_pipeline.pipeline.run.keep import first_kept, refuse_with_ledger
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.store.manifest import Manifest

log = logging.getLogger(__name__)

_GET_MORE = "For more history, set POLY_START to an earlier date, or to `all`."


def refuse_unusable_folder(run: Run) -> None:
    """Comes before the network, which can take minutes to fail."""
    refuse_wrong_folder(run.lake)
    refuse_with_ledger(run)
    run.lake.root.mkdir(parents=True, exist_ok=True)
    run.lake.try_writing()


def take_over(run: Run) -> None:
    """Make the folder ours, and store the settings that it remembers."""
    adopt(run.lake, run.settings.made_up, believe_cursor=run.settings.start is None)
    settle_focus(run)
    run.lake.change_manifest(
        lambda manifest: replace(manifest, ledger=run.keeps_ledger).with_payers(run.settings.reward_payers)
    )


def prepare_folder(run: Run, *, to_fetch: bool) -> int:
    """What each step that asks a service does first; it is safe to repeat. Returns the folder's start."""
    refuse_unusable_folder(run)
    if to_fetch:
        run.head()  # a source that is down must not leave a start behind that the next one inherits
    take_over(run)
    return settle_start(run)


def settle_start(run: Run) -> int:
    start, rule = _start(run)
    if rule is None:
        return start
    is_asked, parts = run.settings.start is not None, run.coverage().parts(ORDER_FILLED)

    def moved(manifest: Manifest) -> Manifest:
        is_same = (start, None) == (manifest.start, manifest.after_id)
        if manifest.start is not None and (is_same or not (is_asked or start == FIRST_LEDGER_DAY)):
            return manifest
        log.info("The folder starts at %s UTC: %s", show_time(start), rule)
        # A first start where nothing was ever fetched would leave the CSV files empty for good.
        first = manifest.csv_start
        is_used = first is not None and any(part.start <= first <= part.end for part in parts)
        return replace(manifest, start=start, csv_start=first if is_used else start, after_id=None)

    return run.lake.change_manifest(moved).start or 0


def wanted_span(run: Run) -> Span:
    """Stores nothing."""
    asked, end, head = _asked_start(run), run.settings.end, run.head()
    return Span(
        max(first_kept(run), _start(run)[0] if asked is None else asked), head if end is None else min(head, end)
    )


def _start(run: Run) -> tuple[int, str | None]:
    """By the first rule that applies, with that rule; with None where the stored start stays."""
    settings, stored, asked = run.settings, run.lake.manifest().start, _asked_start(run)
    if stored == FIRST_FILL_DAY and asked is None and run.focus.markets and not run.reads_subgraph:
        return _beginning(run), "the beginning, since its markets may have traded against pools."
    if stored is not None and (asked is None or settings.end is not None):
        return stored, None
    if asked is not None:
        return asked, "as POLY_START says."
    if run.focus:
        return _beginning(run), "the beginning. Only the time in which its focus can have rows is read."
    if run.reads_subgraph:
        return _beginning(run), "the beginning, as poly_data does. POLY_START sets a later start."
    end = run.head() if settings.end is None else min(run.head(), settings.end)
    before = "the source's head" if end == run.head() else "POLY_END"
    return max(0, end - HOUR), f"one hour before {before}, so that a first run is short. {_GET_MORE}"


def _asked_start(run: Run) -> int | None:
    start = run.settings.start
    if start == "all":
        start = _beginning(run)
    # Once stored, such a start would make every later run succeed and fetch nothing.
    if start is not None and start > time.time() and start > run.head():
        raise PipelineError(f"The start, {show_time(start)} UTC, lies in the future. Give an earlier one.")
    return None if start is None else max(start, first_kept(run))


def _beginning(run: Run) -> int:
    has_pools = run.keeps_ledger or bool(run.focus.markets)
    first = FIRST_LEDGER_DAY if has_pools and not run.reads_subgraph else FIRST_FILL_DAY
    # A development chain's clock can stand before Polymarket's first day.
    return first if run.head() > first else 0
