import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from poly_pipeline import Reader
from poly_pipeline.cli.demo import _fresh_lake
from poly_pipeline_tests.builders import busy_world, csv_text, placed, swap, write
from poly_pipeline_tests.harness import COMMAND, cli, fingerprint
from poly_pipeline_tests.system.processes import running


@pytest.mark.slow
def test_the_demo_ignores_the_settings(tmp_path):
    Path(".env").write_text("POLY_SOURCE=nonsense\nPOLY_CSV=false\n")
    env = {**os.environ, "POLY_DATA_DIR": "elsewhere", "POLY_END": "2020-01-01"}
    demo = subprocess.run(
        [*COMMAND, "demo"], env=env, capture_output=True, text=True, encoding="utf-8", errors="replace"
    )
    assert demo.returncode == 0, demo.stderr
    assert "Warning" not in demo.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "demo-data"]
    Path(".env").unlink()
    status = json.loads(cli("status", "--json", "-d", "demo-data").stdout)
    assert status["made_up"]
    assert f"{status['rows']['trades']:,}" in demo.stdout
    assert status["rows"]["trades"] == len(Path("demo-data/processed/trades.csv").read_bytes().splitlines()) - 1 > 5_000
    account = Reader("demo-data/market-maker").statement().iloc[0]
    assert 0 < account["withdrawals_usd"] < account["deposits_usd"]
    assert account["rewards_usd"] > 0
    assert account["unclear_usd"] == 0
    assert "holds made-up data" in cli("sync", "-d", "demo-data", expect=1).output


@pytest.mark.parametrize("content", ["a lake", "a file"])
def test_the_demo_refuses_a_folder_that_is_not_its_own(serve, content):
    rig = serve(busy_world())
    rig.folder.mkdir()
    rig.fetch() if content == "a lake" else (rig.folder / "notes.txt").write_text("mine")
    before = fingerprint(rig.folder)
    assert str(rig.folder) in cli("demo", "-d", rig.folder, expect=1).output
    assert fingerprint(rig.folder) == before


def test_a_second_demo_removes_only_what_the_first_made(serve):
    rig = serve(busy_world(matches=20), made_up=True).run()
    mine = [write(rig.folder / name, "mine") for name in ("plot.png", "lake/notes.txt", "lake/trades/notes/a.csv")]
    shutil.rmtree(rig.lake.state)  # nothing vouches for the CSV files then
    _fresh_lake(rig.folder)
    left = {path for path in fingerprint(rig.folder) if rig.lake.state not in path.parents}
    assert left == {*mine, rig.lake.manifest_file}


def test_the_demo_refuses_to_replace_a_real_csv_file(serve):
    rig = serve(busy_world(matches=20), made_up=True).run()
    write(rig.fills_csv, csv_text(placed(swap(0))))
    before = fingerprint(rig.folder)
    assert "orderFilled.csv is not as the demo wrote it" in cli("demo", "-d", rig.folder, expect=1).output
    assert fingerprint(rig.folder) == before


@pytest.mark.parametrize("command", ["demo", "sync"])
def test_a_url_is_no_data_folder(tmp_path, command):
    assert "s3:// is a URL" in cli(command, "-d", "s3://bucket/lake", expect=1).output
    assert not list(tmp_path.iterdir())


def test_the_demo_leaves_a_folder_alone_while_dagster_is_open_on_it_and_its_health_can_be_checked(serve, tmp_path):
    rig = serve(busy_world(matches=20), made_up=True).run()
    before, env = fingerprint(rig.folder), {**os.environ, "DAGSTER_HOME": str(rig.lake.state / "dagster_home")}
    with running([sys.executable, "-c", "import time; time.sleep(600)"], tmp_path / "log", env=env):
        assert "Dagster's UI is open" in cli("demo", "-d", rig.folder, expect=1).output
    assert fingerprint(rig.folder) == before
    rig.cli("status", "--check", "--max-lag", "9999d", made_up=None)
