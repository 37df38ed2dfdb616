"""Asset checks. The rules are in `engine.checks`. Several share an op, since each op takes time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from poly_pipeline import catalog
from poly_pipeline.defs.naming import Naming
from poly_pipeline.defs.step import Context, as_step, priority
from poly_pipeline.errors import PipelineError
from poly_pipeline.quality.checks import CHECKS, Check
from poly_pipeline.quality.finding import Finding
from poly_pipeline.run.opening import Run
from poly_pipeline.settings import load_settings
from poly_pipeline.steps import ASSETS, STEPS, Step


def undeclared_checks() -> list[Check]:
    """The ledger's, while it is off: Dagster takes time for each declared check in every run, even a skipped one."""
    try:
        keeps_ledger = Run(load_settings()).keeps_ledger
    except (PipelineError, OSError):  # the first step reports it
        return []
    return [] if keeps_ledger else [check for check in CHECKS if catalog.is_ledger(ASSETS[check.asset].table)]


def evaluations(context: Context, run: Run, undeclared: list[Check], naming: Naming) -> list[dg.AssetCheckEvaluation]:
    """For a run that has the ledger on, though it was off when the definitions were loaded."""
    return [
        dg.AssetCheckEvaluation(**_outcome(context, check, check.look(run), naming))
        for check in undeclared
        if run.includes(check.asset) and not run.why_off(ASSETS[check.asset].table)
    ]


def of_step(step: Step, checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.asset in (asset.name for asset in step.assets)]


def build_checks(naming: Naming, undeclared: Sequence[Check]) -> list[dg.AssetChecksDefinition]:
    """A step's checks follow it at once if one of them blocks. All others come after the last derived table."""
    groups: dict[Step, list[Check]] = defaultdict(list)
    for step in STEPS:
        checks = [check for check in of_step(step, CHECKS) if check not in undeclared]
        groups[step if any(check.blocking for check in checks) else STEPS[-2]] += checks
    return [_in_one_op(step, checks, naming) for step, checks in groups.items()]


def _in_one_op(step: Step, checks: list[Check], naming: Naming) -> dg.AssetChecksDefinition:
    specs = {
        check: dg.AssetCheckSpec(
            check.name, asset=naming.key(check.asset), description=check.description, blocking=check.blocking
        )
        for check in checks
    }

    @dg.multi_asset_check(
        name=naming.op(f"checks_after_{step.name}"),
        specs=list(specs.values()),
        can_subset=True,
        required_resource_keys={"pipeline"},
        op_tags=priority(step, of_checks=True),
    )
    def look(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        findings = {}
        with as_step(context, naming) as run:
            for check in (check for check, spec in specs.items() if spec.key in context.selected_asset_check_keys):
                if not (why_off := run.why_off(ASSETS[check.asset].table)):
                    findings[check] = check.look(run)
                elif check.blocking:
                    findings[check] = Finding(True, why_off)
        for check, finding in findings.items():
            yield dg.AssetCheckResult(**_outcome(context, check, finding, naming))

    return look


def _outcome(context: Context, check: Check, finding: Finding, naming: Naming) -> dict[str, Any]:
    """Also logs a failure."""
    if not finding.passed:
        context.log.warning(finding.message)
    is_error = check.blocking and not finding.only_warns
    return {
        "asset_key": naming.key(check.asset),
        "check_name": check.name,
        "passed": finding.passed,
        "severity": dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
        "description": finding.message,
        "metadata": finding.figures,
    }
