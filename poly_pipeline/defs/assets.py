"""Our assets and their checks, as one op that tells Dagster of each as it is made.

Separate ops would not do. Dagster abandons all that follows a failed op, and trades must be made when Gamma is down.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from poly_pipeline.defs.days import report_days
from poly_pipeline.defs.op_work import opened_run, raise_failures
from poly_pipeline.defs.reporting import Reporter
from poly_pipeline.defs.site import Site
from poly_pipeline.defs.specs import all_specs
from poly_pipeline.pipeline.quality.asset_checks import CHECKS
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.runner import Check, Runner
from poly_pipeline.pipeline.steps import ASSETS


def build_assets(site: Site) -> dg.AssetsDefinition:
    check_specs = {check: _check_spec(check, site) for check in CHECKS}

    @dg.multi_asset(
        name=site.op("update_tables"),
        specs=all_specs(site),
        check_specs=list(check_specs.values()),
        can_subset=True,
        required_resource_keys=site.resource_keys,
    )
    def update_tables(context: dg.AssetExecutionContext) -> Iterator[Any]:
        """Fetches what is missing, and brings the selected tables up to date."""
        checks = [check for check, spec in check_specs.items() if spec.key in context.selected_asset_check_keys]
        of_op = context.op_execution_context
        run = None
        try:
            with opened_run(of_op, site) as run:
                _refuse_if_all_are_off(context, run, site)
                runner = Runner(run, checks)
                yield from map(Reporter(of_op, run, site).event, runner.outcomes())
                report_days(of_op, run, site)
                _say_which_are_off(context, run, site)
            raise_failures(runner.failures, needs_doctor=runner.needs_doctor)
        except dg.Failure:
            # If a wrong setting kept the run from opening, any asset may be one that is off.
            _wipe_if_never_made(context, map(site.key, _why_off(run) if run else ASSETS))
            raise

    return update_tables


def _why_off(run: Run) -> dict[str, str]:
    """Return the reason for each asset that is switched off, by its name."""
    return {name: why for name, asset in ASSETS.items() if (why := run.why_not_kept(asset.table))}


def _refuse_if_all_are_off(context: dg.AssetExecutionContext, run: Run, site: Site) -> None:
    """Raise if the job would make nothing, since it asks only for assets that are switched off."""
    reasons = {site.key(name): why for name, why in _why_off(run).items()}
    selected = sorted(context.job_def.asset_layer.selected_asset_keys)
    if selected and reasons.keys() >= set(selected):
        causes = " ".join(dict.fromkeys(reasons[key] for key in selected))
        raise dg.Failure(f"Nothing was made. {causes}", allow_retries=False)


def _say_which_are_off(context: dg.AssetExecutionContext, run: Run, site: Site) -> None:
    """Log the selected assets that are switched off, which explains a line that Dagster logs after the op."""
    names = defaultdict(list)
    for name, why in _why_off(run).items():
        if site.key(name) in context.selected_asset_keys:
            names[why].append(name)
    if names:
        listed = " ".join(f"{', '.join(off)}: {why}" for why, off in names.items())
        context.log.info(
            f'These assets are off, which is why Dagster says that this op "did not yield" their checks. {listed}'
        )


def _wipe_if_never_made(context: dg.AssetExecutionContext, keys: Iterable[dg.AssetKey]) -> None:
    """Wipe those of these assets that were never made, so that the UI does not show them as failed.

    Dagster shows as failed every asset that a failed run planned and did not make. An asset with a history is left
    alone, so that it keeps it.
    """
    made = context.instance.get_latest_materialization_events(keys := list(keys))
    if never_made := [key for key in keys if not made.get(key)]:
        context.instance.wipe_assets(never_made)


def _check_spec(check: Check, site: Site) -> dg.AssetCheckSpec:
    return dg.AssetCheckSpec(
        check.name, asset=site.key(check.asset), description=check.description, blocking=check.blocking
    )
