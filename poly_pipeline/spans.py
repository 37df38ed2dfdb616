"""Half-open ranges of Unix seconds, and how people write times."""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import NamedTuple

from poly_pipeline.errors import PipelineError

HOUR = 3_600
DAY = 86_400
END_OF_TIME = 4_102_444_800  # 2100-01-01; a larger number is milliseconds or a slip

Moment = str | int | date | datetime


class Span(NamedTuple):
    """The seconds from `start`, included, to `end`, excluded."""

    start: int
    end: int

    @property
    def seconds(self) -> int:
        return max(0, self.end - self.start)

    def __and__(self, other: "Span") -> "Span":
        return Span(max(self.start, other.start), min(self.end, other.end))

    def overlaps(self, other: "Span") -> bool:
        return max(self.start, other.start) < min(self.end, other.end)

    def split(self, pieces: int) -> list["Span"]:
        edges = sorted({self.start + self.seconds * index // pieces for index in range(pieces + 1)})
        return [Span(*pair) for pair in pairwise(edges)]

    def __str__(self) -> str:
        return f"{show_time(self.start)} to {show_time(self.end)} UTC"


ALL_TIME = Span(0, END_OF_TIME)


def union(spans: Iterable[Span]) -> list[Span]:
    """The same seconds as the fewest spans, in order."""
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if start >= end:
            continue
        if not merged or start > merged[-1][1]:
            merged.append([start, end])
        elif end > merged[-1][1]:
            merged[-1][1] = end
    return [Span(*edges) for edges in merged]


def subtract(whole: Span, taken: Iterable[Span]) -> list[Span]:
    left, position = [], whole.start
    for span in union(span & whole for span in taken):
        left.append(Span(position, span.start))
        position = span.end
    return [span for span in [*left, Span(position, whole.end)] if span.seconds]


def total_seconds(spans: Iterable[Span]) -> int:
    return sum(span.seconds for span in spans)


def divide(spans: list[Span], pieces: int, shortest: int) -> list[Span]:
    """Cut `spans` into about `pieces` of equal length, making none shorter than `shortest`."""
    length = max(shortest, total_seconds(spans) // pieces)
    return [piece for span in spans for piece in span.split(max(1, span.seconds // length))]


def to_datetime(second: int) -> datetime:
    return datetime.fromtimestamp(second, UTC)


def show_time(second: int) -> str:
    return f"{to_datetime(second):%Y-%m-%d %H:%M:%S}"


def show_day(second: int) -> str:
    return f"{to_datetime(second):%Y-%m-%d}"


def show_duration(seconds: float) -> str:
    for unit, length in (("days", DAY), ("h", HOUR), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def show_spans(spans: list[Span], most: int = 5) -> str:
    more = f"; and {len(spans) - most} more" if len(spans) > most else ""
    return "; ".join(map(str, spans[:most])) + more


def parse_time(value: Moment) -> int:
    """Unix seconds of a date, an ISO time (UTC unless it says otherwise) or Unix seconds."""
    text = str(value).strip()
    advice = "Write a UTC date (2026-03-31), an ISO time (2026-03-31T12:00:00Z) or Unix seconds (1774958400)."
    try:
        if not text.isdigit():
            moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
            second = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
        elif text.startswith("20") and len(text) in (4, 6, 8):
            raise PipelineError(f"{text!r} could be a date or Unix seconds. {advice}")
        else:
            second = int(text)
    except ValueError:
        raise PipelineError(f"{text!r} is not a time. {advice}") from None
    if not 0 <= second <= END_OF_TIME:
        raise PipelineError(f"{text!r} is not between 1970 and 2100; is it in milliseconds? {advice}")
    return second
