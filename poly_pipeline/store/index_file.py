"""The encoding of a table's index of footers: by column and run-length encoded, so that thousands load quickly."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

from poly_pipeline.store.parts import Part


class Entry(NamedTuple):
    """One file in the index: its size in bytes, its modification time in nanoseconds, and its footer."""

    size: int
    modified: int
    part: Part | None  # None for a file whose footer cannot be read


Entries = dict[str, Entry]

_FIELDS = ("size", "modified", *Part._fields)


def packed(entries: Entries) -> dict[str, Any]:
    """Return the entries as JSON columns, in order of name. Files with an unreadable footer are left out."""
    rows = sorted(((size, at, *part) for size, at, part in entries.values() if part), key=lambda row: row[2])
    return {name: _encode_runs(row[place] for row in rows) for place, name in enumerate(_FIELDS)}


def unpacked(stored: dict[str, Any]) -> Entries:
    """Return the entries that `packed` stored, or none if they were stored with other fields than today's."""
    if stored.keys() != set(_FIELDS):
        return {}
    sizes, times, *fields = (_decode_runs(stored[name], Part._field_defaults.get(name, 0)) for name in _FIELDS)
    parts = list(map(Part._make, zip(*fields, strict=True)))
    return dict(
        zip((part.name for part in parts), map(Entry._make, zip(sizes, times, parts, strict=True)), strict=True)
    )


def _encode_runs(column: Iterable[Any]) -> tuple[list[Any], list[int]]:
    """Return the values of a column's runs, and their lengths. As in a footer, an empty value means the default."""
    runs = [(value or None, len(list(same))) for value, same in groupby(column)]
    return [value for value, _ in runs], [count for _, count in runs]


def _decode_runs(runs: list[list[Any]], default: object) -> Iterator[Any]:
    """Return the column that `_encode_runs` encoded."""
    values, counts = runs
    filled = [value or default for value in values] if None in values else values
    return chain.from_iterable(map(repeat, filled, counts))
