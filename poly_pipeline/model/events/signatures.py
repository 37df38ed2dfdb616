"""Parsing a log's signature into its arguments, each with its ABI type."""

import re
from typing import NamedTuple

from poly_pipeline.model.events.words import Form

_ARGUMENT = re.compile(r"((address|bool|string|bytes|uint|int)(\d*)(\[\])?)(\*?) (\w+)")
_SIZES = {"uint": range(8, 257, 8), "int": range(8, 257, 8), "bytes": range(1, 33)}


class Argument(NamedTuple):
    name: str
    kind: str  # The ABI type as it is written, such as uint256[].
    family: str  # The type of one value without its size: address, bool, uint, int, bytesN, bytes or string.
    is_list: bool
    is_indexed: bool

    @property
    def is_text(self) -> bool:
        """True for `bytes` and `string`, whose length differs from log to log."""
        return self.family in ("bytes", "string")

    @property
    def forms(self) -> tuple[Form, ...]:
        """The forms in which the argument can be read."""
        if self.is_indexed and (self.is_text or self.is_list):
            return (Form.HASH_OF,)
        if self.is_text:
            return () if self.is_list else (Form.VALUE, Form.HASH_OF)
        if self.family in ("uint", "int"):
            return Form.VALUE, Form.WIDE, Form.DIGITS, Form.WORD
        return (Form.VALUE,)


def arguments_of(signature: str) -> list[Argument]:
    """Return the arguments of a signature, in which a star marks an indexed one. Raise ValueError if one is wrong."""
    listed = signature.partition("(")[2].removesuffix(")")
    return [_parse(text.strip(), signature) for text in listed.split(",")] if listed else []


def _parse(text: str, signature: str) -> Argument:
    found = _ARGUMENT.fullmatch(text)
    if not found:
        raise ValueError(f"In {signature}, {text!r} is not a supported ABI type followed by a name.")
    kind, family, size, brackets, star, name = found.groups()
    # The topic is the hash of the types as they are written, so `uint` for `uint256` would match no log.
    has_right_size = int(size) in _SIZES.get(family, ()) if size else family not in ("uint", "int")
    if not has_right_size:
        raise ValueError(f"In {signature}, {kind} is no ABI type. Write an integer with its size, such as uint256.")
    return Argument(name, kind, "bytesN" if family == "bytes" and size else family, bool(brackets), bool(star))
