"""The docs' way for a team to share a folder."""

import os
import re
import shlex
import subprocess

import pandas as pd
import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import HOUR
from poly_pipeline_tests.builders import V2_ERA, busy_world
from poly_pipeline_tests.system.processes import program
from poly_pipeline_tests.test_docs import blocks, text_of

pytestmark = pytest.mark.system("rclone")


def test_a_copy_by_rclone_follows_replaced_files_and_is_read_by_duckdb_polars_and_the_reader(serve, tmp_path):
    rig = serve(busy_world(start=V2_ERA, hours=30, matches=100), csv=False)
    _, *arguments = shlex.split(re.search("^rclone .*", text_of("docs/server.md"), re.M)[0])
    env = {**os.environ, "RCLONE_CONFIG": str(tmp_path / "rclone.conf"), "RCLONE_CONFIG_TEAM_TYPE": "local"}
    for settings in ({"source": "goldsky", "end": V2_ERA + 20 * HOUR}, {"source": "sqd"}):  # the second replaces parts
        rig.run(**settings)
        subprocess.run([program("rclone"), *arguments], env=env, check=True)
    (example,), printed = (code for code in blocks("docs/server.md", "python") if "duckdb" in code), []
    exec(example, {"print": printed.append})
    volume = Reader(rig.folder).volume()["taker_usd"].sum()
    assert [printed[0][0][0], printed[1].item()] == pytest.approx([volume, volume])
    pd.testing.assert_frame_equal(Reader("polymarket").pnl(), Reader(rig.folder).pnl())
