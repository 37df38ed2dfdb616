"""One request and its reply, within one deadline."""

import io
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import polars as pl
import requests
import urllib3
from zlib_ng import zlib_ng

from poly_pipeline.sources.failures import Refused, Transient, Unreachable, WrongShape

LARGEST_REPLY = 128 * 2**20
_PIECE_BYTES = 2**16  # at worst, gzip makes a thousand times as many of them
_GZIP = 16 + zlib_ng.MAX_WBITS
_THREAD_NAME = "poly-pipeline request"

# urllib3 logs whole URLs, keys and all, even in warnings. What goes wrong reaches us as an exception anyway.
for _name in ("connection", "connectionpool", "response", "poolmanager", "util.retry"):
    logging.getLogger(f"urllib3.{_name}").addFilter(lambda record: record.threadName != _THREAD_NAME)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError:
            raise self.unreadable() from None

    def columns(self, schema: dict[str, Any]) -> pl.DataFrame | None:
        """A good reply as one row, with no Python object for what is in it. None for any other: `json` tells why."""
        # An error is an object or a text, and neither can be read as a flag.
        with suppress(pl.exceptions.PolarsError):
            found = pl.read_json(self.body, schema=schema | {"error": pl.Boolean}) if self.status == 200 else None
            if found is not None and found.height == 1 and not found["error"][0]:
                return found
        return None

    def unreadable(self) -> Transient:
        if self.body[:1000].lstrip()[:1] in (b"", b"{", b"["):
            return Transient("the reply was cut short")
        return WrongShape("it is not JSON")

    @property
    def is_web_page(self) -> bool:
        return self.body[:1000].lstrip().startswith(b"<")

    @property
    def retry_after(self) -> float:
        if self.status == 429 and (reset := self.headers.get("x-ratelimit-reset", "")).isdigit() and int(reset) < 3600:
            return float(reset)
        with suppress(urllib3.exceptions.InvalidHeader):
            return urllib3.Retry().parse_retry_after(self.headers.get("retry-after", "0"))
        return 0


class TooLarge(Refused):
    pass


class Exchange:
    """With `enough`, the reply is lines, and any number of whole ones will do: it is cut at about that many bytes."""

    def __init__(self, session: requests.Session, request: dict[str, Any], timeout: float, enough: int | None) -> None:
        self._session, self._request, self._timeout, self._enough = session, request, timeout, enough
        self._deadline = time.monotonic() + timeout
        self._response: requests.Response | None = None
        self._body = io.BytesIO()

    def reply(self, while_waiting: Callable[[], None]) -> Reply | None:
        """None after the timeout. A socket's starts anew with each byte, so ours is kept from outside the call."""
        outcome: Future[Reply | None] = Future()

        def run() -> None:
            try:
                outcome.set_result(self._run())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name=_THREAD_NAME, daemon=True).start()
        try:
            while not wait([outcome], timeout=0.1).done and time.monotonic() < self._deadline:
                while_waiting()
            return (outcome.result() if outcome.done() else None) or self._whole_lines()
        finally:
            self._deadline = 0
            self._body = io.BytesIO()

    def _run(self) -> Reply | None:
        try:
            with self._session.request(
                **self._request, timeout=self._timeout, stream=True, allow_redirects=False
            ) as self._response:
                return self._read(self._response)
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            return None
        except requests.exceptions.ProxyError as error:
            failure: Transient = Unreachable(f"{proxy_for(self._request['url'])} failed ({_root_cause(error)})")
        except zlib_ng.error:  # type: ignore[misc]
            failure = Transient("the reply could not be unpacked")
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            was_never_made = isinstance(getattr(error.args[0], "reason", None), urllib3.exceptions.NewConnectionError)
            failure = (Unreachable if was_never_made else Transient)(f"the connection failed ({_root_cause(error)})")
        raise failure

    def _read(self, response: requests.Response) -> Reply | None:
        size = 0
        for piece in _pieces(response):
            if time.monotonic() > self._deadline:
                return None
            size += len(piece)
            if self._enough and size > self._enough and (cut := piece.rfind(b"\n")) >= 0:
                self._body.write(piece[: cut + 1])
                break
            self._body.write(piece)
            if size > LARGEST_REPLY:
                raise TooLarge(f"its reply is larger than {LARGEST_REPLY // 2**20} MB")
        return Reply(response.status_code, response.headers, self._body.getvalue())

    def _whole_lines(self) -> Reply | None:
        if not self._enough or self._response is None or self._response.status_code != 200:
            return None
        body = self._body.getvalue()
        return Reply(200, self._response.headers, body[:end]) if (end := body.rfind(b"\n") + 1) else None


def _pieces(response: requests.Response) -> Iterator[bytes]:
    """The body, as it arrives. zlib-ng unpacks it in half the time that urllib3 takes."""
    is_gzip = response.headers.get("content-encoding") == "gzip"
    unpacker = zlib_ng.decompressobj(_GZIP)
    while piece := response.raw.read1(_PIECE_BYTES, decode_content=not is_gzip):
        if not is_gzip:
            yield piece
        while is_gzip and piece:
            # A stream may be several gzip members, one after another.
            unpacker = zlib_ng.decompressobj(_GZIP) if unpacker.eof else unpacker
            yield unpacker.decompress(piece)
            piece = unpacker.unused_data


def proxy_for(url: str) -> str | None:
    """The proxy that the environment sets for this URL, in words and without its password."""
    proxy = requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url))
    if not proxy:
        return None
    host = proxy.rpartition("://")[2].rpartition("@")[2].partition("/")[0]
    return f"the proxy at {host}, which {urlsplit(url).scheme.upper()}_PROXY or ALL_PROXY names,"


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or type(error).__name__
