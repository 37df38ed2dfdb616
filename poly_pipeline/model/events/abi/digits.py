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
Bits = NDArray[np.uint64]
Flags = NDArray[np.bool_]

WORD_DIGITS = 64
_WORD = np.dtype((np.void, WORD_DIGITS))
_PREFIX = np.frombuffer(b"0x", np.uint8)
_LOWER_CASE_BIT = 0x20  # the digits 0 to 9 have this bit set already


class HexTexts:
    """A column of 0x-prefixed hex strings, from which words are read straight out of Arrow's buffer."""

    def __init__(self, texts: pl.Series) -> None:
        self._texts = texts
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

    def slices(self, rows: Numbers, places: Numbers, lengths: Numbers) -> pl.Series:
        """Return the hex digits of so many bytes, from the word at the given place on, in each of these rows."""
        starts = pl.Series(len(_PREFIX) + WORD_DIGITS * places)
        return pl.select(
            pl.lit(self._texts[rows]).cast(pl.Binary).bin.slice(starts, pl.Series(2 * lengths))
        ).to_series()


def values_of(words: Digits, family: str, form: Form) -> pa.Array:
    """Return the values of words that have an ABI type of this family, in this form."""
    if family == "address":
        return _once_each(lambda distinct: _hex(distinct[:, -40:]), words)
    if family == "bytesN" or form in (Form.WORD, Form.HASH_OF):
        return _hex(words)
    if family == "bool":
        numbers = clipped(words, 2)
        return pa.array(numbers == 1, mask=numbers == 2)
    is_signed = family == "int"
    if form is Form.DIGITS:
        return _once_each(partial(_decimals, is_signed=is_signed), words)
    return _wides(words, is_signed) if form is Form.WIDE else _integers(words, is_signed)


def clipped(words: Digits, most: int) -> Numbers:
    """Return the words as integers, with any above `most` replaced by `most`."""
    high, middle, low, _ = _numbers(words, is_signed=False)
    return np.where((high | middle) == 0, np.minimum(low, most), most).astype(np.int64)


def _numbers(words: Digits, is_signed: bool) -> tuple[Bits, Bits, Bits, Bits]:
    """Split each word into three 64-bit numbers, and return those and its sign.

    The first is nonzero if any of the highest 128 bits is set. The others are the next 64 bits and the lowest 64. For a
    negative number every bit of the sign is set, and those of the other three are inverted.
    """
    quarters = np.frombuffer(binascii.unhexlify(words.data), ">u8").reshape(-1, 4).astype(np.uint64)
    sign = np.zeros(len(quarters), np.uint64)
    if is_signed:
        sign -= quarters[:, 0] >> np.uint64(63)
        quarters ^= sign[:, None]
    return quarters[:, 0] | quarters[:, 1], quarters[:, 2], quarters[:, 3], sign


def _integers(words: Digits, is_signed: bool) -> pa.Array:
    """Return the words as 64-bit integers, with null for any that does not fit."""
    high, middle, low, sign = _numbers(words, is_signed)
    return _null_unless((high | middle | low >> 63) == 0, low ^ sign, pa.int64())


def _wides(words: Digits, is_signed: bool) -> pa.Array:
    """Return the words as 38-digit decimals, with null for any that has more digits."""
    high, middle, low, sign = _numbers(words, is_signed)
    limit_middle, limit_low = divmod(10**38, 2**64)
    # The inverted bits of a negative number are one less than its size. Adding the sign takes one off the limit too.
    fits = (high == 0) & ((middle < limit_middle) | ((middle == limit_middle) & (low < sign + np.uint64(limit_low))))
    return _null_unless(fits, np.column_stack([low ^ sign, middle ^ sign]), pa.decimal128(38))


def _null_unless(fits: Flags, values: Bits, kind: pa.DataType) -> pa.Array:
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


def _decimals(words: Digits, is_signed: bool) -> pa.Array:
    """Return the words as decimal text.

    256-bit numbers need Python. Looking them up in a cache takes longer than working them out.
    """
    texts = cast("list[bytes]", words.view(_WORD).ravel().tolist())
    numbers = [int(text, 16) for text in texts]
    if is_signed:
        numbers = [number - 2**256 if number >= 2**255 else number for number in numbers]
    return pl.Series(list(map(str, numbers)), dtype=TEXT).to_arrow()


def _once_each(convert: Callable[[Digits], pa.Array], words: Digits) -> pa.Array:
    """Apply `convert` once to each distinct word. This suits words that repeat, whose rows then share one text too."""
    texts = pa.Array.from_buffers(pa.binary(WORD_DIGITS), len(words), [None, pa.py_buffer(words)])
    # The replies lie in the system's memory. Arrow's own pool would keep spare memory for each worker beside it.
    coded = pyarrow.compute.dictionary_encode(texts, memory_pool=pa.system_memory_pool())
    distinct = np.frombuffer(coded.dictionary.buffers()[1], np.uint8, len(coded.dictionary) * WORD_DIGITS)
    values = pl.Series(convert(distinct.reshape(-1, WORD_DIGITS)))
    return values[pl.Series(coded.indices.view(pa.uint32()))].to_arrow(compat_level=pl.CompatLevel.newest())
