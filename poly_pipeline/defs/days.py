"""The asset `days`, whose partitions show which UTC days the folder holds.

It is a bare spec, since a partitioned asset that can be executed would make the main job demand --partition.
"""

from pathlib import Path

import dagster as dg

from poly_pipeline.base.spans import DAY, Span, midnight, midnight_from, show_day, without
from poly_pipeline.defs.metadata import GROUP_OF_DAILY_TABLES
from poly_pipeline.defs.site import Site
from poly_pipeline.model import catalog
from poly_pipeline.model.events.contracts import FIRST_LEDGER_DAY
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.pipeline.run.run import Run

DAYS = dg.DailyPartitionsDefinition(start_date=show_day(FIRST_LEDGER_DAY), timezone="UTC")


def build_spec(site: Site) -> dg.AssetSpec:
    return dg.AssetSpec(
        site.key("days"),
        deps=[site.key(FILLS.name)],
        partitions_def=DAYS,
        group_name=site.name(GROUP_OF_DAILY_TABLES),
        description="One partition per UTC day, materialized once the folder holds all of that day's events. To fetch "
        f"missing days, launch a backfill of the job `{site.name('backfill')}`.",
    )


def held_days(run: Run) -> set[str]:
    """Return the UTC days that are held in full for every event that the folder keeps."""
    coverage = run.coverage()
    events = [event for event in catalog.EVENTS if not run.why_not_kept(event.table)]
    days = [Span(midnight(span.start), midnight_from(span.end)) for span in coverage.folder_time]
    whole = without(days, (hole for event in events for hole in coverage.holes(event, days, run.settings.source)))
    return {show_day(day) for span in whole for day in range(midnight_from(span.start), midnight(span.end), DAY)}


def report_days(context: dg.OpExecutionContext, run: Run, site: Site) -> None:
    """Make Dagster's record of the asset `days` match what the folder holds.

    The events belong to no run, since runs are pruned.
    """
    instance = context.instance
    key = site.key("days")
    if not _has_lasting_record(context):
        return
    # The record is read first, so that a day which another run adds meanwhile does not seem lost.
    recorded = instance.get_materialized_partitions(key)
    held = held_days(run)
    if recorded - held:  # Dagster can only forget all of an asset's partitions at once.
        instance.wipe_assets([key])
        recorded = set()
    for day in sorted(held - recorded):
        instance.report_runless_asset_event(dg.AssetMaterialization(key, partition=day))


def _has_lasting_record(context: dg.OpExecutionContext) -> bool:
    """Return whether anyone can see Dagster's record of this run.

    If the record ends with the command, every run would report the whole history of days for nothing.
    """
    instance = context.instance
    if instance.is_ephemeral:
        return False
    is_temporary = Path(instance.root_directory).name.startswith(".tmp_dagster_home")
    return context.run.remote_job_origin is not None or not is_temporary
