"""The chain and the markets that the sandbox's services describe."""

import heapq
import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice, takewhile
from operator import attrgetter
from typing import Any, TypeVar

from poly_pipeline.model.events.order_filled import V1_FILL, V2_FILL
from poly_pipeline.model.events.selection import LogFilter
from poly_pipeline.sandbox.abi import ChainLog

T = TypeVar("T")
Market = dict[str, Any]

USUAL_BLOCK_TIME = 2
UNFINALISED_BLOCKS = 3


@dataclass(frozen=True, slots=True)
class Fill:
    second: int
    block: int
    log_index: int
    exchange: str
    transaction_hash: str
    order_hash: str
    maker: str
    taker: str
    maker_asset_id: int
    taker_asset_id: int
    maker_amount: int
    taker_amount: int
    fee: int = 0
    is_v1: bool = True
    given_log: tuple[list[str], str] | None = None  # topics and data to serve as they are

    @property
    def subgraph_id(self) -> str:
        return f"{self.transaction_hash}_{self.order_hash}"

    def as_log(self) -> ChainLog:
        return ChainLog(self.second, self.block, self.log_index, self.transaction_hash, self.exchange, *self.log())

    def log(self) -> tuple[list[str], str]:
        """Return the topics and the data of the fill's log."""
        if self.given_log:
            return self.given_log
        amounts = [self.maker_amount, self.taker_amount, self.fee]
        if self.is_v1:
            topic, words = V1_FILL.topic, [self.maker_asset_id, self.taker_asset_id, *amounts]
        else:
            side = int(self.maker_asset_id != 0)
            topic, words = V2_FILL.topic, [side, self.maker_asset_id or self.taker_asset_id, *amounts, 0, 0]
        parties = ["0x" + address[2:].zfill(64) for address in (self.maker, self.taker)]
        return [topic, self.order_hash, *parties], "0x" + "".join(f"{word:064x}" for word in words)


class World:
    """A made-up chain with its markets.

    Blocks between the given ones get evenly spread times, and later ones the usual pace. `head` is the newest finalised
    block. It can be moved by hand, or follow the clock while `future` supplies fills.
    """

    def __init__(
        self,
        fills: Iterable[Fill],
        markets: Iterable[Market] = (),
        block_times: dict[int, int] | None = None,
        future: Iterator[Fill | ChainLog] | None = None,
        logs: Iterable[ChainLog] = (),
    ) -> None:
        self.fills = sorted(fills, key=lambda fill: (fill.block, fill.log_index))
        self.markets = list(markets)
        self.logs = sorted(logs, key=lambda log: (log.block, log.log_index))  # all but the fills
        everything: list[Fill | ChainLog] = [*self.fills, *self.logs]
        times = {each.block: each.second for each in everything} | (block_times or {})
        first = min(times)
        self._anchors = sorted({0: max(0, times[first] - USUAL_BLOCK_TIME * first), **times}.items())
        self.start = min((each.second for each in everything), default=times[first])
        self._future = future
        self._growing = threading.Lock()
        self._worked_out: dict[object, tuple[object, Any]] = {}
        # The head starts far enough on that a source which stays five minutes behind has every fill.
        self._head = self._anchors[-1][0] + 200

    @property
    def head(self) -> int:
        if self._future is not None:
            with self._growing:
                self._head = self.block_at(int(time.time())) - UNFINALISED_BLOCKS
                while self.fills[-1].block <= self._head + UNFINALISED_BLOCKS:
                    coming = next(self._future)
                    if isinstance(coming, Fill):
                        self.fills.append(coming)
                    else:
                        self.logs.append(coming)
        return self._head

    @head.setter
    def head(self, number: int) -> None:
        self._head = number

    @property
    def tip(self) -> int:
        """The newest block, finalised or not."""
        return self.head + UNFINALISED_BLOCKS

    def worked_out(self, make: Callable[["World"], T]) -> T:
        """Return `make(self)`, cached until the list of fills, logs or markets is replaced or changes length."""
        state = [(id(each), len(each)) for each in (self.fills, self.logs, self.markets)]
        with self._growing:
            if self._worked_out.get(make, [None])[0] != state:
                self._worked_out[make] = state, make(self)
            made: T = self._worked_out[make][1]
        return made

    def time_of(self, block: int) -> int:
        index = bisect_right(self._anchors, block, key=lambda anchor: anchor[0]) - 1
        low, low_time = self._anchors[index]
        if index + 1 == len(self._anchors):
            return low_time + USUAL_BLOCK_TIME * (block - low)
        high, high_time = self._anchors[index + 1]
        return low_time + (high_time - low_time) * (block - low) // (high - low)

    def block_at(self, second: int) -> int:
        """Return the first block at or after `second`, whether or not it has been made yet."""
        return bisect_left(range(2**40), second, key=self.time_of)

    def between(self, first: int, last: int) -> Iterator[ChainLog]:
        """Return all logs of the blocks `first` to `last` inclusive, fills too, in the chain's order."""
        fills = map(Fill.as_log, _in_blocks(self.fills, first, last))
        return heapq.merge(fills, _in_blocks(self.logs, first, last), key=attrgetter("block", "log_index"))

    def matching(self, first: int, last: int, filters: list[LogFilter]) -> Iterator[ChainLog]:
        """Yield the logs of these blocks that any filter selects."""
        tests = [(_matcher(wanted), wanted.whole_transactions) for wanted in filters]
        for _, in_block in groupby(self.between(first, last) if filters else (), key=attrgetter("block")):
            logs = list(in_block)
            whole = {log.transaction_hash for fits, joins in tests if joins for log in logs if fits(log)}
            yield from (log for log in logs if log.transaction_hash in whole or any(fits(log) for fits, _ in tests))

    def page(self, first: int, last: int, filters: list[LogFilter], most: int) -> tuple[list[ChainLog], int]:
        """Return the matching logs, cut after the block that brings them over `most`, and the last block searched."""
        logs = self.matching(first, last, filters)
        found = list(islice(logs, most + 1))
        last = found[most].block if len(found) > most else last
        return [*found, *takewhile(lambda log: log.block <= last, logs)], last


def _in_blocks(found: list[T], first: int, last: int) -> list[T]:
    low = bisect_left(found, first, key=attrgetter("block"))
    high = bisect_right(found, last, key=attrgetter("block"))
    return found[low:high]


def _matcher(wanted: LogFilter) -> Callable[[ChainLog], bool]:
    """Return a function that says whether a log matches the filter."""
    emitters = set(wanted.addresses or ())
    topics = [(place, set(some)) for place, some in enumerate(wanted.topics) if some]
    return lambda log: (
        (not emitters or log.address in emitters)
        and all(place < len(log.topics) and log.topics[place] in some for place, some in topics)
    )
