"""Recording which skipped time a comparison has confirmed, and withdrawing such a confirmation."""

from poly_pipeline.base.spans import Span, intersect
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.coverage.footing import GUIDED_EVENTS
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable


class Claim:
    """The folder's focus and parts as they were before a comparison began. The comparison can confirm only those."""

    def __init__(self, run: Run) -> None:
        self.coverage = run.coverage()
        self.focus = self.coverage.manifest.focus
        self._parts = {StoredTable(run.lake, each.table): self.coverage.parts(each.table) for each in GUIDED_EVENTS}

    def confirm(self, spans: list[Span]) -> None:
        """Confirm this time, except where another run has written since the comparison began."""
        for table, compared in self._parts.items():
            if any(part.skipped for part in compared):
                with table.transaction() as transaction:
                    unchanged = _time_with_the_same_rows(compared, transaction.parts())
                    transaction.mark_confirmed(self.focus, intersect(spans, unchanged))


def withdraw_confirmation(run: Run, spans: list[Span]) -> None:
    """Mark this time as no longer confirmed, in every table that the index guides."""
    for event in GUIDED_EVENTS:
        table = StoredTable(run.lake, event.table)
        if intersect(table.confirmed(run.focus), spans):
            with table.transaction() as transaction:
                transaction.withdraw_confirmed(run.focus, spans)


def _time_with_the_same_rows(before: list[Part], now: list[Part]) -> list[Span]:
    """Return the time that is still held by the same parts as before. A part that has only grown is the same."""
    earlier = {(part.rows_id, part.focus): part.span for part in before}
    unchanged = []
    for part in now:
        key = (part.rows_id, part.focus)
        if key in earlier:
            unchanged.append(part.span & earlier[key])
    return unchanged
