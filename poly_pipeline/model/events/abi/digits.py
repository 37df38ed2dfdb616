"""Words as rows of 64 hex digits, and their values in each form. It is the hot path of every fetch, hence numpy."""

import binascii
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from poly_pipeline.model.events.words import Form
from poly_pipeline.model.schema import TEXT

Digits = NDArray[np.uint8]
Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]

WORD_DIGITS = 64
_WORD = np.dtype((np.void, WORD_DIGITS))
_PREFIX = np.frombuffer(b"0x", np.uint8)
_LOWER_CASE_BIT = 0x20  # the digits 0 to 9 have this bit set already


class HexTexts:
    """A column of 0x-prefixed hex strings, from which words are read straight out of Arrow's buffer."""

    def __init__(self, texts: pl.Series) -> None:
        column = texts.to_arrow(compat_level=pl.CompatLevel.oldest())
        _, edges, characters = column.buffers()
        edges = np.frombuffer(edges, np.int64)[column.offset :][: len(texts) + 1]
        # The items of this view overlap: one word begins at each character.
        self._words = np.ndarray(max(0, characters.size - WORD_DIGITS + 1), _WORD, characters, strides=1)
        self._starts = edges[:-1] + len(_PREFIX)
        self.digits: Numbers = np.diff(edges) - len(_PREFIX)

    def words(self, rows: Numbers, places: Numbers | int) -> Digits:
        """Return the word at the given place in each of these rows. The caller must know that it is there."""
        words: Digits = self._words[self._starts[rows] + WORD_DIGITS * places].view(np.uint8)
        return words.reshape(-1, WORD_DIGITS)


def clipped(words: Digits, most: int) -> Numbers:
    """Return the words as integers, with any above `most` replaced by `most`."""
    high, middle, low = _numbers(words)
    return np.where((high | middle) == 0, np.minimum(low, most), most).astype(np.int64)


def _numbers(words: Digits) -> tuple[NDArray[np.uint64], NDArray[np.uint64], NDArray[np.uint64]]:
    """Split each word into three 64-bit numbers.

    The first is nonzero if any of the highest 128 bits is set. The others are the next 64 bits and the lowest 64.
    """
    quarters = np.frombuffer(binascii.unhexlify(words.data), ">u8").reshape(-1, 4).astype(np.uint64)
    return quarters[:, 0] | quarters[:, 1], quarters[:, 2], quarters[:, 3]


def _integers(words: Digits) -> pa.Array:
    """Return the words as 64-bit integers, with null for any of 2^63 or more."""
    high, middle, low = _numbers(words)
    return _null_unless((high | middle | low >> 63) == 0, low.copy(), pa.int64())


def _wides(words: Digits) -> pa.Array:
    """Return the words as 38-digit decimals, with null for any of 10^38 or more."""
    high, middle, low = _numbers(words)
    limit_middle, limit_low = divmod(10**38, 2**64)
    fits = (high == 0) & ((middle < limit_middle) | ((middle == limit_middle) & (low < limit_low)))
    return _null_unless(fits, np.column_stack([low, middle]), pa.decimal128(38))


def _null_unless(fits: Flags, values: NDArray[np.uint64], kind: pa.DataType) -> pa.Array:
    """Return the values as an Arrow array that is null wherever `fits` is false."""
    values[~fits] = 0
    return pa.Array.from_buffers(
        kind, len(fits), [pa.py_buffer(np.packbits(fits, bitorder="little")), pa.py_buffer(values)]
    )


def _hex(digits: Digits) -> pa.Array:
    """Return each row of digits as lower-case text that begins with 0x."""
    count, width = len(digits), len(_PREFIX) + digits.shape[1]
    text = np.empty((count, width), np.uint8)
    text[:, : len(_PREFIX)] = _PREFIX
    text[:, len(_PREFIX) :] = digits
    text |= _LOWER_CASE_BIT
    if text.max(initial=0) > 127:
        raise ValueError("a word is not hex digits")
    edges = np.arange(count + 1, dtype=np.int64) * width
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(edges), pa.py_buffer(text))


def _decimals(words: Digits) -> pa.Array:
    """Return the words as decimal text.

    256-bit numbers need Python. Looking them up in a cache takes longer than working them out.
    """
    texts = cast("list[bytes]", words.view(_WORD).ravel().tolist())
    return pl.Series([str(int(text, 16)) for text in texts], dtype=TEXT).to_arrow()


def _once_each(convert: Callable[[Digits], pa.Array], words: Digits) -> pa.Array:
    """Apply `convert` once to each distinct word. This suits words that repeat, whose rows then share one text too."""
    texts = pa.Array.from_buffers(pa.binary(WORD_DIGITS), len(words), [None, pa.py_buffer(words)])
    # The replies lie in the system's memory. Arrow's own pool would keep spare memory for each worker beside it.
    coded = pyarrow.compute.dictionary_encode(texts, memory_pool=pa.system_memory_pool())
    distinct = np.frombuffer(coded.dictionary.buffers()[1], np.uint8, len(coded.dictionary) * WORD_DIGITS)
    values = pl.Series(convert(distinct.reshape(-1, WORD_DIGITS)))
    return values[pl.Series(coded.indices.view(pa.uint32()))].to_arrow(compat_level=pl.CompatLevel.newest())


VALUES_AS: dict[Form, Callable[[Digits], pa.Array]] = {
    Form.ADDRESS: partial(_once_each, lambda words: _hex(words[:, -40:])),
    Form.BYTES32: _hex,
    Form.INTEGER: _integers,
    Form.WIDE: _wides,
    Form.TOKEN: partial(_once_each, _decimals),
}
