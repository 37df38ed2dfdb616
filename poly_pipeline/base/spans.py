"""Half-open ranges of Unix seconds, and how people write times."""

import re
import time
from collections.abc import Iterable
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import NamedTuple

import dateutil.parser

from poly_pipeline.base.errors import PipelineError

HOUR = 3_600
DAY = 86_400
END_OF_TIME = 4_102_444_800  # 2100-01-01; a larger number is milliseconds or a slip

_HOW_TO_WRITE = (
    "Write a UTC date (2026-03-31), an ISO time (2026-03-31T12:00:00Z), Unix seconds (1774958400), or 30d or 6h for "
    "that long ago."
)

_UNITS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}
# A day that can be read in one way only: its year comes first, or its month is a word.
_DAY = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?(?!\d)|\d{8}(?=t)|(\d\d?[ -][a-z]{3,9}|[a-z]{3,9} \d\d?),?[ -]\d{4}(?!\d)")

TimeLike = str | int | date | datetime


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
        """Cut the span into at most this many pieces of nearly equal length."""
        edges = sorted({self.start + self.seconds * index // pieces for index in range(pieces + 1)})
        return [Span(*pair) for pair in pairwise(edges)]

    def __str__(self) -> str:
        return f"{show_time(self.start)} to {show_time(self.end)} UTC"


ALL_TIME = Span(0, END_OF_TIME)


def union(spans: Iterable[tuple[int, int]]) -> list[Span]:
    """Return the same seconds as the fewest possible spans, in order."""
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
    """Return the pieces of `whole` that are in none of the `taken` spans."""
    left = []
    position = whole.start
    for span in union(span & whole for span in taken):
        left.append(Span(position, span.start))
        position = span.end
    return [span for span in [*left, Span(position, whole.end)] if span.seconds]


def intersect(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    """Return the time that lies in both sets of spans, as sorted spans that do not overlap."""
    ours, theirs = union(spans), union(others)
    common = []
    while ours and theirs:
        common.append(ours[-1] & theirs[-1])
        if ours[-1].start > theirs[-1].start:
            ours.pop()
        else:
            theirs.pop()
    return union(common)


def without(spans: Iterable[Span], taken: Iterable[Span]) -> list[Span]:
    """Return the seconds of `spans` that are in none of the `taken` spans."""
    return intersect(spans, subtract(ALL_TIME, taken))


def bridged(spans: Iterable[Span], gap: int) -> list[Span]:
    """Return the spans, joined wherever they are at most `gap` seconds apart."""
    return [Span(start, end - gap) for start, end in union((span.start, span.end + gap) for span in spans)]


def midnight(second: int) -> int:
    """Return the first second of the UTC day in which `second` lies."""
    return second - second % DAY


def midnight_from(second: int) -> int:
    """Return the first midnight, in UTC, at or after `second`."""
    return midnight(second + DAY - 1)


def total_seconds(spans: Iterable[Span]) -> int:
    return sum(span.seconds for span in spans)


def to_datetime(second: int) -> datetime:
    return datetime.fromtimestamp(second, UTC)


def show_time(second: int) -> str:
    return f"{to_datetime(second):%Y-%m-%d %H:%M:%S}"


def show_day(second: int) -> str:
    return f"{to_datetime(second):%Y-%m-%d}"


def day_in_words(second: int) -> str:
    """Return the UTC day as a sentence has it, such as "2 Jan 2027"."""
    day = to_datetime(second)
    return f"{day.day} {day:%b %Y}"


def time_in_words(second: int, *, with_seconds: bool = False) -> str:
    """Return the UTC time as a sentence has it, such as "2 Jan 2027 09:48"."""
    return f"{day_in_words(second)} {to_datetime(second).time().isoformat('seconds' if with_seconds else 'minutes')}"


def period_in_words(span: Span) -> str:
    """Return the span as a phrase, such as "on 2 Jan 2027 (UTC)" or "from 2 Jan 2027 09:23 to 09:48 UTC"."""
    if span.start % DAY == span.end % DAY == 0:
        if span.seconds == DAY:
            return f"on {day_in_words(span.start)} (UTC)"
        return f"from {day_in_words(span.start)} through {day_in_words(span.end - 1)} (UTC)"
    start, end = (time_in_words(edge, with_seconds=span.seconds < 600) for edge in span)
    return f"from {start} to {end.removeprefix(day_in_words(span.start)).strip()} UTC"


def show_duration(seconds: float) -> str:
    for unit, length in (("days", DAY), ("h", HOUR), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def show_spans(spans: list[Span], most: int = 5) -> str:
    """Return the first `most` spans as text, and say how many more there are."""
    more = f"; and {len(spans) - most} more" if len(spans) > most else ""
    return "; ".join(map(str, spans[:most])) + more


def parse_duration(text: str) -> int | None:
    """Return the seconds in a text such as `30s`, `15m`, `6h`, `30d`, `2w` or `1y`, or None for any other text."""
    found = re.fullmatch(r"([0-9]{1,6}) ?([ms]|[hHdDwWyY])", text.strip())
    return int(found[1]) * _UNITS[found[2].lower()] if found else None


def parse_time(value: TimeLike) -> int:
    """Return the Unix seconds that a value stands for.

    It may be a date, a time (UTC unless it says otherwise), Unix seconds, or a duration such as `30d` for that long
    ago.
    """
    text = str(value).strip()
    if (ago := parse_duration(text)) is not None:
        return max(0, int(time.time()) - ago)
    if text.isascii() and text.isdigit() and len(text) < 20:
        if len(text) < 4 and int(text) > 0:
            raise PipelineError(f"{text!r} has no unit. Write {text}d for that many days ago, or {text}h for hours.")
        if 4 <= len(text) <= 8:
            raise PipelineError(f"{text!r} is ambiguous: it could be a date or Unix seconds. {_HOW_TO_WRITE}")
        second = int(text)
    else:
        second = _parse_date(text)
    if not 0 <= second <= END_OF_TIME:
        raise PipelineError(f"{text!r} is not between 1970 and 2100; is it in milliseconds? {_HOW_TO_WRITE}")
    return second


def is_whole_day(value: TimeLike) -> bool:
    """Return whether the value is a date with no time of day."""
    text = str(value).strip().lower()
    day = _DAY.match(text)
    return day is not None and not any(map(str.isdigit, text[day.end() :]))


class _Vocabulary(dateutil.parser.parserinfo):
    """The words that dateutil skips, with "utc" and "gmt" added.

    dateutil reads UTC+2 as POSIX does, as two hours behind. With the letters skipped, it is a plain offset.
    """

    JUMP = [*dateutil.parser.parserinfo.JUMP, "utc", "gmt"]  # noqa: RUF012


def _parse_date(text: str) -> int:
    if not _DAY.match(text.lower()):
        raise PipelineError(f"{text[:80]!r} is not a time, or is ambiguous. {_HOW_TO_WRITE}")
    try:
        # In lower case a zone's letters are refused, which is right: CST is three different zones.
        moment = dateutil.parser.parse(text.lower(), _Vocabulary())
        return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        raise PipelineError(f"{text[:80]!r} is not a time. {_HOW_TO_WRITE}") from None
