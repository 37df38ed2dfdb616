"""`poly-pipeline demo --ui`: Dagster's real web server and daemon, on a chain that keeps growing."""

import json
import os
import re
from pathlib import Path

import psutil
import pytest
import requests

from poly_pipeline.poly_data.folder import CURSOR_FILE
from poly_pipeline.store.lake import Lake
from poly_pipeline_tests.harness import COMMAND, cli, read_table, wait_for
from poly_pipeline_tests.system.processes import free_port, program, running

STATE = """{ repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } sensors {
    sensorState { typeSpecificData { ... on SensorData { lastCursor } } ticks(limit: 1) { status timestamp } }
} } } } runsOrError { ... on Runs { results { status jobName } } } }"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def click_materialize_all(url, screenshots):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 2000, "height": 950})
        page.set_default_timeout(60_000)
        page.route("**/*", lambda route: route.continue_() if route.request.url.startswith(url) else route.abort())
        graph = f"{url}/asset-groups"
        page.goto(graph)
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_text("View", exact=True).first.click()
        expect(page.get_by_text("Success", exact=True).first).to_be_visible(timeout=180_000)
        page.screenshot(path=screenshots / "run.png")
        page.goto(graph)
        try:
            # The page draws only the assets that are in view.
            expect(page.get_by_text("Materialized", exact=True).nth(4)).to_be_visible(timeout=20_000)
        finally:
            page.screenshot(path=screenshots / "graph.png")
        page.goto(f"{url}/assets/markets")
        expect(page.get_by_text(re.compile("One row per market")).first).to_be_visible(timeout=60_000)
        page.screenshot(path=screenshots / "asset.png")
        browser.close()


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
        click_materialize_all(url, Path(os.environ.get("SCREENSHOTS", tmp_path)))
        clicked_rows, clicked = (
            read_table(lake.root, "trades").height,
            json.loads((lake.root / CURSOR_FILE).read_text()),
        )
        assert clicked_rows > first_rows

        change_sensor("startSensor")
        wait_for(lambda: "SUCCESS" in runs(), "the sensor's first run succeeds", 240)
        assert read_table(lake.root, "trades").height > clicked_rows
        assert json.loads(cli("status", "--json", "-d", lake.root).stdout)["holes"] == []

        # Between two ticks, so that nothing but the next tick can mend them.
        wait_for(lambda: set(runs()) == {"SUCCESS"}, "no run is live", 240)
        (lake.root / CURSOR_FILE).unlink()
        change_sensor("setSensorCursor", 'cursor: "reset"')
        wait_for(cursors_agree, "the sensor's cursor equals the file again", 240)
        assert json.loads(sensor_cursor())["last_timestamp"] > clicked["last_timestamp"]
        wait_for(lambda: len(runs()) >= 2, "the sensor launches again", 240)
        assert "FAILURE" not in runs()

        # Ended just as a run starts, which then outlives its parents.
        wait_for(lambda: {"STARTING", "STARTED"} & set(runs()), "a run starts", 240)
        demo.terminate()
        assert demo.wait(60) == 0
        homes = ((each.info["environ"] or {}).get("DAGSTER_HOME", "") for each in psutil.process_iter(["environ"]))
        assert [home for home in homes if home.startswith(str(lake.root))] == []
