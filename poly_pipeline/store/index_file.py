"""How a table's footers are kept in one file: by column, with repeats counted, so that thousands load at once."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

from poly_pipeline.store.parts import Part


class Entry(NamedTuple):
    size: int
    modified: int
    part: Part | None  # None for a file whose footer cannot be read


Entries = dict[str, Entry]

_FIELDS = ("size", "modified", *Part._fields)


def packed(entries: Entries) -> dict[str, Any]:
    rows = sorted(((size, at, *part) for size, at, part in entries.values() if part), key=lambda row: row[2])
    return {name: _runs(row[place] for row in rows) for place, name in enumerate(_FIELDS)}


def unpacked(stored: dict[str, Any]) -> Entries:
    if stored.keys() != set(_FIELDS):
        return {}
    sizes, times, *fields = (_repeated(stored[name], Part._field_defaults.get(name, 0)) for name in _FIELDS)
    parts = list(map(Part._make, zip(*fields, strict=True)))
    return dict(
        zip((part.name for part in parts), map(Entry._make, zip(sizes, times, parts, strict=True)), strict=True)
    )


def _runs(column: Iterable[Any]) -> tuple[list[Any], list[int]]:
    """As in a footer, an empty value stands for the default."""
    runs = [(value or None, len(list(same))) for value, same in groupby(column)]
    return [value for value, _ in runs], [count for _, count in runs]


def _repeated(runs: list[list[Any]], default: object) -> Iterator[Any]:
    values, counts = runs
    filled = [value or default for value in values] if None in values else values
    return chain.from_iterable(map(repeat, filled, counts))
