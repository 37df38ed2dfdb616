"""The real contracts' logs, and what the chain's own state said of them. README.md has the credits."""

import gzip
import json
from pathlib import Path

from poly_pipeline.sandbox.abi import ChainLog
from poly_pipeline.sandbox.world import World

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "expected.json").read_text())
WALLETS = EXPECTED["wallets"]


def logs_of(lines):
    """From blocks as SQD sends them."""
    return [
        ChainLog(
            header["timestamp"],
            header["number"],
            log["logIndex"],
            log["transactionHash"],
            log["address"],
            log["topics"],
            log["data"],
        )
        for block in map(json.loads, lines)
        for header in [block["header"]]
        for log in block.get("logs", [])
    ]


def recorded_world():
    logs = logs_of(gzip.decompress((HERE / "logs.jsonl.gz").read_bytes()).splitlines())
    return World([], json.loads((HERE / "markets.json").read_text()), logs=logs)
