"""The runner of the steps, and its one rule for errors: a failure or a blocking check stops only what needs it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from poly_pipeline.base.errors import Failures, PipelineError, explain, joined
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.pipeline.steps import ASSETS, DERIVING, STEPS, Asset, Step, asset_of
from poly_pipeline.store.table import StoredTable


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
        return f"Check {self.check.name} of {self.check.asset} failed: {self.finding.message}"


Outcome = Made | Changed | Checked


class Runner:
    """The executor of one run: it makes the selected assets that are switched on, and runs the given checks.

    `failed` names assets that failed before this runner began. The assets that need them are not made.
    """

    def __init__(self, run: Run, checks: Collection[Check] = (), failed: Iterable[str] = ()) -> None:
        self._run = run
        self._checks = checks
        self.failures: Failures = {}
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
        # The last steps can change the labels of derived tables, and the positions that they begin with.
        if self._run.added["open_markets"] or self._run.added["opening_positions"]:
            for step in DERIVING:
                self._make(step)
        yield from self._later_changes()

    def _is_live(self, asset: Asset) -> bool:
        """Return whether the asset is switched on, and no failure has stopped it."""
        return asset.name not in self._stopped and not self._run.why_not_kept(asset.table)

    def _make(self, step: Step) -> list[Asset]:
        """Do the step's work if any of its assets is wanted, and return the assets that were made."""
        wanted = [asset for asset in step.assets if self._run.includes(asset.name) and self._is_live(asset)]
        if not wanted:
            return []
        try:
            self._fail(step.work(self._run) or {})
        except (PipelineError, OSError) as error:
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
