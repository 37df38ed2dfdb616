"""What the sources that read logs share: finding blocks by time, sizing requests, and keeping seconds whole."""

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
from poly_pipeline.sources.silence import Activity
from poly_pipeline.sources.stride import Ceiling, Stride


class Logs(NamedTuple):
    """All logs, shaped as RAW_LOGS, from the first block asked for up to and including `reached`."""

    logs: pl.DataFrame
    reached: Block
    blocks_by_filter: Sequence[int] = ()  # where each filter took a request of its own: the blocks that it found
    began: Block | None = None  # the first block, where the reply tells its time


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
    activity: Activity | None = None  # None where the caller judges each silence
    doubted_until: int = -1  # a silence up to this block is asked about again, however likely it is


class TooWide(Refused):
    """The source wants fewer blocks. `most` is the limit that it names, if that can be true."""

    most: int | None = None


class ChainSource(ABC):
    name: ClassVar[str]
    tells_first_block = False  # each reply has the time of the first block that was asked for

    def __init__(self, http: Http) -> None:
        self.http = http
        self.clock = Clock(http, self._time_of, self._hint)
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

    def stride(self, selection: Selection) -> Stride:
        return Stride(blocks=300, rows=20_000, growth=8)

    def head(self) -> int:
        # A later block can have the same time, so the newest block's own second is not known to be whole.
        newest = self.http.retrying(self._newest)
        self.clock.note(newest)
        return newest.second

    def pages(self, span: Span, selection: Selection, after_id: str | None = None) -> Iterator[Page]:
        first, last = (self.block_at(span.start), self.block_at(span.end) - 1) if selection.requests else (0, -1)
        activity, waiting = Activity(), pl.DataFrame(schema=RAW_LOGS)
        search = _Search(span, last, selection, self.stride(selection), activity)
        if first > last:
            yield Page(selection.decode(waiting), span.end)
        # A silence that was likely is kept back for one reply, which may show that it was not.
        silence: tuple[_Step, pl.DataFrame] | None = None
        while first <= last:
            step = self.http.retrying(partial(self._step, first, search, waiting))
            if silence and not step.is_unconfirmed_silence and activity.expects_any(first - silence[0].first):
                search.doubted_until, first, waiting, silence = first - 1, silence[0].first, silence[1], None
                continue
            if silence:
                yield Page(silence[0].events, silence[0].reached.second)
            silence = (step, waiting) if step.is_unconfirmed_silence and step.reached.number < last else None
            first, waiting = step.reached.number + 1, step.waiting
            if not silence:
                yield Page(step.events, step.reached.second if first <= last else span.end)

    def logs_from(self, first: int, last: int, selection: Selection, stride: Stride) -> Logs:
        """One reply's logs, from block `first` up to `last` at most. An empty one is believed."""

        def attempt() -> Logs:
            reply, asked, _ = self._widest_logs(first, _Search(ALL_TIME, last, selection, stride))
            logs = reply.logs.filter((pl.col("block_number") >= first).fill_null(True))
            _require_as_asked(logs, reply.reached, first, asked, ALL_TIME)
            return reply._replace(logs=logs)

        reply = self.http.retrying(attempt)
        stride.after(reply.reached.number - first + 1, reply.logs.height)
        self.clock.note(*filter(None, (reply.began, reply.reached)))
        return reply

    def _step(self, first: int, search: _Search, waiting: pl.DataFrame) -> _Step:
        (logs, reached, *_), asked, was_repeated = self._widest_logs(first, search)
        # A block that is delivered again belongs to the page before.
        logs = logs.filter((pl.col("block_number") >= first).fill_null(True))
        since = waiting["second"][-1] if waiting.height else search.span.start
        _require_as_asked(logs, reached, first, asked, Span(since, search.span.end))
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
        return Logs(pl.concat([*earlier, found[-1].logs]), reached, began=found[0].began), len(found) > len(
            search.selection.requests
        )

    def block_at(self, second: int) -> int:
        """The first block at or after `second`."""
        return self.clock_until(second).block_at(second)

    def clock_until(self, second: int) -> Clock:
        if not self.clock.reaches(second):
            self.head()
        return self.clock


def _require_as_asked(logs: pl.DataFrame, reached: Block, first: int, last: int, span: Span) -> None:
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


def _unlikely_silences(search: _Search, request: int, first: int, reply: Logs) -> list[LogFilter]:
    """Those of a request's filters to ask about again. It also notes what the reply held."""
    if search.activity is None:
        return []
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
