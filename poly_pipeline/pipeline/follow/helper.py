"""A second thread for slow work that must not hold up new trades."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

# A busy day's daily files are hundreds of megabytes, so they are not rewritten back to back.
REST_FACTOR, LONGEST_REST = 4, 60.0


class Helper:
    def __init__(self) -> None:
        self._work = _done()  # it gives the time until which to rest

    @property
    def is_busy(self) -> bool:
        return not self._work.done()

    def offer(self, work: Callable[[], None]) -> None:
        """Starts it, unless the last is under way or has only just ended. Raises what the last one did, once."""
        if self.is_busy:
            return
        if error := self._work.exception():
            self._work = _done()
            raise error
        if time.monotonic() < self._work.result():
            return
        self._work = outcome = Future[float]()

        def run() -> None:
            began = time.monotonic()
            try:
                work()
            except BaseException as error:
                outcome.set_exception(error)
            else:
                ended = time.monotonic()
                outcome.set_result(ended + min(REST_FACTOR * (ended - began), LONGEST_REST))

        # Every write is whole or not there, so the process may end without it.
        threading.Thread(target=run, daemon=True).start()

    def wait(self, seconds: float) -> None:
        wait([self._work], seconds)


def _done() -> Future[float]:
    future = Future[float]()
    future.set_result(0.0)
    return future
