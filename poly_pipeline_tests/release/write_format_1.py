"""Wrote subgraph.tar.xz and chain.tar.xz. Run it only in a checkout of 7055c17: `python write_format_1.py OUTPUT`."""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from dataclasses import astuple
from pathlib import Path

from poly_pipeline.spans import DAY, HOUR, parse_time

from poly_pipeline import Reader
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import busy_world, csv_text, in_subgraph_order, write
from poly_pipeline_tests.harness import Rig

ANSWERS = ("markets", "fills", "trades", "candles", "volume", "positions")


def from_a_subgraph(rig):
    """An import, then a subgraph that goes down inside a second."""
    archive = write(rig.folder.with_name("archive.csv"), csv_text(in_subgraph_order(rig.world.fills)[:60]))
    rig.cli("import", archive)
    rig.sandbox.intercept = lambda request, answer: Response(503) if len(rig.asked("goldsky")) > 9 else answer(request)
    rig.main_job(expect=1, source="goldsky", batch_size=7, workers=1)
    rig.main_job("--select", "missing_markets*", source="goldsky")
    assert rig.cursor()["sticky_timestamp"]


def from_the_chain(rig):
    """Six hours around a midnight with a market that Gamma lacks, and a one-off window a day earlier."""
    start, late = rig.world.start, rig.world.markets.pop(1)
    rig.main_job(start=start + DAY, end=start + DAY + 6 * HOUR)
    rig.main_job(start=start, end=start + 2 * HOUR)
    rig.world.markets.append(late)
    assert rig.table("trades")["market_id"].null_count()


def pin(name, world, fill, output):
    with Sandbox(world) as sandbox, tempfile.TemporaryDirectory() as scratch:
        rig = Rig(sandbox, Path(scratch, "data"), {})
        fill(rig)
        reader = Reader(rig.folder)
        facts = {
            "fills": [astuple(each)[:14] for each in world.fills],
            "markets": world.markets,
            "status": json.loads(rig.cli("status", "--json").stdout) | {"data_dir": ""},
            "answers": {call: getattr(reader, call)().to_csv(index=False) for call in ANSWERS},
        }
        write(Path(scratch, "facts.json"), json.dumps(facts))
        shutil.rmtree(rig.lake.state / "scratch")
        with tarfile.open(output / f"{name}.tar.xz", "w:xz") as archive:
            for member in ("data", "facts.json"):
                archive.add(Path(scratch, member), member)


if __name__ == "__main__":
    os.environ.update(NO_PROXY="127.0.0.1", DAGSTER_DISABLE_TELEMETRY="1")
    folder = Path(sys.argv[1])
    pin("subgraph", busy_world(start=parse_time("2025-06-01T23:00"), matches=80, markets=4), from_a_subgraph, folder)
    pin(
        "chain",
        busy_world(start=parse_time("2026-04-10T21:00"), hours=33, matches=250, markets=6),
        from_the_chain,
        folder,
    )
