"""The working state of one answer: its plan, its notes and its database."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

import polars as pl

from poly_pipeline.answers.planning import completeness
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.sql.database import Database, open_database
from poly_pipeline.answers.sql.inputs import SqlInputs
from poly_pipeline.base.notes import Note
from poly_pipeline.model.schema import Table


class Session:
    """What the code of an answer works with. `open_session` makes it."""

    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.plan = plan
        self.folder = plan.folder
        self.inputs = SqlInputs(plan)
        self._cleanup = cleanup
        self._notes: dict[str, Note] = {}
        self._rows_read: dict[Hashable, pl.DataFrame] = {}
        self._checked = set(plan.checked_tables)
        self.note(*plan.notes)

    @property
    def notes(self) -> list[Note]:
        """The plan's notes, and those that were added since."""
        return list(self._notes.values())

    def note(self, *notes: Note) -> None:
        """Add notes to the answer. Only the first of each kind is kept."""
        for note in notes:
            self._notes.setdefault(note.kind, note)

    def require(self, needs: Needs) -> None:
        """Raise CannotKnow unless the folder holds what a section of a report needs, and add its notes."""
        if needs.precondition:
            needs.precondition(self.folder, self.plan.question)
        completeness.require_planned(self.plan, needs.all_tables(self.folder))
        for table in needs.checked_tables(self.folder):
            if table not in self._checked:
                self.note(*completeness.check_window(self.plan, table))
                self._checked.add(table)

    def rows(self, table: Table, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the table's rows of the plan's wallets, markets and window."""
        return self.folder.scan.rows(self.plan.slice(table), columns)

    def rows_read_once(self, wanted: Slice) -> pl.DataFrame:
        """Return the rows of a slice that several sections of a report ask for."""
        key = (wanted.table, wanted.window, tuple((name, frozenset(values)) for name, values in wanted.where.items()))
        if key not in self._rows_read:
            self._rows_read[key] = self.folder.scan.rows(wanted)
        return self._rows_read[key]

    @cached_property
    def database(self) -> Database:
        """The answer's one DuckDB database. It is opened when first used, since plain rows need none."""
        return self._cleanup.enter_context(open_database(self.inputs))


@contextmanager
def open_session(plan: Plan) -> Iterator[Session]:
    """Yield a session for the plan, and close its database afterwards."""
    with ExitStack() as cleanup:
        yield Session(plan, cleanup)
