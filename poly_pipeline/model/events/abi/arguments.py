"""The arguments of logs, found by the ABI's layout."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from poly_pipeline.model.events.abi.digits import VALUES_AS, WORD_DIGITS, Flags, HexTexts, Numbers, clipped
from poly_pipeline.model.events.event import Log
from poly_pipeline.model.events.words import Form, column_name

_BEYOND_ANY_LOG = 2**30  # offsets and lengths are capped at this, so that sums of them cannot overflow


class _Word(NamedTuple):
    """An argument that is one word, at the same place in each log."""

    texts: HexTexts
    place: int

    def values(self, rows: Numbers, form: Form) -> pa.Array:
        return VALUES_AS[form](self.texts.words(rows, self.place))


class _List(NamedTuple):
    """An argument that is a list, whose place and length differ from log to log."""

    texts: HexTexts
    starts: Numbers  # the place of its first element in each log
    counts: Numbers

    def values(self, rows: Numbers, form: Form) -> pa.Array:
        counts = self.counts[rows]
        edges = np.concatenate([[0], counts.cumsum()])
        places = np.arange(edges[-1]) + np.repeat(self.starts[rows] - edges[:-1], counts)
        elements = VALUES_AS[form](self.texts.words(np.repeat(rows, counts), places))
        return pa.Array.from_buffers(
            pa.large_list(elements.type), len(rows), [None, pa.py_buffer(edges)], children=[elements]
        )


def with_arguments(logs: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Return the `logs` that have the layout of `log`, with a column for each argument and form that it reads."""
    fits, found = _layout(logs, log)
    rows = np.flatnonzero(fits)
    columns = [pl.Series(column_name(name, form), found[name].values(rows, form)) for name, form in log.reads]
    return (logs if fits.all() else logs.filter(fits)).hstack(columns)


def _layout(logs: pl.DataFrame, log: Log) -> tuple[Flags, dict[str, _Word | _List]]:
    """Return which of `logs` have the layout of `log`, and where each argument lies in them."""
    indexed = [each for each in log.arguments if each.is_indexed]
    in_data = [each for each in log.arguments if not each.is_indexed]
    data = HexTexts(logs["data"])
    head = WORD_DIGITS * len(in_data)
    is_static = not any(each.kind.endswith(("[]", "bytes")) for each in in_data)
    fits = data.digits == head if is_static else data.digits >= head + WORD_DIGITS
    topics = logs.select_seq(
        pl.col("topics").list.get(place, null_on_oob=True).fill_null("").alias(each.name)
        for place, each in enumerate(indexed, start=1)
    )
    words = {topic.name: _Word(HexTexts(topic), 0) for topic in topics}
    lists: dict[str, _List] = {}
    for word in words.values():
        fits &= word.texts.digits == WORD_DIGITS
    for place, each in enumerate(in_data):
        if each.kind.endswith("[]"):
            lists[each.name] = found = _list_at(data, place, fits)
            fits &= found.starts + found.counts <= data.digits // WORD_DIGITS
        else:
            words[each.name] = _Word(data, place)
    for name in log.one_row_per[1:]:
        fits &= lists[name].counts == lists[log.one_row_per[0]].counts
    return fits, {**words, **lists}


def _list_at(data: HexTexts, place: int, fits: Flags) -> _List:
    """Locate a list argument in each log that `fits`.

    The word at `place` gives the byte offset of the list's length, and the elements follow the length.
    """
    starts, counts = np.zeros((2, len(fits)), np.int64)
    starts[fits] = clipped(data.words(np.flatnonzero(fits), place), _BEYOND_ANY_LOG) // 32 + 1
    rows = np.flatnonzero(fits & (starts <= data.digits // WORD_DIGITS))
    counts[rows] = clipped(data.words(rows, starts[rows] - 1), _BEYOND_ANY_LOG)
    return _List(data, starts, counts)
