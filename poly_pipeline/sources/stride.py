"""Choosing how many blocks to ask for in one request for logs."""

import threading

MOST_BLOCKS = 100_000_000
_FIRST_WAIT, _LONGEST_WAIT = 4, 1_024


class Ceiling:
    """The most blocks that a source has been found to serve in one request.

    A refusal may be temporary, so the ceiling is slowly raised again.
    """

    def __init__(self) -> None:
        self.blocks = MOST_BLOCKS
        self._stated = MOST_BLOCKS  # the lowest limit that the source itself has named
        self._before_raise: int | None = None  # the last good ceiling, while a higher one is on trial
        self._wait = _FIRST_WAIT  # how many requests at the ceiling must succeed before it is raised
        self._served = 0
        self._lock = threading.Lock()

    def served(self, blocks: int) -> None:
        """Record that a request for this many blocks succeeded, and raise the ceiling after enough of those."""
        with self._lock:
            if blocks < self.blocks:
                return
            if self._before_raise:
                self._before_raise = None
                self._wait = _FIRST_WAIT
            self._served += 1
            if self._served >= self._wait and self.blocks < self._stated:
                self._before_raise = self.blocks
                self._served = 0
                self.blocks = min(self._stated, self.blocks + self.blocks // 2 + 1)

    def failed(self, blocks: int, stated: int | None = None) -> None:
        """Lower the ceiling after a request for `blocks` failed. `stated` is a limit that the source named."""
        with self._lock:
            if stated:
                self.blocks = self._stated = min(stated, self._stated)
            elif self._before_raise and blocks > self._before_raise:
                self.blocks = self._before_raise
                self._wait = min(4 * self._wait, _LONGEST_WAIT)
            else:
                self.blocks = min(self.blocks, max(1, blocks // 2))
            self._before_raise = None
            self._served = 0


class Stride:
    """The number of blocks to ask for next in one segment, adjusted so that a reply holds about `rows` logs."""

    def __init__(self, blocks: int, rows: int, growth: int) -> None:
        self.blocks, self._rows, self._growth = blocks, rows, growth
        self.failures = 0  # in a row

    def after(self, blocks: int, rows: int) -> None:
        """Adjust to a reply of `rows` logs in `blocks` blocks, growing by at most the factor `growth`."""
        fitting = blocks * self._rows // rows if rows else MOST_BLOCKS
        self.blocks = max(1, min(self.blocks * self._growth, fitting, MOST_BLOCKS))
        self.failures = 0
