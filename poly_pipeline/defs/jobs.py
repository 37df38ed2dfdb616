"""The two jobs: `update`, and `backfill` for days that are picked in the UI."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, Span, parse_time, show_day, show_time
from poly_pipeline.defs.days import DAYS, report_days
from poly_pipeline.defs.op_work import opened_run, raise_failures
from poly_pipeline.defs.reporting import Reporter
from poly_pipeline.defs.site import Site
from poly_pipeline.defs.windows import WINDOWS
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.pipeline.quality.asset_checks import CHECKS
from poly_pipeline.pipeline.run.keep import first_kept
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.runner import PUBLISHED, Runner
from poly_pipeline.pipeline.steps import ASSETS

# dagster.yaml lets one run with this tag work at a time, since each has a rate limit of its own.
BACKFILL_TAG = "poly_pipeline/backfill"


def build_update(site: Site, executor: dg.ExecutorDefinition) -> Any:
    assets = list(ASSETS)
    if site.on_celery:
        assets.append(WINDOWS)
    if site.publishes:
        assets.append(PUBLISHED)
    return dg.define_asset_job(
        site.name("update"),
        dg.AssetSelection.assets(*map(site.key, assets)),
        description="Fetch what is missing, and bring every table up to date.",
        executor_def=executor,
    )


def build_backfill(site: Site, executor: dg.ExecutorDefinition, windows: dg.GraphDefinition | None) -> dg.JobDefinition:
    @dg.op(
        name=site.op("update_day"),
        ins={"fetched": dg.In(dg.Nothing)},
        out=dg.Out(dg.Nothing),
        required_resource_keys=site.resource_keys,
    )
    def update_day(context: dg.OpExecutionContext) -> Iterator[Any]:
        """Fetches the day, or the window that was typed, and brings every table up to date."""
        with opened_run(context, site) as run:
            runner = Runner(run, CHECKS)
            yield from map(Reporter(context, run, site).event, runner.outcomes())
            report_days(context, run, site)
            if context.has_partition_key and not runner.failures:
                _require_whole_day(run, parse_time(context.partition_key))
        raise_failures(runner.failures, needs_doctor=runner.needs_doctor)
        yield dg.Output(None)

    @dg.job(
        name=site.name("backfill"),
        description="Fetch the UTC days that you pick. The asset `days` shows which are missing.",
        partitions_def=DAYS,
        executor_def=executor,
        tags={BACKFILL_TAG: "true"},
    )
    def backfill() -> None:
        if windows:
            update_day(windows())
        else:
            update_day()

    return backfill


def _require_whole_day(run: Run, day: int) -> None:
    """Raise if the day's fills are not all held, since Dagster marks the partition of every run that succeeds."""
    if run.coverage().holes(FILLS, [Span(day, day + DAY)], run.settings.source):
        cause = "POLY_KEEP drops it" if day < first_kept(run) else f"the source ends at {show_time(run.head())} UTC"
        raise PipelineError(f"{show_day(day)} could not be fetched whole: {cause}.")
