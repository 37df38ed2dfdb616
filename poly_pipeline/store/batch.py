"""A batch: rows in memory, with the time that they cover."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from poly_pipeline.base.spans import DAY, Span, intersect, midnight, union
from poly_pipeline.store import parts
from poly_pipeline.store.parts import Part, rows_before, seconds_of, within
from poly_pipeline.store.table import StoredTable


@dataclass(frozen=True)
class Batch:
    """All the rows of `span`, in order, and perhaps a tail: the first rows of second `span.end`.

    The other fields mean what they do in `Part`.
    """

    span: Span
    rows: pl.DataFrame
    source: str
    contracts: frozenset[str]
    last_id: str | None = None
    partial_start: bool = False
    odd_logs: tuple[Mapping[str, Any], ...] = ()
    lineage: str | None = None
    focus: str = ""
    event_version: int = 1
    skipped: tuple[Span, ...] = ()

    @staticmethod
    def load(table: StoredTable, part: Part) -> "Batch":
        """Read a stored part's rows, and return them with the time that they cover."""
        return Batch.of(part, table.rows_of(part) if part.rows else table.table.empty())

    @staticmethod
    def of(part: Part, rows: pl.DataFrame) -> "Batch":
        return Batch(
            part.span,
            rows,
            part.source,
            frozenset(part.contracts),
            last_id=part.last_id,
            partial_start=part.partial_start,
            odd_logs=tuple(part.odd_logs),
            lineage=part.lineage,
            focus=part.focus,
            event_version=part.event_version,
            skipped=tuple(Span(*each) for each in part.skipped),
        )

    @property
    def tail_rows(self) -> int:
        """The number of rows in the second at the span's end, which is not held in full."""
        return self.rows.height - rows_before(self.rows, self.span.end)

    @property
    def extent(self) -> Span:
        """The seconds of which it may hold a row: its span, and the second of its tail."""
        return Span(self.span.start, self.span.end + bool(self.tail_rows))

    def is_like(self, part: Part) -> bool:
        """Return whether this batch's rows may follow that part's in one file."""
        return part.kind == (self.source, self.contracts, self.focus, self.event_version) and not self.partial_start

    def day_of_first_row(self, default: int) -> int:
        return midnight(self._second_of(0)) if self.rows.height else default

    def cut(self, span: Span, *, with_tail: bool = False) -> "Batch":
        """Return the piece that lies in `span`, without a lineage.

        With `with_tail`, the tail is kept if `span` ends where the batch does.
        """
        with_tail = with_tail and span.end == self.span.end
        extent = Span(span.start, span.end + 1) if with_tail else span
        return replace(
            self,
            span=span,
            rows=within(self.rows, extent),
            last_id=self.last_id if with_tail else None,
            partial_start=self.partial_start and span.start == self.span.start,
            odd_logs=tuple(log for log in self.odd_logs if span.start <= log["second"] < span.end),
            lineage=None,
            skipped=tuple(intersect(self.skipped, [span])),
        )

    def followed_by(self, later: "Batch") -> "Batch":
        """Return one batch with this one's rows and then those of `later`, which must begin where this one ends."""
        return replace(
            self,
            span=Span(self.span.start, later.span.end),
            rows=pl.concat([self.rows, later.rows]),
            last_id=later.last_id,
            odd_logs=self.odd_logs + later.odd_logs,
            skipped=tuple(union([*self.skipped, *later.skipped])),
        )

    def in_parts(self) -> list["Batch"]:
        """Split the batch into pieces that each make one part. The first piece keeps the lineage.

        It is cut where a new day with rows begins and wherever a part would be too large, but never inside a second.
        """
        pieces = []
        rest = self
        while True:
            start = rest.span.start
            fitting = min(rows_before(rest.rows, midnight(start) + DAY), parts.MOST_ROWS)
            if fitting == rest.rows.height:
                break
            cut = rest._second_of(fitting)
            cut = max(midnight(cut) if cut // DAY > start // DAY else cut, start + 1)
            if cut > rest.span.end or (cut == rest.span.end and cut // DAY == start // DAY):
                break
            pieces.append(rest.cut(Span(start, cut)))
            rest = rest.cut(Span(cut, rest.span.end), with_tail=True)
        pieces.append(rest)
        return [replace(pieces[0], lineage=self.lineage), *pieces[1:]]

    def as_part(self, name: str | None = None) -> Part:
        """Return the footer for this batch's file, with a new name and lineage where it has none."""
        return Part(
            name or parts.new_name(self.span.start),
            self.rows.height,
            *self.span,
            source=self.source,
            contracts=sorted(self.contracts),
            focus=self.focus,
            event_version=self.event_version,
            lineage=self.lineage or parts.new_lineage(),
            hours=parts.rows_by_hour(self.rows),
            tail_rows=self.tail_rows,
            last_id=self.last_id,
            partial_start=self.partial_start,
            odd_logs=self.odd_logs,
            skipped=[list(each) for each in self.skipped],
        )

    def _second_of(self, index: int) -> int:
        return int(seconds_of(self.rows[index : index + 1])[0])
