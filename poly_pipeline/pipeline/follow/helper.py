"""A second thread for slow work that must not hold up new trades."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

# After each job the helper rests for a multiple of the time that the job took. A busy day's daily files are hundreds
# of megabytes, so they should not be rewritten back to back.
REST_FACTOR = 4
LONGEST_REST = 60.0


class Helper:
    """A runner of one job at a time in a background thread, with a rest after each."""

    def __init__(self) -> None:
        self._work = _finished_future()  # A job's result is the time until which to rest.

    @property
    def is_busy(self) -> bool:
        return not self._work.done()

    def offer(self, work: Callable[[], None]) -> None:
        """Start `work` in the background, unless the last job is still running or the helper is resting.

        If the last job raised an exception, raise it here instead, once.
        """
        if self.is_busy:
            return
        if error := self._work.exception():
            self._work = _finished_future()
            raise error
        if time.monotonic() < self._work.result():
            return
        outcome = Future[float]()
        self._work = outcome

        def run() -> None:
            began = time.monotonic()
            try:
                work()
            except BaseException as error:
                outcome.set_exception(error)
            else:
                ended = time.monotonic()
                outcome.set_result(ended + min(REST_FACTOR * (ended - began), LONGEST_REST))

        # Every write is atomic, so the process may end without waiting for this thread.
        threading.Thread(target=run, daemon=True).start()

    def wait(self, seconds: float) -> None:
        """Wait at most so many seconds for the current job to end."""
        wait([self._work], seconds)


def _finished_future() -> Future[float]:
    future = Future[float]()
    future.set_result(0.0)
    return future
