"""What the sources that read logs share: finding blocks by time, sizing requests, and keeping seconds whole."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import polars as pl

from poly_pipeline.polymarket import exchanges
from poly_pipeline.polymarket.logs import decode_logs
from poly_pipeline.polymarket.schemas import ORDER_FILLED, SECOND
from poly_pipeline.sources.base import Batch
from poly_pipeline.sources.http import Http, TimedOut, WrongShape
from poly_pipeline.spans import Span


class Block(NamedTuple):
    number: int
    second: int


class LogPage(NamedTuple):
    """All logs, shaped as RAW_LOGS, from the first block asked for up to and including `reached`."""

    logs: pl.DataFrame
    reached: Block


class Stride:
    """How many blocks to ask for, so that a reply holds about `rows` however busy the chain was."""

    def __init__(self, blocks: int, rows: int, growth: int) -> None:
        self.blocks, self._rows, self._growth = blocks, rows, growth

    def after(self, blocks: int, rows: int) -> None:
        self.blocks = max(1, min(self.blocks * self._growth, blocks * self._rows // max(rows, 1), 10_000_000))

    def halve(self, asked: int) -> None:
        self.blocks = max(1, asked // 2)


class ChainSource(ABC):
    name: str
    shrinks_on_timeout = True

    def __init__(self, http: Http) -> None:
        self.http = http
        self.exchanges = exchanges.every_exchange()
        self._known: set[Block] = set()

    @abstractmethod
    def _newest(self) -> Block:
        """One attempt to get the newest block that may be read."""

    @abstractmethod
    def _time_of(self, number: int) -> int:
        """One attempt to get a block's time."""

    @abstractmethod
    def _logs(self, first: int, last: int, stride: Stride) -> LogPage:
        """One attempt to get the logs from block `first` on. It may stop before `last`."""

    def _stride(self) -> Stride:
        return Stride(blocks=300, rows=20_000, growth=8)

    def head(self) -> int:
        # A later block can have the same time, so the newest block's own second is not known to be whole.
        newest = self.http.retrying(self._newest)
        self._known.add(newest)
        return newest.second

    def batches(self, span: Span, after_id: str | None = None) -> Iterator[Batch]:
        first, last = self.block_at(span.start), self.block_at(span.end) - 1
        stride, waiting = self._stride(), ORDER_FILLED.empty()
        while first <= last:
            rows, reached = self.http.retrying(partial(self._page, first, last, stride, span))
            stride.after(reached.number - first + 1, rows.height)
            first, waiting = reached.number + 1, pl.concat([waiting, rows])
            if first <= last:
                whole = waiting.select((reached.second > SECOND).sum()).item()
                yield Batch(waiting[:whole], reached.second)
                waiting = waiting[whole:]
        yield Batch(waiting, span.end)

    def _page(self, first: int, last: int, stride: Stride, span: Span) -> tuple[pl.DataFrame, Block]:
        last = min(last, first + stride.blocks - 1)
        try:
            logs, reached = self._logs(first, last, stride)
        except TimedOut:
            if self.shrinks_on_timeout:
                stride.halve(last - first + 1)
            raise
        rows = decode_logs(logs)
        # A block that is delivered again belongs to the page before.
        rows = rows.filter(pl.col("block_number") >= first)
        seconds = rows.select(SECOND).to_series()
        if not (
            first <= reached.number <= last
            and span.start <= reached.second < span.end
            and (rows["block_number"] <= reached.number).all()
            and seconds.is_sorted()
            and seconds.is_between(span.start, reached.second).all()
        ):
            raise WrongShape(f"blocks {first} to {last} were asked for, and others, or ones of another time, came")
        return rows, reached

    def block_at(self, second: int) -> int:
        """The first block at or after `second`. Block times vary, so it is searched for, never computed."""
        if not any(block.second >= second for block in self._known.copy()):
            self.head()
        known = self._known.copy()
        high = min(block for block in known if block.second >= second)
        low = max((block for block in known if block.second < second), default=None)
        # Walk back from what is known, and not up from block 0, which a pruned node refuses.
        reach = 1
        while low is None and high.number > 0:
            block = self._block(max(0, high.number - reach * ((high.second - second) // 2 + 1)))
            low, high, reach = (block, high, reach) if block.second < second else (None, block, reach * 2)
        guesses = 0
        while low is not None and high.number - low.number > 1:
            guesses += 1
            # Interpolation is quick on a steady chain; every third guess halves, for any other.
            share = 0.5 if guesses % 3 == 0 else (second - low.second) / (high.second - low.second)
            guess = low.number + round(share * (high.number - low.number))
            block = self._block(min(max(guess, low.number + 1), high.number - 1))
            low, high = (block, high) if block.second < second else (low, block)
        return high.number

    def _block(self, number: int) -> Block:
        block = Block(number, self.http.retrying(partial(self._time_of, number)))
        self._known.add(block)
        return block


def quantity(value: int | str) -> int:
    """A number that may come as hex text."""
    return int(value, 0) if isinstance(value, str) else int(value)
