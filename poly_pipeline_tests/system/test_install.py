"""The package works when installed, away from the checkout."""

import subprocess
import sys

import pytest

from poly_pipeline_tests.builders import busy_world
from poly_pipeline_tests.harness import MAIN_JOB, PROJECT


@pytest.mark.system("git and a package index")
@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.very_slow)])
def test_the_main_job_runs_from_an_installed_package(serve, tmp_path, origin):
    def run(*command, **options):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    pip, venv = [sys.executable, "-m", "pip"], tmp_path / "venv"
    python, package = venv / "bin" / "python", f"git+{PROJECT.as_uri()}"
    if origin == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, PROJECT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(*pip, "--python", python, "install", "--no-compile", package)

    assert str(venv) in run(python, "-c", "import poly_pipeline; print(poly_pipeline.__file__)")
    rig = serve(busy_world())
    run(python, *MAIN_JOB[1:], env=rig.env())
    rig.assert_holds(rig.world.fills)
    assert "all 6" in run(venv / "bin" / "poly-pipeline", "status", env=rig.env())
    assert "pnl_usd" in run(venv / "bin" / "poly-pipeline", "top", "wallets", env=rig.env())
