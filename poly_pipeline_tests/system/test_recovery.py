"""Failures and kills, under Dagster's real web server and daemon."""

import sys

import pytest
import requests

from poly_pipeline.sandbox.wire import Response
from poly_pipeline.spans import HOUR, Span
from poly_pipeline_tests.builders import V1_ERA, busy_world, write
from poly_pipeline_tests.harness import PROJECT, wait_for
from poly_pipeline_tests.ingest.test_fetch import failing_in
from poly_pipeline_tests.system.processes import free_port, running

WHERE = 'repositoryName: "__repository__", repositoryLocationName: "poly_pipeline.definitions"'


@pytest.mark.very_slow
@pytest.mark.system("minutes for Dagster's web server and daemon")
def test_a_failed_run_is_re_executed_and_a_killed_one_is_ended_at_the_next_tick(serve, tmp_path):
    rig, port = serve(busy_world(hours=5), end=V1_ERA + 5 * HOUR), free_port()
    home = write(tmp_path / "home/dagster.yaml", (PROJECT / "dagster.yaml").read_bytes()).parent

    def dagster(log):
        command = [sys.executable, "-m", "dagster", "dev", "-m", "poly_pipeline.definitions", "-p", port]
        return running(command, tmp_path / log, port, env=rig.env(end=None, timeout=600) | {"DAGSTER_HOME": str(home)})

    def ask(query):
        answer = requests.post(f"http://127.0.0.1:{port}/graphql", json={"query": query}, timeout=60).json()
        assert "errors" not in answer, answer
        return answer["data"]["it"]

    def launch(mutation):
        return ask(f"mutation {{ it: {mutation} {{ ... on LaunchRunSuccess {{ run {{ id }} }} }} }}")["run"]["id"]

    def ending(run):
        query = f'{{ it: runOrError(runId: "{run}") {{ ... on Run {{ status }} }} }}'
        return wait_for(lambda: {ask(query)["status"]} & {"SUCCESS", "FAILURE"}, "the run ends", 240).pop()

    update = f'launchRun(executionParams: {{selector: {{{WHERE}, jobName: "update"}}}})'
    with dagster("first.log"):
        failing_in(rig, Span(V1_ERA + HOUR, V1_ERA + 3 * HOUR))
        assert ending(failed := launch(update)) == "FAILURE"
        rig.sandbox.intercept = lambda request, answer: answer(request)
        assert (
            ending(
                launch(f'launchRunReexecution(reexecutionParams: {{parentRunId: "{failed}", strategy: FROM_FAILURE}})')
            )
            == "SUCCESS"
        )
        rig.assert_holds(rig.world.fills)

        rig.sandbox.requests.clear()
        rig.sandbox.intercept = lambda *_: Response(200, delivery="stalled")
        killed = launch(update)
        wait_for(lambda: rig.sandbox.requests, "the run has begun", 240)
    rig.sandbox.intercept = lambda request, answer: answer(request)
    port = free_port()  # the killed server may still hold the first
    with dagster("second.log"):
        ask(f'mutation {{ it: startSensor(sensorSelector: {{{WHERE}, sensorName: "new_fills"}}) {{ __typename }} }}')
        assert ending(killed) == "FAILURE"
