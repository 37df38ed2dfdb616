"""The `doctor` command, which checks the settings, the data folder and the services."""

import platform
from importlib.metadata import version

from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.cli.terminal import say
from poly_pipeline.pipeline.quality.doctor import Doctor
from poly_pipeline.settings import load_settings

_STYLES = {"ok": None, "warning": "yellow", "FAILED": "red"}


def run_doctor(source: str | None, data_dir: str | None) -> bool:
    """Print the versions and the result of each check, and return whether a run should work."""
    settings = load_settings(source=source, data_dir=data_dir)
    versions = ", ".join(f"{name} {version(name)}" for name in ("poly-pipeline", "dagster", "polars", "duckdb"))
    say(f"{versions}; Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    with showing_progress():
        results = Doctor(settings).examine()
    for subject, verdict, detail in results:
        say(f"{verdict:<8}{subject:<10}{detail}", _STYLES[verdict])
    return all(result.verdict != "FAILED" for result in results)
