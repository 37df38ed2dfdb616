"""Our assets and their checks, as one op that tells Dagster of each as it is made.

Separate ops would not do. Dagster abandons all that follows a failed op, and trades must be made when Gamma is down.
"""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import dagster as dg

from poly_pipeline.defs import metadata
from poly_pipeline.defs.days import report_days
from poly_pipeline.defs.op_work import opened_run, raise_failures
from poly_pipeline.defs.site import Site
from poly_pipeline.defs.windows import WINDOWS
from poly_pipeline.model import catalog
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.pipeline.quality.asset_checks import CHECKS
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.pipeline.runner import Changed, Check, Checked, Made, Runner
from poly_pipeline.pipeline.steps import ASSETS, Asset

# With these windows, the hourly schedule never causes a warning, and the daily one never a failure.
FRESHNESS = dg.FreshnessPolicy.time_window(fail_window=timedelta(hours=26), warn_window=timedelta(hours=2))


def build_assets(site: Site) -> dg.AssetsDefinition:
    check_specs = {check: _check_spec(check, site) for check in CHECKS}

    @dg.multi_asset(
        name=site.op("update_tables"),
        specs=[_spec(asset, site) for asset in ASSETS.values()],
        check_specs=list(check_specs.values()),
        can_subset=True,
        required_resource_keys=site.resource_keys,
    )
    def update_tables(context: dg.AssetExecutionContext) -> Iterator[Any]:
        """Fetches what is missing, and brings the selected tables up to date."""
        checks = [check for check, spec in check_specs.items() if spec.key in context.selected_asset_check_keys]
        with opened_run(context.op_execution_context, site) as run:
            runner = Runner(run, checks)
            unreported = set(context.selected_asset_keys)
            for outcome in runner.outcomes():
                if isinstance(outcome, Checked):
                    yield _check_result(context, outcome, site)
                    continue
                key = site.key(outcome.asset.name)
                if isinstance(outcome, Made) and key in unreported:
                    unreported.remove(key)
                    yield dg.MaterializeResult(asset_key=key, metadata=metadata.of_table(run, outcome.asset))
                else:
                    yield asset_event(run, outcome, site)
            report_days(context.op_execution_context, run, site)
            if runner.failures:
                _wipe_unmade_assets_that_are_off(context, run, site)
        raise_failures(runner.failures)

    return update_tables


def asset_event(run: Run, outcome: Made | Changed, site: Site) -> dg.AssetMaterialization | dg.AssetObservation:
    """Return the Dagster event for an outcome that is not one of the op's outputs."""
    kind = dg.AssetMaterialization if isinstance(outcome, Made) else dg.AssetObservation
    return kind(site.key(outcome.asset.name), metadata=metadata.of_table(run, outcome.asset))


def _wipe_unmade_assets_that_are_off(context: dg.AssetExecutionContext, run: Run, site: Site) -> None:
    """Wipe the assets that are switched off and were never made, so that the UI does not show them as failed.

    Dagster shows as failed every asset that a failed run planned and did not make. An asset with a history is left
    alone, so that it keeps it.
    """
    off = [site.key(asset.name) for asset in ASSETS.values() if run.why_not_kept(asset.table)]
    made = context.instance.get_latest_materialization_events(off)
    if never_made := [key for key in off if not made.get(key)]:
        context.instance.wipe_assets(never_made)


def _spec(asset: Asset, site: Site) -> dg.AssetSpec:
    recipe = catalog.RECIPE_OF.get(asset.table)
    # The other events take the fills' time, but are not made from them. Their sixteen edges would bury the graph.
    inputs = [] if asset.table in catalog.EVENT_OF else [*asset.needs, *asset.uses]
    windows = [WINDOWS] if site.on_celery and asset.name == FILLS.name else []
    return dg.AssetSpec(
        site.key(asset.name),
        deps=map(site.key, [*inputs, *windows]),
        description=metadata.description(asset),
        group_name=site.name(metadata.group(asset)),
        kinds=metadata.kinds(asset),
        metadata=metadata.column_docs(asset),
        code_version=str(recipe.version) if recipe else None,
        freshness_policy=FRESHNESS,
        skippable=True,
    ).with_io_manager_key(site.tables_io)


def _check_spec(check: Check, site: Site) -> dg.AssetCheckSpec:
    return dg.AssetCheckSpec(
        check.name, asset=site.key(check.asset), description=check.description, blocking=check.blocking
    )


def _check_result(context: dg.AssetExecutionContext, checked: Checked, site: Site) -> dg.AssetCheckResult:
    """Convert a check's finding to Dagster's result, and log it if the check failed."""
    check, finding = checked
    if not finding.passed:
        context.log.warning(finding.message)
    is_error = check.blocking and not finding.only_warns
    return dg.AssetCheckResult(
        asset_key=site.key(check.asset),
        check_name=check.name,
        passed=finding.passed,
        severity=dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
        description=finding.message,
        metadata=finding.figures,
    )
