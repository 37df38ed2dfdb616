"""Wrote format_3.tar.xz. Run it only in a checkout of 1b6d27f, with story.py: `python write_format_3.py OUTPUT`."""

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
from poly_pipeline.sandbox.made_up import made_up_world, market_maker
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.wire import as_json
from poly_pipeline_tests.builders import write
from poly_pipeline_tests.harness import Rig
from poly_pipeline_tests.story import EVENT, START, WALLET, YES, Story
from poly_pipeline_tests.test_docs import PAGES, blocks, commands

END = parse_time("2026-12-20T18:00")
SYNCED_TO = END - 3 * HOUR
ANSWERS = {
    "demo-data": ("markets", "fills", "trades", "candles", "volume", "activity", "holders", "pnl", "payments"),
    "theo": ("fills", "trades", "activity", "payments", "statement"),
    "election": ("markets", "fills", "trades", "candles", "volume"),
}


def chain_of(world):
    return {"fills": [astuple(each)[:14] for each in world.fills], "logs": world.logs, "markets": world.markets}


def pin(rig, **settings):
    rig.main_job(**settings)
    rig.cli("verify", "--hours", 3)
    shutil.rmtree(rig.lake.state / "scratch")
    with time_machine.travel(SYNCED_TO + 600):
        reader = Reader(rig.folder)
        answers = {call: getattr(reader, call)().to_csv(index=False) for call in ANSWERS[rig.folder.name]}
        return {"status": rig.status() | {"data_dir": ""}, "answers": answers}


def wrongly_confirmed(scratch):
    """Folders of a wallet and of an event that lack a trade, since the index and Gamma were three hours behind."""
    story, now = Story(), START + DAY
    first, second = story.market(), story.market()
    story.deposit(START + HOUR, 40)
    story.buy(START + 2 * HOUR, first, YES, 100, 40)
    story.deposit(now - 2 * HOUR, 60)
    story.buy(now - 2 * HOUR + 60, second, YES, 100, 60)
    with Sandbox(story.world(now, gamma_lag=3 * HOUR)) as sandbox:
        sandbox.data_api.lag = 3 * HOUR
        sandbox.intercept = lambda request, answer: (
            as_json({"data": []}) if request.route == "/v2/positions" else answer(request)
        )
        for name, focus in (("short-wallet", {"focus_wallets": WALLET}), ("short-event", {"focus_events": EVENT})):
            rig = Rig(sandbox, scratch / name, {}).run(**focus)
            assert (rig.status()["rests_on"]["kind"], rig.table("order_filled").height) == ("confirmed", 2)
            shutil.rmtree(rig.lake.state / "scratch")
    return chain_of(story.world(now)) | {"synced_to": now}


def main(output, scratch):
    world = made_up_world(7, END - 7 * DAY, END, 320, markets=16, cash=True)
    profile = {"name": "Theo4", "proxyWallet": market_maker(world)}
    world.head = world.block_at(SYNCED_TO)
    with Sandbox(world) as sandbox:
        sandbox.gamma.profiles = [profile]
        rig = Rig(sandbox, scratch / "demo-data", {})
        folders = {
            "demo-data": pin(rig, start=world.start, ledger=True),
            "theo": pin(rig.beside("theo"), focus_wallets="@Theo4"),
            "election": pin(rig.beside("election"), focus_events=ELECTION["slug"]),
        }
    facts = chain_of(world) | {
        "synced_to": SYNCED_TO,
        "profile": profile,
        "event": ELECTION["slug"],
        "folders": folders,
        "wrongly_confirmed": wrongly_confirmed(scratch),
        "commands": [words for page in PAGES for words in commands(page)],
        "programs": [code for page in PAGES for code in blocks(page, "python")],
    }
    write(scratch / "facts.json", json.dumps(facts))
    with tarfile.open(output / "format_3.tar.xz", "w:xz", preset=9) as archive:
        for member in (*folders, "short-wallet", "short-event", "facts.json"):
            archive.add(scratch / member, member)


if __name__ == "__main__":
    os.environ.update(NO_PROXY="127.0.0.1", DAGSTER_DISABLE_TELEMETRY="1")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
