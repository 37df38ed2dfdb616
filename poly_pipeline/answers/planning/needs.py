"""What an answer declares about itself, so that it can be planned before any row is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.question import Question
from poly_pipeline.model.schema import Table
from poly_pipeline.store.coverage.folder import Coverage


@dataclass(frozen=True)
class Needs:
    """The tables that an answer is made from, and how it uses them."""

    # The answer lists or sums their rows, so they must hold the whole window. Their caveats become its notes.
    tables: tuple[Table, ...] = ()
    # This returns further tables that must hold the whole window, chosen by the kind of folder.
    more_tables: Callable[[Coverage], tuple[Table, ...]] | None = None
    # The answer takes prices or earlier rows from them. It ends where they end, and checks the rest for itself.
    also_reads: tuple[Table, ...] = ()
    # "pnl" is a wallet's change in worth, on a basis. "movements" values only what moved within the window.
    valuation: Literal["pnl", "movements"] | None = None
    # The basis of P&L, where the question has no say in it.
    basis: str | None = None
    # The answer shows named wallets' P&L over time. For a short period it then needs finer steps than days.
    has_curve: bool = False
    # The answer sums the markets' rows since their creation, whatever the window's start.
    sums_whole_lives: bool = False
    # The answer is far smaller than the rows that it reads, so DuckDB may read those from the files.
    is_summary: bool = False
    # Markets outside the folder's focus are refused. Their descriptions are known, but not their rows.
    is_limited_to_focus: bool = True
    # This raises if a folder of this kind can never give the answer. It runs before any other check.
    precondition: Callable[[Folder, Question], None] | None = None
    # The needs of the parts that the answer can do without, such as a market's holders or a ranking's rewards. Where
    # the folder has their tables, the whole answer ends where those end.
    optional: tuple["Needs", ...] = ()

    def checked_tables(self, folder: Folder) -> tuple[Table, ...]:
        """Return the tables that must hold the whole window in this folder."""
        if self.more_tables is None:
            return self.tables
        return (*self.tables, *self.more_tables(folder.coverage))

    def all_tables(self, folder: Folder) -> tuple[Table, ...]:
        """Return the tables without which the answer cannot be given in this folder."""
        return (*self.also_reads, *self.checked_tables(folder))
