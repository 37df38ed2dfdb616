"""Turning a focus's holes into the moments at which the index (the Data API) says that something happened.

One reply of a source covers few blocks, however few logs match, so a scan for one wallet costs as many requests as a
scan for everyone. Reading only the moments avoids that. `proof.py` then checks that nothing was missed.
"""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import (
    ALL_TIME,
    DAY,
    HOUR,
    Span,
    bridged,
    intersect,
    show_duration,
    subtract,
    total_seconds,
)
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFERS
from poly_pipeline.model.events.contracts import FIRST_FILL_DAY
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.schema import SECOND, Table
from poly_pipeline.pipeline.ingest.estimates import estimate_for
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.run.start import wanted_span
from poly_pipeline.sources.data_api import MOST_IDS, trades_listed_since
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.coverage.footing import GUIDED_EVENTS
from poly_pipeline.store.parts import LOOKED_UP
from poly_pipeline.store.scope import skipped_time
from poly_pipeline.store.table import StoredTable, again_if_replaced

log = logging.getLogger(__name__)

# The newest time is always scanned: this many seconds, plus the lag that the index reports.
NEWEST_STRETCH = 30 * 60
_LAG_IF_UNKNOWN = DAY
SHORTEST_GUIDED = HOUR
# A listing is given up for a scan once it has taken more than _FEW_PAGES pages, plus one for every _SECONDS_PER_PAGE
# that are still to be listed.
_FEW_PAGES = 20
_SECONDS_PER_PAGE = 6 * HOUR


class ListedMoments(NamedTuple):
    """The moments that the index listed, and the span for which it has listed all that it knows."""

    span: Span
    moments: set[int]


def guided(run: Run, holes: list[Hole]) -> list[Hole]:
    """Return holes for the same time, with moments wherever the index can give them. Raise if the Data API fails."""
    if not holes or not _may_guide(run):
        return holes
    older = intersect((hole.span for hole in holes), [Span(0, run.head() - NEWEST_STRETCH)])
    if total_seconds(older) < SHORTEST_GUIDED:
        return holes
    listing = list_moments(run, older)
    return _with_moments(holes, listing.span, listing.moments)


def list_moments(run: Run, spans: list[Span]) -> ListedMoments:
    """Ask the index for the moments of this time. The result covers less if it lags, or if listing costs too much."""
    head = run.head()
    run.services.index_listed_at = head
    lag = run.services.data_api.lag()
    indexed_until = head - NEWEST_STRETCH - (_LAG_IF_UNKNOWN if lag is None else lag)
    span = Span(spans[0].start, min(spans[-1].end, indexed_until))
    moments: set[int] = set()
    if not span.seconds:
        return ListedMoments(span, moments)
    with Progress("Asking Polymarket's Data API which blocks to read", "moments") as progress:
        listings = _list_for_wallets(run, span) if run.focus.wallets else _list_for_markets(run, span)
        for listing in listings:
            span &= listing.span
            moments |= listing.moments
            progress.advance(len(moments) - progress.done)
    # Stored rows may have been found without the index, and the parts that replace theirs must have them too.
    return ListedMoments(span, moments | stored_moments(run, spans))


def stored_moments(run: Run, spans: list[Span]) -> set[int]:
    """Return the seconds, in or between these spans, of which any guided table has a row."""
    return {second for event in GUIDED_EVENTS for second in _stored_seconds(run, event.table, spans)}


def add_moments_or_scan(run: Run, holes: list[Hole]) -> list[Hole]:
    """Return the holes with moments from the index. If the Data API fails, warn and return them to be scanned."""
    try:
        return guided(run, holes)
    except PipelineError as error:
        takes = show_duration(estimate_for(run, holes).seconds)
        log.warning("%s Without it every block is read, which takes about %s.", error, takes)
        return holes


def guided_by_cash(event: Event, run: Run, holes: list[Hole]) -> list[Hole]:
    """Return the holes of an event that waits for its senders, with the seconds in which those paid cash as moments.

    What the senders paid a wallet is among its cash transfers, so those show where to read. A payment in time that was
    skipped earlier adds a hole.
    """
    if not (event.waits_for and event.waits_for.fact) or run.why_not_kept(CASH_TRANSFERS):
        return holes
    senders = pl.col("sender").is_in(run.request((event,)).selection.keys or [])
    paid = _stored_seconds(run, CASH_TRANSFERS, [ALL_TIME], senders)
    found_later = intersect(skipped_time(run.coverage().parts(event.table)), (Span(each, each + 1) for each in paid))
    holes = [*holes, *(Hole(span, (event.name,)) for span in found_later)]
    return _with_moments(holes, ALL_TIME, paid)


def to_read_again(coverage: Coverage, event: Event, spans: list[Span], source: str) -> list[Span]:
    """Return the time within `spans` that was skipped for the event, and that this source may replace.

    Ranges up to an hour apart are joined, since a short stretch costs less to read again than to jump over.
    """
    replaceable = filter(coverage.scope(event, source).may_replace, coverage.parts(event.table))
    skipped = [] if event.waits_for else skipped_time(replaceable)
    return bridged(intersect(skipped, spans), HOUR)


def _may_guide(run: Run) -> bool:
    """Return whether the run may follow the index instead of scanning every block."""
    if run.settings.scan or run.reads_subgraph or not run.focus:
        return False
    if run.focus.wallets:
        return True
    # The index knows only a market's trades, and Gamma's volume can confirm only those of its whole life.
    wanted = Span(wanted_span(run).start, run.settings.end or ALL_TIME.end)
    lives = (market.life & Span(FIRST_FILL_DAY, ALL_TIME.end) for market in run.focus.markets)
    return not run.keeps_ledger and not any(subtract(life, [wanted]) for life in lives)


def _list_for_wallets(run: Run, span: Span) -> Iterator[ListedMoments]:
    """Yield a listing for each page of the wallets' activity.

    Pages come oldest first, so the span loses its end if a wallet has too many.
    """
    index = run.services.data_api
    for wallet in run.focus.wallets:
        for count, page in enumerate(index.activity(wallet, span), 1):
            moments = {second for second, kind in page if run.keeps_ledger or kind == "TRADE"}
            if page and _is_too_costly(count, Span(page[-1][0], span.end)):
                span = Span(span.start, page[-1][0])
                yield ListedMoments(span, moments)
                break
            yield ListedMoments(span, moments)
        if run.keeps_ledger:
            for seconds in chain(index.tips(wallet, span), index.combo_activity(wallet)):
                yield ListedMoments(span, set(seconds))


def _list_for_markets(run: Run, span: Span) -> Iterator[ListedMoments]:
    """Yield a listing for each page of the markets' trades.

    Pages come newest first, so the span loses its beginning if there are too many.
    """
    span &= Span(trades_listed_since(), span.end)
    alive = (market for market in run.focus.markets if market.life.overlaps(span))
    conditions = sorted({key for market in alive for key in market.keys if key.startswith("0x")})
    yield ListedMoments(span, set())
    for first in range(0, len(conditions), MOST_IDS):
        for count, page in enumerate(run.services.data_api.trades(conditions[first : first + MOST_IDS]), 1):
            seconds = {trade.second for trade in page}
            oldest = min(seconds, default=span.end)
            is_given_up = _is_too_costly(count, Span(span.start, oldest))
            if is_given_up:
                span &= Span(oldest + 1, span.end)
            yield ListedMoments(span, seconds)
            if is_given_up or oldest < span.start:
                break


def _is_too_costly(pages: int, unlisted: Span) -> bool:
    """Return whether a listing that has taken so many pages should be given up, and the `unlisted` time scanned."""
    return pages > _FEW_PAGES + unlisted.seconds // _SECONDS_PER_PAGE


def _with_moments(holes: list[Hole], listed: Span, moments: Iterable[int]) -> list[Hole]:
    """Return the holes cut at the edges of `listed`.

    The pieces inside get their moments, and the rest are unchanged.
    """
    in_order = tuple(sorted(moments))
    cut: list[Hole] = []
    for hole in holes:
        cut += [hole._replace(moments=in_order).within(span) for span in intersect([hole.span], [listed])]
        cut += [hole.within(span) for span in subtract(hole.span, [listed])]
    return sorted(cut, key=lambda hole: hole.span)


@again_if_replaced
def _stored_seconds(run: Run, table: Table, spans: list[Span], *conditions: pl.Expr) -> set[int]:
    """Return the seconds of the rows that meet the conditions, in the parts that lie in or between these spans.

    Parts of looked-up facts are left out.
    """
    stored = StoredTable(run.lake, table)
    outer_span = Span(spans[0].start, spans[-1].end)
    parts = [
        part for part in stored.parts() if part.rows and part.focus != LOOKED_UP and part.extent.overlaps(outer_span)
    ]
    found = stored.gather(parts, lambda rows: rows.filter(pl.lit(True), *conditions).select(SECOND.unique()))
    return {second for rows in found for second in rows.to_series()}
