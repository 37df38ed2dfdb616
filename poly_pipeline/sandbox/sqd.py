"""A made-up SQD Portal."""

import json
import random
import re
from itertools import groupby
from typing import Any

from poly_pipeline.sandbox.wire import Request, Response, as_json
from poly_pipeline.sandbox.world import Fill, World

_KEYS = {
    "query": {"type", "fromBlock", "toBlock", "logs", "fields"},
    "filter": {"address", "topic0"},
    "block": {"number", "timestamp", "hash"},
    "log": {"address", "topics", "data", "transactionHash", "transactionIndex", "logIndex"},
}


class Sqd:
    def __init__(self, world: World, seed: int) -> None:
        self.most_logs = 2_000  # a reply stops, with no marker, somewhere before this many
        self._world, self._chance = world, random.Random(seed)

    def answer(self, request: Request) -> Response:
        world = self._world
        if request.route == "/finalized-head":
            return as_json({"number": world.head, "hash": f"0x{world.head:064x}"})
        if asked := re.fullmatch(r"/timestamps/(\d+)/block", request.route):
            block = world.block_at(int(asked[1]))
            return as_json({"block_number": block}) if block <= world.tip else _error(404, "not_found")
        return self._stream(request.body) if request.route == "/finalized-stream" else _error(404, "not_found")

    def _stream(self, query: dict[str, Any]) -> Response:
        fields, (wanted,) = query["fields"], query["logs"]
        parts = {"query": query, "filter": wanted, "block": fields["block"], "log": fields["log"]}
        if query["type"] != "evm" or any(part.keys() - _KEYS[name] for name, part in parts.items()):
            return _error(400, "unknown_field")
        first, last = query["fromBlock"], min(query["toBlock"], self._world.head)
        if first > last:
            return Response(204)
        fills = self._world.matching(first, last, wanted["address"], wanted["topic0"])
        if len(fills) > (most := self._chance.randint(self.most_logs // 2, self.most_logs)):
            last = fills[most].block
        logs = {block: list(some) for block, some in groupby(fills, key=lambda fill: fill.block) if block <= last}
        lines = (self._line(block, logs.get(block), fields) for block in sorted({first, last, *logs}))
        return Response(200, "".join(lines).encode(), {"Content-Type": "application/jsonl"}, gzip=True)

    def _line(self, block: int, fills: list[Fill] | None, fields: dict[str, Any]) -> str:
        header = {"number": block, "timestamp": self._world.time_of(block), "hash": f"0x{block:064x}"}
        line: dict[str, Any] = {"header": {name: header[name] for name in fields["block"]}}
        if fills:
            line["logs"] = [{name: log[name] for name in fields["log"]} for log in map(_log, fills)]
        return json.dumps(line, separators=(",", ":")) + "\n"


def _log(fill: Fill) -> dict[str, Any]:
    topics, data = fill.log()
    return {
        "logIndex": fill.log_index,
        "transactionIndex": 0,
        "transactionHash": fill.transaction_hash,
        "address": fill.exchange,
        "topics": topics,
        "data": data,
    }


def _error(status: int, code: str) -> Response:
    return as_json({"error": {"type": "invalid_request_error", "code": code}}, status)
