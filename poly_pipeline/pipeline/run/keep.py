"""Dropping the days that are older than POLY_KEEP."""

import logging
import time
from dataclasses import replace

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, END_OF_TIME, Span, intersect, midnight, show_day, show_spans, subtract, union
from poly_pipeline.model import catalog
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.model.origins import IMPORT
from poly_pipeline.pipeline.opening_positions.held_fills import sum_held_fills
from poly_pipeline.pipeline.opening_positions.saving import remove_openings
from poly_pipeline.pipeline.poly_data.exports import protect_csv_if_imports_lost
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.commit import drop_outside, parts_outside
from poly_pipeline.store.manifest import Manifest
from poly_pipeline.store.parts import Part
from poly_pipeline.store.scope import held
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)


def first_kept(run: Run) -> int:
    """Return the first second that POLY_KEEP keeps, or 0 if it does not apply. No run fetches anything earlier.

    A day is old only if both this machine's clock and the source's head say so, since either can be wrong.
    """
    if run.keep is None:
        return 0
    refuse_with_ledger(run)
    return max(0, midnight(min(int(time.time()), run.head()) - run.keep))


def refuse_with_ledger(run: Run) -> None:
    """Raise if POLY_KEEP is set for a folder that keeps the ledger."""
    if run.keep is not None and run.keeps_ledger:
        raise PipelineError(
            "POLY_KEEP cannot be used with the ledger, whose balances need all history. Nothing was dropped. Leave out "
            "--keep and unset POLY_KEEP. Or set POLY_LEDGER=false, which gives up balances, holders and exact P&L."
        )


def parts_to_drop(run: Run) -> list[Part]:
    """Return the parts of fills that `drop_old_days` would drop."""
    fills = StoredTable(run.lake, ORDER_FILLED)
    first = first_kept(run)
    if not first:
        return []
    return parts_outside(fills.parts(), [*_time_to_spare(fills, first), Span(first, END_OF_TIME)])


def drop_old_days(run: Run) -> None:
    """Drop the days that are older than POLY_KEEP. The folder's start must be settled already.

    The start is moved first, so that a kill leaves extra days and no hole. No day goes before its positions are stored.
    """
    if run.settings.keep != run.keep:
        log.info("POLY_KEEP does not apply to a folder of chosen wallets or markets, so nothing is dropped.")
    lake = run.lake
    first = first_kept(run)
    if not (first or lake.manifest().kept_from):
        return
    fills = StoredTable(lake, ORDER_FILLED)
    held_spans = held(fills.parts())
    if _with_start_moved(lake.manifest(), first, held_spans) != lake.manifest():
        lake.change_manifest(lambda manifest: _with_start_moved(manifest, first, held_spans))
    if not first:
        return
    protect_csv_if_imports_lost(lake)
    spared = _time_to_spare(fills, first)
    kept = [*spared, Span(first, END_OF_TIME)]
    if parts_outside(fills.parts(), kept):
        _carry_positions_forward(run, first)
    # Facts, such as resolutions, are never dropped, since they say what later rows are worth.
    tables = [*reversed(catalog.RECIPE_OF), *(event.table for event in reversed(catalog.EVENTS) if not event.fact)]
    dropped = {table: drop_outside(StoredTable(lake, table), kept, table in catalog.EVENT_OF) for table in tables}
    if dropped[ORDER_FILLED]:
        log.info("POLY_KEEP dropped %s fills from before %s.", f"{dropped[ORDER_FILLED]:,}", show_day(first))
    if spared:
        log.warning(
            "POLY_KEEP keeps %s: no source has confirmed the rows imported for that time, and they may "
            "be the only copy. They go once %s has found them equal to a source.",
            show_spans(spared),
            lake.command("verify"),
        )


def _carry_positions_forward(run: Run, first: int) -> None:
    """Sum all that the folder knows of the time before `first` into its opening positions."""
    # Positions that exist are the only copy, so they are carried on even if POLY_SKIP names them.
    if run.coverage().openings or not run.why_not_kept(OPENING_POSITIONS):
        sum_held_fills(run.lake, first, run.lake)
    remove_openings(run.lake, lambda second: second < first)


def _with_start_moved(manifest: Manifest, first: int, held_spans: list[Span]) -> Manifest:
    """Return the manifest as it must be once the time before `first` is dropped.

    `held_spans` is the time for which fills are stored now. A `first` of 0 means that nothing is dropped.
    """
    if (start := manifest.start) is None:
        return manifest
    if start < manifest.kept_from:  # The dropped days were asked for again.
        manifest = replace(manifest, kept_from=0)
    if not first:
        return manifest
    if start < first:
        manifest = replace(manifest, start=first, after_id=None)
    if (manifest.csv_start or 0) < first:
        is_held = any(span.start <= first < span.end for span in held_spans)
        manifest = replace(manifest, csv_start=first if is_held else manifest.start)
    if manifest.start == first or (held_spans and held_spans[0].start < first):
        manifest = replace(manifest, kept_from=first)
    return replace(manifest, windows=tuple(intersect(manifest.windows, [Span(first, END_OF_TIME)])))


def _time_to_spare(fills: StoredTable, first: int) -> list[Span]:
    """Return the time before `first` that must not be dropped, since its rows may be the only copy.

    That is each day with imported rows that no source has confirmed, and the empty time after it that its parts cover.
    """
    parts = fills.parts()
    verified = union(span for spans in fills.verified().values() for span in spans)
    days = {part.day for part in parts if part.source == IMPORT and part.rows and subtract(part.span, verified)}
    spans = (Span(part.day, max(part.day + DAY, part.extent.end)) for part in parts if part.day in days)
    return intersect(spans, [Span(0, first)])
