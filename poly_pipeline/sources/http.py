"""The HTTP policy that all services share: back-off, Retry-After, the rate limit, and what to tell the user."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
import tenacity
from polars.exceptions import PolarsError
from requests.adapters import HTTPAdapter

from poly_pipeline.base.errors import ServiceFailure
from poly_pipeline.base.secrets import Redactor
from poly_pipeline.settings import Settings, source_names
from poly_pipeline.sources.failures import Denied, RateLimited, Refused, Stopped, TimedOut, Transient, WrongShape
from poly_pipeline.sources.rate_limit import request_budget
from poly_pipeline.sources.transport import Exchange, Lines, Reply, ReplyTooLarge, proxy_for

log = logging.getLogger(__name__)
T = TypeVar("T")

WRONG_SHAPE_TRIES = 4
SAY_WAITING_AFTER, SAY_WAITING_EVERY = 5.0, 20.0
SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, PolarsError)


@dataclass
class Patience:
    """How many seconds to wait for one reply, and for how many to keep retrying."""

    timeout: float
    retry_for: float
    # If set, this is the reason for limits below the settings, and `retry_for` is shared by all requests together.
    why: str | None = None

    def show(self, name: str) -> str:
        """Return the limit `name` as text, with the reason for it or the setting that controls it."""
        return f"{getattr(self, name):.3g} s ({self.why or f'POLY_{name.upper()}'})"


class Http:
    """The connection to one service, with its retries, its rate limit and its error messages."""

    def __init__(
        self, service: str, title: str, settings: Settings, rate: tuple[int, int], token: str | None = None
    ) -> None:
        """Connect to the URL of the setting `SERVICE_url`. `rate` is the service's limit, as (requests, seconds)."""
        url = getattr(settings, f"{service}_url").get_secret_value()
        self.stop = threading.Event()
        self.redactor = Redactor(url, token)
        self.title = f"{title} at {self.redactor.host}"
        self.url_setting = f"POLY_{service.upper()}_URL"
        self.public_rate = rate[0] / rate[1]
        self.requests_a_second = self.public_rate if settings.max_rps is None else settings.max_rps
        self._token_setting = f"POLY_{service.upper()}_TOKEN" if hasattr(settings, f"{service}_token") else None
        self._others = [name for name in source_names() if name != service] if service in source_names() else []
        self._url, self._patience = urlsplit(url), Patience(settings.timeout, settings.retry_for)
        redis_url = settings.celery_url.get_secret_value() if settings.celery_url else None
        self._take_request = request_budget(f"{service}:{self.redactor.host}", rate, settings.max_rps, redis_url)
        self.slowest_reply = 0.0
        self.waited = 0.0  # the seconds spent waiting for all replies together
        self.sent = 0  # the number of requests
        self.clock_error: float | None = None  # how far our clock is ahead of the last reply's
        self._not_before = self._said_waiting_at = 0.0
        self._session = requests.Session()
        self._session.mount(f"{self._url.scheme}://", HTTPAdapter(pool_maxsize=2 * settings.workers))
        self._session.headers.update({"User-Agent": "poly-pipeline", "Accept-Encoding": "gzip"})
        if token:
            self._session.headers["Authorization"] = f"Bearer {token}"
        _read_environment_once(self._session, url)

    @property
    def proxy(self) -> str | None:
        """The proxy that requests go through, described for a message, or None."""
        return proxy_for(self._url.geturl())

    @contextmanager
    def hurried(self, timeout: float, retry_for: float, why: str) -> Iterator[None]:
        """Lower the timeout and the time for retries within the block. Messages give `why` as the reason."""
        usual = self._patience
        if timeout < usual.timeout or retry_for < usual.retry_for:
            self._patience = Patience(min(timeout, usual.timeout), min(retry_for, usual.retry_for), why)
        try:
            yield
        finally:
            self._patience = usual

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Run `attempt`, which sends and parses, until it gives a result or has failed for too long."""
        backoff = tenacity.wait_random_exponential(multiplier=0.25, min=0.05, max=30)
        patience = self._patience
        wrong_shapes = 0
        began = time.monotonic()
        wasted = 0.0  # the seconds before the latest attempt began

        def guarded() -> T:
            nonlocal wrong_shapes, wasted
            wasted = time.monotonic() - began
            try:
                return attempt()
            except WrongShape:
                wrong_shapes += 1
                raise
            except SHAPE_ERRORS as error:
                wrong_shapes += 1
                raise WrongShape(f"{type(error).__name__}: {error}") from None

        def pause(state: tenacity.RetryCallState) -> float:
            left = patience.retry_for - (state.seconds_since_start or 0)
            return max(_failure(state).retry_after, min(backoff(state), left))

        def give_up(state: tenacity.RetryCallState) -> bool:
            spent = (state.seconds_since_start or 0) + _failure(state).retry_after
            return spent >= patience.retry_for or wrong_shapes >= WRONG_SHAPE_TRIES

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
        finally:
            if patience.why:
                patience.retry_for = max(0.0, patience.retry_for - wasted)
        # This is raised outside the handler so that no library's exception, which may quote the URL, is chained to it.
        raise ServiceFailure(message)

    def send(self, route: str = "", *, body: Any = None, params: Any = None, lines: Lines | None = None) -> Reply:
        """Send one GET request, or POST `body` as JSON, once the rate limit allows it. Any status is returned."""
        self._sleep(0)  # This raises Stopped if the run was interrupted.
        while (pause := self._not_before - time.monotonic()) > 0 or not self._take_request():
            self._sleep(max(pause, 0.01))
        url = self._url._replace(path=self._url.path.rstrip("/") + route if route else self._url.path).geturl()
        request = {"method": "GET" if body is None else "POST", "url": url, "json": body, "params": params}
        began = time.monotonic()
        self.sent += 1
        try:
            reply = Exchange(self._session, request, self._patience.timeout, lines).reply(
                lambda: self._while_waiting(began)
            )
        except ReplyTooLarge as error:
            raise Refused(f"{self.title} was refused: {error}. Check {self.url_setting}.") from None
        if reply is None:
            proxy = self.proxy
            through = f", through {proxy.rstrip(',')}" if proxy else ""
            raise TimedOut(f"it timed out, with no whole reply in {self._patience.show('timeout')}{through}")
        took = time.monotonic() - began
        self.slowest_reply = max(self.slowest_reply, took)
        self.waited += took
        with suppress(KeyError, ValueError):
            self.clock_error = time.time() - parsedate_to_datetime(reply.headers["Date"]).timestamp()
        return reply

    def accepted(self, reply: Reply) -> Reply:
        """Return `reply` if its status is 200, and otherwise raise the failure that the status stands for."""
        if reply.status == 200:
            return reply
        said = "with a web page" if reply.is_web_page else reply.body[:10_000].decode(errors="replace")
        problem = f"HTTP {reply.status} {self.redactor.clean(said)}".strip()
        if reply.status in (429, 529):
            raise RateLimited(problem, reply.retry_after)
        if reply.status in (204, 408, 425) or reply.status >= 500:
            raise Transient(problem, reply.retry_after)
        if reply.status == 407:
            raise self.refusal(problem, f"Give {self.proxy or 'the proxy'} a user and a password.", Denied)
        if reply.status in (403, 451) and reply.is_web_page:
            blocker = f"A firewall, a CDN or {self.proxy}" if self.proxy else "A firewall or a CDN"
            others = f", or another POLY_SOURCE: {', '.join(self._others)}" if self._others else ""
            raise self.refusal(problem, f"{blocker} blocks this address. Try another network{others}.", Denied)
        if reply.status in (401, 402, 403):
            raise self.refusal(problem, f"Check {self._token_setting or self.url_setting}.", Denied)
        raise self.refusal(problem, f"Check {self.url_setting}.")

    def refusal(self, problem: str, cure: str, kind: type[Refused] = Refused) -> Refused:
        """Return an exception that names the service, the problem with its secrets hidden, and the cure."""
        return kind(f"{self.title} refused the request: {self.redactor.clean(problem).rstrip('.')}. {cure}")

    def _while_waiting(self, since: float) -> None:
        """Raise Stopped if the run was interrupted, and log now and then that a reply is slow to come."""
        self._sleep(0)
        now = time.monotonic()
        if now - since > SAY_WAITING_AFTER and now - self._said_waiting_at > SAY_WAITING_EVERY:
            self._said_waiting_at = now
            log.info("Waiting for %s, %.0f s so far.", self.title, now - since)

    def _sleep(self, seconds: float) -> None:
        """Sleep, but raise Stopped as soon as the run is interrupted."""
        if self.stop.wait(seconds):
            raise Stopped

    def _before_retry(self, state: tenacity.RetryCallState) -> None:
        failure = _failure(state)
        # Retry-After applies to every thread, not only to the one that received it.
        self._not_before = max(self._not_before, time.monotonic() + failure.retry_after)
        limit = f", for up to {self._patience.show('retry_for')}" if state.attempt_number == 1 else ""
        cause = self.redactor.clean(str(failure))
        log.warning("%s: %s. Trying again in %.1f s%s.", self.title, cause, state.upcoming_sleep, limit)

    def _final_message(self, error: Transient) -> str:
        """Return what to tell the user after the last retry has failed."""
        cause = self.redactor.clean(str(error))
        if isinstance(error, WrongShape):
            return f"{self.title} sent a reply of the wrong shape ({cause}). Check {self.url_setting}."
        asked = f" It asks for a pause of {error.retry_after:.0f} s." if error.retry_after else ""
        tried = f" Gave up after {self._patience.show('retry_for')}." if self._patience.retry_for else ""
        if "proxy" in cause and self.proxy:
            return f"{self.title} was not reached: {cause}.{tried} Mend that proxy, or unset its variable."
        return f"{self.title} failed: {cause}.{asked}{tried} Check the network and {self.url_setting}."


def _read_environment_once(session: requests.Session, url: str) -> None:
    """Give the session the proxy, certificates and .netrc entry that the environment has for this URL.

    `requests` would look them up again for each request, which costs about as much as sending a small one.
    """
    found = session.merge_environment_settings(url, {}, None, None, None)
    session.proxies, session.verify = found["proxies"], found["verify"]
    session.auth = requests.utils.get_netrc_auth(url)
    session.trust_env = False


def _failure(state: tenacity.RetryCallState) -> Transient:
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, Transient) else Transient("")
