"""Taking the steps, and the one rule for what goes wrong: a failure or a blocking check stops only what needs it."""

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
    only_warns: bool = False  # even from a blocking check


class Check(NamedTuple):
    asset: str
    name: str
    description: str
    look: Callable[[Run], Finding]
    blocking: bool = False


class Made(NamedTuple):
    """The asset is up to date. It comes again if a later step changes its table."""

    asset: Asset


class Changed(NamedTuple):
    """The table of an asset that failed, or was not asked for, has changed all the same."""

    asset: Asset


class Checked(NamedTuple):
    check: Check
    finding: Finding

    @property
    def blocks(self) -> bool:
        return self.check.blocking and not (self.finding.passed or self.finding.only_warns)

    def __str__(self) -> str:
        return f"Check {self.check.name} of {self.check.asset} failed: {self.finding.message}"


Outcome = Made | Changed | Checked


class Runner:
    """Makes the run's assets that are on, and runs these checks. `failed` are assets that have failed before it."""

    def __init__(self, run: Run, checks: Collection[Check] = (), failed: Iterable[str] = ()) -> None:
        self._run, self._checks = run, checks
        self.failures: Failures = {}
        self._stopped, self._made = set(failed), list[Asset]()
        self._owners = [asset for asset in ASSETS.values() if asset.name == asset_of(asset.table)]
        self._reported = {asset: self._stamp(asset) for asset in self._owners}

    def outcomes(self) -> Iterator[Outcome]:
        """Does the work, and tells of each result as it comes. Failures are in `failures` afterwards."""
        for step in STEPS:
            self._stopped.update(asset.name for asset in step.assets if self._stopped.intersection(asset.needs))
            for asset in self._make(step):
                self._made.append(asset)
                yield self._noted(Made(asset))
            yield from self._check(step)
        if self._run.added["open_markets"]:  # the last step has brought labels
            for step in DERIVING:
                self._make(step)
        yield from self._later_changes()

    def _is_live(self, asset: Asset) -> bool:
        return asset.name not in self._stopped and not self._run.why_off(asset.table)

    def _make(self, step: Step) -> list[Asset]:
        wanted = [asset for asset in step.assets if self._run.includes(asset.name) and self._is_live(asset)]
        try:
            self._fail((step.work(self._run) or {}) if wanted else {})
        except (PipelineError, OSError) as error:
            self._fail({asset.name: explain(error) for asset in wanted})
        return [asset for asset in wanted if asset.name not in self._stopped]

    def _check(self, step: Step) -> Iterator[Checked]:
        names = {asset.name for asset in step.assets if self._is_live(asset)}
        for check in (check for check in self._checks if check.asset in names):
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
        """Lookups add to the markets, late labels change trades, and a fetch that fails has stored some rows."""
        made_tables = {asset.table for asset in self._made}
        for asset in self._owners:
            if self._stamp(asset) != self._reported[asset] and not self._run.why_off(asset.table):
                is_sound = asset.table in made_tables and asset.name not in self._stopped
                yield Made(asset) if is_sound else Changed(asset)

    def _noted(self, made: Made) -> Made:
        self._reported[made.asset] = self._stamp(made.asset)
        return made

    def _stamp(self, asset: Asset) -> bytes:
        return StoredTable(self._run.lake, asset.table).stamp()


def run_steps(run: Run, checks: Collection[Check] = ()) -> Counter[str]:
    """Makes the run's assets with nobody watching. Returns the rows added to each, or raises once all is done."""
    runner = Runner(run, checks)
    made = [outcome.asset.name for outcome in runner.outcomes() if isinstance(outcome, Made)]
    if runner.failures:
        raise PipelineError(joined(runner.failures))
    return Counter({name: run.added[name] for name in made})
