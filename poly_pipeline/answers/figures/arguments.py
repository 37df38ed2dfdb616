"""Checking the arguments that several answers take: columns, intervals and lengths of time."""

import math
import re
from collections.abc import Sequence
from datetime import timedelta

from poly_pipeline.answers.question import as_list
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import END_OF_TIME, parse_duration
from poly_pipeline.model.schema import Table

Duration = str | float | timedelta


def columns_of(table: Table, columns: Sequence[str] | None) -> list[str]:
    """Return the columns that were asked for, by default all. Raise PipelineError if the table lacks one."""
    chosen = table.schema.names() if columns is None else as_list(columns)
    if unknown := [name for name in chosen if name not in table.schema]:
        raise PipelineError(f"{table.name} has no column {unknown[0]!r}. It has: {', '.join(table.schema)}.")
    return chosen


def parse_interval(text: str) -> str:
    """Return an interval such as "5min" or "D" as polars spells it: "5m" or "1d"."""
    found = re.fullmatch(r"([1-9][0-9]*)? ?(s|m|min|[hHdDwW])", text.strip())
    if not found:
        raise PipelineError(
            f"{text!r} is no interval. Give whole seconds, minutes, hours, days or weeks: 5s, 5m, 1h, 1d, 1w."
        )
    interval = (found[1] or "1") + found[2][0].lower()
    if (parse_duration(interval) or END_OF_TIME) >= END_OF_TIME:
        raise PipelineError(f"The interval {text[:30]!r} is too long. Give a shorter one, or a larger unit: 1d, 52w.")
    return interval


def whole_seconds(duration: Duration, argument_name: str) -> int:
    """Return a length of time in seconds, rounded up."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    seconds = parse_duration(duration) if isinstance(duration, str) else duration
    if seconds is None or not 0 <= seconds < END_OF_TIME:
        raise PipelineError(
            f"`{argument_name}` is a length of time, such as 30 (seconds), '5m' or a timedelta, not {duration!r}."
        )
    return math.ceil(seconds)
