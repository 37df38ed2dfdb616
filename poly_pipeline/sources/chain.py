"""What the sources that read logs share: finding blocks by time, sizing requests, and keeping seconds whole."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import polars as pl

from poly_pipeline.events.decoding import RAW_LOGS, Decoded
from poly_pipeline.events.event import Event
from poly_pipeline.events.selection import LogFilter, Selection
from poly_pipeline.sources.base import Page
from poly_pipeline.sources.failures import Denied, RateLimited, Refused, TimedOut, Transient, Unreachable, WrongShape
from poly_pipeline.sources.http import Http
from poly_pipeline.sources.silence import Activity
from poly_pipeline.sources.stride import Ceiling, Stride
from poly_pipeline.spans import Span

_MOST_KNOWN_BLOCKS = 2_000


class Block(NamedTuple):
    number: int
    second: int


class Logs(NamedTuple):
    """All logs, shaped as RAW_LOGS, from the first block asked for up to and including `reached`."""

    logs: pl.DataFrame
    reached: Block
    blocks_by_filter: Sequence[int] = ()  # where each filter took a request of its own: the blocks that it found


class _Step(NamedTuple):
    """What came of asking for the logs from block `first` on."""

    first: int
    reached: Block
    events: dict[Event, Decoded]  # of the seconds that are now whole
    waiting: pl.DataFrame  # the logs of the second that may go on
    is_unconfirmed_silence: bool


@dataclass
class _Search:
    """The logs of `span`, whose last block is `last`."""

    span: Span
    last: int
    selection: Selection
    stride: Stride
    activity: Activity = field(default_factory=Activity)
    doubted_until: int = -1  # a silence up to this block is asked about again, however likely it is


class TooWide(Refused):
    """The source wants fewer blocks. `most` is the limit that it names, if that can be true."""

    most: int | None = None


class ChainSource(ABC):
    name: ClassVar[str]

    def __init__(self, http: Http) -> None:
        self.http = http
        self._known: set[Block] = set()
        self._ceiling = Ceiling()

    @abstractmethod
    def _newest(self) -> Block:
        """One attempt to get the newest block that may be read."""

    @abstractmethod
    def _time_of(self, number: int) -> int:
        """One attempt to get a block's time."""

    @abstractmethod
    def _logs(self, first: int, last: int, filters: list[LogFilter]) -> Logs:
        """One attempt to get the logs from block `first` on. It may stop before `last`."""

    def _hint(self, second: int, highest: int) -> list[Block]:
        """Blocks up to `highest` that the source says lie around `second`, with their true times."""
        return []

    def _stride(self, selection: Selection) -> Stride:
        return Stride(blocks=300, rows=20_000, growth=8)

    def head(self) -> int:
        # A later block can have the same time, so the newest block's own second is not known to be whole.
        newest = self.http.retrying(self._newest)
        self._known = {*sorted(self._known.copy())[-_MOST_KNOWN_BLOCKS:], newest}
        return newest.second

    def pages(self, span: Span, selection: Selection, after_id: str | None = None) -> Iterator[Page]:
        first, last = (self.block_at(span.start), self.block_at(span.end) - 1) if selection.requests else (0, -1)
        search, waiting = _Search(span, last, selection, self._stride(selection)), pl.DataFrame(schema=RAW_LOGS)
        if first > last:
            yield Page(selection.decode(waiting), span.end)
        # A silence that was likely is kept back for one reply, which may show that it was not.
        silence: tuple[_Step, pl.DataFrame] | None = None
        while first <= last:
            step = self.http.retrying(partial(self._step, first, search, waiting))
            if silence and not step.is_unconfirmed_silence and search.activity.expects_any(first - silence[0].first):
                search.doubted_until, first, waiting, silence = first - 1, silence[0].first, silence[1], None
                continue
            if silence:
                yield Page(silence[0].events, silence[0].reached.second)
            silence = (step, waiting) if step.is_unconfirmed_silence and step.reached.number < last else None
            first, waiting = step.reached.number + 1, step.waiting
            if not silence:
                yield Page(step.events, step.reached.second if first <= last else span.end)

    def _step(self, first: int, search: _Search, waiting: pl.DataFrame) -> _Step:
        span = search.span
        (logs, reached, _), asked, was_repeated = self._widest_logs(first, search)
        # A block that is delivered again belongs to the page before.
        logs = logs.filter((pl.col("block_number") >= first).fill_null(True))
        blocks = logs.select("block_number", "second").unique().sort("block_number")
        if not (
            first <= reached.number <= asked
            and span.start <= reached.second < span.end
            and (blocks["block_number"] <= reached.number).all()
            and blocks["block_number"].is_unique().all()
            and pl.concat([waiting["second"].tail(1), blocks["second"]]).is_sorted()
            and blocks["second"].is_between(span.start, reached.second).all()
        ):
            raise WrongShape(f"blocks {first} to {asked} were asked for, and others, or ones of another time, came")
        goes_on = (pl.col("second") == reached.second).fill_null(False) & (reached.number < search.last)
        both = pl.concat([waiting, logs])
        events = search.selection.decode(both.filter(~goes_on))
        search.stride.after(reached.number - first + 1, logs.height)
        # A copy, since a few rows of text would keep the whole reply in memory.
        waiting = pl.DataFrame(both.filter(goes_on).rows(), RAW_LOGS, orient="row")
        return _Step(first, reached, events, waiting, logs.is_empty() and not was_repeated)

    def _widest_logs(self, first: int, search: _Search) -> tuple[Logs, int, bool]:
        """The logs of as many blocks as the source serves, the last block asked for, and whether it was asked twice.

        Sources say "too many" in countless ways, so any failure that is not about rate or authority may mean it.
        """
        while True:
            blocks = min(search.last - first + 1, search.stride.blocks, self._ceiling.blocks)
            try:
                logs, was_repeated = self._logs_of_all(first, first + blocks - 1, search)
            except (RateLimited, Unreachable, Denied, WrongShape):
                raise
            except Refused as refusal:
                if blocks == 1:
                    raise
                self._ceiling.failed(blocks, refusal.most if isinstance(refusal, TooWide) else None)
            except Transient as failure:
                search.stride.failures += 1
                if search.stride.failures > 1 or isinstance(failure, TimedOut):
                    self._ceiling.failed(blocks)
                raise
            else:
                self._ceiling.served(blocks)
                return logs, first + blocks - 1, was_repeated

    def _logs_of_all(self, first: int, last: int, search: _Search) -> tuple[Logs, bool]:
        """As far as every one of the requests gets, and whether any was repeated for an unlikely silence."""
        found = list[Logs]()
        for number, filters in enumerate(search.selection.requests):
            found.append(reply := self._logs(first, last, filters))
            last = min(last, reply.reached.number)
            if doubted := _unlikely_silences(search, number, first, reply):
                found.append(self._logs(first, last, doubted))
                last = min(last, found[-1].reached.number)
        reached = found[-1].reached
        earlier = (each.logs.filter(pl.col("block_number") <= reached.number) for each in found[:-1])
        return Logs(pl.concat([*earlier, found[-1].logs]), reached), len(found) > len(search.selection.requests)

    def block_at(self, second: int) -> int:
        """The first block at or after `second`, proved by its time and that of the block before it."""
        if not any(block.second >= second for block in self._known.copy()):
            self.head()
        low, high = self._around(second)
        if low is None or high.number - low.number > 1:
            self._known.update(self.http.retrying(partial(self._hint, second, high.number)))
            low, high = self._around(second)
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

    def _around(self, second: int) -> tuple[Block | None, Block]:
        known = self._known.copy()
        low = max((block for block in known if block.second < second), default=None)
        high = min((block for block in known if block.second >= second), default=None)
        if high is None or (low and low.number >= high.number):
            self._known = set()
            raise self.http.refusal(f"its blocks around second {second} are not in the order of time", "Run again.")
        return low, high

    def _block(self, number: int) -> Block:
        block = Block(number, self.http.retrying(partial(self._time_of, number)))
        self._known.add(block)
        return block


def _unlikely_silences(search: _Search, request: int, first: int, reply: Logs) -> list[LogFilter]:
    """Those of a request's filters to ask about again. It also notes what the reply held."""
    filters, blocks = search.selection.requests[request], reply.reached.number - first + 1
    groups = [[each] for each in filters] if reply.blocks_by_filter else [filters]
    doubted = []
    for place, with_logs in enumerate(reply.blocks_by_filter or [reply.logs["block_number"].n_unique()]):
        if not with_logs and (first <= search.doubted_until or search.activity.expects_logs((request, place), blocks)):
            doubted += groups[place]
        search.activity.note((request, place), blocks, with_logs)
    return doubted


def quantity(value: int | str) -> int:
    """A number that may come as hex text."""
    return int(value, 0) if isinstance(value, str) else int(value)


def quantities(column: str) -> pl.Expr:
    """The same for a column, into which JSON's numbers were read as text."""
    text = pl.col(column).str
    return text.strip_prefix("0x").str.to_integer(base=pl.when(text.starts_with("0x")).then(16).otherwise(10))


def items(lists: pl.Series) -> pl.DataFrame:
    """The objects in a column of JSON lists, as rows."""
    return lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
