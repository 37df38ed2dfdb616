"""How many blocks to ask for in one request for logs."""

import threading

MOST_BLOCKS = 100_000_000
_FIRST_WAIT, _LONGEST_WAIT = 4, 1_024


class Ceiling:
    """The most that a source has been found to serve. A limit can be for one moment, so it is tried again, slowly."""

    def __init__(self) -> None:
        self.blocks = MOST_BLOCKS
        self._stated = MOST_BLOCKS
        self._before_raise: int | None = None
        self._wait, self._served = _FIRST_WAIT, 0
        self._lock = threading.Lock()

    def served(self, blocks: int) -> None:
        with self._lock:
            if blocks < self.blocks:
                return
            if self._before_raise:
                self._before_raise, self._wait = None, _FIRST_WAIT
            self._served += 1
            if self._served >= self._wait and self.blocks < self._stated:
                self._before_raise, self._served = self.blocks, 0
                self.blocks = min(self._stated, self.blocks + self.blocks // 2 + 1)

    def failed(self, blocks: int, stated: int | None = None) -> None:
        """`stated` is a limit that the source itself has named."""
        with self._lock:
            if stated:
                self.blocks = self._stated = min(stated, self._stated)
            elif self._before_raise and blocks > self._before_raise:
                self.blocks, self._wait = self._before_raise, min(4 * self._wait, _LONGEST_WAIT)
            else:
                self.blocks = min(self.blocks, max(1, blocks // 2))
            self._before_raise, self._served = None, 0


class Stride:
    """For one segment: so many blocks that a reply holds about `rows`, however busy the chain was."""

    def __init__(self, blocks: int, rows: int, growth: int) -> None:
        self.blocks, self._rows, self._growth = blocks, rows, growth
        self.failures = 0  # in a row

    def after(self, blocks: int, rows: int) -> None:
        fitting = blocks * self._rows // rows if rows else MOST_BLOCKS
        self.blocks, self.failures = max(1, min(self.blocks * self._growth, fitting, MOST_BLOCKS)), 0
