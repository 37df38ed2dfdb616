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
from poly_pipeline.pipeline.quality.asset_checks import BLOCKING, CHECKS
from poly_pipeline.pipeline.run.run import Services, open_run
from poly_pipeline.pipeline.run.start import refuse_unusable_folder
from poly_pipeline.pipeline.runner import PUBLISHED, Checked, Runner, Uploaded
from poly_pipeline.pipeline.steps import ASSETS
from poly_pipeline.settings import Settings

log = logging.getLogger(__name__)

POLL_EVERY = 1.0
LONGEST_PAUSE = 60.0
# Gamma's listings are cached for minutes. In between, a new market is looked up when it first trades.
THOROUGH_EVERY = 60.0
# Trades wait up to a minute for a Gamma that is down, so it is left alone for a good while longer.
GAMMA_PAUSE = 300.0
# Each version has its own copy of the files that still grow, which stays for the grace period.
PUBLISH_EVERY = 900.0

_LISTINGS = {"markets", "open_markets", "profiles", "opening_positions"}  # Only a thorough update makes these.
_FROM_GAMMA = {*_LISTINGS, "missing_markets"}
_EVENTS = {event.name for event in EVENTS}
_UP_TO_TRADES = {*_EVENTS, "missing_markets", TRADES.name}


class Follower:
    """The state of `sync --follow`. The caller calls `update` in a loop, and waits as long as that says."""

    def __init__(self, settings: Settings, helper: Helper | None = None) -> None:
        """Check the settings and the folder, and raise for any problem that retrying cannot fix.

        With a `helper`, every update after the first leaves the work that comes after trades to the helper's thread.
        """
        if settings.end is not None:
            raise PipelineError("--follow never ends, so it takes no end. Leave out --end, and unset POLY_END.")
        self._settings = settings
        self._alarm = Alarm(settings)
        self._run = open_run(settings)
        refuse_unusable_folder(self._run)
        self.reached: int | None = None  # This is the head of the last update that stored all it should.
        self.trouble: str | None = None
        self._failures_in_a_row = 0
        self._next_thorough_at = 0.0
        self._next_publishing_at = 0.0
        self._unresolved_trouble: str | None = None  # Only a thorough update can show that this trouble is over.
        self._is_gamma_down = False
        self._helper = helper
        self._helper_services = Services(settings)
        self._last_failures: Failures = {}
        # The helper has work to do while it has not seen every update that may have brought rows.
        self._update_count = 0
        self._update_count_seen_by_helper = 0

    def update(self) -> float:
        """Run one update, report any trouble, and return the seconds to wait before the next.

        Nothing is done if the chain has not moved and no other work is due. The wait doubles with each failure in a
        row.
        """
        try:
            head = self._update()
            trouble = self._unresolved_trouble or stall(self._settings, head)
            self._failures_in_a_row = 0
        except (PipelineError, OSError) as error:
            trouble = explain(error)
            self._failures_in_a_row += 1
        if trouble and trouble != self.trouble:
            log.warning("%s Following goes on.", trouble)
        self.trouble = trouble
        self._alarm.report(trouble)
        return min(POLL_EVERY * 2.0 ** min(self._failures_in_a_row, 10), LONGEST_PAUSE)

    def interrupt(self) -> None:
        """End every wait for a service. This is meant to be called from another thread."""
        for services in (self._run.services, self._helper_services):
            for service in (services.source, services.gamma, services.data_api, services.node):
                service.http.stop.set()

    def _update(self) -> int:
        """Bring the folder up to the source's head, and return that head.

        An update reuses the connections and the file listings of the one before, unless that one failed.
        """
        kept = open_run(self._settings) if self._failures_in_a_row else self._run
        self._run = open_run(self._settings, lake=kept.lake, services=kept.services)
        head = self._run.head()
        is_thorough = time.monotonic() >= self._next_thorough_at
        is_behind = head != self.reached or self._failures_in_a_row > 0
        if self._helper is None or self.reached is None:
            if is_behind or is_thorough:
                self._last_failures = self._take_steps(ASSETS.keys(), self._run.services, head, is_thorough)
        else:
            if is_behind:
                self._update_count += 1
                # Tokens cannot be looked up during the daily walk of open markets. Their trades are labelled after it.
                is_walking = self._helper.is_busy and is_daily_refresh_due(self._run.lake)
                assets = set(_UP_TO_TRADES)
                if is_walking:
                    assets.remove("missing_markets")
                self._last_failures = self._take_steps(assets, self._run.services, head, is_thorough=False)
            if self._update_count != self._update_count_seen_by_helper or is_thorough:
                self._helper.offer(partial(self._update_in_background, head, self._update_count, self._last_failures))
        if is_behind and self._last_failures:
            raise PipelineError(joined(self._last_failures))
        self.reached = head
        return head

    def _update_in_background(self, head: int, update_count: int, failed: Failures) -> None:
        """Make every asset that is not an event. This runs in the helper's thread.

        A failure here is reported as trouble until a thorough update succeeds.
        """
        is_thorough = time.monotonic() >= self._next_thorough_at
        try:
            failures = self._take_steps(ASSETS.keys() - _EVENTS, self._helper_services, head, is_thorough, failed)
            trouble = joined(failures)
        except (PipelineError, OSError) as error:
            trouble = explain(error)
        if trouble:
            self._unresolved_trouble = trouble
        if trouble and is_thorough:
            self._next_thorough_at = max(self._next_thorough_at, time.monotonic() + THOROUGH_EVERY)
        self._update_count_seen_by_helper = update_count

    def _take_steps(
        self, assets: AbstractSet[str], services: Services, head: int, is_thorough: bool, failed: Iterable[str] = ()
    ) -> Failures:
        """Make these assets, and return the failures of those that do not come from Gamma.

        A failure of Gamma does not fail the update. It is noted as trouble, and Gamma is left alone for a while.
        """
        checks = CHECKS if is_thorough else [each for each in BLOCKING if each.asset in assets]
        if not is_thorough:
            assets = assets - _LISTINGS
            if self._is_gamma_down:
                assets = assets - {"missing_markets"}
        elif time.monotonic() >= self._next_publishing_at:
            assets = {*assets, PUBLISHED}
        run = open_run(self._settings, assets, lake=self._run.lake, services=services, head=head)
        runner = Runner(run, checks, failed)
        for outcome in runner.outcomes():
            if isinstance(outcome, Checked) and not (outcome.finding.passed or outcome.blocks):
                log.warning("%s", outcome)
            elif isinstance(outcome, Uploaded):
                self._next_publishing_at = time.monotonic() + PUBLISH_EVERY
        others = {asset: cause for asset, cause in runner.failures.items() if asset not in _FROM_GAMMA}
        is_gamma_down = len(others) < len(runner.failures)
        others.pop(PUBLISHED, None)  # That is trouble too, but no reason to pause the fills.
        if is_thorough or is_gamma_down:
            self._is_gamma_down = is_gamma_down
            self._unresolved_trouble = joined(runner.failures) or None
            self._next_thorough_at = time.monotonic() + (GAMMA_PAUSE if is_gamma_down else THOROUGH_EVERY)
        return others
