"""Printing for people: messages and tables. Outside text is never read as markup."""

import io
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from poly_pipeline.base.text import printable

_COLUMN_GAP = 3


def console(*, stderr: bool = False) -> Console:
    """Return a console for standard output or standard error that prints all text as it is."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # A pipe on Windows cannot carry every character of a question.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 200)


def say(text: str = "", style: str | None = None) -> None:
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
    least_widths = [
        max(len(piece) for cell in column for piece in ([cell] if column[0] in numeric else cell.split(" ")))
        for column in zip(names, *cells, strict=True)
    ]
    if cells and sum(least_widths) + _COLUMN_GAP * (len(names) - 1) > console().width:
        for row in cells:
            _show_pairs(list(zip(names, row, strict=True)))
            say()
        return
    columns = (
        Column(name, justify="right", no_wrap=True)
        if name in numeric
        else Column(name, overflow="fold", no_wrap=not any(" " in cell for cell in column))
        for name, *column in zip(names, *cells, strict=True)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in cells:
        table.add_row(*row)
    console().print(table)


def show_facts(facts: dict[str, object]) -> None:
    """Print each name with its value beside it."""
    _show_pairs(list(facts.items()))


def _show_pairs(pairs: Sequence[tuple[str, object]]) -> None:
    width = max(len(name) for name, _ in pairs)
    for name, value in pairs:
        say(f"{name:<{width}}  {value}")
