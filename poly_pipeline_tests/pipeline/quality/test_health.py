import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from poly_pipeline.base.spans import HOUR
from poly_pipeline.pipeline.follow.notify import Alarm
from poly_pipeline_tests.builders import V1_ERA, swap, world_of, write
from poly_pipeline_tests.harness import PROJECT, read_table


def test_the_check_fails_on_no_data_a_hole_a_lag_a_late_table_and_damage(serve):
    start = int(time.time()) - 3 * HOUR
    fills = [replace(fill, second=fill.second - V1_ERA + start) for fill in (*swap(0), *swap(2 * HOUR))]
    rig = serve(world_of(fills))

    def check(expect, lag="2h", **settings):
        return rig.cli("status", "--check", "--max-lag", lag, expect=expect, **settings).stdout

    assert "no data yet" in check(1)
    rig.run(end=start + 600).run(start=start + HOUR, end=start + 2 * HOUR + 5)
    assert check(1).startswith("Missing")
    rig.fetch()
    assert "trades is out of date" in check(1)
    assert "lacks nothing" in check(0, skip="trades,resolutions,fee_refunds,oracle_logs")
    rig.run().run(start=start - 5 * HOUR, end=start - 4 * HOUR)
    check(0)
    assert "the limit is 15 min" in check(1, "15m")
    check(0, "15m", end=start + HOUR)
    table = rig.stored("candles")
    table.path(table.parts()[0].name).write_bytes(b"torn")
    assert "Damaged: candles/" in check(1)


def test_advice_as_typed_mends_the_folder_that_was_asked_about(serve, tmp_path):
    rig, other = serve(world_of(swap(0))), tmp_path / "another folder"
    rig.fetch(data_dir=other)
    complaint = rig.cli("status", "--check", "-d", other, expect=1, end=V1_ERA + HOUR).stdout
    advice = re.search(r"trades is out of date.*?`poly-pipeline (.+?)`", complaint, re.DOTALL)[1]
    rig.cli(*shlex.split(advice))
    assert read_table(other, "trades").height == len(rig.world.fills)
    assert not rig.folder.exists()


def test_a_folder_that_cannot_be_written_still_gets_one_message_each_way(serve, inbox):
    rig = serve(world_of(swap(0)), notify_url=inbox.url)
    settings = rig.new_run().settings
    write(rig.folder, "a file in the folder's place")
    for trouble in ("The disk is full.", "The disk is full.", None, None):
        Alarm(settings).report(trouble)
    assert inbox.news == ["stopped", "recovered"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit_in_the_manual(tmp_path):
    (unit,) = re.findall(r"```ini\n(.*?)```", (PROJECT / "docs/server.md").read_text("utf-8"), re.DOTALL)
    installed = unit.replace("/opt/poly-pipeline/.venv/bin", str(Path(sys.executable).parent))
    command = ["systemd-analyze", "verify", write(tmp_path / "poly-pipeline.service", installed)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "poly-pipeline.service" in done.stderr) == (0, False), done.stderr
