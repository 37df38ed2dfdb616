"""Making opening positions from what a data folder holds: its own opening positions, and its fills."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import Span, intersect, total_seconds, without
from poly_pipeline.model.events.fee_refunds import FEE_REFUNDS
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.pipeline.opening_positions.saving import Base, finish_interrupted_save, remove_openings
from poly_pipeline.pipeline.opening_positions.summing import EarlierFills, summing
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.coverage.opening import Opening
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.parts import Part, within
from poly_pipeline.store.scope import partial_seconds, skipped_time
from poly_pipeline.store.table import StoredTable, again_if_replaced

log = logging.getLogger(__name__)


@again_if_replaced
def sum_held_fills(lake: Lake, until: int, source: Lake) -> None:
    """Bring the folder's opening positions at `until` as far as `source` can take them. That may be the same folder."""
    finish_interrupted_save(lake)
    theirs = Coverage(source)
    parts = [part for part in theirs.parts(ORDER_FILLED) if part.start < until and not part.focus]
    own = Base(lake, Coverage(lake).opening_at(until))

    def with_the_fills(base: Base) -> Opening:
        opening = replace(base.opening, until=until)
        for part in parts:
            opening = opening.with_summed(part.contracts, _whole_time(part))
        return opening

    # Two openings cannot be added up, since they may share some time. So the fills are added to the best one.
    bases = [own, *(Base(source, each) for each in theirs.openings if each.until <= until)]
    base = min(bases, key=lambda each: total_seconds(with_the_fills(each).gaps))
    if base is own and with_the_fills(own) == own.opening:
        return
    with summing(lake, until, base) as summer:
        new = [
            part for part in parts if summer.opening.with_summed(part.contracts, _whole_time(part)) != summer.opening
        ]
        with Progress("Summing opening positions", "parts", len(new)) as progress:
            for earlier in _fills_of(theirs, new):
                summer.add(earlier)
                progress.advance(1)


def remove_superseded_openings(lake: Lake) -> None:
    """Remove each opening that lies after the folder's start, once the folder knows all that it does without it."""
    coverage = Coverage(lake)
    in_use = coverage.opening

    def is_superseded(second: int) -> bool:
        if second <= max(coverage.manifest.start or 0, in_use.until if in_use else 0):
            return False
        return not without(coverage.harmful_gaps(second, in_use), coverage.opening_at(second).gaps)

    remove_openings(lake, is_superseded)


def _whole_time(part: Part) -> list[Span]:
    """Return the seconds of which the part surely has every fill."""
    return without([part.span], [*partial_seconds([part]), *skipped_time([part])])


def _fills_of(coverage: Coverage, parts: list[Part]) -> Iterator[EarlierFills]:
    """Yield each part's fills with their refunds. A damaged part is passed over, and its time stays unsummed."""
    fills, refunds = (StoredTable(coverage.lake, table) for table in (ORDER_FILLED, FEE_REFUNDS))
    refunds_held = coverage.whole(FEE_REFUNDS)
    for part in parts:
        of_its_time = [each for each in coverage.parts(FEE_REFUNDS) if each.rows and each.extent.overlaps(part.span)]
        try:
            rows = fills.rows_of(part)
            refunded = pl.concat([FEE_REFUNDS.empty(), *map(refunds.rows_of, of_its_time)])
        except DamagedFile as error:
            log.warning("%s is damaged, so the opening positions lack %s.", error.path, part.span)
            continue
        spans = _whole_time(part)
        yield EarlierFills(spans, part.contracts, rows, within(refunded, part.span), intersect(refunds_held, spans))
