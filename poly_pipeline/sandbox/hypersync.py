"""A made-up HyperSync."""

import random
from typing import Any

from poly_pipeline.sandbox.wire import Request, Response, as_json
from poly_pipeline.sandbox.world import Fill, World


class HyperSync:
    def __init__(self, world: World, seed: int) -> None:
        self.token = "sandbox-token-0b7e41d3"
        self.most_logs = 2_000
        self._world, self._chance = world, random.Random(seed)

    def answer(self, request: Request) -> Response:
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return as_json({"error": "Your token is malformed."}, 401)
        if request.route == "/height":
            return as_json({"height": self._world.tip})
        return self._query(request.body) if request.route == "/query" else as_json({"error": "not found"}, 404)

    def _query(self, query: dict[str, Any]) -> Response:
        world, fields = self._world, query["field_selection"]
        first, last = query["from_block"], min(query["to_block"] - 1, world.tip)
        fills = [
            fill
            for wanted in query.get("logs", [])
            for fill in world.matching(first, last, wanted["address"], wanted["topics"][0])
        ]
        if len(fills) > (most := self._chance.randint(self.most_logs // 2, self.most_logs)):
            last = fills[most].block
        fills = [fill for fill in fills if fill.block <= last]
        blocks = range(first, last + 1) if query.get("include_all_blocks") else sorted({fill.block for fill in fills})
        logs = [{name: log[name] for name in fields["log"]} for log in map(_log, fills)]
        headers = [{"number": block, "timestamp": hex(world.time_of(block))} for block in blocks]
        # `data` is a list of batches, and a batch leaves out what it has none of.
        batches = [{name: items} for name, items in (("logs", logs), ("blocks", headers)) if items]
        return as_json({"data": batches, "next_block": max(first, last + 1), "archive_height": world.tip})


def _log(fill: Fill) -> dict[str, Any]:
    topics, data = fill.log()
    return {
        "block_number": fill.block,
        "log_index": fill.log_index,
        "transaction_hash": fill.transaction_hash,
        "address": fill.exchange,
        "data": data,
        **{f"topic{index}": topic for index, topic in enumerate(topics)},
    }
