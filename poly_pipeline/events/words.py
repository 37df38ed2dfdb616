"""Decoders of ABI words, which come as 64 hex digits. Each gives null for a word that it cannot take."""

from functools import lru_cache

import polars as pl
from Crypto.Hash import keccak

from poly_pipeline.schema import TEXT, WIDE

ZERO_WORD = "0" * 64

Word = str | pl.Expr


def keccak256(content: bytes) -> bytes:
    return keccak.new(digest_bits=256, data=content).digest()


def address(word: Word) -> pl.Expr:
    return "0x" + _column(word).str.slice(24).str.to_lowercase()


def bytes32(word: Word) -> pl.Expr:
    return "0x" + _column(word).str.to_lowercase()


def integer(word: Word) -> pl.Expr:
    """A number under 2^63."""
    digits = _column(word)
    return pl.when(digits.str.starts_with("0" * 48)).then(digits.str.slice(48).str.to_integer(base=16, strict=False))


def wide(word: Word) -> pl.Expr:
    """A number under 10^38."""
    digits = _column(word)
    number = digits.str.slice(32).str.to_integer(base=16, dtype=pl.Int128, strict=False)
    return pl.when(digits.str.starts_with("0" * 32)).then(number.cast(WIDE, strict=False))


def integers(words: str) -> pl.Expr:
    return _each(words, integer(pl.element()))


def wides(words: str) -> pl.Expr:
    return _each(words, wide(pl.element()))


def condition_of(position: Word) -> pl.Expr:
    """A Protocol V2 token's condition: all but its last byte."""
    return bytes32(_column(position).str.slice(0, 62)) + "00"


def token(word: Word) -> pl.Expr:
    """All 256 bits, as decimal text."""
    return _column(word).map_batches(_decimals, TEXT)


def _each(words: str, decoded: pl.Expr) -> pl.Expr:
    values = pl.col(words).list.eval(decoded)
    return pl.when(values.list.drop_nulls().list.len() == pl.col(words).list.len()).then(values)


def _column(word: Word) -> pl.Expr:
    return pl.col(word) if isinstance(word, str) else word


def _decimals(words: pl.Series) -> pl.Series:
    # 256-bit numbers need Python, so each distinct one is converted once.
    distinct = words.unique().drop_nulls()
    return words.replace_strict(distinct, pl.Series(map(_decimal, distinct.to_list()), dtype=TEXT), return_dtype=TEXT)


@lru_cache(maxsize=100_000)
def _decimal(word: str) -> str:
    return str(int(word, 16))
