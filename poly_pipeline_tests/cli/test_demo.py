"""The demo, and the docs that are run on its data."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from poly_pipeline.query.dictionary import data_dictionary
from poly_pipeline_tests.builders import busy_world
from poly_pipeline_tests.harness import COMMAND, PROJECT, cli, fingerprint


def test_the_demo_ignores_the_settings_and_every_recipe_runs_on_its_data(tmp_path, monkeypatch):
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
    assert (
        status["rows"]["trades"] == len(Path("demo-data/processed/trades.csv").read_bytes().splitlines()) - 1 > 10_000
    )
    assert "holds made-up data" in cli("sync", "-d", "demo-data", expect=1).output

    recipes = re.findall(r"```(python|sh)\n(.*?)```", (PROJECT / "docs/recipes.md").read_text(encoding="utf-8"), re.S)
    assert len(recipes) >= 6
    readme = re.findall(r"```(python)\n(.*?)```", (PROJECT / "README.md").read_text(encoding="utf-8"), re.S)
    for language, code in recipes + readme:
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                assert len(cli(*shlex.split(line)[1:]).stdout.splitlines()) > 1 or "--output" in line, line
        else:
            printed = []
            exec(code, {"print": printed.append})
            assert printed, code
            assert all(len(result) for result in printed), code


@pytest.mark.parametrize("content", ["a lake", "a file"])
def test_the_demo_refuses_a_folder_that_is_not_its_own(serve, content):
    rig = serve(busy_world())
    rig.folder.mkdir()
    rig.fetch() if content == "a lake" else (rig.folder / "notes.txt").write_text("mine")
    before = fingerprint(rig.folder)
    assert str(rig.folder) in cli("demo", "-d", rig.folder, expect=1).output
    assert fingerprint(rig.folder) == before


def test_the_data_dictionary_is_made_from_the_schemas():
    page = (PROJECT / "docs/data-dictionary.md").read_text(encoding="utf-8")
    assert page == data_dictionary(), "run `make dictionary`"
