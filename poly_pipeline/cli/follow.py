"""`sync --follow`."""

import _thread
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spans import HOUR, show_duration, show_time
from poly_pipeline.cli.terminal import say
from poly_pipeline.pipeline.follow.helper import Helper
from poly_pipeline.pipeline.follow.loop import Follower
from poly_pipeline.settings import Settings
from poly_pipeline.sources.failures import Stopped

SAY_EVERY = 600
GRACE = 5.0  # for the update under way, after a signal
_LONG_UPDATE = 10.0


def run_follow(settings: Settings) -> None:
    follower, hush = Follower(settings, helper := Helper()), _Hush()
    said_at, was_well = 0.0, False
    with suppress(KeyboardInterrupt), _until_signalled(follower.interrupt) as goes_on, showing_progress():
        logging.getLogger("poly_pipeline").handlers[-1].addFilter(hush)
        while goes_on():
            began = time.monotonic()
            hush.until = began + _LONG_UPDATE * (follower.reached is not None)
            pause, now = follower.update(), time.monotonic()
            if follower.reached and not follower.trouble and (not was_well or now - said_at > SAY_EVERY):
                lag, said_at = show_duration(max(0, time.time() - follower.reached)), now
                say(f"Following: {settings.data_dir} reaches {show_time(follower.reached)} UTC, {lag} ago.")
            was_well = not follower.trouble
            # The chain moves on during an update, so its time counts towards the pause. A back-off is whole.
            next_at = (began if was_well else now) + pause
            while goes_on() and (left := next_at - time.monotonic()) > 0:
                time.sleep(min(left, 0.1))
        helper.wait(GRACE)
    say("Stopped. The next run goes on from here.")
    if helper.is_busy:
        # Python's shutdown can abort under a thread that is in native code. Every write is whole or not there.
        sys.stdout.flush()
        os._exit(0)


class _Hush(logging.Filter):
    """An update tells of its progress only once it is taking long, and a warning comes once an hour."""

    def __init__(self) -> None:
        super().__init__()
        self.until, self._hour, self._warned = 0.0, 0.0, set[str]()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return time.monotonic() >= self.until
        if (hour := time.monotonic() // HOUR) != self._hour:
            self._hour, self._warned = hour, set()
        is_new = record.getMessage() not in self._warned
        self._warned.add(record.getMessage())
        return is_new


@contextmanager
def _until_signalled(end_waits: Callable[[], None]) -> Iterator[Callable[[], bool]]:
    """After SIGTERM or Ctrl-C the work is interrupted in GRACE seconds, or at a second signal."""
    signals: list[int] = []

    def interrupt() -> None:
        _thread.interrupt_main(signal.SIGTERM)
        end_waits()

    timer = threading.Timer(GRACE, interrupt)

    def on_signal(number: int, _: object) -> None:
        signals.append(number)
        if len(signals) > 1:
            raise KeyboardInterrupt
        timer.start()

    usual = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: not signals
    except Stopped:
        if not signals:
            raise
    finally:
        timer.cancel()
        for number, handler in usual.items():
            signal.signal(number, handler)
