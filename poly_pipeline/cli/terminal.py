"""Printing for people: messages and tables. Outside text is never read as markup."""

import io
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from poly_pipeline.base.text import printable

_ROOMY_GAP = 3  # Columns are this far apart if there is room, and otherwise one space.
_LONGEST_WORD = 24


def console(*, stderr: bool = False) -> Console:
    """Return a console for standard output or standard error that prints all text as it is."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # A pipe on Windows cannot carry every character of a question.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 200)


def say(text: str = "", style: str | None = None) -> None:
    """Print the text on standard output, without any control characters."""
    console().print(printable(text), style=style, soft_wrap=True)


def warn(notes: Iterable[str], *, stderr: bool = False) -> None:
    for note in notes:
        console(stderr=stderr).print(printable(note), style="yellow", soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[str] = ()) -> None:
    """Print a table, with the columns in `right` aligned as numbers.

    Text wraps between words, and a number never wraps. Where that cannot fit, each row gets a block of lines.
    """
    names = list(map(printable, header))
    cells = [list(map(printable, row)) for row in rows]
    numeric = set(right)
    by_column = list(zip(names, *cells, strict=True))
    is_unbroken = [_is_never_broken(column, numeric) for column in by_column]
    least_width = sum(map(_least_width, by_column, is_unbroken))
    spare, gaps = console().width - least_width, len(names) - 1
    if cells and spare < gaps:
        for row in cells:
            _show_pairs(list(zip(names, row, strict=True)))
            say()
        return
    columns = (
        Column(name, justify="right" if name in numeric else "left", overflow="fold", no_wrap=is_whole)
        for name, is_whole in zip(names, is_unbroken, strict=True)
    )
    padding = (0, 1) if spare >= _ROOMY_GAP * gaps else 0
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=padding, pad_edge=False, show_edge=False)
    for row in cells:
        table.add_row(*row)
    console().print(table)


def _is_never_broken(column: Sequence[str], numeric: set[str]) -> bool:
    """Return whether a column, given with its heading first, has numbers or single words, such as addresses.

    A slug is one long word too, but it is of use even on two lines.
    """
    heading, *cells = column
    is_text = any(" " in cell or (len(cell) > _LONGEST_WORD and "-" in cell) for cell in cells)
    return heading in numeric or not is_text


def _least_width(column: Sequence[str], is_unbroken: bool) -> int:
    if is_unbroken:
        return max(map(len, column))
    return min(_LONGEST_WORD, max(len(word) for cell in column for word in cell.split(" ")))


def show_facts(facts: dict[str, object]) -> None:
    """Print each name with its value beside it."""
    _show_pairs(list(facts.items()))


def _show_pairs(pairs: Sequence[tuple[str, object]]) -> None:
    width = max(len(name) for name, _ in pairs)
    for name, value in pairs:
        say(f"{name:<{width}}  {value}")
