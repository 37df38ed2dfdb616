"""Wrote format_2.tar.xz. Run it only in a checkout of 9564ddd: `python write_format_2.py OUTPUT`."""

import json
import os
import shutil
import sys
import tarfile
import tempfile
import warnings
from dataclasses import astuple
from pathlib import Path

import time_machine
from poly_pipeline.spans import DAY, HOUR, parse_time

from poly_pipeline import Reader
from poly_pipeline.sandbox.crowd import ELECTION
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline_tests.builders import write
from poly_pipeline_tests.harness import Rig
from poly_pipeline_tests.test_docs import PAGES, blocks, commands

END = parse_time("2026-12-20T18:00")
SYNCED_TO = END - 3 * HOUR
ANSWERS = {
    "demo-data": ("markets", "fills", "trades", "candles", "volume", "activity", "holders", "pnl"),
    "theo": ("fills", "trades", "activity"),
    "election": ("markets", "fills", "trades", "candles", "volume"),
}


def pin(rig, **settings):
    rig.main_job(end=SYNCED_TO, **settings)
    rig.cli("verify", "--hours", 3)
    shutil.rmtree(rig.lake.state / "scratch")
    with time_machine.travel(SYNCED_TO + 600):
        reader = Reader(rig.folder)
        answers = {call: getattr(reader, call)().to_csv(index=False) for call in ANSWERS[rig.folder.name]}
        return {"status": rig.status() | {"data_dir": ""}, "answers": answers}


def main(output, scratch):
    world = made_up_world(7, END - 7 * DAY, END, 320, markets=16, ledger=True)
    profile = {"name": "Theo4", "proxyWallet": world.fills[-1].maker}
    with Sandbox(world) as sandbox:
        sandbox.gamma.profiles = [profile]
        rig = Rig(sandbox, scratch / "demo-data", {})
        folders = {
            "demo-data": pin(rig, start=world.start, ledger=True),
            "theo": pin(rig.beside("theo"), focus_wallets="@Theo4"),
            "election": pin(rig.beside("election"), focus_events=ELECTION["slug"]),
        }
    facts = {
        "synced_to": SYNCED_TO,
        "fills": [astuple(each)[:14] for each in world.fills],
        "logs": world.logs,
        "markets": world.markets,
        "profile": profile,
        "event": ELECTION["slug"],
        "folders": folders,
        "commands": [words for page in PAGES for words in commands(page)],
        "programs": [code for page in PAGES for code in blocks(page, "python")],
    }
    write(scratch / "facts.json", json.dumps(facts))
    with tarfile.open(output / "format_2.tar.xz", "w:xz", preset=9) as archive:
        for member in (*folders, "facts.json"):
            archive.add(scratch / member, member)


if __name__ == "__main__":
    os.environ.update(NO_PROXY="127.0.0.1", DAGSTER_DISABLE_TELEMETRY="1")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
