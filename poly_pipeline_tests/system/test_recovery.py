"""Failures, kills and backfills, under Dagster's real web server and daemon."""

import json
import sys
from contextlib import contextmanager

import pytest
import requests

from poly_pipeline.base.spans import DAY, midnight
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, swap, world_of, write
from poly_pipeline_tests.harness import PROJECT, as_rows, wait_for
from poly_pipeline_tests.system.browser import page_on, see
from poly_pipeline_tests.system.processes import free_port, running

LOCATION = "poly_pipeline.definitions"
WHERE = f'repositoryName: "__repository__", repositoryLocationName: "{LOCATION}"'
SENSOR = f'{{{WHERE}, sensorName: "new_fills"}}'
UPDATE = f'launchRun(executionParams: {{selector: {{{WHERE}, jobName: "update"}}}})'
FIRST_DAY = midnight(V1_ERA)


class Dagster:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, query):
        answer = requests.post(f"{self.url}/graphql", json={"query": query}, timeout=120).json()
        assert "errors" not in answer, answer
        return answer["data"]["it"]

    def launch(self, mutation):
        return self.ask(f"mutation {{ it: {mutation} {{ ... on LaunchRunSuccess {{ run {{ id }} }} }} }}")["run"]["id"]

    def backfill(self, *days):
        selector = f'selector: {{partitionSetName: "backfill_partition_set", repositorySelector: {{{WHERE}}}}}'
        picked = f"backfillParams: {{{selector}, partitionNames: {json.dumps(days)}}}"
        self.ask(f"mutation {{ it: launchPartitionBackfill({picked}) {{ __typename }} }}")

    def runs(self):
        found = self.ask("{ it: runsOrError { ... on Runs { results { id status } } } }")
        return {run["id"]: run["status"] for run in found["results"]}

    def wait_until(self, run, *statuses):
        return wait_for(lambda: {self.runs()[run]} & set(statuses), f"the run is {statuses}", 240).pop()

    def tick(self):
        result = "... on DryRunInstigationTick { evaluationResult { skipReason } } ... on Error { message }"
        answer = self.ask(f"mutation {{ it: sensorDryRun(selectorData: {SENSOR}, cursor: null) {{ {result} }} }}")
        assert "evaluationResult" in answer, answer
        return answer["evaluationResult"]

    def held_days(self):
        ranges = "... on TimePartitionStatuses { ranges { startKey endKey } }"
        statuses = f"... on AssetNode {{ assetPartitionStatuses {{ {ranges} }} }}"
        node = f'assetNodeOrError(assetKey: {{path: ["days"]}}) {{ {statuses} }}'
        return [tuple(each.values()) for each in self.ask(f"{{ it: {node} }}")["assetPartitionStatuses"]["ranges"]]


@pytest.fixture
def rig(serve):
    return serve(world_of([fill for day in range(6) for fill in swap(day * DAY)]), start=FIRST_DAY + 4 * DAY)


@pytest.fixture
def dagster_dev(rig, tmp_path):
    """Starts Dagster as `make ui` does, and kills it at the end of the block."""
    ours = (PROJECT / "dagster.yaml").read_text()
    home = write(
        tmp_path / "home/dagster.yaml", ours.replace("poll_interval_seconds: 30", "poll_interval_seconds: 2")
    ).parent

    @contextmanager
    def started():
        port = free_port()
        command = [sys.executable, "-m", "dagster", "dev", "-m", LOCATION, "-p", port]
        with running(command, tmp_path / f"{port}.log", port, env=rig.env(start=None) | {"DAGSTER_HOME": str(home)}):
            yield Dagster(port)

    return started


@pytest.mark.very_slow
@pytest.mark.system("Chromium and Playwright, and minutes for Dagster's daemon")
def test_a_re_execution_a_backfill_and_a_kill_while_a_run_starts(rig, dagster_dev):
    rig.fetch().fetch(start=FIRST_DAY, end=FIRST_DAY + DAY)
    healthy = rig.sandbox.intercept
    with dagster_dev() as dagster, page_on(dagster.url) as page:
        rig.sandbox.intercept = lambda request, answer: Response(503) if request.service == "gamma" else answer(request)
        failed = dagster.launch(UPDATE)
        assert dagster.wait_until(failed, "SUCCESS", "FAILURE") == "FAILURE"
        for group, text, red in (("trade_history", "Materialized", 1), ("ledger", "Never materialized", 0)):
            page.goto(f"{dagster.url}/locations/{LOCATION}/asset-groups/{group}{'' if red else '/list'}")
            see(page, text, f"failed {group}")
            assert page.get_by_text("Failed").count() == red

        rig.sandbox.intercept = healthy
        parent = f'parentRunId: "{failed}", strategy: FROM_FAILURE'
        again = dagster.launch(f"launchRunReexecution(reexecutionParams: {{{parent}}})")
        assert again[:8] in dagster.tick()["skipReason"]
        assert dagster.wait_until(again, "SUCCESS", "FAILURE") == "SUCCESS"
        assert dagster.held_days() == [("2025-06-01", "2025-06-01"), ("2025-06-05", "2025-06-05")]
        page.goto(f"{dagster.url}/assets/days?view=partitions&default_range=%5B2025-05-31...2025-06-07%5D")
        see(page, "Materialized (2)", "days")

        dagster.backfill("2025-06-02", "2025-06-03")
        wait_for(lambda: list(dagster.runs().values()).count("SUCCESS") == 3, "both days are fetched", 240)
        assert dagster.held_days() == [("2025-06-01", "2025-06-03"), ("2025-06-05", "2025-06-05")]
        page.goto(f"{dagster.url}/locations/{LOCATION}/jobs/backfill/partitions")
        see(page, "Launch backfill", "backfill")

        rig.world.head += 100
        dagster.wait_until(killed := dagster.launch(UPDATE), "STARTING")

    with dagster_dev() as dagster:
        assert dagster.runs()[killed] == "STARTING"
        dagster.ask(f"mutation {{ it: startSensor(sensorSelector: {SENSOR}) {{ __typename }} }}")
        wait_for(lambda: list(dagster.runs().values()).count("SUCCESS") == 4, "the sensor catches up", 180)
    assert rig.cursor()["last_timestamp"] == rig.world.time_of(rig.world.head) - 1


@pytest.mark.system("minutes for Dagster's web server and daemon")
def test_a_killed_backfill_goes_on_and_an_old_day_starts_no_fetch_of_all_since(rig, dagster_dev):
    healthy = rig.sandbox.intercept
    rig.sandbox.intercept = lambda *_: Response(200, delivery="stalled")
    with dagster_dev() as dagster:
        dagster.backfill("2025-06-01", "2025-06-02")
        wait_for(lambda: rig.sandbox.requests and len(dagster.runs()) == 2, "the first day has begun", 240)
    rig.sandbox.intercept = healthy
    with dagster_dev() as dagster:
        wait_for(lambda: sorted(dagster.runs().values()) == ["FAILURE", "SUCCESS"], "the other day is fetched", 240)
        dagster.ask(f"mutation {{ it: startSensor(sensorSelector: {SENSOR}) {{ __typename }} }}")
        wait_for(lambda: list(dagster.runs().values()).count("SUCCESS") == 2, "the sensor's run succeeds", 240)
    assert rig.fills() == as_rows([*rig.world.fills[2:4], *rig.world.fills[-2:]])
