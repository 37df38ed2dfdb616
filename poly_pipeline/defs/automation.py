"""The job, and the sensor and schedules that start it. All start switched off."""

import dagster as dg

from poly_pipeline.defs import runs
from poly_pipeline.defs.resources import PipelineResource
from poly_pipeline.errors import PipelineError, explain
from poly_pipeline.spans import show_duration, show_time
from poly_pipeline.store.cursor import read_cursor, write_cursor
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import missing_spans, settled_parts
from poly_pipeline.sync.adoption import awaits_adoption, is_ours, refuse_v2_folder
from poly_pipeline.sync.pipeline import Pipeline
from poly_pipeline.sync.plan import settle_start, wanted_span

# Dagster gives a tick 60 seconds, and the next one is a retry anyway.
_TICK_TIMEOUT = 10

update = dg.define_asset_job(
    runs.JOB, dg.AssetSelection.all(), description="Fetch what is missing, and bring every table up to date."
)


@dg.sensor(job=update, minimum_interval_seconds=30, default_status=dg.DefaultSensorStatus.STOPPED)
def new_fills(context: dg.SensorEvaluationContext, pipeline: PipelineResource) -> dg.RunRequest | dg.SkipReason:
    """Requests `update` when something wanted is not held. Its cursor is the JSON of cursor_state.json."""
    try:
        run = pipeline.open(timeout=_TICK_TIMEOUT, retry_for=0)
        try:
            runs.prune_history(context.instance, run.settings)
            reason = runs.reason_to_wait(context.instance, run.settings) or _reason_to_skip(context.instance, run)
        finally:
            context.update_cursor(_cursor_json(run.lake))
    except (PipelineError, OSError) as error:
        reason = explain(error)
    return dg.SkipReason(reason) if reason else dg.RunRequest(tags=runs.AUTOMATIC)


def _reason_to_skip(instance: dg.DagsterInstance, run: Pipeline) -> str | None:
    failures, pause = runs.failures_in_a_row(instance)
    if pause > 0:
        return f"Backing off after {failures} failed run{'s' * (failures > 1)}: next try in {show_duration(pause)}."
    refuse_v2_folder(run.lake)
    head = run.head()
    if awaits_adoption(run.lake):
        return None
    wanted = wanted_span(run, settle_start(run), head)
    # After a failure the fills may be whole while a later table is behind.
    if failures or missing_spans(run.lake.manifest(), settled_parts(run.lake), wanted, run.source.exchanges):
        return None
    return f"Up to date: everything wanted before {show_time(wanted.end)} UTC is held."


def _cursor_json(lake: Lake) -> str | None:
    """The lake's cursor, also written to the file. A poly_data file that has not been taken in yet is left alone."""
    if is_ours(lake):
        with lake.committing():
            cursor = write_cursor(lake)
    else:
        cursor = read_cursor(lake)
    return cursor.to_json() if cursor else None


def _on_schedule(
    context: dg.ScheduleEvaluationContext, resource: PipelineResource, run_config: dict[str, object]
) -> dg.RunRequest | dg.SkipReason:
    try:
        settings = resource.open().settings
        runs.prune_history(context.instance, settings)
        reason = runs.reason_to_wait(context.instance, settings)
    except (PipelineError, OSError) as error:
        reason = explain(error)
    return dg.SkipReason(reason) if reason else dg.RunRequest(run_config=run_config, tags=runs.AUTOMATIC)


@dg.schedule(job=update, cron_schedule="0 * * * *", execution_timezone="UTC")
def hourly_update(context: dg.ScheduleEvaluationContext, pipeline: PipelineResource) -> dg.RunRequest | dg.SkipReason:
    """Updates every hour, for those who want no sensor."""
    return _on_schedule(context, pipeline, {})


@dg.schedule(job=update, cron_schedule="30 0 * * *", execution_timezone="UTC")
def daily_update(context: dg.ScheduleEvaluationContext, pipeline: PipelineResource) -> dg.RunRequest | dg.SkipReason:
    """Updates once a day, and asks Gamma again about traded markets that are still unresolved."""
    return _on_schedule(context, pipeline, {"ops": {"missing_markets": {"config": {"refresh_unresolved": True}}}})
