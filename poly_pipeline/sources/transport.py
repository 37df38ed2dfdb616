"""Sending one request and receiving its reply, within one deadline."""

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
        """Parse a successful JSON reply into one row, without making a Python object for each value in it.

        Return None for any other reply. `json` then tells what is wrong.
        """
        # An error is an object or a text. Neither can be read as a Boolean, so a reply with one is not returned.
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
        """The seconds that the server asks us to wait, or 0."""
        if self.status == 429 and (reset := self.headers.get("x-ratelimit-reset", "")).isdigit() and int(reset) < 3600:
            return float(reset)
        with suppress(urllib3.exceptions.InvalidHeader):
            return urllib3.Retry().parse_retry_after(self.headers.get("retry-after", "0"))
        return 0


def unreadable(body: bytes) -> Transient:
    """Return the failure for a body that did not parse: it was either cut short or is not JSON at all."""
    if body[:1000].lstrip()[:1] in (b"", b"{", b"["):
        return Transient("the reply was cut short")
    return WrongShape("it is not JSON")


class ReplyTooLarge(Refused):
    """A reply of more than LARGEST_REPLY bytes."""


class Lines(NamedTuple):
    """How to read a reply of which any number of complete lines will do. It is cut at about `enough` bytes.

    A long reply is never held in full: `take` gets all but its last lines as they come, and the rest is the reply's
    body.
    """

    enough: int
    take: Callable[[bytes], None]


class Exchange:
    """One request and its reply.

    A socket's timeout starts anew with each byte, so a thread reads the socket while the caller enforces the deadline.
    """

    def __init__(self, session: requests.Session, request: dict[str, Any], timeout: float, lines: Lines | None) -> None:
        self._session = session
        self._request = request
        self._timeout = timeout
        self._lines = lines
        self._deadline = time.monotonic() + timeout
        self._response = requests.Response()  # a placeholder without a status, until the real response begins
        self._arrived: Queue[bytes | Exception] = Queue(_PIECES_AHEAD)

    def reply(self, while_waiting: Callable[[], None]) -> Reply | None:
        """Send the request and return its reply, or None after the timeout. `while_waiting` is called often."""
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
            kind = Unreachable if was_never_made else Transient
            failure = kind(f"the connection failed ({_root_cause(error)})")
        finally:
            self._deadline = 0
        raise failure

    def _receive(self) -> None:
        """Send the request, and queue each piece of the body, then b"" or an exception. This runs in the thread."""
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
        """Queue a piece or an exception for the caller. Return False if the caller no longer waits."""
        while time.monotonic() < self._deadline:
            with suppress(Full):
                self._arrived.put(arrival, timeout=0.1)
                return True
        return False

    def _pieces(self, while_waiting: Callable[[], None]) -> Iterator[bytes]:
        """Yield the pieces of the body as they arrive, and raise TimeoutError at the deadline."""
        while time.monotonic() < self._deadline:
            while_waiting()
            with suppress(Empty):
                arrival = self._arrived.get(timeout=0.1)
                if isinstance(arrival, Exception):
                    raise arrival
                if not arrival:
                    return
                yield arrival
        raise TimeoutError

    def _body(self, pieces: Iterator[bytes]) -> bytes:
        """Join the pieces into the body. With `Lines`, a timeout keeps the complete lines that have arrived."""
        whole: list[bytes | memoryview] = []  # complete lines
        rest: list[bytes | memoryview] = []  # what follows the last complete line
        size = handed_over = 0
        try:
            for piece in pieces:
                size += len(piece)
                lines = self._lines if self._response.status_code == 200 else None
                end = piece.rfind(b"\n") + 1 if lines else 0
                if lines and end:
                    # Lines are handed over only once another is complete, so that a timeout still leaves a body.
                    if whole and size - handed_over > LINES_AT_ONCE:
                        lines.take(b"".join(whole))
                        whole = []
                        handed_over = size
                    whole += [*rest, memoryview(piece)[:end]]
                    rest = [piece[end:]]
                    if size > lines.enough:
                        return b"".join(whole)
                else:
                    rest.append(piece)
                if size > LARGEST_REPLY:
                    raise ReplyTooLarge(f"its reply is larger than {LARGEST_REPLY // 2**20} MB")
        except _TIMEOUTS:
            if whole:
                return b"".join(whole)
            raise
        return b"".join([*whole, *rest])


def proxy_for(url: str) -> str | None:
    """Describe the proxy that the environment sets for this URL, without its password, or return None."""
    proxy = requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url))
    if not proxy:
        return None
    host = proxy.rpartition("://")[2].rpartition("@")[2].partition("/")[0]
    return f"the proxy at {host}, which {urlsplit(url).scheme.upper()}_PROXY or ALL_PROXY names,"


def _root_cause(error: BaseException) -> str:
    """Describe the innermost exception by its OS error or its class, since its text may quote the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or type(error).__name__
