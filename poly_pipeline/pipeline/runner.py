"""The runner of the steps, and its one rule for errors: a failure or a blocking check stops only what needs it."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from poly_pipeline.base.errors import Failures, PipelineError, explain, is_for_the_doctor, joined
from poly_pipeline.model.catalog import BY_TIME
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.tables.trades import TRADES, TRADES_RECIPE
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.steps import ASSETS, DERIVING, STEPS, Asset, Step, asset_of
from poly_pipeline.store.table import StoredTable

if TYPE_CHECKING:
    from poly_pipeline.pipeline.publishing.publish import Published

log = logging.getLogger(__name__)

PUBLISHED = "published"  # This asset has no table. It comes after all others, where POLY_PUBLISH_URL is set.


@dataclass(frozen=True)
class Finding:
    """What a check found."""

    passed: bool
    message: str
    figures: dict[str, int | float] = field(default_factory=dict)
    only_warns: bool = False  # If True, a failure stops nothing, even when the check is blocking.


class Check(NamedTuple):
    """A data quality check of one asset. `look` runs it. If a blocking check fails, so does its asset."""

    asset: str
    name: str
    description: str
    look: Callable[[Run], Finding]
    blocking: bool = False


class Made(NamedTuple):
    """A report that the asset is up to date. It is repeated if a later step changes the asset's table."""

    asset: Asset


class Changed(NamedTuple):
    """A report that an asset's table has changed, although the asset failed or was not asked for."""

    asset: Asset


class Checked(NamedTuple):
    """A report that a check has run, with what it found."""

    check: Check
    finding: Finding

    @property
    def blocks(self) -> bool:
        """True if this result stops the assets that need the checked one."""
        return self.check.blocking and not (self.finding.passed or self.finding.only_warns)

    def __str__(self) -> str:
        return describe_failed_check(self.check.name, self.check.asset, self.finding.message)


def describe_failed_check(name: str, asset: str, message: str) -> str:
    """Return what a check found, and after it the names by which Dagster's UI shows that check."""
    return f"{message} (Check {name} of {asset}.)"


class Uploaded(NamedTuple):
    """A report that the folder has been published."""

    result: "Published"


Outcome = Made | Changed | Checked | Uploaded


class Runner:
    """The executor of one run: it makes the selected assets that are switched on, and runs the given checks.

    `failed` names assets that failed before this runner began. The assets that need them are not made.
    """

    def __init__(self, run: Run, checks: Collection[Check] = (), failed: Iterable[str] = ()) -> None:
        self._run = run
        self._checks = checks
        self.failures: Failures = {}
        self.needs_doctor = False  # A service, the network or the disk has failed, and not just what the user typed.
        self._stopped = set(failed)
        self._made: list[Asset] = []
        # Several assets can share a table. A change to it is reported for the one that owns it.
        self._owners = [asset for asset in ASSETS.values() if asset.name == asset_of(asset.table)]
        self._reported_stamps = {asset: self._stamp(asset) for asset in self._owners}

    def outcomes(self) -> Iterator[Outcome]:
        """Run the steps in order, and yield each result as it comes. Failures are in `failures` afterwards."""
        for step in STEPS:
            self._stopped.update(asset.name for asset in step.assets if self._stopped.intersection(asset.needs))
            for asset in self._make(step):
                self._made.append(asset)
                yield self._record_report(Made(asset))
            yield from self._check(step)
        self._update_what_was_derived_too_early()
        yield from self._later_changes()
        yield from self._publish()

    def _update_what_was_derived_too_early(self) -> None:
        """Make the derived tables again if markets or opening positions came after them, or came without them.

        The latter is so when just the failed assets of a run are made again. Trades must get their labels even then.
        """
        run = self._run
        has_new_markets = any(run.added[asset.name] for asset in ASSETS.values() if asset.table is MARKETS)
        labels_alone = run.includes("missing_markets") and not run.includes(TRADES.name)
        lacks_labels = has_new_markets and labels_alone and run.coverage().stale(TRADES_RECIPE)
        if lacks_labels or run.added["open_markets"] or run.added["opening_positions"]:
            for step in DERIVING:
                # Without markets a full run can leave the tokens and the carried tables empty, so the flows tell.
                tables = [asset.table if asset.table in BY_TIME else WALLET_FLOWS for asset in step.assets]
                was_made_before = any(map(run.coverage().parts, tables))
                self._make(step, even_unselected=bool(lacks_labels) and was_made_before)

    def _publish(self) -> Iterator[Uploaded]:
        """Publish the folder if the settings name a destination, unless its fills or its trades have failed."""
        run = self._run
        if not (run.settings.publish_url and run.includes(PUBLISHED)) or self._stopped & {FILLS.name, TRADES.name}:
            return
        try:
            from poly_pipeline.pipeline.publishing.publish import TERMS, publish  # It needs an extra.

            result = publish(run.lake, run.settings)
        except (PipelineError, OSError) as error:
            self._fail({PUBLISHED: explain(error)})
            return
        log.info("Version %s is at %s. %s", result.fingerprint, result.destination, TERMS if result.is_first else "")
        yield Uploaded(result)

    def _is_live(self, asset: Asset) -> bool:
        """Return whether the asset is switched on, and no failure has stopped it."""
        return asset.name not in self._stopped and not self._run.why_not_kept(asset.table)

    def _make(self, step: Step, *, even_unselected: bool = False) -> list[Asset]:
        """Do the step's work if any of its assets is wanted, and return the assets that were made."""
        selected = (asset for asset in step.assets if even_unselected or self._run.includes(asset.name))
        wanted = list(filter(self._is_live, selected))
        if not wanted:
            return []
        try:
            if failed_fetches := step.work(self._run):
                self.needs_doctor = True
                self._fail(failed_fetches)
        except (PipelineError, OSError) as error:
            self.needs_doctor |= is_for_the_doctor(error)
            self._fail({asset.name: explain(error) for asset in wanted})
        return [asset for asset in wanted if asset.name not in self._stopped]

    def _check(self, step: Step) -> Iterator[Checked]:
        """Run the checks of the step's assets, and yield their results. A check that raises fails its asset."""
        names = {asset.name for asset in step.assets if self._is_live(asset)}
        for check in self._checks:
            if check.asset not in names:
                continue
            try:
                checked = Checked(check, check.look(self._run))
            except (PipelineError, OSError) as error:
                self._fail({check.asset: explain(error)})
                continue
            if checked.blocks:
                self._fail({check.asset: str(checked)})
            yield checked

    def _fail(self, failures: Failures) -> None:
        self.failures |= failures
        self._stopped.update(failures)

    def _later_changes(self) -> Iterator[Made | Changed]:
        """Yield a report for each table that has changed since it was last reported.

        Lookups add to the markets, late labels change trades, and a fetch that fails may have stored some rows.
        """
        made_tables = {asset.table for asset in self._made}
        for asset in self._owners:
            if self._stamp(asset) != self._reported_stamps[asset] and not self._run.why_not_kept(asset.table):
                is_sound = asset.table in made_tables and asset.name not in self._stopped
                yield Made(asset) if is_sound else Changed(asset)

    def _record_report(self, made: Made) -> Made:
        """Remember the state in which the asset's table is reported, and return the report."""
        self._reported_stamps[made.asset] = self._stamp(made.asset)
        return made

    def _stamp(self, asset: Asset) -> bytes:
        """Return a value that changes whenever the asset's table does."""
        return StoredTable(self._run.lake, asset.table).stamp()


def run_steps(run: Run, checks: Collection[Check] = ()) -> Counter[str]:
    """Make the run's assets without reporting each one, and return the rows added to each.

    If any asset fails, raise `PipelineError` once all the other work is done.
    """
    runner = Runner(run, checks)
    made = [outcome.asset.name for outcome in runner.outcomes() if isinstance(outcome, Made)]
    if runner.failures:
        raise PipelineError(joined(runner.failures))
    return Counter({name: run.added[name] for name in made})
