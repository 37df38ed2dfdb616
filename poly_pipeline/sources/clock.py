"""Finding the block at a given time. Polygon's block time has changed several times, so no formula gives it."""

import math
import threading
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from poly_pipeline.sources.failures import Refused
from poly_pipeline.sources.http import Http

_MOST_KNOWN_BLOCKS = 20_000
_SLOW_PACE = 2.0  # seconds per block. Too slow a guess errs towards newer blocks, which a pruned node still has.
_DRIFT = 0.004  # the fraction by which the pace usually differs from that of the neighbouring blocks
_SECOND = attrgetter("second")


class Block(NamedTuple):
    number: int
    second: int


class Estimate(NamedTuple):
    """Two blocks between which a second probably begins."""

    before: int
    after: int


class Clock:
    """A cache of block times, which asks the source for those that it lacks."""

    def __init__(self, http: Http, time_of: Callable[[int], int], hint: Callable[[int, int], list[Block]]) -> None:
        self._http, self._time_of, self._hint = http, time_of, hint
        self._known: list[Block] = []
        self._lock = threading.RLock()

    def note(self, *blocks: Block) -> None:
        """Remember the times of these blocks. When the cache is full, every other block is forgotten first."""
        with self._lock:
            if len(self._known) > _MOST_KNOWN_BLOCKS:
                del self._known[-2::-2]
            for block in blocks:
                place = bisect_left(self._known, block.number, key=attrgetter("number"))
                if self._known[place : place + 1] != [block]:
                    self._known.insert(place, block)
                    self._require_order(self._known[max(0, place - 1) : place + 2], block.second)

    def reaches(self, second: int) -> bool:
        """Return whether a block at or after `second` is known."""
        with self._lock:
            return bool(self._known) and self._known[-1].second >= second

    def block(self, number: int) -> Block:
        """Return the block with this number, asking the source for its time if that is not known."""
        with self._lock:
            place = bisect_left(self._known, number, key=attrgetter("number"))
            if place < len(self._known) and self._known[place].number == number:
                return self._known[place]
        block = Block(number, self._http.retrying(partial(self._time_of, number)))
        self.note(block)
        return block

    def block_at(self, second: int) -> int:
        """Return the first block at or after `second`, proved by its time and that of the block before it."""
        low, high = self._around(second)
        if low is None or high.number - low.number > 1:
            self.note(*self._http.retrying(partial(self._hint, second, high.number)))
            low, high = self._around(second)
        # Walk back from what is known, and not up from block 0, which a pruned node refuses.
        reach = 1
        while low is None and high.number > 0:
            block = self.block(max(0, high.number - reach * ((high.second - second) // 2 + 1)))
            if block.second < second:
                low = block
            else:
                high = block
                reach *= 2
        guesses = 0
        while low is not None and high.number - low.number > 1:
            guesses += 1
            # Interpolation is quick when the pace is steady. Every third guess bisects, in case it is not.
            share = 0.5 if guesses % 3 == 0 else (second - low.second) / (high.second - low.second)
            guess = low.number + round(share * (high.number - low.number))
            block = self.block(min(max(guess, low.number + 1), high.number - 1))
            if block.second < second:
                low = block
            else:
                high = block
        return high.number

    def estimate(self, second: int) -> Estimate:
        """Estimate where `second` begins, from the nearest known block and the pace there. No request is sent."""
        low, high = self._around(second)
        nearest = high if low is None or high.second - second < second - low.second else low
        distance = (second - nearest.second) / self._pace(nearest, abs(second - nearest.second))
        guess = nearest.number + round(distance)
        margin = 2 + math.ceil(abs(distance) * _DRIFT)
        lowest = 0 if low is None else low.number
        before = max(lowest, min(guess, high.number) - margin)
        return Estimate(before, min(high.number, max(guess, lowest) + margin))

    def _pace(self, block: Block, seconds: int) -> float:
        """Return the seconds per block between `block` and the nearest known block over `seconds / 2` from it."""
        with self._lock:
            earlier = bisect_left(self._known, block.second - seconds // 2, key=_SECOND)
            later = bisect_left(self._known, block.second + seconds // 2 + 1, key=_SECOND)
            others = self._known[max(0, earlier - 1) : earlier] + self._known[later : later + 1]
        other = min(others, key=lambda each: abs(each.second - block.second), default=None)
        return (other.second - block.second) / (other.number - block.number) if other else _SLOW_PACE

    def _around(self, second: int) -> tuple[Block | None, Block]:
        """Return the last known block before `second`, if there is one, and the first at or after it."""
        with self._lock:
            place = bisect_left(self._known, second, key=_SECOND)
            if place == len(self._known):
                raise self._out_of_order_error(second)
            return self._known[place - 1] if place else None, self._known[place]

    def _require_order(self, neighbours: list[Block], second: int) -> None:
        """Forget all blocks and raise if these neighbours repeat a number or go back in time."""
        if any(one.number == other.number or one.second > other.second for one, other in pairwise(neighbours)):
            self._known = []
            raise self._out_of_order_error(second)

    def _out_of_order_error(self, second: int) -> Refused:
        return self._http.refusal(f"its blocks around second {second} are not in the order of time", "Run again.")
