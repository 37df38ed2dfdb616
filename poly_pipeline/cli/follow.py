"""The command `sync --follow`, which keeps a folder up to date until it is stopped."""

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
GRACE = 5.0  # the seconds that an update under way gets to finish after a signal
_LONG_UPDATE = 10.0


def run_follow(settings: Settings) -> None:
    """Update the folder again and again until SIGTERM or Ctrl-C, and say now and then how far it reaches."""
    helper = Helper()
    follower = Follower(settings, helper)
    quiet = _QuietFilter()
    said_at = 0.0
    was_well = False
    with suppress(KeyboardInterrupt), _until_signalled(follower.interrupt) as goes_on, showing_progress():
        logging.getLogger("poly_pipeline").handlers[-1].addFilter(quiet)
        while goes_on():
            began = time.monotonic()
            # Until an update has succeeded, progress is shown at once.
            quiet.until = began if follower.reached is None else began + _LONG_UPDATE
            pause = follower.update()
            now = time.monotonic()
            if follower.reached and not follower.trouble and (not was_well or now - said_at > SAY_EVERY):
                lag = show_duration(max(0, time.time() - follower.reached))
                said_at = now
                say(f"Following: {settings.data_dir} reaches {show_time(follower.reached)} UTC, {lag} ago.")
            was_well = not follower.trouble
            # The chain moves on during an update, so its time counts towards the pause, but not towards a back-off.
            next_at = (began if was_well else now) + pause
            while goes_on() and (left := next_at - time.monotonic()) > 0:
                time.sleep(min(left, 0.1))
        helper.wait(GRACE)
    say("Stopped. The next run goes on from here.")
    if helper.is_busy:
        # Python's shutdown can abort while a thread is in native code. Exiting at once is safe, as writes are atomic.
        sys.stdout.flush()
        os._exit(0)


class _QuietFilter(logging.Filter):
    """A log filter that hides progress before the time `until`, and lets each warning through once an hour."""

    def __init__(self) -> None:
        super().__init__()
        self.until = 0.0
        self._hour = 0.0
        self._warned: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return time.monotonic() >= self.until
        hour = time.monotonic() // HOUR
        if hour != self._hour:
            self._hour = hour
            self._warned = set()
        is_new = record.getMessage() not in self._warned
        self._warned.add(record.getMessage())
        return is_new


@contextmanager
def _until_signalled(end_waits: Callable[[], None]) -> Iterator[Callable[[], bool]]:
    """Yield a function that returns True until SIGTERM or Ctrl-C arrives.

    The work is interrupted GRACE seconds after the signal, when `end_waits` is called too, or at a second signal.
    """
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
