import dagster as dg
from dagster._core.test_utils import create_run_for_test

from poly_pipeline.defs.runs import AUTOMATIC
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import swap, world_of
from poly_pipeline_tests.defs.test_automation import tick


def test_the_sensor_tells_once_of_failed_runs_a_dead_source_and_a_stall_and_of_their_ends(serve, inbox):
    rig = serve(world_of(swap(0)), notify_url=inbox.url, stuck_after=10**10)
    healthy, status = rig.sandbox.intercept, dg.DagsterRunStatus
    with dg.instance_for_test() as instance:
        tick(rig, instance)
        for outcome in (status.FAILURE, status.FAILURE, status.SUCCESS, status.SUCCESS):
            create_run_for_test(instance, job_name="update", status=outcome, tags=AUTOMATIC)
            tick(rig, instance)
        assert inbox.news == ["stopped", "recovered"]

        rig.sandbox.intercept = lambda *_: Response(503)
        tick(rig, instance, retry_for=600)
        assert len(inbox.messages) == 2
        tick(rig, instance, retry_for=0)
        rig.sandbox.intercept = healthy
        tick(rig, instance)
        tick(rig, instance, stuck_after=900)
    assert inbox.news == ["stopped", "recovered", "stopped", "recovered", "stopped"]
    for message, cause in zip(inbox.messages[::2], ("A run failed", "HTTP 503", "has stalled"), strict=True):
        assert cause in message["message"]
