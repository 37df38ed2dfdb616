"""What 9564ddd and 1b6d27f stored, in format versions 2 and 3, and what the docs of 1b6d27f showed keep working."""

import json
import runpy
import shutil
import tarfile
from itertools import pairwise
from pathlib import Path

import dagster as dg
import pandas as pd
import polars as pl
import pytest
import time_machine

from poly_pipeline import Reader
from poly_pipeline.sandbox.abi import ChainLog
from poly_pipeline.sandbox.world import Fill, World
from poly_pipeline_tests.harness import fingerprint
from poly_pipeline_tests.release.answers import now_and_then
from poly_pipeline_tests.release.names import public_names
from poly_pipeline_tests.test_docs import run_python

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
HERE = Path(__file__).parent
FOLDERS = ["demo-data", "theo", "election"]


only_the_newest = pytest.mark.parametrize("facts", [3], indirect=True)


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """By format. Tests get copies."""
    places = {number: tmp_path_factory.mktemp("released") for number in (2, 3)}
    for number, place in places.items():
        with tarfile.open(HERE / f"format_{number}.tar.xz") as archive:
            archive.extractall(place, filter="data")
    return places


@pytest.fixture(params=[2, 3], ids="format {}".format)
def facts(request, unpacked):
    """What the release said of its folders."""
    return json.loads((unpacked[request.param] / "facts.json").read_text()) | {"format": request.param}


@pytest.fixture
def copied(unpacked, facts, tmp_path):
    """Copies a released folder to where a rig looks for one of that name, and gives the name."""
    return lambda name: shutil.copytree(unpacked[facts["format"]] / name, tmp_path / name).name


def world_in(facts, block_times=None):
    logs = [ChainLog(*log) for log in facts["logs"]]
    return World([Fill(*fill) for fill in facts["fills"]], facts["markets"], block_times, logs=logs)


@pytest.fixture
def services(serve, facts):
    rig = serve(world_in(facts), start=None)
    rig.sandbox.gamma.profiles = [facts["profile"]]
    return rig


@pytest.mark.alike_cases
@pytest.mark.parametrize("name", FOLDERS)
def test_a_released_folder_is_read_untouched(services, facts, copied, name):
    rig, released = services.beside(copied(name)), facts["folders"][name]
    before = fingerprint(rig.folder)
    with time_machine.travel(facts["synced_to"] + 600):
        for call, text in released["answers"].items():
            pd.testing.assert_frame_equal(*now_and_then(rig.folder, call, text, facts["format"]), obj=call)
    status = rig.status()
    for key in ("start", "ranges", "holes", "verified", "cursor", "focus", "ledger", "damaged_files"):
        assert status[key] == released["status"][key]
    assert released["status"]["rows"].items() <= status["rows"].items()
    assert fingerprint(rig.folder) == before


@pytest.mark.alike_cases
@pytest.mark.parametrize("name", FOLDERS)
def test_a_released_folder_is_synced_on_and_verified(services, facts, copied, name):
    rig = services.beside(copied(name))
    rig.cli("verify", "--offline")
    in_csv, older = rig.fills_csv.read_bytes(), sorted(rig.folder.glob("lake/order_filled/*/*.parquet"))[:-1]
    content = [path.read_bytes() for path in older]
    rig.run()
    assert rig.fills_csv.read_bytes().startswith(in_csv)
    assert len(rig.fills_csv.read_bytes()) > len(in_csv)
    assert [path.read_bytes() for path in older] == content
    assert rig.status()["verified"] == facts["folders"][name]["status"]["verified"]
    assert not rig.lake.backups.exists()
    rig.cli("verify", "--offline")

    asked = {
        "demo-data": {"start": rig.world.start, "ledger": True},
        "theo": {"focus_wallets": "@Theo4"},
        "election": {"focus_events": facts["event"], "scan": facts["format"] == 3},
    }
    # The release also looked up a neg-risk event's questions, which no table reads. A wallet's days rest on sampled
    # prices, which were finer when they were new.
    may_differ = ["neg_risk_markets", "wallet_days"] if name == "theo" else []
    rig.assert_same_as(services.beside("fresh").run(**asked[name]), but=may_differ)
    if name == "theo":
        assert Reader(rig.folder).statement()["pnl_usd"][0] == pytest.approx(Reader(rig.folder).pnl()["pnl_usd"].sum())


@pytest.mark.alike_cases
@only_the_newest
@pytest.mark.parametrize("name", ["short-wallet", "short-event"])
def test_a_folder_that_the_release_confirmed_wrongly_is_in_doubt_and_the_next_sync_mends_it(serve, facts, copied, name):
    world = world_in(facts["wrongly_confirmed"], {0: 0})
    world.head = world.block_at(facts["wrongly_confirmed"]["synced_to"] + 30 * 86_400)
    rig = serve(world, start=None).beside(copied(name))
    assert (rig.table("order_filled").height, rig.status()["rests_on"]["kind"]) == (2, "not confirmed")
    rig.run().assert_holds(world.fills)
    assert rig.status()["rests_on"]["kind"] == "confirmed"


@only_the_newest
@pytest.mark.slow
def test_the_released_docs_examples_run_on_its_folders(services, facts, copied, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    for name in FOLDERS:
        copied(name)
    shutil.copytree("theo", "demo-data/market-maker")
    rig, real_event = services.beside("demo-data"), "presidential-election-winner-2024"
    stand_ins = {"$wallet": facts["profile"]["proxyWallet"], real_event: facts["event"]}
    ran = 0
    with time_machine.travel(facts["synced_to"] + 600):
        for words in facts["commands"]:
            is_on_a_folder = any(word.partition("/")[0] in FOLDERS for word in words)
            if is_on_a_folder and words[0] not in ("sync", "import", "verify"):
                shown = rig.cli(*(stand_ins.get(word, word) for word in words)).stdout
                written = [Path(name) for flag, name in pairwise(words) if flag in ("-o", "--plot")]
                assert all(path.stat().st_size for path in written) if written else shown.count("\n") > 1, words
                ran += 1
        for code in facts["programs"]:
            if '"demo-data' in code:
                run_python(code)
                ran += 1
    assert ran == 42

    (own_asset,) = (code for code in facts["programs"] if "large_trades" in code)
    (notebook,) = (code for code in facts["programs"] if "poly_pipeline.sync" in code)
    Path("my_project.py").write_text(own_asset, encoding="utf-8")
    with rig.applied():
        job = runpy.run_path("my_project.py")["defs"].resolve_implicit_global_asset_job_def()
        job.execute_in_process(asset_selection=[dg.AssetKey("large_trades")])
        exec(notebook.replace(real_event, facts["event"]), {})
    assert pl.read_parquet("large_trades.parquet").height
    assert services.beside("election").table("trades").height > facts["folders"]["election"]["status"]["rows"]["trades"]


def test_every_name_that_the_released_docs_show_stands():
    assert sorted(set(json.loads((HERE / "names.json").read_text())) - public_names().keys()) == []
