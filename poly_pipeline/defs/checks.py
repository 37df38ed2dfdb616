"""Asset checks. The rules are in `sync.health`."""

from collections.abc import Callable

import dagster as dg

from poly_pipeline.defs.resources import PipelineResource
from poly_pipeline.defs.step import run_step
from poly_pipeline.sync import health
from poly_pipeline.sync.pipeline import Pipeline


def _check(
    asset: str, name: str, description: str, look: Callable[[Pipeline], health.Finding], *, blocking: bool = False
) -> dg.AssetChecksDefinition:
    @dg.asset_check(asset=asset, name=name, description=description, blocking=blocking)
    def check(context: dg.AssetCheckExecutionContext, pipeline: PipelineResource) -> dg.AssetCheckResult:
        finding = run_step(context.log, pipeline, look)
        if not finding.passed:
            context.log.warning(finding.message)
        severity = dg.AssetCheckSeverity.ERROR if blocking else dg.AssetCheckSeverity.WARN
        return dg.AssetCheckResult(
            passed=finding.passed, severity=severity, description=finding.message, metadata=finding.figures
        )

    return check


CHECKS = [
    _check(
        "order_filled",
        "no_hole",
        "Everything from the folder's start to its newest row is held.",
        lambda run: health.no_hole(run.lake, run.source.exchanges),
    ),
    _check(
        "order_filled",
        "unique_keys",
        "No log, and no subgraph id, is held twice.",
        lambda run: health.unique_keys(run.lake),
        blocking=True,
    ),
    _check(
        "order_filled",
        "freshness",
        "The data is at most two hours behind the clock, or POLY_END.",
        lambda run: health.freshness(run.lake, run.settings.end),
    ),
    _check(
        "order_filled",
        "exchanges_active",
        "The newest hours have fills, and at least a fifth as many as the week before. If not, Polymarket may have "
        "moved to a new exchange.",
        lambda run: health.activity(run.lake),
    ),
    _check(
        "trades",
        "trades_equal_fills",
        "Each fill has exactly one trade.",
        lambda run: health.trades_equal_fills(run.lake),
        blocking=True,
    ),
    _check(
        "trades",
        "unlabelled_share",
        "At most 5% of the new trades lack a market.",
        lambda run: health.labelled_share(run.lake),
    ),
    _check("trades", "prices_in_range", "New prices lie within 0 to 1.", lambda run: health.prices_in_range(run.lake)),
]
