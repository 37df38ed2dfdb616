"""Encoding and decoding logs in the form in which contracts write them."""

from typing import Any, NamedTuple

from poly_pipeline.model.events.event import Log


class ChainLog(NamedTuple):
    second: int
    block: int
    log_index: int
    transaction_hash: str
    address: str
    topics: list[str]
    data: str


def encode(log: Log, *values: Any) -> tuple[list[str], str]:
    """Return the topics and the data of a log with these values. A value is a number, hex text, bytes or a list."""
    pairs = list(zip(log.arguments, values, strict=True))
    topics = [log.topic, *("0x" + _word(value) for argument, value in pairs if argument.is_indexed)]
    in_data = [value for argument, value in pairs if not argument.is_indexed]
    head, tail = list[str](), list[str]()
    for value in in_data:
        if isinstance(value, list):
            head.append(_word(32 * (len(in_data) + len(tail))))
            tail += map(_word, [len(value), *value])
        elif isinstance(value, bytes):
            head.append(_word(32 * (len(in_data) + len(tail))))
            padded = (value[first : first + 32].ljust(32, b"\0") for first in range(0, len(value), 32))
            tail += [_word(len(value)), *(each.hex() for each in padded)]
        else:
            head.append(_word(value))
    return topics, "0x" + "".join(head + tail)


def _word(value: int | str) -> str:
    return f"{value % 2**256:064x}" if isinstance(value, int) else value[2:].zfill(64)


def words_of(log: ChainLog) -> list[int]:
    """Return the 32-byte words of a log's data, as integers."""
    return [int(log.data[place : place + 64], 16) for place in range(2, len(log.data), 64)]


def address_in(word: str) -> str:
    """Return the address in a 32-byte word, such as a topic."""
    return "0x" + word[-40:]
