"""The arguments of logs, found by the ABI's layout."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from poly_pipeline.model.events.abi.digits import WORD_DIGITS, Flags, HexTexts, Numbers, clipped, values_of
from poly_pipeline.model.events.abi.texts import texts_of
from poly_pipeline.model.events.event import Log
from poly_pipeline.model.events.signatures import Argument
from poly_pipeline.model.events.words import Form, column_name

_BEYOND_ANY_LOG = 2**30  # offsets and lengths are capped at this, so that sums of them cannot overflow


class _Word(NamedTuple):
    """An argument that is one word, at the same place in each log."""

    texts: HexTexts
    place: int

    def values(self, rows: Numbers, argument: Argument, form: Form) -> pa.Array:
        return values_of(self.texts.words(rows, self.place), argument.family, form)


class _Sequence(NamedTuple):
    """An argument that is a list, `bytes` or a `string`. Its place and its length differ from log to log."""

    texts: HexTexts
    starts: Numbers  # the place of its first word in each log
    counts: Numbers  # its elements, or its bytes

    def values(self, rows: Numbers, argument: Argument, form: Form) -> pa.Array:
        counts = self.counts[rows]
        if argument.is_text:
            return texts_of(self.texts.slices(rows, self.starts[rows], counts), argument.family, form)
        edges = np.concatenate([[0], counts.cumsum()])
        places = np.arange(edges[-1]) + np.repeat(self.starts[rows] - edges[:-1], counts)
        elements = values_of(self.texts.words(np.repeat(rows, counts), places), argument.family, form)
        return pa.Array.from_buffers(
            pa.large_list(elements.type), len(rows), [None, pa.py_buffer(edges)], children=[elements]
        )


def with_arguments(logs: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Return the `logs` that have the layout of `log`, with a column for each argument and form that it reads."""
    fits, found = _layout(logs, log)
    rows = np.flatnonzero(fits)
    columns = [
        pl.Series(column_name(each.name, form), found[each.name].values(rows, each, form)) for each, form in log.reads
    ]
    return (logs if fits.all() else logs.filter(fits)).hstack(columns)


def _layout(logs: pl.DataFrame, log: Log) -> tuple[Flags, dict[str, _Word | _Sequence]]:
    """Return which of `logs` have the layout of `log`, and where each argument lies in them."""
    indexed = [each for each in log.arguments if each.is_indexed]
    in_data = [each for each in log.arguments if not each.is_indexed]
    data = HexTexts(logs["data"])
    head = WORD_DIGITS * len(in_data)
    is_static = not any(each.is_list or each.is_text for each in in_data)
    fits = data.digits == head if is_static else data.digits >= head + WORD_DIGITS
    topics = logs.select_seq(
        pl.col("topics").list.get(place, null_on_oob=True).fill_null("").alias(each.name)
        for place, each in enumerate(indexed, start=1)
    )
    words = {topic.name: _Word(HexTexts(topic), 0) for topic in topics}
    sequences: dict[str, _Sequence] = {}
    for word in words.values():
        fits &= word.texts.digits == WORD_DIGITS
    read = {each.name for each, _ in log.reads}
    for place, each in enumerate(in_data):
        if each.is_list or (each.is_text and each.name in read):
            sequences[each.name] = found = _sequence_at(data, place, fits)
            digits_of_each = WORD_DIGITS if each.is_list else 2
            fits &= found.starts * WORD_DIGITS + found.counts * digits_of_each <= data.digits
        else:
            words[each.name] = _Word(data, place)
    for name in log.one_row_per[1:]:
        fits &= sequences[name].counts == sequences[log.one_row_per[0]].counts
    return fits, {**words, **sequences}


def _sequence_at(data: HexTexts, place: int, fits: Flags) -> _Sequence:
    """Locate a list, `bytes` or a `string` in each log that `fits`.

    The word at `place` gives the byte offset of its length, and its content follows the length.
    """
    starts, counts = np.zeros((2, len(fits)), np.int64)
    starts[fits] = clipped(data.words(np.flatnonzero(fits), place), _BEYOND_ANY_LOG) // 32 + 1
    rows = np.flatnonzero(fits & (starts <= data.digits // WORD_DIGITS))
    counts[rows] = clipped(data.words(rows, starts[rows] - 1), _BEYOND_ANY_LOG)
    return _Sequence(data, starts, counts)
