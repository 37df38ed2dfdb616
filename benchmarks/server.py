"""Every service on loopback, in a process of its own, answering from replies prepared in advance."""

import json
import multiprocessing
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any
from urllib.parse import parse_qs, urlsplit

from benchmarks import data
from benchmarks.replies import Prepared, gamma_market, gzipped, sqd_line
from poly_pipeline.base.spans import to_datetime
from poly_pipeline.model.events.order_filled import V2_FILL
from poly_pipeline.settings import source_names
from poly_pipeline.sources.base import REORG_MARGIN

NEW_MARKETS_A_RUN = 20


@dataclass
class Services:
    url: str
    control: Connection

    def env(self, **settings: object) -> dict[str, str]:
        urls = {f"{name}_url": f"{self.url}/{name}" for name in (*source_names(), "gamma", "data_api")}
        settings = {**urls, "max_rps": 0, "retry_for": 5, "hypersync_token": "made-up", **settings}
        return {f"POLY_{name.upper()}": str(value) for name, value in settings.items()} | {"NO_PROXY": "127.0.0.1"}

    def move_head(self, block: int) -> None:
        self.control.send(block)
        self.control.recv()

    def take_counts(self) -> Counter[str]:
        """Requests since the last call: by service, and under "with logs" those that returned any."""
        self.control.send(None)
        return self.control.recv()


@contextmanager
def serving(prepared: Prepared) -> Iterator[Services]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(prepared, theirs), daemon=True)
    process.start()
    try:
        yield Services(f"http://127.0.0.1:{ours.recv()}", ours)
    finally:
        process.kill()


def _serve(prepared: Prepared, parent: Connection) -> None:
    counts = Counter[str]()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            due = time.monotonic() + prepared.latency
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            reply = _answer(prepared, self.path, body, counts)
            reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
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
    Thread(target=server.serve_forever, daemon=True).start()
    parent.send(server.server_port)
    with suppress(EOFError):
        while True:
            head = parent.recv()
            prepared.head = head or prepared.head
            parent.send(counts)
            counts.clear()


def _answer(prepared: Prepared, path: str, body: Any, counts: Counter[str]) -> Any:
    url = urlsplit(path)
    route = url.path.strip("/").split("/")
    counts[route[0]] += 1
    match route:
        case ["gamma", *_]:
            tokens = parse_qs(url.query).get("clob_token_ids", [])
            found = [prepared.markets[token] for token in tokens if token in prepared.markets]
            return {"markets": _new_markets(prepared.head) if "createdAt" in path else found}
        case ["data_api", *_]:
            return {"data": [], "pagination": {"next_cursor": None, "has_more": False}}
        case ["goldsky"]:
            return _subgraph_page(prepared, body.get("variables") or {}).encode()
        case ["rpc"] if isinstance(body, list):
            return b"[%s]" % b",".join(_rpc(prepared, call) for call in body)
        case ["rpc"]:
            return _rpc(prepared, body)
        case ["hypersync", "height"]:
            return {"height": prepared.head + REORG_MARGIN}
        case ["hypersync", "query"]:
            return _hypersync(prepared, body)
        case ["sqd", "finalized-head"]:
            prepared.head += prepared.pace
            return {"number": prepared.head}
        case ["sqd", "timestamps", second, "block"]:
            return {"block_number": data.block_at(int(second))}
    return _sqd(prepared, body, counts)


def _new_markets(head: int) -> list[dict[str, Any]]:
    first, created = data.NEWEST_MARKET + head % data.BLOCKS_A_DAY, to_datetime(data.time_of(head)).isoformat()
    return [gamma_market(number, created) for number in range(first, first + NEW_MARKETS_A_RUN)]


def _sqd(prepared: Prepared, query: dict[str, Any], counts: Counter[str]) -> bytes:
    """A request that names fills gets every prepared log, and any other gets none."""
    first, last, lines = query["fromBlock"], query["toBlock"], {}
    if prepared.chunk:
        last = min(last, first + prepared.chunk - 1)
    if any(V2_FILL.topic in wanted.get("topic0", ()) for wanted in query["logs"]):
        found, last = prepared.reply(first, last)
        lines = dict(zip(prepared.blocks[found], prepared.texts[found], strict=True))
        counts["with logs"] += bool(lines)
    return gzipped([lines.get(block) or sqd_line(block) for block in sorted({first, last, *lines})])


def _rpc(prepared: Prepared, call: dict[str, Any]) -> bytes:
    match call["method"], call.get("params"):
        case "eth_getLogs", [wanted]:
            low, end = (
                bisect_left(prepared.blocks, int(wanted[key], 16) + (key == "toBlock"))
                for key in ("fromBlock", "toBlock")
            )
            result = b"[%s]" % b",".join(prepared.texts[low:end])
        case "eth_getBlockByNumber", [tag, _]:
            result = _header(int(tag, 16) if tag.startswith("0x") else prepared.head, hex)
        case method, _:
            result = b'"%#x"' % {"eth_chainId": 137, "eth_blockNumber": prepared.head}[method]
    return b'{"jsonrpc":"2.0","id":%s,"result":%s}' % (json.dumps(call["id"]).encode(), result)


def _hypersync(prepared: Prepared, query: dict[str, Any]) -> bytes:
    found, last = prepared.reply(query["from_block"], query["to_block"] - 1)
    blocks, logs = (prepared.blocks[found], prepared.texts[found]) if query.get("logs") else ([last], [])
    parts = b",".join(logs), b",".join(map(_header, blocks)), last + 1
    return b'{"data":[{"logs":[%s],"blocks":[%s]}],"next_block":%d}' % parts


def _header(block: int, as_number: Callable[[int], object] = int) -> bytes:
    return json.dumps({"number": as_number(block), "timestamp": hex(data.time_of(block))}).encode()


def _subgraph_page(prepared: Prepared, variables: dict[str, Any]) -> str:
    meta = json.dumps({"block": {"timestamp": data.time_of(prepared.head)}, "hasIndexingErrors": False})
    if not variables:
        return f'{{"data": {{"_meta": {meta}}}}}'
    second, keys = int(variables["second"]), prepared.keys
    later, end = bisect_left(keys, (second + 1,)), bisect_left(keys, (int(variables["end"]),))
    rest = bisect_right(keys, (second, variables["id"])) if "id" in variables else later
    pages = (prepared.events[low : min(high, low + variables["first"])] for low, high in ((rest, later), (later, end)))
    return '{{"data": {{"rest": [{}], "later": [{}], "_meta": {}}}}}'.format(*map(",".join, pages), meta)
