"""POLY_KEEP: dropping old days."""

import logging
import time
from dataclasses import replace

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, END_OF_TIME, Span, intersect, midnight, show_day, show_spans, subtract, union
from poly_pipeline.model import catalog
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.origins import IMPORT
from poly_pipeline.pipeline.poly_data.exports import keep_rows_of_lost_parts
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.store.commit import drop_outside, parts_outside
from poly_pipeline.store.manifest import Manifest
from poly_pipeline.store.parts import Part
from poly_pipeline.store.scope import held
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)


def first_kept(run: Run) -> int:
    """No run fetches what is before this. It takes both clocks to make a day old, since either can be wrong."""
    if run.keep is None:
        return 0
    refuse_with_ledger(run)
    return max(0, midnight(min(int(time.time()), run.head()) - run.keep))


def refuse_with_ledger(run: Run) -> None:
    if run.keep is not None and run.keeps_ledger:
        raise PipelineError(
            "POLY_KEEP cannot be used with the ledger, whose balances need all history. Nothing was dropped. Leave out "
            "--keep and unset POLY_KEEP. Or set POLY_LEDGER=false, which gives up balances, holders and exact P&L."
        )


def doomed_parts(run: Run) -> list[Part]:
    """The parts of fills that `drop_old_days` would drop."""
    fills, first = StoredTable(run.lake, ORDER_FILLED), first_kept(run)
    return parts_outside(fills.parts(), [*_spared(fills, first), Span(first, END_OF_TIME)]) if first else []


def drop_old_days(run: Run) -> None:
    """For a folder whose start is settled. The start moves first, so that a kill leaves extra days and no hole."""
    if run.settings.keep != run.keep:
        log.info("POLY_KEEP does not apply to a folder with a focus, so nothing is dropped.")
    lake, first = run.lake, first_kept(run)
    if not (first or lake.manifest().kept_from):
        return
    fills = StoredTable(lake, ORDER_FILLED)
    holding = held(fills.parts())
    if _moved(lake.manifest(), first, holding) != lake.manifest():
        lake.change_manifest(lambda manifest: _moved(manifest, first, holding))
    if not first:
        return
    keep_rows_of_lost_parts(lake)
    spared = _spared(fills, first)
    # Facts, such as resolutions, say what later rows are worth.
    tables = [*reversed(catalog.RECIPE_OF), *(event.table for event in reversed(catalog.EVENTS) if not event.fact)]
    dropped = {
        table: drop_outside(StoredTable(lake, table), [*spared, Span(first, END_OF_TIME)], table in catalog.EVENT_OF)
        for table in tables
    }
    if dropped[ORDER_FILLED]:
        log.info("POLY_KEEP dropped %s fills from before %s.", f"{dropped[ORDER_FILLED]:,}", show_day(first))
    if spared:
        log.warning(
            "POLY_KEEP leaves %s in the lake: no source has confirmed the rows imported for that time, and they may "
            "be the only copy. They go once %s has found them equal to a source.",
            show_spans(spared),
            lake.command("verify"),
        )


def _moved(manifest: Manifest, first: int, holding: list[Span]) -> Manifest:
    if (start := manifest.start) is None:
        return manifest
    if start < manifest.kept_from:  # the dropped days were asked for again
        manifest = replace(manifest, kept_from=0)
    if not first:
        return manifest
    if start < first:
        manifest = replace(manifest, start=first, after_id=None)
    if (manifest.csv_start or 0) < first:
        is_held = any(span.start <= first < span.end for span in holding)
        manifest = replace(manifest, csv_start=first if is_held else manifest.start)
    if manifest.start == first or (holding and holding[0].start < first):
        manifest = replace(manifest, kept_from=first)
    return replace(manifest, windows=tuple(intersect(manifest.windows, [Span(first, END_OF_TIME)])))


def _spared(fills: StoredTable, first: int) -> list[Span]:
    """The days before `first` with unconfirmed imports, and the empty time over which their parts run on."""
    parts, agreed = fills.parts(), union(span for spans in fills.verified().values() for span in spans)
    days = {part.day for part in parts if part.source == IMPORT and part.rows and subtract(part.span, agreed)}
    spans = (Span(part.day, max(part.day + DAY, part.extent.end)) for part in parts if part.day in days)
    return intersect(spans, [Span(0, first)])
