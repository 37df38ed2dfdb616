"""Whether more workers would get more done, or only take turns on the same cores."""

import os
import time

CORES = max(2, os.cpu_count() or 1)
_BUSY_SHARE = 0.6  # not more, since workers also wait for the disk and for each other
_AMPLE_SECONDS = 0.15  # of each core


class SpareTime:
    """By how much this process has lately fallen short of keeping the cores busy."""

    def __init__(self) -> None:
        self._at, self._used, self._seconds = time.monotonic(), time.process_time(), 0.0

    def is_ample(self) -> bool:
        at, used = time.monotonic(), time.process_time()
        gained = (at - self._at) * _BUSY_SHARE - (used - self._used) / CORES
        self._at, self._used, self._seconds = at, used, min(max(0, self._seconds + gained), 2 * _AMPLE_SECONDS)
        return self._seconds > _AMPLE_SECONDS
