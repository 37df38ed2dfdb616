import json
import os
import subprocess
from pathlib import Path

import pytest

from poly_pipeline_tests.builders import busy_world
from poly_pipeline_tests.harness import COMMAND, cli, fingerprint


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
    assert "holds made-up data" in cli("sync", "-d", "demo-data", expect=1).output


@pytest.mark.parametrize("content", ["a lake", "a file"])
def test_the_demo_refuses_a_folder_that_is_not_its_own(serve, content):
    rig = serve(busy_world())
    rig.folder.mkdir()
    rig.fetch() if content == "a lake" else (rig.folder / "notes.txt").write_text("mine")
    before = fingerprint(rig.folder)
    assert str(rig.folder) in cli("demo", "-d", rig.folder, expect=1).output
    assert fingerprint(rig.folder) == before
