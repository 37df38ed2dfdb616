"""Printing for people: messages, tables and progress bars. Outside text is never read as markup."""

import io
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from poly_pipeline.progress import Snapshot

_COLUMN_GAP = 3


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # a Windows pipe cannot carry every question
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 200)


def printable(value: object) -> str:
    """Without control characters, with which a market's question could steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in ("" if value is None else str(value)))


def say(text: str = "", style: str | None = None) -> None:
    console().print(printable(text), style=style, soft_wrap=True)


def warn(notes: Iterable[str], *, stderr: bool = False) -> None:
    for note in notes:
        console(stderr=stderr).print(printable(note), style="yellow", soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[str] = ()) -> None:
    """Text wraps between words, and a number never does. Where that cannot fit, each row gets a block of lines."""
    names, cells, numeric = list(map(printable, header)), [list(map(printable, row)) for row in rows], set(right)
    least = [
        max(len(piece) for cell in column for piece in ([cell] if column[0] in numeric else cell.split(" ")))
        for column in zip(names, *cells, strict=True)
    ]
    if cells and sum(least) + _COLUMN_GAP * (len(names) - 1) > console().width:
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
    _show_pairs(list(facts.items()))


def _show_pairs(pairs: Sequence[tuple[str, object]]) -> None:
    width = max(len(name) for name, _ in pairs)
    for name, value in pairs:
        say(f"{name:<{width}}  {value}")


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"{'-' if round(amount, 2) < 0 else ''}${abs(amount):,.2f}"


@contextmanager
def showing_progress() -> Iterator[None]:
    """Shows the pipeline's log on stderr: with bars on a terminal, and a line now and then elsewhere."""
    screen = console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.fields[detail]}", markup=False),
    )
    ours = logging.getLogger("poly_pipeline")
    with progress.Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bars:
        handler, level = _ProgressHandler(bars), ours.level
        ours.addHandler(handler)
        ours.setLevel(logging.DEBUG)
        try:
            yield
        finally:
            ours.removeHandler(handler)
            ours.setLevel(level)


class _ProgressHandler(logging.Handler):
    def __init__(self, bars: progress.Progress) -> None:
        super().__init__()
        self._bars = bars
        self._tasks: dict[str, progress.TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        snapshot: Snapshot | None = getattr(record, "progress", None)
        if snapshot and self._bars.console.is_terminal:
            self._draw(snapshot)
        elif record.levelno >= logging.INFO:
            is_warning = record.levelno >= logging.WARNING
            text = "Warning: " * is_warning + printable(record.getMessage())
            self._bars.console.print(text, style="yellow" if is_warning else None, soft_wrap=True)

    def _draw(self, snapshot: Snapshot) -> None:
        if snapshot.finished:
            if snapshot.task in self._tasks:
                self._bars.remove_task(self._tasks.pop(snapshot.task))
            return
        if snapshot.task not in self._tasks:
            self._tasks[snapshot.task] = self._bars.add_task(snapshot.task, total=None, detail="")
        task = self._tasks[snapshot.task]
        self._bars.update(task, completed=snapshot.done, total=snapshot.total, detail=snapshot.detail)
