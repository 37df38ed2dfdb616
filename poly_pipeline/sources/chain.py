"""The base of the sources that read logs. It finds blocks by time, sizes requests and keeps each second in one page."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import polars as pl

from poly_pipeline.base.spans import ALL_TIME, Span
from poly_pipeline.model.events.decoding import RAW_LOGS, Decoded
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.selection import LogFilter, Selection
from poly_pipeline.sources.base import Page
from poly_pipeline.sources.clock import Block, Clock
from poly_pipeline.sources.failures import Denied, RateLimited, Refused, TimedOut, Transient, Unreachable, WrongShape
from poly_pipeline.sources.http import Http
from poly_pipeline.sources.silence import LogFrequency
from poly_pipeline.sources.stride import Ceiling, Stride


class Logs(NamedTuple):
    """All logs, shaped as RAW_LOGS, from the first block asked for up to and including `reached`."""

    logs: pl.DataFrame
    reached: Block
    blocks_by_filter: Sequence[int] = ()  # how many blocks had logs for each filter, if each took its own request
    began: Block | None = None  # the first block, where the reply tells its time


class _Step(NamedTuple):
    """The result of one request for the logs from block `first` on."""

    first: int
    reached: Block
    events: dict[Event, Decoded]  # the rows of the seconds that are now complete
    waiting: pl.DataFrame  # the logs of the last second, which may continue in the next block
    is_unconfirmed_silence: bool  # the reply was empty, and the request was not repeated


@dataclass
class _Search:
    """The state of a search for the logs of `span`, whose last block is `last`."""

    span: Span
    last: int
    selection: Selection
    stride: Stride
    frequency: LogFrequency | None = None  # None if the caller decides whether to believe an empty reply
    doubted_until: int = -1  # an empty reply that starts at or before this block is always asked for again


class TooWide(Refused):
    """A refusal that asks for fewer blocks. `most` is the limit that the source names, if that is plausible."""

    most: int | None = None


class ChainSource(ABC):
    """A source that reads logs by block. A subclass supplies the newest block, a block's time and a page of logs."""

    name: ClassVar[str]
    tells_first_block = False  # whether each reply has the time of the first block that was asked for

    def __init__(self, http: Http) -> None:
        self.http = http
        self.clock = Clock(http, self._time_of, self._hint)
        self._ceiling = Ceiling()

    @abstractmethod
    def _newest(self) -> Block:
        """Return the newest block that may be read. The caller does the retrying."""

    @abstractmethod
    def _time_of(self, number: int) -> int:
        """Return the time of a block. The caller does the retrying."""

    @abstractmethod
    def _logs(self, first: int, last: int, filters: list[LogFilter]) -> Logs:
        """Return the logs from block `first` on, which may stop before `last`. The caller does the retrying."""

    def _hint(self, second: int, highest: int) -> list[Block]:
        """Return blocks up to `highest` that the source says lie around `second`, with their true times."""
        return []

    def stride(self, selection: Selection) -> Stride:
        """Return a new `Stride`, which sizes the requests of one search."""
        return Stride(blocks=300, rows=20_000, growth=8)

    def head(self) -> int:
        # A later block can have the same time, so the newest block's own second is not known to be whole.
        newest = self.http.retrying(self._newest)
        self.clock.note(newest)
        return newest.second

    def pages(self, span: Span, selection: Selection, after_id: str | None = None) -> Iterator[Page]:
        first, last = 0, -1
        if selection.requests:
            first, last = self.block_at(span.start), self.block_at(span.end) - 1
        frequency = LogFrequency()
        waiting = pl.DataFrame(schema=RAW_LOGS)
        search = _Search(span, last, selection, self.stride(selection), frequency)
        if first > last:
            yield Page(selection.decode(waiting), span.end)
        # An empty reply that seemed plausible is held back until the next reply, which may show that logs were to be
        # expected after all. Its blocks are then read again.
        held_back: _Step | None = None
        waiting_before_held_back = waiting
        while first <= last:
            step = self.http.retrying(partial(self._step, first, search, waiting))
            if held_back and not step.is_unconfirmed_silence and frequency.expects_any(first - held_back.first):
                search.doubted_until = first - 1
                first = held_back.first
                waiting = waiting_before_held_back
                held_back = None
                continue
            if held_back:
                yield Page(held_back.events, held_back.reached.second)
            held_back = step if step.is_unconfirmed_silence and step.reached.number < last else None
            waiting_before_held_back = waiting
            waiting = step.waiting
            first = step.reached.number + 1
            if not held_back:
                yield Page(step.events, step.reached.second if first <= last else span.end)

    def logs_from(self, first: int, last: int, selection: Selection, stride: Stride) -> Logs:
        """Return the logs of one reply, from block `first` up to `last` at most. An empty reply is believed."""

        def attempt() -> Logs:
            reply, asked, _ = self._widest_logs(first, _Search(ALL_TIME, last, selection, stride))
            logs = reply.logs.filter((pl.col("block_number") >= first).fill_null(True))
            _require_as_asked(logs, reply.reached, first, asked, ALL_TIME)
            return reply._replace(logs=logs)

        reply = self.http.retrying(attempt)
        stride.after(reply.reached.number - first + 1, reply.logs.height)
        if reply.began:
            self.clock.note(reply.began)
        self.clock.note(reply.reached)
        return reply

    def _step(self, first: int, search: _Search, waiting: pl.DataFrame) -> _Step:
        """Fetch one reply from block `first` on, and decode the seconds that it completes.

        `waiting` holds the logs of the second that the previous reply left unfinished.
        """
        (logs, reached, *_), asked, was_repeated = self._widest_logs(first, search)
        # A block that is delivered again belongs to the page before.
        logs = logs.filter((pl.col("block_number") >= first).fill_null(True))
        since = waiting["second"][-1] if waiting.height else search.span.start
        _require_as_asked(logs, reached, first, asked, Span(since, search.span.end))
        goes_on = (pl.col("second") == reached.second).fill_null(False) & (reached.number < search.last)
        both = pl.concat([waiting, logs])
        events = search.selection.decode(both.filter(~goes_on))
        search.stride.after(reached.number - first + 1, logs.height)
        # The rows are copied, since a slice of a few rows of text would keep the whole reply in memory.
        waiting = pl.DataFrame(both.filter(goes_on).rows(), RAW_LOGS, orient="row")
        return _Step(first, reached, events, waiting, logs.is_empty() and not was_repeated)

    def _widest_logs(self, first: int, search: _Search) -> tuple[Logs, int, bool]:
        """Fetch the logs of as many blocks as the source serves.

        Return the logs, the last block asked for, and whether a request was repeated. Sources say "too many blocks" in
        countless ways, so any failure that is not about rate or authorization may mean that.
        """
        while True:
            blocks = min(search.last - first + 1, search.stride.blocks, self._ceiling.blocks)
            try:
                logs, was_repeated = self._logs_of_all_requests(first, first + blocks - 1, search)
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

    def _logs_of_all_requests(self, first: int, last: int, search: _Search) -> tuple[Logs, bool]:
        """Send each of the selection's requests, and return the logs of the blocks that all of them reached.

        Also return whether a request was repeated because its reply was suspiciously empty.
        """
        found = list[Logs]()
        for number, filters in enumerate(search.selection.requests):
            reply = self._logs(first, last, filters)
            found.append(reply)
            last = min(last, reply.reached.number)
            if doubted := _filters_to_ask_again(search, number, first, reply):
                found.append(self._logs(first, last, doubted))
                last = min(last, found[-1].reached.number)
        reached = found[-1].reached
        earlier = (each.logs.filter(pl.col("block_number") <= reached.number) for each in found[:-1])
        logs = pl.concat([*earlier, found[-1].logs])
        was_repeated = len(found) > len(search.selection.requests)
        return Logs(logs, reached, began=found[0].began), was_repeated

    def block_at(self, second: int) -> int:
        """Return the number of the first block at or after `second`."""
        return self.clock_until(second).block_at(second)

    def clock_until(self, second: int) -> Clock:
        """Return the clock, after fetching the newest block if it knows none at or after `second`."""
        if not self.clock.reaches(second):
            self.head()
        return self.clock


def _require_as_asked(logs: pl.DataFrame, reached: Block, first: int, last: int, span: Span) -> None:
    """Raise WrongShape unless the reply lies in the blocks and the time asked for, and its times are in order."""
    blocks = logs.select("block_number", "second").unique().sort("block_number")
    if not (
        first <= reached.number <= last
        and span.start <= reached.second < span.end
        and (blocks["block_number"] <= reached.number).all()
        and blocks["block_number"].is_unique().all()
        and blocks["second"].is_sorted()
        and blocks["second"].is_between(span.start, reached.second).all()
    ):
        raise WrongShape(f"blocks {first} to {last} were asked for, and others, or ones of another time, came")


def _filters_to_ask_again(search: _Search, request: int, first: int, reply: Logs) -> list[LogFilter]:
    """Return the filters of a request that found no logs where some were expected, to be asked for again.

    Also record in `search.frequency` how many blocks of the reply had logs.
    """
    if search.frequency is None:
        return []
    filters, blocks = search.selection.requests[request], reply.reached.number - first + 1
    groups = [[each] for each in filters] if reply.blocks_by_filter else [filters]
    doubted = []
    for place, with_logs in enumerate(reply.blocks_by_filter or [reply.logs["block_number"].n_unique()]):
        if not with_logs and (first <= search.doubted_until or search.frequency.expects_logs((request, place), blocks)):
            doubted += groups[place]
        search.frequency.note((request, place), blocks, with_logs)
    return doubted


def quantity(value: int | str) -> int:
    """Return the value of a JSON number, which may come as hex text."""
    return int(value, 0) if isinstance(value, str) else int(value)


def quantities(column: str) -> pl.Expr:
    """Parse a column of decimal or hex text, into which JSON numbers were read, as integers."""
    text = pl.col(column).str
    return text.strip_prefix("0x").str.to_integer(base=pl.when(text.starts_with("0x")).then(16).otherwise(10))


def items(lists: pl.Series) -> pl.DataFrame:
    """Return the objects in a column of JSON lists, one row each."""
    return lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
