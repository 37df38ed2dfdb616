"""The sensor and the schedules that start the job `update`. All start switched off."""

import time
from typing import Any

import dagster as dg

from poly_pipeline.base.errors import PipelineError, explain, is_for_the_doctor, with_doctor
from poly_pipeline.base.spans import show_spans, show_time
from poly_pipeline.base.text import plural
from poly_pipeline.defs.runs import AUTOMATIC, FOLDER_TAG, OurRuns
from poly_pipeline.defs.site import Site
from poly_pipeline.pipeline.follow.notify import Alarm, stall
from poly_pipeline.pipeline.imports.adoption import awaits_adoption, is_adopted
from poly_pipeline.pipeline.poly_data.cursor import read_cursor, write_cursor
from poly_pipeline.pipeline.poly_data.folder import refuse_wrong_folder
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.run.start import wanted_span
from poly_pipeline.pipeline.steps import has_work
from poly_pipeline.store.lake import Lake

TICK_SECONDS = 30
# Dagster gives a tick 60 seconds, and the next one is a retry anyway.
_TICK_TIMEOUT = 10

Answer = dg.RunRequest | dg.SkipReason


def build_sensor(job: Any, site: Site) -> dg.SensorDefinition:
    @dg.sensor(
        name=site.name("new_fills"),
        job=job,
        minimum_interval_seconds=TICK_SECONDS,
        required_resource_keys=site.resource_keys,
        description="Starts a run when there are new trades to fetch, or a table is out of date. "
        "Its cursor is the JSON of "
        "cursor_state.json.",
    )
    def new_fills(context: dg.SensorEvaluationContext) -> Answer:
        try:
            run = site.open(context.resources)
            origin = context.code_location_origin
            alarm = Alarm(run.settings)
            ours = OurRuns(context.instance, run, site, origin.location_name if origin else None)
            try:
                ours.prune()
                reason = ours.reason_to_wait() or _reason_to_skip(ours, run, alarm)
            except (PipelineError, OSError) as error:
                # A tick tries only once, so the alarm waits for as long as a run would go on retrying.
                alarm.report(explain(error), grace=run.settings.retry_for)
                raise
            finally:
                context.update_cursor(_cursor_json(run.lake))
        except (PipelineError, OSError) as error:
            said = f"{explain(error)} The next tick, in {TICK_SECONDS} s, tries again."
            return dg.SkipReason(with_doctor(said, helps=is_for_the_doctor(error)))
        return _answer(run, reason, {})

    return new_fills


def build_schedules(job: Any, site: Site) -> list[dg.ScheduleDefinition]:
    def schedule(name: str, cron: str, description: str, run_config: dict[str, Any]) -> dg.ScheduleDefinition:
        def evaluate(context: dg.ScheduleEvaluationContext) -> Answer:
            try:
                run = site.open(context.resources)
                ours = OurRuns(context.instance, run, site, None)
                ours.prune()
                return _answer(run, ours.reason_to_wait(), run_config)
            except (PipelineError, OSError) as error:
                return dg.SkipReason(explain(error))

        options = {
            "execution_timezone": "UTC",
            "required_resource_keys": site.resource_keys,
            "description": description,
        }
        return dg.schedule(cron, name=site.name(name), job=job, **options)(evaluate)  # type: ignore[arg-type]

    refresh = {"resources": {site.name("pipeline"): {"config": {"refresh_unresolved": True}}}}
    return [
        schedule("hourly_update", "0 * * * *", "Updates every hour, for those who want no sensor.", {}),
        schedule("daily_update", "30 0 * * *", "Updates once a day, and asks again about unresolved markets.", refresh),
    ]


def _answer(run: Run, reason_to_skip: str | None, run_config: dict[str, Any]) -> Answer:
    """Return a skip if there is a reason for one, and otherwise a request for a run that is tagged as automatic."""
    tags = {**AUTOMATIC, FOLDER_TAG: str(run.lake.root)}
    return dg.SkipReason(reason_to_skip) if reason_to_skip else dg.RunRequest(run_config=run_config, tags=tags)


def _reason_to_skip(ours: OurRuns, run: Run, alarm: Alarm) -> str | None:
    """Return why the sensor should start no run now, or None. Also report failed runs and a stalled source."""
    failures, until, cause = ours.backoff()
    if failures:
        alarm.report(f"A run failed: {cause}")
    if until > time.time():
        return (
            f"Backing off after {plural(failures, 'failed run')}, until {show_time(int(until))} UTC. "
            f"The last one said: {cause}"
        )
    refuse_wrong_folder(run.lake)
    with run.source.http.hurried(_TICK_TIMEOUT, 0, "a tick waits no longer"):
        run.head()
    wanted = wanted_span(run)
    if not failures:
        alarm.report(stall(run.settings, run.head()))
    if failures or awaits_adoption(run.lake) or has_work(run, wanted):
        return None
    windows = run.lake.manifest().windows
    reason = f"Up to date: the folder has everything before {show_time(wanted.end)} UTC."
    if windows:
        reason += f" These one-off windows are unfinished, and need a run of their own: {show_spans(list(windows))}."
    return reason


def _cursor_json(lake: Lake) -> str | None:
    """Return the lake's cursor as JSON, and also write it to the cursor file.

    The cursor file of a poly_data folder that has not been adopted yet is only read.
    """
    cursor = write_cursor(lake) if is_adopted(lake) else read_cursor(lake)
    return cursor.to_json() if cursor else None
