"""What commit 7055c17 stored, in format version 1, keeps working."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from poly_pipeline.sandbox.world import Fill, World
from poly_pipeline_tests.harness import fingerprint
from poly_pipeline_tests.release.answers import now_and_then

HERE = Path(__file__).parent
SOURCE_OF = {"subgraph": "goldsky", "chain": "sqd"}


def released(serve, tmp_path, name):
    """A rig on the folder that the release wrote, and what the release said of it."""
    with tarfile.open(HERE / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    facts = json.loads((tmp_path / "facts.json").read_text())
    world = World([Fill(*fill) for fill in facts["fills"]], facts["markets"])
    return serve(world, start=None, source=SOURCE_OF[name]), facts


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SOURCE_OF)
def test_a_released_folder_is_read_untouched(serve, tmp_path, name):
    rig, facts = released(serve, tmp_path, name)
    before = fingerprint(rig.folder)
    for call, text in facts["answers"].items():
        now, then = now_and_then(rig.folder, call, text, 1)
        if call == "positions":  # it held no refunds, and took the logged fees for known
            then["fees_known"] = then["fees_known"].where(then["fee_usd"].astype(float) == 0, "False")
            assert set(then["fees_known"]) == {"True", "False"}
        pd.testing.assert_frame_equal(now, then, obj=call)
    status = json.loads(rig.cli("status", "--json", source=None).stdout)
    for key in ("start", "ranges", "holes", "cursor", "unlabelled_trades", "damaged_files"):
        assert status[key] == facts["status"][key]
    assert facts["status"]["rows"].items() <= status["rows"].items()
    assert rig.cli("sql", "SELECT count(*) FROM trades").stdout.split()[-1] == str(status["rows"]["trades"])
    assert fingerprint(rig.folder) == before


@pytest.mark.parametrize("name", SOURCE_OF)
@pytest.mark.slow
def test_a_released_folder_is_synced_on_and_verified(serve, tmp_path, name):
    rig, facts = released(serve, tmp_path, name)
    rig.cli("verify", "--offline")
    in_csv, older = rig.fills_csv.read_bytes(), sorted(rig.folder.glob("lake/order_filled/*/*.parquet"))[:-1]
    content = [path.read_bytes() for path in older]
    rig.main_job()
    assert rig.fills_csv.read_bytes().startswith(in_csv)
    assert [path.read_bytes() for path in older] == content
    assert rig.table("order_filled").height > facts["status"]["rows"]["order_filled"]
    rig.cli("verify", "--offline")

    rig.run(start=rig.world.start).assert_holds(rig.world.fills)
    assert rig.table("trades")["market_id"].null_count() == 0
    rig.cli("verify", "--offline")
