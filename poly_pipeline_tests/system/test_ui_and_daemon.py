"""`poly-pipeline demo --ui`: Dagster's real web server and daemon, on a chain that keeps growing."""

import json
import re

import psutil
import pytest
import requests

from poly_pipeline.pipeline.poly_data.folder import CURSOR_FILE
from poly_pipeline.store.lake import Lake
from poly_pipeline_tests.harness import COMMAND, cli, read_table, wait_for
from poly_pipeline_tests.system.browser import page_on, see
from poly_pipeline_tests.system.processes import free_port, running

STATE = """{ repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } sensors {
    sensorState { typeSpecificData { ... on SensorData { lastCursor } } ticks(limit: 1) { status timestamp } }
} } } } runsOrError { ... on Runs { results { status jobName } } } }"""


def click_materialize_all(graph):
    url = graph.partition("/locations")[0]
    with page_on(url) as page:
        page.goto(graph)
        see(page, "Materialized", "heart")
        for name in ("markets", "order_filled", "trades"):
            box = page.get_by_text(name, exact=True).last.bounding_box()
            assert 0 < box["x"] < 1200 and 0 < box["y"] < 780, name
        assert page.get_by_text("Never materialized").count() == 0
        page.goto(f"{url}/assets/trades")
        see(page, "One row per row of order_filled", "trades")
        page.goto(f"{url}/asset-groups")
        see(page, "daily_tables", "graph")
        page.goto(f"{url}/locations/poly_pipeline.definitions/jobs/update")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_text("View", exact=True).first.click()
        page.get_by_text("Success", exact=True).first.wait_for(timeout=180_000)


@pytest.mark.very_slow
@pytest.mark.system("Chromium and Playwright, and minutes for Dagster's daemon")
def test_the_ui_materialises_everything_and_the_sensor_follows_the_chain(tmp_path):
    port, lake = free_port(), Lake(tmp_path / "demo-data")
    url = f"http://127.0.0.1:{port}"

    def ask(query):
        answer = requests.post(f"{url}/graphql", json={"query": query}, timeout=60).json()
        assert "errors" not in answer, answer
        return answer["data"]

    def change_sensor(mutation, arguments=""):
        (repository,) = ask(STATE)["repositoriesOrError"]["nodes"]
        names = f'repositoryName: "{repository["name"]}", repositoryLocationName: "{repository["location"]["name"]}"'
        selector = f'sensorSelector: {{{names}, sensorName: "new_fills"}}'
        assert (
            ask(f"mutation {{ it: {mutation}({selector} {arguments}) {{ __typename }} }}")["it"]["__typename"]
            == "Sensor"
        )

    def sensor_cursor():
        state = ask(STATE)["repositoriesOrError"]["nodes"][0]["sensors"][0]["sensorState"]
        return state["typeSpecificData"]["lastCursor"]

    def runs():
        return [run["status"] for run in ask(STATE)["runsOrError"]["results"] if run["jobName"] == "update"]

    def cursors_agree():
        return (lake.root / CURSOR_FILE).exists() and sensor_cursor() == (lake.root / CURSOR_FILE).read_text()

    with running([*COMMAND, "demo", "--ui", "--port", port], tmp_path / "demo.log", port) as demo:
        first_rows = read_table(lake.root, "trades").height
        click_materialize_all(re.search(r"UI is at (\S+)", (tmp_path / "demo.log").read_text())[1])
        clicked_rows, clicked = (
            read_table(lake.root, "trades").height,
            json.loads((lake.root / CURSOR_FILE).read_text()),
        )
        assert clicked_rows > first_rows

        earlier = len(runs())
        change_sensor("startSensor")
        wait_for(lambda: runs().count("SUCCESS") > earlier, "the sensor's first run succeeds", 240)
        assert read_table(lake.root, "trades").height > clicked_rows
        assert json.loads(cli("status", "--json", "-d", lake.root).stdout)["holes"] == []

        # Between two ticks, so that nothing but the next tick can mend them.
        wait_for(lambda: set(runs()) == {"SUCCESS"}, "no run is live", 240)
        (lake.root / CURSOR_FILE).unlink()
        change_sensor("setSensorCursor", 'cursor: "reset"')
        wait_for(cursors_agree, "the sensor's cursor equals the file again", 240)
        assert json.loads(sensor_cursor())["last_timestamp"] > clicked["last_timestamp"]
        wait_for(lambda: len(runs()) >= earlier + 2, "the sensor launches again", 240)
        assert "FAILURE" not in runs()

        # Ended just as a run starts, which then outlives its parents.
        wait_for(lambda: {"STARTING", "STARTED"} & set(runs()), "a run starts", 240)
        demo.terminate()
        assert demo.wait(60) == 0
        homes = ((each.info["environ"] or {}).get("DAGSTER_HOME", "") for each in psutil.process_iter(["environ"]))
        assert [home for home in homes if home.startswith(str(lake.root))] == []
