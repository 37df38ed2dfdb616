"""The forms in which a log's argument can be read. Each gives null for a word that it cannot take.

An argument that is a list gives a list. `arguments` makes the columns that these expressions name.
"""

from enum import StrEnum, auto

import polars as pl
from Crypto.Hash import keccak

ZERO_BYTES32 = "0x" + "0" * 64


class Form(StrEnum):
    ADDRESS = auto()
    BYTES32 = auto()
    INTEGER = auto()
    WIDE = auto()
    TOKEN = auto()


def keccak256(content: bytes) -> bytes:
    return keccak.new(digest_bits=256, data=content).digest()


def column_name(argument: str, form: Form) -> str:
    """Return the name of the column that holds an argument in this form while a log is decoded."""
    return f"{argument} as {form}"


def address(argument: str) -> pl.Expr:
    return pl.col(column_name(argument, Form.ADDRESS))


def bytes32(argument: str) -> pl.Expr:
    return pl.col(column_name(argument, Form.BYTES32))


def integer(argument: str) -> pl.Expr:
    """Read an argument as a number under 2^63."""
    return pl.col(column_name(argument, Form.INTEGER))


def wide(argument: str) -> pl.Expr:
    """Read an argument as a number under 10^38."""
    return pl.col(column_name(argument, Form.WIDE))


def token(argument: str) -> pl.Expr:
    """Read all 256 bits of an argument as decimal text."""
    return pl.col(column_name(argument, Form.TOKEN))


def integers(argument: str) -> pl.Expr:
    """Read a list of numbers under 2^63. The whole list is null if one is larger."""
    return _all_or_null(integer(argument))


def wides(argument: str) -> pl.Expr:
    """Read a list of numbers under 10^38. The whole list is null if one is larger."""
    return _all_or_null(wide(argument))


def condition_of(position: str) -> pl.Expr:
    """Read a Protocol V2 token as its condition, which is its id with the last byte set to zero."""
    return bytes32(position).str.head(64) + "00"


def _all_or_null(values: pl.Expr) -> pl.Expr:
    return pl.when(values.list.drop_nulls().list.len() == values.list.len()).then(values)
