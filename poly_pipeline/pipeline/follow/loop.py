"""Keeping a folder up with the chain, one short update after another.

Now and then an update is thorough: it also walks Gamma's listings, and runs every check.
"""

import logging
import time
from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from functools import partial

from poly_pipeline.base.errors import Failures, PipelineError, explain, joined
from poly_pipeline.markets.freshness import is_daily_refresh_due
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.pipeline.follow.helper import Helper
from poly_pipeline.pipeline.follow.notify import Alarm, stall
from poly_pipeline.pipeline.quality.checks import BLOCKING, CHECKS
from poly_pipeline.pipeline.run.opening import Services, open_run
from poly_pipeline.pipeline.run.start import refuse_unusable_folder
from poly_pipeline.pipeline.runner import Checked, Runner
from poly_pipeline.pipeline.steps import ASSETS
from poly_pipeline.settings import Settings

log = logging.getLogger(__name__)

POLL_EVERY = 1.0
LONGEST_PAUSE = 60.0
# Gamma's listings are cached for minutes. In between, a new market is looked up when it first trades.
THOROUGH_EVERY = 60.0
# Trades wait up to a minute for a Gamma that is down, so it is left alone for a good while longer.
GAMMA_PAUSE = 300.0

_LISTINGS = {"markets", "open_markets"}
_FROM_GAMMA = {*_LISTINGS, "missing_markets"}
_EVENTS = {event.name for event in EVENTS}
_UP_TO_TRADES = {*_EVENTS, "missing_markets", TRADES.name}


class Follower:
    def __init__(self, settings: Settings, helper: Helper | None = None) -> None:
        """Raises for what no waiting can mend. After the first update, a `helper` does all that follows trades."""
        if settings.end is not None:
            raise PipelineError("--follow never ends, so it takes no end. Leave out --end, and unset POLY_END.")
        self._settings, self._alarm, self._run = settings, Alarm(settings), open_run(settings)
        refuse_unusable_folder(self._run)
        self.reached: int | None = None  # the head of the last update that stored all it should
        self.trouble: str | None = None
        self._failures, self._thorough_at = 0, 0.0
        self._unresolved_trouble: str | None = None  # a trouble that only a thorough update can show to be over
        self._is_gamma_down = False
        self._helper, self._helpers_services = helper, Services(settings)
        self._failed: Failures = {}  # in the last update
        self._stored = self._summed_up = 0  # the updates that may have brought rows, and those that the helper has seen

    def update(self) -> float:
        """Does nothing if the chain has not moved. Returns the seconds to wait before the next."""
        try:
            head = self._update()
            self._failures, trouble = 0, self._unresolved_trouble or stall(self._settings, head)
        except (PipelineError, OSError) as error:
            self._failures, trouble = self._failures + 1, explain(error)
        if trouble and trouble != self.trouble:
            log.warning("%s Following goes on.", trouble)
        self.trouble = trouble
        self._alarm.report(trouble)
        return min(POLL_EVERY * 2.0 ** min(self._failures, 10), LONGEST_PAUSE)

    def interrupt(self) -> None:
        """From another thread: ends every wait for a service."""
        for services in (self._run.services, self._helpers_services):
            for service in (services.source, services.gamma, services.data_api, services.node):
                service.http.stop.set()

    def _update(self) -> int:
        """Each takes over the connections and the listings of the tables, unless the one before failed."""
        kept = self._run if not self._failures else open_run(self._settings)
        self._run = open_run(self._settings, lake=kept.lake, services=kept.services)
        head, is_thorough = self._run.head(), time.monotonic() >= self._thorough_at
        has_moved = head != self.reached or self._failures
        if self._helper is None or self.reached is None:
            if has_moved or is_thorough:
                self._failed = self._take_steps(ASSETS.keys(), self._run.services, head, is_thorough)
        else:
            if has_moved:
                self._stored += 1
                # The daily walk of open markets keeps out lookups. Their trades get their markets after it.
                is_walking = self._helper.is_busy and is_daily_refresh_due(self._run.lake)
                assets = _UP_TO_TRADES - ({"missing_markets"} if is_walking else set())
                self._failed = self._take_steps(assets, self._run.services, head, is_thorough=False)
            if self._stored != self._summed_up or is_thorough:
                self._helper.offer(partial(self._update_in_background, head, self._stored, self._failed))
        if has_moved and self._failed:
            raise PipelineError(joined(self._failed))
        self.reached = head
        return head

    def _update_in_background(self, head: int, stored: int, failed: Failures) -> None:
        """Makes all that is no event, in the helper's thread. A failure lasts until a thorough update succeeds."""
        is_thorough = time.monotonic() >= self._thorough_at
        try:
            failures = self._take_steps(ASSETS.keys() - _EVENTS, self._helpers_services, head, is_thorough, failed)
            trouble = joined(failures)
        except (PipelineError, OSError) as error:
            trouble = explain(error)
        if trouble:
            self._unresolved_trouble = trouble
        if trouble and is_thorough:
            self._thorough_at = max(self._thorough_at, time.monotonic() + THOROUGH_EVERY)
        self._summed_up = stored

    def _take_steps(
        self, assets: AbstractSet[str], services: Services, head: int, is_thorough: bool, failed: Iterable[str] = ()
    ) -> Failures:
        """Returns the failures but Gamma's, which only pause the asking of Gamma."""
        checks = CHECKS if is_thorough else [each for each in BLOCKING if each.asset in assets]
        if not is_thorough:
            assets = assets - _LISTINGS - ({"missing_markets"} if self._is_gamma_down else set())
        run = open_run(self._settings, assets, lake=self._run.lake, services=services, head=head)
        runner = Runner(run, checks, failed)
        for outcome in runner.outcomes():
            if isinstance(outcome, Checked) and not (outcome.finding.passed or outcome.blocks):
                log.warning("%s", outcome)
        others = {asset: cause for asset, cause in runner.failures.items() if asset not in _FROM_GAMMA}
        is_gamma_down = len(others) < len(runner.failures)
        if is_thorough or is_gamma_down:
            self._is_gamma_down, self._unresolved_trouble = is_gamma_down, joined(runner.failures) or None
            self._thorough_at = time.monotonic() + (GAMMA_PAUSE if is_gamma_down else THOROUGH_EVERY)
        return others
