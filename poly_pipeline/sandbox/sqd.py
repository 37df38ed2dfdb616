"""A made-up SQD Portal."""

import json
import random
import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from poly_pipeline.model.events.selection import LogFilter
from poly_pipeline.sandbox.abi import ChainLog
from poly_pipeline.sandbox.wire import Request, Response, as_json
from poly_pipeline.sandbox.world import World

_KEYS = {
    "query": {"type", "fromBlock", "toBlock", "logs", "fields"},
    "filter": {"address", "topic0", "topic1", "topic2", "topic3", "transactionLogs"},
    "block": {"number", "timestamp", "hash"},
    "log": {"address", "topics", "data", "transactionHash", "transactionIndex", "logIndex"},
}
# How many blocks a chunk of storage has, from each block number on, as others have measured on Polygon.
CHUNKS = {0: 2_400, 40_000_000: 2_900, 75_000_000: 440}
ONE_CHUNK = {0: 10**12}  # for when the number of requests is not the point


class Sqd:
    def __init__(self, world: World, seed: int, chunks: Mapping[int, int]) -> None:
        self.most_logs = 2_000  # A reply stops, with no marker, somewhere before this many logs.
        self.chunks = chunks  # A reply also stops at the end of its chunk, whatever the filter.
        self.names_blocks_late_by = 0  # The real timestamp route names a later block when its archive misses.
        self.null_heads = 0  # This many requests for the head are answered with null.
        self._world = world
        self._chance = random.Random(seed)

    def answer(self, request: Request) -> Response:
        world = self._world
        if request.route == "/finalized-head" and self.null_heads:
            self.null_heads -= 1
            return as_json(None)
        if request.route == "/finalized-head":
            return as_json({"number": world.head, "hash": f"0x{world.head:064x}"})
        if asked := re.fullmatch(r"/timestamps/(\d+)/block", request.route):
            block = world.block_at(int(asked[1]))
            named = min(block + self.names_blocks_late_by, world.tip)
            return as_json({"block_number": named}) if block <= world.tip else _error(404, "not_found")
        return self._stream(request.body) if request.route == "/finalized-stream" else _error(404, "not_found")

    def _stream(self, query: dict[str, Any]) -> Response:
        fields, wanted = query["fields"], query["logs"]
        parts = [("query", query), ("block", fields["block"]), ("log", fields["log"]), *(("filter", w) for w in wanted)]
        if query["type"] != "evm" or len(wanted) > 100 or any(part.keys() - _KEYS[name] for name, part in parts):
            return _error(400, "unknown_field")
        first, last = query["fromBlock"], min(query["toBlock"], self._world.head)
        if first > last:
            return Response(204)
        since, size = max(each for each in self.chunks.items() if each[0] <= first)
        last = min(last, first + size - 1 - (first - since) % size)
        most = self._chance.randint(self.most_logs // 2, self.most_logs)
        found, last = self._world.page(first, last, list(map(_filter, wanted)), most)
        logs = {block: list(some) for block, some in groupby(found, key=lambda log: log.block)}
        lines = (self._line(block, logs.get(block), fields) for block in sorted({first, last, *logs}))
        return Response(200, "".join(lines).encode(), {"Content-Type": "application/jsonl"}, gzip=True)

    def _line(self, block: int, found: list[ChainLog] | None, fields: dict[str, Any]) -> str:
        header = {"number": block, "timestamp": self._world.time_of(block), "hash": f"0x{block:064x}"}
        line: dict[str, Any] = {"header": {name: header[name] for name in fields["block"]}}
        if found:
            line["logs"] = [{name: log[name] for name in fields["log"]} for log in map(_log, found)]
        return json.dumps(line, separators=(",", ":")) + "\n"


def _filter(wanted: dict[str, Any]) -> LogFilter:
    topics = [wanted.get(f"topic{place}") for place in range(4)]
    return LogFilter(wanted.get("address"), topics, wanted.get("transactionLogs", False))


def _log(log: ChainLog) -> dict[str, Any]:
    return {
        "logIndex": log.log_index,
        "transactionIndex": 0,
        "transactionHash": log.transaction_hash,
        "address": log.address,
        "topics": log.topics,
        "data": log.data,
    }


def _error(status: int, code: str) -> Response:
    return as_json({"error": {"type": "invalid_request_error", "code": code}}, status)
