"""The expressions with which a log's columns read its arguments.

`value` decodes an argument by its ABI type. The others give a number or a text in another form. Each gives null for
a value that its form cannot take, and a list for an argument that is a list.
"""

from enum import StrEnum, auto

import polars as pl
from Crypto.Hash import keccak

ZERO_BYTES32 = "0x" + "0" * 64


class Form(StrEnum):
    """A way to read an argument. The function of the same name describes it."""

    VALUE = auto()
    WIDE = auto()
    DIGITS = auto()
    WORD = auto()
    HASH_OF = auto()


def keccak256(content: bytes) -> bytes:
    return keccak.new(digest_bits=256, data=content).digest()


def column_name(argument: str, form: Form) -> str:
    """Return the name of the column that holds an argument in this form while a log is decoded."""
    return f"{argument} as {form}"


def value(argument: str) -> pl.Expr:
    """Read an argument as its ABI type says.

    An integer, signed or not, must fit 64 signed bits. An address and `bytes` become lower-case hex text, as does a
    `bytesN`, padded to 32 bytes. A `string` must be UTF-8.
    """
    return pl.col(column_name(argument, Form.VALUE))


def values(*arguments: str) -> dict[str, pl.Expr]:
    """Return a column for each of these arguments, with the argument's name and its `value`."""
    return {argument: value(argument) for argument in arguments}


def wide(argument: str) -> pl.Expr:
    """Read an integer of up to 38 digits."""
    return pl.col(column_name(argument, Form.WIDE))


def digits(argument: str) -> pl.Expr:
    """Read an integer of any size, such as a token id, as decimal text."""
    return pl.col(column_name(argument, Form.DIGITS))


def word(argument: str) -> pl.Expr:
    """Read an integer as its 32 bytes of hex, as suits a bit mask."""
    return pl.col(column_name(argument, Form.WORD))


def hash_of(argument: str) -> pl.Expr:
    """Read the Keccak hash of `bytes` or a `string`. Where such an argument is indexed, a log has nothing else."""
    return pl.col(column_name(argument, Form.HASH_OF))


def condition_of(position: str) -> pl.Expr:
    """Read a Protocol V2 token as its condition, which is its id with the last byte set to zero."""
    return word(position).str.head(64) + "00"


def whole_list(elements: pl.Expr) -> pl.Expr:
    """Return a list that is null as a whole if one of its elements is, so that its log counts as odd."""
    return pl.when(elements.list.drop_nulls().list.len() == elements.list.len()).then(elements)
