"""Reading the time before a folder's start from the source, for its opening positions alone."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.completeness import time_missing_from_opening
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.read_ahead import work_ahead
from poly_pipeline.base.spans import DAY, HOUR, Span, intersect, show_duration, show_spans, show_time, total_seconds
from poly_pipeline.model.events.contracts import EXCHANGES, V3_EXCHANGE
from poly_pipeline.model.events.fee_refunds import FEE_REFUNDS, REFUNDS
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.pipeline.ingest import markets
from poly_pipeline.pipeline.ingest.estimates import SLOW_PLAN, archives_with, estimate
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.opening_positions.held_fills import remove_superseded_openings, sum_held_fills
from poly_pipeline.pipeline.opening_positions.open_tokens import GRACE
from poly_pipeline.pipeline.opening_positions.summing import EarlierFills, Summer, summing
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.coverage.opening import Opening

log = logging.getLogger(__name__)

_FIRST_WINDOW = HOUR
_FILLS_IN_A_WINDOW = 150_000  # A window is read into memory, and its length is adjusted to hold about this many.
_MOST_GROWTH = 4


def update_opening_positions(run: Run) -> None:
    """With POLY_OPENING, sum whatever earlier time is missing. Then remove superseded opening positions."""
    before = run.coverage().opening
    if run.settings.opening and (missing := prepare_opening(run)):
        _sum_from_source(run, missing)
    remove_superseded_openings(run.lake)
    after = run.coverage().opening
    if after and after != before:
        run.added[OPENING_POSITIONS.name] += sum(part.rows for part in after.parts)


def prepare_opening(run: Run) -> list[Span]:
    """List the markets that were open at the folder's start, sum its own earlier fills, and return the time missing."""
    start = run.coverage().own_start
    run.added["open_markets"] += markets.walk_listings(run, max(1, start - GRACE), quickly=False)
    if not time_missing_from_opening(Folder.of(run.coverage()), start):
        return []
    sum_held_fills(run.lake, start, run.lake)
    return time_missing_from_opening(Folder.of(run.coverage()), start)


def describe_reading(run: Run, missing: list[Span], opening: Opening) -> tuple[float, str]:
    """Return about how many seconds it takes to read this time from the source, and sentences that say so."""
    holes, of_fills = [Hole(span, (FILLS.name,)) for span in missing], run.request((FILLS,)).selection
    seconds = estimate(run.source, run.settings, holes, lambda hole: _narrowed(of_fills, opening, hole.span)).seconds
    text = (
        f"The opening positions need {show_duration(total_seconds(missing))} of earlier trades "
        f"({show_spans(missing)}). Reading them from {run.source.name} takes about {show_duration(seconds)}."
    )
    if seconds > SLOW_PLAN and not run.settings.made_up:
        # The archives may lack the V3 exchange, so they are of no help where only that is missing.
        archived = (each for each in EXCHANGES if each is not V3_EXCHANGE)
        helpful = archives_with(intersect(missing, opening.gaps_of(archived)))
        commands = [run.lake.command(f"import {each} --start {opening.until} --opening") for each in helpful]
        text += f" The public archives are quicker: {', then '.join(commands)}." if commands else ""
    return seconds, text


def _sum_from_source(run: Run, missing: list[Span]) -> None:
    """Sum all of the missing time that the source has, the newest first, so that recent markets are known soonest."""
    start, exchanges = run.coverage().own_start, run.scope(FILLS).contracts
    with summing(run.lake, start, missing_since=missing[0].start) as summer:
        of_the_source = (each for each in EXCHANGES if each.name in exchanges)
        readable = intersect(missing, summer.opening.gaps_of(of_the_source, Span(0, run.head())))
        if readable:
            log.info("%s", describe_reading(run, readable, summer.opening)[1])
            _Reading(run, summer).sum_up(readable)
    if left := intersect(missing, summer.opening.gaps):
        raise PipelineError(
            f"The opening positions lack {show_spans(left)}, which {run.source.name} does not have for every exchange. "
            f"{run.lake.command('sync --opening --source sqd')} reads it."
        )


def _narrowed(selection: Selection, opening: Opening, span: Span) -> Selection:
    """Return the selection without the exchanges whose fills of this time are all in the sums, as from an archive."""
    return replace(selection, left_out=[each.address for each in EXCHANGES if not opening.unsummed(each.name, span)])


class _Reading:
    """One reading of earlier time. Several workers each read a window, and the calling thread sums those up."""

    def __init__(self, run: Run, summer: Summer) -> None:
        self._run, self._summer = run, summer
        self._has_refunds = not run.why_not_kept(FEE_REFUNDS)
        self._request = run.request((FILLS, REFUNDS) if self._has_refunds else (FILLS,))
        self._window_length = _FIRST_WINDOW

    def sum_up(self, spans: list[Span]) -> None:
        """Read these spans, and add their fills to the opening positions."""
        jobs = (partial(self._read, window) for window in self._windows(spans))
        windows = work_ahead(jobs, self._run.settings.workers)
        with Progress("Summing opening positions", "days", total_seconds(spans) / DAY) as progress:
            try:
                for earlier in windows:
                    self._summer.add(earlier)
                    progress.position = f"back to {show_time(earlier.spans[0].start)[:-3]} UTC"
                    progress.advance(total_seconds(earlier.spans) / DAY)
            except BaseException:
                self._run.source.http.stop.set()  # The other workers must not wait for the source any longer.
                windows.close()
                self._run.source.http.stop.clear()
                raise

    def _windows(self, spans: list[Span]) -> Iterator[Span]:
        for start, end in reversed(spans):
            while start < end:
                window = Span(max(start, end - self._window_length), end)
                yield window
                end = window.start

    def _read(self, window: Span) -> EarlierFills:
        fills, refunds, count = [ORDER_FILLED.empty()], [FEE_REFUNDS.empty()], 1
        for page in self._run.source.pages(window, _narrowed(self._request.selection, self._summer.opening, window)):
            count += page.rows
            if FILLS in page.events:
                fills.append(self._summer.of_open_tokens(page.events[FILLS].rows))
            if REFUNDS in page.events:
                refunds.append(page.events[REFUNDS].rows)
        self._window_length = max(60, int(window.seconds * min(_MOST_GROWTH, _FILLS_IN_A_WINDOW / count)))
        exchanges = self._request.scopes[FILLS].contracts
        refunds_held = [window] if self._has_refunds else self._run.scope(REFUNDS).idle
        return EarlierFills([window], exchanges, pl.concat(fills), pl.concat(refunds), refunds_held)
