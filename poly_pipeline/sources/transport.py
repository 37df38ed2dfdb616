"""One request and its reply, within one deadline."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, Full, Queue
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import polars as pl
import requests
import urllib3

from poly_pipeline.sources.failures import Refused, Transient, Unreachable, WrongShape

LARGEST_REPLY = 128 * 2**20
_PIECE_BYTES = 2**18
LINES_AT_ONCE = 3 * 2**20
_PIECES_AHEAD = 64
_TIMEOUTS = (TimeoutError, requests.Timeout, urllib3.exceptions.TimeoutError)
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
            raise unreadable(self.body) from None

    def columns(self, schema: dict[str, Any]) -> pl.DataFrame | None:
        """A good reply as one row, with no Python object for what is in it. None for any other: `json` tells why."""
        # An error is an object or a text, and neither can be read as a flag.
        with suppress(pl.exceptions.PolarsError):
            found = pl.read_json(self.body, schema=schema | {"error": pl.Boolean}) if self.status == 200 else None
            if found is not None and found.height == 1 and not found["error"][0]:
                return found
        return None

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


def unreadable(body: bytes) -> Transient:
    if body[:1000].lstrip()[:1] in (b"", b"{", b"["):
        return Transient("the reply was cut short")
    return WrongShape("it is not JSON")


class TooLarge(Refused):
    pass


class Lines(NamedTuple):
    """For a reply of which any number of whole lines will do. It is cut at about `enough` bytes.

    A long one is never held whole: `take` gets all but its last lines as they come, and the rest is the reply's body.
    """

    enough: int
    take: Callable[[bytes], None]


class Exchange:
    """A socket's timeout starts anew with each byte, so a thread waits on it, and the caller keeps the deadline."""

    def __init__(self, session: requests.Session, request: dict[str, Any], timeout: float, lines: Lines | None) -> None:
        self._session, self._request, self._timeout, self._lines = session, request, timeout, lines
        self._deadline = time.monotonic() + timeout
        self._response = requests.Response()  # with no status, until the real one begins
        self._arrived: Queue[bytes | Exception] = Queue(_PIECES_AHEAD)

    def reply(self, while_waiting: Callable[[], None]) -> Reply | None:
        """None after the timeout."""
        threading.Thread(target=self._receive, name=_THREAD_NAME, daemon=True).start()
        try:
            body = self._body(self._pieces(while_waiting))
            return Reply(self._response.status_code, self._response.headers, body)
        except _TIMEOUTS:
            return None
        except requests.exceptions.ProxyError as error:
            failure: Transient = Unreachable(f"{proxy_for(self._request['url'])} failed ({_root_cause(error)})")
        except urllib3.exceptions.DecodeError:
            failure = Transient("the reply could not be unpacked")
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            was_never_made = isinstance(getattr(error.args[0], "reason", None), urllib3.exceptions.NewConnectionError)
            failure = (Unreachable if was_never_made else Transient)(f"the connection failed ({_root_cause(error)})")
        finally:
            self._deadline = 0
        raise failure

    def _receive(self) -> None:
        try:
            with self._session.request(
                **self._request, timeout=self._timeout, stream=True, allow_redirects=False
            ) as self._response:
                while piece := self._response.raw.read1(_PIECE_BYTES, decode_content=True):
                    if not self._pass_on(piece):
                        return
            self._pass_on(b"")
        except Exception as error:
            self._pass_on(error)

    def _pass_on(self, arrival: bytes | Exception) -> bool:
        """False once nobody waits for it."""
        while time.monotonic() < self._deadline:
            with suppress(Full):
                self._arrived.put(arrival, timeout=0.1)
                return True
        return False

    def _pieces(self, while_waiting: Callable[[], None]) -> Iterator[bytes]:
        while time.monotonic() < self._deadline:
            while_waiting()
            with suppress(Empty):
                if isinstance(arrival := self._arrived.get(timeout=0.1), Exception):
                    raise arrival
                if not arrival:
                    return
                yield arrival
        raise TimeoutError

    def _body(self, pieces: Iterator[bytes]) -> bytes:
        whole, rest = list[bytes | memoryview](), list[bytes | memoryview]()  # lines, and what follows them
        size = handed_over = 0
        try:
            for piece in pieces:
                size, lines = size + len(piece), self._lines if self._response.status_code == 200 else None
                if lines and (end := piece.rfind(b"\n") + 1):
                    # Only now that another line is whole, so that there is a reply wherever the time runs out.
                    if whole and size - handed_over > LINES_AT_ONCE:
                        lines.take(b"".join(whole))
                        whole, handed_over = [], size
                    whole += [*rest, memoryview(piece)[:end]]
                    rest = [piece[end:]]
                    if size > lines.enough:
                        return b"".join(whole)
                else:
                    rest.append(piece)
                if size > LARGEST_REPLY:
                    raise TooLarge(f"its reply is larger than {LARGEST_REPLY // 2**20} MB")
        except _TIMEOUTS:
            if whole:
                return b"".join(whole)
            raise
        return b"".join([*whole, *rest])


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
