"""SQD, Goldsky and Gamma in a process of their own, answering from replies prepared in advance."""

import gzip
import json
import multiprocessing
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import polars as pl
import requests
from poly_pipeline.polymarket.exchanges import V2_TOPIC

from benchmarks import data
from poly_pipeline.spans import to_datetime

PAGE_BLOCKS = 280
NEW_MARKETS_A_RUN = 20


@dataclass
class Prepared:
    head: int = 0
    latency: float = 0
    blocks: dict[int, bytes] = field(default_factory=dict)  # each a gzip member of its own, for ragged ranges
    pages: dict[int, bytes] = field(default_factory=dict)  # PAGE_BLOCKS from this block on, as one stream
    keys: list[tuple[int, str]] = field(default_factory=list)
    events: list[str] = field(default_factory=list)
    requests: int = 0


def prepare_sqd(first_block: int, blocks: int) -> Prepared:
    prepared = Prepared(head=first_block + blocks)
    for start in range(first_block, first_block + blocks, PAGE_BLOCKS):
        rows = data.fills(start, min(PAGE_BLOCKS, first_block + blocks - start))
        lines = {block: _line(block, logs) for (block,), logs in rows.group_by("block_number", maintain_order=True)}
        prepared.blocks |= {block: gzip.compress(line, 1) for block, line in lines.items()}
        prepared.pages[start] = gzip.compress(b"".join(lines.values()), 4)
    return prepared


def _line(block: int, rows: pl.DataFrame | None) -> bytes:
    logs = [] if rows is None else [_log(row) for row in rows.iter_rows(named=True)]
    line = {"header": {"number": block, "timestamp": data.time_of(block)}, "logs": logs}
    return json.dumps(line, separators=(",", ":")).encode() + b"\n"


def _log(row: dict[str, Any]) -> dict[str, Any]:
    sells = row["maker_asset_id"] != "0"
    token = int(row["maker_asset_id" if sells else "taker_asset_id"])
    words = (sells, token, row["maker_amount"], row["taker_amount"], row["fee"], 0, 0)
    return {
        "logIndex": row["log_index"],
        "transactionHash": row["transaction_hash"],
        "address": row["exchange"],
        "data": "0x" + "".join(f"{word:064x}" for word in words),
        "topics": [V2_TOPIC, row["order_hash"], *("0x" + row[name][2:].zfill(64) for name in ("maker", "taker"))],
    }


def prepare_goldsky(events: int, *, uneven: bool) -> Prepared:
    """With `uneven`, nine tenths of the events lie in the sixth tenth of the time."""
    rows = data.fills(0, -(-events // data.FILLS_A_BLOCK)).head(events)
    share = np.arange(events) // data.FILLS_A_BLOCK * data.FILLS_A_BLOCK / events
    share = np.interp(share, [0, 0.5 / 9, 0.5 / 9 + 0.9, 1], [0, 0.5, 0.6, 1]) if uneven else share
    length = events // 5
    rows = rows.select(
        id=pl.col("transaction_hash") + "_" + pl.col("order_hash"),
        timestamp=pl.Series(data.DAY_ONE + (share * length).astype(np.int64)),
        transactionHash="transaction_hash",
        orderHash="order_hash",
        maker="maker",
        taker="taker",
        makerAssetId="maker_asset_id",
        takerAssetId="taker_asset_id",
        makerAmountFilled="maker_amount",
        takerAmountFilled="taker_amount",
        fee="fee",
    ).sort("timestamp", "id")
    return Prepared(
        head=data.block_at(data.DAY_ONE + length + 300),
        latency=0.15,
        keys=rows.select("timestamp", "id").rows(),
        events=rows.cast(pl.String).write_ndjson().splitlines(),
    )


@dataclass
class Services:
    url: str

    def env(self) -> dict[str, str]:
        urls = {f"POLY_{name.upper()}_URL": f"{self.url}/{name}" for name in ("sqd", "goldsky", "gamma")}
        return {**urls, "POLY_MAX_RPS": "0", "POLY_RETRY_FOR": "5", "NO_PROXY": "127.0.0.1"}

    def move_head(self, block: int) -> None:
        requests.get(f"{self.url}/head/{block}", timeout=10).raise_for_status()

    def take_count(self) -> int:
        return int(requests.get(f"{self.url}/count", timeout=10).text)


@contextmanager
def serving(prepared: Prepared) -> Iterator[Services]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(prepared, theirs), daemon=True)
    process.start()
    try:
        yield Services(f"http://127.0.0.1:{ours.recv()}")
    finally:
        process.kill()


def _serve(prepared: Prepared, parent: Connection) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            due = time.monotonic() + prepared.latency
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            reply = _answer(prepared, self.path, body)
            time.sleep(max(0, due - time.monotonic()))
            with suppress(ConnectionError):
                self.send_response(200)
                self.send_header("Content-Length", str(len(reply)))
                if "fromBlock" in body:
                    self.send_header("Content-Encoding", "gzip")
                self.end_headers()
                self.wfile.write(reply)

        do_POST = do_GET

        def log_message(self, format: str, *args: Any) -> None:
            """Quiet."""

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    parent.send(server.server_port)
    server.serve_forever()


def _answer(prepared: Prepared, path: str, body: dict[str, Any]) -> bytes:
    match path.partition("?")[0].strip("/").split("/"):
        case ["head", block]:
            prepared.head = int(block)
            return b"{}"
        case ["count"]:
            count, prepared.requests = prepared.requests, 0
            return str(count).encode()
        case ["gamma", *_]:
            return json.dumps({"markets": _new_markets(prepared.head) if "createdAt" in path else []}).encode()
        case ["goldsky"]:
            prepared.requests += 1
            return _subgraph_page(prepared, body.get("variables") or {}).encode()
        case ["sqd", "finalized-head"]:
            return json.dumps({"number": prepared.head}).encode()
        case ["sqd", "timestamps", second, "block"]:
            return json.dumps({"block_number": data.block_at(int(second))}).encode()
    return _stream(prepared, body["fromBlock"], body["toBlock"])


def _new_markets(head: int) -> list[dict[str, Any]]:
    first, created = data.NEWEST_MARKET + head, to_datetime(data.time_of(head)).isoformat()
    return [
        {
            "id": str(number),
            "createdAt": created,
            "clobTokenIds": json.dumps([data.token_of(number, n) for n in (0, 1)]),
        }
        for number in range(first, first + NEW_MARKETS_A_RUN)
    ]


def _stream(prepared: Prepared, first: int, last: int) -> bytes:
    if first in prepared.pages and last >= first + PAGE_BLOCKS - 1:
        return prepared.pages[first]
    # Stopping early, at the next page's start, lets the following requests be whole pages.
    last = min([last, *(start - 1 for start in prepared.pages if start > first)])
    return b"".join(prepared.blocks.get(block) or gzip.compress(_line(block, None)) for block in range(first, last + 1))


def _subgraph_page(prepared: Prepared, variables: dict[str, Any]) -> str:
    meta = json.dumps({"block": {"timestamp": data.time_of(prepared.head)}, "hasIndexingErrors": False})
    if not variables:
        return f'{{"data": {{"_meta": {meta}}}}}'
    second, keys = int(variables["second"]), prepared.keys
    later, end = bisect_left(keys, (second + 1,)), bisect_left(keys, (int(variables["end"]),))
    rest = bisect_right(keys, (second, variables["id"])) if "id" in variables else later
    pages = (prepared.events[low : min(high, low + variables["first"])] for low, high in ((rest, later), (later, end)))
    return '{{"data": {{"rest": [{}], "later": [{}], "_meta": {}}}}}'.format(*map(",".join, pages), meta)
