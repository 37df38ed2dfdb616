"""The one HTTP policy: a deadline for the whole reply, back-off, Retry-After, and the rate limit."""

import json
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
import tenacity
import urllib3
from polars.exceptions import PolarsError
from requests.adapters import HTTPAdapter

from poly_pipeline.errors import PipelineError
from poly_pipeline.settings import Settings
from poly_pipeline.sources.rate_limit import request_budget
from poly_pipeline.sources.secrets import Redactor

log = logging.getLogger(__name__)
T = TypeVar("T")

LARGEST_REPLY = 512 * 2**20
WRONG_SHAPE_TRIES = 4
_SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, PolarsError)


class Transient(Exception):
    """A failure that may pass."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class TimedOut(Transient):
    pass


class WrongShape(Transient):
    """A whole reply that is not what the service sends. A gateway can do that once; a wrong URL does it always."""


class Refused(PipelineError):
    """A refusal that no retry will change."""


class Stopped(Exception):
    """The run was interrupted while this thread waited."""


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

    def unreadable(self) -> Transient:
        if self.body.lstrip()[:1] in (b"", b"{", b"["):
            return Transient("the reply was cut short")
        return WrongShape("it is not JSON")

    @property
    def retry_after(self) -> float:
        if self.status == 429 and (reset := self.headers.get("x-ratelimit-reset", "")).isdigit() and int(reset) < 3600:
            return float(reset)
        with suppress(urllib3.exceptions.InvalidHeader):
            return urllib3.Retry().parse_retry_after(self.headers.get("retry-after", "0"))
        return 0


class Http:
    def __init__(self, service: str, title: str, settings: Settings, token: str | None = None) -> None:
        url = getattr(settings, f"{service}_url").get_secret_value()
        self.stop = threading.Event()
        self.redactor = Redactor(url, token)
        self.title = f"{title} at {self.redactor.host}"
        self.url_setting = f"POLY_{service.upper()}_URL"
        self._token_setting = f"POLY_{service.upper()}_TOKEN" if hasattr(settings, f"{service}_token") else None
        self._url, self._timeout, self._retry_for = urlsplit(url), settings.timeout, settings.retry_for
        redis_url = settings.celery_url.get_secret_value() if settings.celery_url else None
        self._take_request = request_budget(service, self.redactor.host, settings.max_rps, redis_url)
        self._not_before = 0.0
        self._session = requests.Session()
        self._session.mount(f"{self._url.scheme}://", HTTPAdapter(pool_maxsize=2 * settings.workers))
        self._session.headers.update({"User-Agent": "poly-pipeline", "Accept-Encoding": "gzip"})
        if token:
            self._session.headers["Authorization"] = f"Bearer {token}"

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Run `attempt`, which sends and parses, until it gives a result or has failed for too long."""
        backoff = tenacity.wait_random_exponential(multiplier=0.25, min=0.05, max=30)
        wrong_shapes = 0

        def guarded() -> T:
            nonlocal wrong_shapes
            try:
                return attempt()
            except WrongShape:
                wrong_shapes += 1
                raise
            except _SHAPE_ERRORS as error:
                wrong_shapes += 1
                raise WrongShape(f"{type(error).__name__}: {error}") from None

        def pause(state: tenacity.RetryCallState) -> float:
            left = self._retry_for - (state.seconds_since_start or 0)
            return max(_failure(state).retry_after, min(backoff(state), left))

        def give_up(state: tenacity.RetryCallState) -> bool:
            spent = (state.seconds_since_start or 0) + _failure(state).retry_after
            return spent >= self._retry_for or wrong_shapes >= WRONG_SHAPE_TRIES

        try:
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(Transient),
                wait=pause,
                stop=give_up,
                sleep=self._sleep,
                before_sleep=self._before_retry,
                reraise=True,
            )(guarded)
        except Transient as error:
            message = self._final_message(error)
        # Raised out here so that no library's exception, which may quote the URL, is chained to it.
        raise PipelineError(message)

    def send(self, route: str = "", *, body: Any = None, params: Any = None, enough: int | None = None) -> Reply:
        """GET, or POST `body` as JSON. With `enough`, read about that many bytes and keep the whole lines."""
        self._sleep(0)
        while (pause := self._not_before - time.monotonic()) > 0 or not self._take_request():
            self._sleep(max(pause, 0.01))
        deadline = time.monotonic() + self._timeout
        outcome: Future[Reply] = Future()

        def exchange() -> None:
            try:
                outcome.set_result(self._exchange(route, body, params, enough, deadline))
            except Exception as error:
                outcome.set_exception(error)

        # A socket's timeout starts anew with each byte, so the deadline is kept from outside the blocking call.
        threading.Thread(target=exchange, daemon=True).start()
        while not wait([outcome], timeout=0.1).done:
            self._sleep(0)
            if time.monotonic() > deadline:
                raise self._timed_out()
        return outcome.result()

    def accepted(self, reply: Reply) -> Reply:
        """`reply` if its status is 200; else the failure that the status stands for."""
        if reply.status == 200:
            return reply
        problem = f"HTTP {reply.status} {self.redactor.clean(reply.body[:10_000].decode(errors='replace'))}".strip()
        if reply.status in (204, 408, 425, 429) or reply.status >= 500:
            raise Transient(problem, reply.retry_after)
        needs_token = reply.status in (401, 402, 403) and self._token_setting
        raise self.refusal(problem, f"Check {self._token_setting if needs_token else self.url_setting}.")

    def refusal(self, problem: str, cure: str) -> Refused:
        return Refused(f"{self.title} refused the request: {self.redactor.clean(problem).rstrip('.')}. {cure}")

    def _exchange(self, route: str, body: Any, params: Any, enough: int | None, deadline: float) -> Reply:
        url = self._url._replace(path=self._url.path.rstrip("/") + route if route else self._url.path).geturl()
        try:
            with self._session.request(
                "GET" if body is None else "POST",
                url,
                json=body,
                params=params,
                timeout=self._timeout,
                stream=True,
                allow_redirects=False,
            ) as response:
                return Reply(response.status_code, response.headers, self._read(response, enough, deadline))
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            raise self._timed_out() from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise Transient(f"the connection failed ({_root_cause(error)})") from None

    def _read(self, response: requests.Response, enough: int | None, deadline: float) -> bytes:
        pieces, size = [], 0
        while piece := response.raw.read1(2**20, decode_content=True):
            size += len(piece)
            if enough and size > enough and (cut := piece.rfind(b"\n")) >= 0:
                pieces.append(piece[: cut + 1])
                break
            pieces.append(piece)
            if time.monotonic() > deadline:
                raise self._timed_out()
            if size > LARGEST_REPLY:
                raise WrongShape(f"it is larger than {LARGEST_REPLY // 2**20} MB")
        return b"".join(pieces)

    def _timed_out(self) -> TimedOut:
        return TimedOut(f"it timed out, with no whole reply in {self._timeout:g} s (POLY_TIMEOUT)")

    def _sleep(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise Stopped

    def _before_retry(self, state: tenacity.RetryCallState) -> None:
        failure = _failure(state)
        # The server's word holds for every thread, not only for the one that heard it.
        self._not_before = max(self._not_before, time.monotonic() + failure.retry_after)
        limit = f", for up to {self._retry_for:g} s (POLY_RETRY_FOR)" if state.attempt_number == 1 else ""
        cause = self.redactor.clean(str(failure))
        log.warning("%s: %s. Trying again in %.1f s%s.", self.title, cause, state.upcoming_sleep, limit)

    def _final_message(self, error: Transient) -> str:
        cause = self.redactor.clean(str(error))
        if isinstance(error, WrongShape):
            return f"{self.title} sent a reply of the wrong shape ({cause}). Check {self.url_setting}."
        asked = f" It asks for a pause of {error.retry_after:.0f} s." if error.retry_after else ""
        return (
            f"{self.title} kept failing: {cause}.{asked} Gave up after {self._retry_for:g} s (POLY_RETRY_FOR). "
            f"Check the network and {self.url_setting}, then run again: what was finished is kept."
        )


def _failure(state: tenacity.RetryCallState) -> Transient:
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, Transient) else Transient("")


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or type(error).__name__
