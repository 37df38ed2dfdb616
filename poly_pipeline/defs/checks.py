"""Asset checks. The rules are in `engine.checks`. Several share an op, since each op takes time."""

from collections import defaultdict
from collections.abc import Iterator

import dagster as dg

from poly_pipeline.defs.assets import priority
from poly_pipeline.defs.naming import Naming
from poly_pipeline.defs.step import as_step
from poly_pipeline.engine.checks import CHECKS, Check
from poly_pipeline.engine.finding import Finding
from poly_pipeline.engine.steps import ASSETS, STEPS, Step


def build_checks(naming: Naming) -> list[dg.AssetChecksDefinition]:
    """A step's checks follow it at once if one of them blocks. All others come after the last derived table."""
    groups: dict[Step, list[Check]] = defaultdict(list)
    for step in STEPS:
        checks = [check for check in CHECKS if check.asset in (asset.name for asset in step.assets)]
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
            if not finding.passed:
                context.log.warning(finding.message)
            is_error = check.blocking and not finding.only_warns
            yield dg.AssetCheckResult(
                asset_key=naming.key(check.asset),
                check_name=check.name,
                passed=finding.passed,
                severity=dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
                description=finding.message,
                metadata=finding.figures,
            )

    return look
