"""A project that was made with Dagster's `dg`, and adds us in the docs' defs.yaml."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from poly_pipeline_tests.builders import swap, world_of, write
from poly_pipeline_tests.harness import wait_for
from poly_pipeline_tests.system.processes import free_port, running
from poly_pipeline_tests.system.test_recovery import Dagster
from poly_pipeline_tests.test_docs import blocks

pytestmark = pytest.mark.system("Dagster's dg")
DG = Path(sys.executable).with_name("dg")
PYPROJECT = """
[project]
name = "theirs"
version = "1"
[tool.dg]
directory_type = "project"
[tool.dg.project]
root_module = "theirs"
"""
DEFINITIONS = """
from pathlib import Path
import dagster as dg
defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""


@pytest.fixture
def env(serve, tmp_path):
    (example,) = blocks("docs/questions.md", "yaml")
    for name, text in {
        "pyproject.toml": PYPROJECT,
        "theirs/__init__.py": "",
        "theirs/definitions.py": DEFINITIONS,
        "theirs/defs/__init__.py": "",
        "theirs/defs/polymarket/defs.yaml": example,
        "home/dagster.yaml": "telemetry: {enabled: false}",
    }.items():
        write(tmp_path / name, text)
    path = os.pathsep.join([str(DG.parent), os.environ["PATH"]])
    return serve(world_of(swap(0))).env() | {
        "DAGSTER_HOME": str(tmp_path / "home"),
        "PYTHONPATH": str(tmp_path),
        "PATH": path,
    }


def check(env):
    return subprocess.run([DG, "check", "defs"], env=env, capture_output=True, text=True)


def test_dg_checks_the_definitions(env):
    assert (done := check(env)).returncode == 0, done.stdout + done.stderr


@pytest.mark.very_slow
def test_dg_names_a_mistyped_attribute_and_serves_the_assets(env, tmp_path):
    port, assets = free_port(), "{ it: assetNodes { assetKey { path } } }"
    with running([DG, "dev", "--host", "127.0.0.1", "--port", port], tmp_path / "dg.log", port, env=env):
        assert {"assetKey": {"path": ["polymarket", "trades"]}} in wait_for(lambda: Dagster(port).ask(assets), "loaded")
    file = tmp_path / "theirs/defs/polymarket/defs.yaml"
    file.write_text(file.read_text().replace("data_dir", "datadir"))
    assert (done := check(env)).returncode != 0
    assert "datadir" in done.stdout + done.stderr
