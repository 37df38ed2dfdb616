"""Reading a chain source only at given moments (seconds that an index points to), with about one request for each."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.decoding import RAW_LOGS, Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.sources.base import Page
from poly_pipeline.sources.chain import ChainSource, Logs
from poly_pipeline.sources.clock import Block

_NEAR = 30  # This many blocks are simply read, rather than jumped over or searched for the start of a second.
_WIDEST_MARGIN = 500  # With more blocks than this before a moment, the reply would often end before reaching it.
_MOST_GUESSES = 4
_FAST_PACE = 1.5  # seconds per block


class _Stretch(NamedTuple):
    """Blocks that were read without a gap. Every second from `start` to before that of `reached` is complete."""

    start: int
    reached: Block
    logs: pl.DataFrame


def pages_at(source: ChainSource, span: Span, moments: Sequence[int], selection: Selection) -> Iterator[Page]:
    """Yield the rows of the sorted seconds `moments`, and of whatever else in `span` their replies cover.

    A reply runs on over later moments as far as the source allows, so dense moments cost no more than a scan.
    """
    due = moments[bisect_left(moments, span.start) : bisect_left(moments, span.end)] if selection.requests else []
    reader = _Reader(source, due, selection)
    position = span.start
    while (place := bisect_left(due, position)) < len(due):
        source.clock_until(span.end)
        stretch = reader.covering(due[place])
        read = Span(stretch.start, stretch.reached.second) & Span(position, span.end)
        logs = stretch.logs.filter(pl.col("second").is_between(*read, closed="left"))
        yield Page(selection.decode(logs), read.end, skipped=Span(position, read.start))
        position = read.end
    if position < span.end:
        yield Page(selection.decode(pl.DataFrame(schema=RAW_LOGS)), span.end, skipped=Span(position, span.end))


def rows_in_blocks(source: ChainSource, blocks: Sequence[int], selection: Selection) -> Iterator[dict[Event, Decoded]]:
    """Yield the rows of the sorted `blocks`, and of some blocks between them."""
    stride = source.stride(selection)
    position = 0
    while (place := bisect_left(blocks, position)) < len(blocks):
        last = blocks[bisect_left(blocks, blocks[place] + stride.blocks) - 1]
        reply = source.logs_from(blocks[place], last, selection, stride)
        yield selection.decode(reply.logs)
        position = reply.reached.number + 1


class _Reader:
    """A reader of the blocks around one moment after another, which reuses its last reply where it can."""

    def __init__(self, source: ChainSource, moments: Sequence[int], selection: Selection) -> None:
        self._source = source
        self._clock = source.clock
        self._moments = moments
        self._selection = selection
        self._stride = source.stride(selection)
        self._last: _Stretch | None = None

    def covering(self, second: int) -> _Stretch:
        """Return a stretch that holds all of `second`, reading more blocks if the last one does not."""
        overshoots = 0
        while self._last is None or not self._last.start <= second < self._last.reached.second:
            if self._last and self._last.start > second:
                self._last = None
                overshoots += 1
            first = self._block_before(second, is_exact=overshoots > 1)
            if self._last and first <= self._last.reached.number + _NEAR:
                self._last = self._read_on(self._last, second)
            else:
                self._last = self._jump_to(first, second)
        return self._last

    def _block_before(self, second: int, *, is_exact: bool) -> int:
        """Return a block that probably lies before `second`, or with `is_exact` the last one that does.

        The first estimate is used if a wrong guess is cheap and the reply would reveal it.
        """
        may_guess = self._source.tells_first_block and self._selection.is_narrow
        for _ in range(0 if is_exact else _MOST_GUESSES):
            before, after = self._clock.estimate(second)
            if may_guess or after - before <= _NEAR:
                return max(before, (before + after) // 2 - _WIDEST_MARGIN)
            self._clock.block((before + after) // 2)
        return max(0, self._clock.block_at(second) - 1)

    def _jump_to(self, first: int, second: int) -> _Stretch:
        """Start a new stretch at block `first`, and read towards `second`."""
        reply = self._logs(first, second)
        # An earlier block can have the same time as the first.
        start = (reply.began or self._clock.block(first)).second + 1 if first else 0
        return self._checked(_Stretch(start, reply.reached, reply.logs), first)

    def _read_on(self, last: _Stretch, second: int) -> _Stretch:
        """Continue after the stretch `last` towards `second`, keeping the logs of its unfinished second."""
        first = last.reached.number + 1
        start = max(last.start, last.reached.second)
        reply = self._logs(first, second)
        unfinished = last.logs.filter(pl.col("second") >= start)
        return self._checked(_Stretch(start, reply.reached, pl.concat([unfinished, reply.logs])), first)

    def _logs(self, first: int, second: int) -> Logs:
        """Fetch one reply from block `first` on, aiming past `second` and the later moments within one stride."""
        within_reach = bisect_right(self._moments, second + self._stride.blocks * _FAST_PACE)
        last = self._clock.estimate(self._moments[within_reach - 1] + 1).after
        return self._source.logs_from(first, max(first, last), self._selection, self._stride)

    def _checked(self, stretch: _Stretch, first: int) -> _Stretch:
        """Return the stretch, asking once more if a moment has no logs, since a source can omit logs by mistake."""
        low, high = bisect_left(self._moments, stretch.start), bisect_left(self._moments, stretch.reached.second)
        if set(stretch.logs["second"].unique()).issuperset(self._moments[low:high]):
            return stretch
        again = self._source.logs_from(first, stretch.reached.number, self._selection, self._stride)
        logs = pl.concat([stretch.logs, again.logs]).filter(pl.col("block_number") <= again.reached.number)
        return _Stretch(stretch.start, again.reached, logs)
