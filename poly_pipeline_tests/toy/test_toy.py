"""A new event and a new derived table are one file each, and get all the rest."""

import json
import subprocess
import sys

import pytest

from poly_pipeline.base.spans import HOUR
from poly_pipeline.sandbox.abi import ChainLog, encode
from poly_pipeline.sandbox.world import World
from poly_pipeline_tests.builders import V1_ERA, M, market, order, placed, some_hash
from poly_pipeline_tests.harness import MAIN_JOB, PROJECT
from poly_pipeline_tests.pipeline.quality.test_verify import flip_a_bit
from poly_pipeline_tests.store.victim import KILLED
from poly_pipeline_tests.toy.events.pings import PING


@pytest.mark.slow
def test_the_toy_is_fetched_killed_resumed_verified_queried_shown_and_remade(serve):
    pings = [
        ChainLog(
            V1_ERA + n * HOUR, 1000 + n * HOUR, 9, some_hash(str(n)), PING.contracts[0].address, *encode(PING, M, n)
        )
        for n in range(30)
    ]
    rig = serve(World(placed([order(0)]), [market(1)], logs=pings), workers=1)

    def toy(*arguments, expect=0, version=1):
        env = rig.env() | {"PYTHONPATH": str(PROJECT), "TOY_VERSION": str(version)}
        command = [sys.executable, "-m", "poly_pipeline_tests.toy", *map(str, arguments)]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout + done.stderr

    def totals(version=1):
        return toy("poly_pipeline.cli", "sql", "SELECT total FROM daily_pings ORDER BY date", version=version).split()[
            1:
        ]

    toy("poly_pipeline_tests.store.victim", "run", "kill", "rename pings", expect=KILLED)
    shown = toy(*MAIN_JOB[2:])
    assert all(f"Materialized value {name}." in shown for name in ("pings", "daily_pings"))
    assert "'exactly_once' on 'pings' passed" in shown
    assert totals() == [str(sum(range(14))), str(sum(range(14, 30)))]
    assert json.loads(toy("poly_pipeline.cli", "status", "--json"))["rows"]["pings"] == 30
    assert "## daily_pings" in toy("poly_pipeline.answers.sql.dictionary")

    flip_a_bit(min(rig.folder.glob("lake/pings/*/*.parquet")))
    assert "is damaged" in toy(
        "poly_pipeline.cli", "verify", "--table", "pings", "--against", "rpc", "--repair", "--start", V1_ERA
    )
    toy("poly_pipeline.cli", "verify", "--offline")

    toy("poly_pipeline_tests.store.victim", "run", "never", 0, version=2)
    assert totals(version=2) == [str(2 * sum(range(14))), str(2 * sum(range(14, 30)))]
