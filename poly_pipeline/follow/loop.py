"""Keeping a folder up with the chain, one short update after another."""

import logging
import time
from collections.abc import Set as AbstractSet
from functools import partial

from poly_pipeline.catalog import EVENTS
from poly_pipeline.errors import PipelineError, explain
from poly_pipeline.follow.helper import Helper
from poly_pipeline.follow.notify import Alarm, stall
from poly_pipeline.ingest import postponed
from poly_pipeline.markets.freshness import is_daily_refresh_due
from poly_pipeline.quality.checks import CHECKS
from poly_pipeline.run.keep import refuse_with_ledger
from poly_pipeline.run.opening import Run
from poly_pipeline.run.start import refuse_unusable_folder
from poly_pipeline.settings import Settings
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.steps import ASSETS, GAMMA, run_steps
from poly_pipeline.tables.trades import TRADES

log = logging.getLogger(__name__)

POLL_EVERY = 1.0
LONGEST_PAUSE = 60.0
# Gamma's listings are cached for minutes. In between, a new market is looked up when it first trades.
THOROUGH_EVERY = 60.0
# Trades wait up to a minute for a Gamma that is down, so it is left alone for a good while longer.
GAMMA_PAUSE = 300.0

_LISTINGS = {"markets", "open_markets"}
_EVENTS = {event.name for event in EVENTS}
_UP_TO_TRADES = {*_EVENTS, "missing_markets", TRADES.name}


class Follower:
    def __init__(self, settings: Settings, helper: Helper | None = None) -> None:
        """Raises for what no waiting can mend. After the first update, a `helper` does all that follows trades."""
        if settings.end is not None:
            raise PipelineError("--follow never ends, so it takes no end. Leave out --end, and unset POLY_END.")
        self._settings, self._alarm, self._run = settings, Alarm(settings), Run(settings)
        refuse_with_ledger(self._run)
        refuse_unusable_folder(self._run)
        self.reached: int | None = None  # the head of the last update that stored all it should
        self.trouble: str | None = None
        self._failures, self._thorough_at = 0, 0.0
        self._lasting: str | None = None  # a trouble that only a thorough update can show to be over
        self._is_gamma_down = False
        self._helper, self._helpers_gamma = helper, Gamma(settings)
        self._stored = self._summed_up = 0  # the updates that may have brought rows, and those that the helper has seen

    def update(self) -> float:
        """Does nothing if the chain has not moved. Returns the seconds to wait before the next."""
        try:
            head = self._update(self._next_run())
            self._failures, trouble = 0, self._lasting or stall(self._settings, head)
        except (PipelineError, OSError) as error:
            self._failures, trouble = self._failures + 1, explain(error)
        if trouble and trouble != self.trouble:
            log.warning("%s Following goes on.", trouble)
        self.trouble = trouble
        self._alarm.report(trouble)
        return min(POLL_EVERY * 2.0 ** min(self._failures, 10), LONGEST_PAUSE)

    def interrupt(self) -> None:
        """From another thread: ends every wait for a service."""
        self._run.source.http.stop.set()
        self._run.gamma.http.stop.set()
        self._helpers_gamma.http.stop.set()

    def _next_run(self) -> Run:
        """It takes over the connections, and the listings of the tables, unless the last one failed."""
        last = self._run
        self._run = Run(self._settings, None if self._failures else last.source)
        if not self._failures:
            self._run.lake, self._run.gamma = last.lake, last.gamma
        return self._run

    def _update(self, run: Run) -> int:
        head, is_thorough = run.head(), time.monotonic() >= self._thorough_at
        has_moved = head != self.reached or self._failures
        if self._helper is None or self.reached is None:
            if has_moved or is_thorough:
                self._steps(run, ASSETS.keys(), is_thorough)
        else:
            try:
                if has_moved:
                    self._stored += 1
                    # The daily walk of open markets keeps out lookups. Their trades get their markets after it.
                    is_walking = self._helper.is_busy and is_daily_refresh_due(run.lake)
                    self._steps(run, _UP_TO_TRADES - ({"missing_markets"} if is_walking else set()), False)
            finally:  # one event that fails must not hold up the tables that do without it
                if self._stored != self._summed_up or is_thorough:
                    self._helper.offer(partial(self._sum_up, run, self._stored))
        self.reached = head
        return head

    def _sum_up(self, earlier: Run, stored: int) -> None:
        """In the helper's thread. A failure lasts until a thorough update succeeds."""
        try:
            run = earlier.successor()
            run.gamma = self._helpers_gamma
            self._steps(run, ASSETS.keys() - _EVENTS, time.monotonic() >= self._thorough_at)
        except (PipelineError, OSError) as error:
            self._lasting = explain(error)
            self._thorough_at = max(self._thorough_at, time.monotonic() + THOROUGH_EVERY)
        self._summed_up = stored

    def _steps(self, run: Run, assets: AbstractSet[str], is_thorough: bool) -> None:
        run.assets = assets
        if not is_thorough:
            run.assets = assets - _LISTINGS - ({"missing_markets"} if self._is_gamma_down else set())
        try:
            run_steps(run)
        except PipelineError as error:
            if gamma_failure := postponed.failure_of(run, GAMMA):
                self._is_gamma_down, self._lasting = True, gamma_failure
                self._thorough_at = time.monotonic() + GAMMA_PAUSE
            elif is_thorough:
                self._lasting, self._thorough_at = str(error), time.monotonic() + THOROUGH_EVERY
            if str(error) != gamma_failure:
                raise
        else:
            if is_thorough:
                self._is_gamma_down, self._lasting = False, _check(run)
                self._thorough_at = time.monotonic() + THOROUGH_EVERY


def _check(run: Run) -> str | None:
    """The job's checks. Returns what a blocking one found."""
    fault = None
    for check in CHECKS:
        if not run.why_off(ASSETS[check.asset].table) and not (finding := check.look(run)).passed:
            message = f"Check {check.name} of {check.asset} failed: {finding.message}"
            if check.blocking and not finding.only_warns:
                fault = fault or message
            else:
                log.warning("%s", message)
    return fault
