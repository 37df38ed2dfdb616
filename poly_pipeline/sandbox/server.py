"""One HTTP server on loopback for all the made-up services, and the faults that it can put in their way."""

import gzip
import json
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from poly_pipeline.sandbox.data_api import DataApi
from poly_pipeline.sandbox.gamma import Gamma
from poly_pipeline.sandbox.goldsky import Goldsky
from poly_pipeline.sandbox.hub import Hub
from poly_pipeline.sandbox.hypersync import HyperSync
from poly_pipeline.sandbox.rpc import Rpc
from poly_pipeline.sandbox.sqd import CHUNKS, Sqd
from poly_pipeline.sandbox.wire import Request, Response, as_json
from poly_pipeline.sandbox.world import World

# Every URL carries this key, as a provider's URL would, so that tests can detect a leak.
URL_KEY = "sandbox-key-5f2c9a71"
_OURS = ("goldsky", "sqd", "gamma", "data_api", "rpc", "hypersync")
# The environment variable that points the pipeline at each service.
SERVICES = {service: f"POLY_{service.upper()}_URL" for service in _OURS} | {"hub": "HF_ENDPOINT"}

Interceptor = Callable[[Request, Callable[[Request], Response]], Response]


class Sandbox:
    """A server on loopback for all the made-up services, which runs as a context manager.

    To inject faults, set `intercept`. It gets each request, and the function that would answer it.
    """

    def __init__(self, world: World, seed: int = 0, chunks: Mapping[int, int] = CHUNKS) -> None:
        self.world = world
        self.goldsky = Goldsky(world)
        self.sqd = Sqd(world, seed, chunks)
        self.gamma = Gamma(world)
        self.rpc = Rpc(world)
        self.hypersync = HyperSync(world, seed)
        self.data_api = DataApi(world)
        self.hub = Hub()
        self.requests: deque[Request] = deque(maxlen=100_000)
        self.intercept: Interceptor = lambda request, answer: answer(request)
        self.latency = 0.0
        self.closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.sandbox = self

    def __enter__(self) -> "Sandbox":
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def settings(self) -> dict[str, str]:
        """Return the environment variables that point the pipeline at this sandbox, and nowhere else."""
        base = f"http://127.0.0.1:{self._server.server_port}"
        urls = {setting: f"{base}/{service}/{URL_KEY}" for service, setting in SERVICES.items()}
        return {**urls, "POLY_HYPERSYNC_TOKEN": self.hypersync.token, "POLY_MAX_RPS": "0"}

    def answer(self, request: Request) -> Response:
        self.requests.append(request)
        due = request.received + self.latency
        response = self.intercept(request, getattr(self, request.service).answer)
        self.closing.wait(due - time.monotonic())
        return response


def flaky(share: float, seed: int) -> Interceptor:
    """Return an interceptor that fails this share of the replies, in each of the ways that the real services do."""
    chance = random.Random(seed)

    def intercept(request: Request, answer: Callable[[Request], Response]) -> Response:
        if chance.random() >= share:
            return answer(request)
        # Real gateways quote the request back.
        excuse = f"Query timed out for {request.target} {request.headers.get('Authorization', '')}"
        inside = {"errors": [{"message": excuse}]} if request.service == "goldsky" else {"error": {"message": excuse}}
        good = answer(request)
        return chance.choice(
            [
                as_json({"error": f"over the query allowance: {request.target}"}, 429, {"Retry-After": "0"}),
                Response(502, f"<html>Bad gateway: {request.target}</html>".encode()),
                as_json(inside),
                replace(good, delivery="torn"),
                replace(good, body=good.body[: len(good.body) // 2]),
                replace(good, delivery="stalled"),
            ]
        )

    return intercept


class _Server(ThreadingHTTPServer):
    sandbox: Sandbox
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # Clients time out and hang up on purpose.
            super().handle()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        received = time.monotonic()
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service, key, route = [*url.path[1:].split("/", 2), "", ""][:3]
        if key != URL_KEY or service not in SERVICES:
            self._send(as_json({"error": "not found"}, 404))
            return
        body = json.loads(content) if content else None
        request = Request(service, f"/{route}", parse_qs(url.query), body, dict(self.headers), self.path, received)
        self._send(self.server.sandbox.answer(request))

    do_POST = do_HEAD = do_GET

    def _send(self, response: Response) -> None:
        closing = self.server.sandbox.closing
        body = response.body
        self.close_connection = response.delivery != "whole"
        if response.delivery == "stalled":
            closing.wait(120)
            return
        self.send_response(response.status)
        if self.close_connection:
            self.send_header("Connection", "close")
        if response.gzip:
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        for name, value in {**response.headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if response.delivery in ("dripping", "line by line"):
            if response.delivery == "line by line":
                pieces = body.splitlines(keepends=True)
            else:
                pieces = [body[place : place + 1] for place in range(len(body))]
            for piece in pieces:
                if closing.wait(0.05):
                    return
                self.wfile.write(piece)
        else:
            self.wfile.write(body[: len(body) // 2] if response.delivery == "torn" else body)

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing, since `Sandbox.requests` is the log."""
