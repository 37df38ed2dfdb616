"""A made-up HyperSync."""

import random
from typing import Any

from poly_pipeline.model.events.selection import LogFilter
from poly_pipeline.sandbox.abi import ChainLog
from poly_pipeline.sandbox.wire import Request, Response, as_json
from poly_pipeline.sandbox.world import World


class HyperSync:
    def __init__(self, world: World, seed: int) -> None:
        self.token = "sandbox-token-0b7e41d3"
        self.most_logs = 2_000
        self.most_blocks = 2**40
        self._world = world
        self._chance = random.Random(seed)

    def answer(self, request: Request) -> Response:
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return as_json({"error": "Your token is malformed."}, 401)
        if request.route == "/height":
            return as_json({"height": self._world.tip})
        return self._query(request.body) if request.route == "/query" else as_json({"error": "not found"}, 404)

    def _query(self, query: dict[str, Any]) -> Response:
        world = self._world
        fields = query["field_selection"]
        first, last = query["from_block"], min(query["to_block"] - 1, world.tip)
        if last - first >= self.most_blocks:
            return Response(413, b"Payload Too Large")
        joins = query.get("join_mode") == "JoinAll"
        filters = [LogFilter(each.get("address"), each["topics"], joins) for each in query.get("logs", [])]
        found, last = world.page(first, last, filters, self._chance.randint(self.most_logs // 2, self.most_logs))
        blocks = range(first, last + 1) if query.get("include_all_blocks") else sorted({log.block for log in found})
        logs = [{name: log[name] for name in fields["log"]} for log in map(_log, found)]
        headers = [{"number": block, "timestamp": hex(world.time_of(block))} for block in blocks]
        # `data` is a list of batches, and a batch leaves out what it has none of.
        batches = [{name: items} for name, items in (("logs", logs), ("blocks", headers)) if items]
        return as_json({"data": batches, "next_block": max(first, last + 1), "archive_height": world.tip})


def _log(log: ChainLog) -> dict[str, Any]:
    return {
        "block_number": log.block,
        "log_index": log.log_index,
        "transaction_hash": log.transaction_hash,
        "address": log.address,
        "data": log.data,
        **{f"topic{index}": topic for index, topic in enumerate([*log.topics, None, None, None][:4])},
    }
