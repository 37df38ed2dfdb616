"""Which files a derived table should have, given its inputs as they are now."""

import hashlib
from bisect import bisect_left
from collections.abc import Mapping
from itertools import pairwise
from operator import attrgetter

from poly_pipeline.base.spans import ALL_TIME, DAY, END_OF_TIME, Span, midnight, show_day, subtract, union
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.derived import DAY_FILES, Derived
from poly_pipeline.store.parts import Part, Parts, new_name
from poly_pipeline.store.scope import held

_START = attrgetter("start")


class Layout:
    """A file is described by the `Part` that it should be, but for its name and what only building it can tell.

    `whole` is the time that each input but the first holds in full.
    """

    def __init__(self, recipe: Derived, parts: Mapping[Table, Parts], whole: Mapping[Table, list[Span]]) -> None:
        self.recipe, self._inputs, self._leading = recipe, parts, parts[recipe.lead]
        self._lacking = {table: subtract(ALL_TIME, spans) for table, spans in whole.items()}
        required = (span for table in recipe.inputs if table in whole for span in self._lacking[table])
        self._unreached = union([*subtract(ALL_TIME, held(self._leading, with_tails=True)), *required])
        # In the order of the recipe, but a first input that gives the files their shape is not found by time.
        self._matched_by_time = {
            table: found if recipe.by_day or table is not recipe.lead else [] for table, found in parts.items()
        }
        self._lead_at: dict[int, Part] = {}

    def files(self, window: Span = ALL_TIME) -> list[Part]:
        """Each one's rows lie in one day, so a file begins wherever an input has rows on a new day."""
        days = sorted(
            {part.start - part.start % DAY for found in self._matched_by_time.values() for part in found if part.rows}
        )
        extents = self._days(days, window) if self.recipe.by_day else self._parts(days, window)
        described = (self._describe(extent) for extent in extents if extent.overlaps(window))
        return [file for file in described if file]

    def digest_before(self, second: int, made: Parts) -> str:
        """Of all that decides whether the files before then are current."""
        before = Span(0, second)
        spans = [_inside(lacking, before) for lacking in (self._unreached, *self._lacking.values())]
        states = [parts.state_before(second) for parts in (made, *self._inputs.values())]
        return hashlib.sha256(repr((self.recipe.version, spans, states)).encode()).hexdigest()

    def key(self, file: Part) -> int:
        return file.day if self.recipe.by_day else file.start

    def name_for(self, file: Part) -> str:
        if not self.recipe.by_day:
            return new_name(file.start)
        day = show_day(file.start)
        return (
            f"{day[:4]}/{day}.parquet"
            if self.recipe.table.files == DAY_FILES
            else f"date={day}/{self.recipe.name}.parquet"
        )

    def is_current(self, made: Part, file: Part) -> bool:
        return _shape(made) == _shape(file)

    def can_be_extended(self, made: Part, file: Part) -> bool:
        """Whether `made` only lacks later rows: those that it was made from are still all that its time has."""
        then = self._describe(made.extent) if made.start == file.start and made.end <= file.end else None
        return then is not None and _origin(then) == _origin(made)

    def inputs_of(self, extent: Span) -> dict[Table, list[Part]]:
        found = {
            table: [part for part in _of_day(parts, midnight(extent.start)) if part.extent.overlaps(extent)]
            for table, parts in self._matched_by_time.items()
        }
        return found if self.recipe.by_day else found | {self.recipe.lead: [self._lead_at[extent.start]]}

    def _days(self, days: list[int], window: Span) -> list[Span]:
        edges = sorted({*days, *(midnight(gap.end) for gap in self._unreached), 0, END_OF_TIME})
        return [self._trimmed(Span(*pair)) for pair in pairwise(edges) if pair[1] > window.start]

    def _parts(self, days: list[int], window: Span) -> list[Span]:
        extents = []
        for part in self._leading:
            if part.start < window.end and window.start <= part.end:
                start, end = part.extent
                inner = [day for day in days if start < day < end] if days and midnight(start) != midnight(end) else []
                for pair in pairwise([start, *inner, end]):
                    if (extent := self._trimmed(Span(*pair))).seconds:
                        extents.append(extent)
                        self._lead_at[extent.start] = part
        return extents

    def _trimmed(self, extent: Span) -> Span:
        start, end = extent
        for gap in self._unreached:
            start = gap.end if gap.start <= start < gap.end else start
            end = gap.start if gap.start < end <= gap.end else end
        return Span(start, end)

    def _describe(self, extent: Span) -> Part | None:
        if extent.start >= extent.end:
            return None
        inputs = self.inputs_of(extent)
        stamps = (",".join(_stamp(part, extent) for part in parts) for parts in inputs.values())
        file = Part("", 0, *extent)
        if not self.recipe.by_day:
            lead = inputs[self.recipe.lead][0]
            file = lead._replace(hours=(), odd_logs=(), skipped=(), build_id="", notes={})
            if extent != lead.extent:
                file = file._replace(start=extent.start, end=extent.end, tail_rows=0, last_id=None)
                file = file._replace(lineage=lead.lineage + f"-{extent.start}" * (extent.start != lead.start))
        lacks = {table.name: _inside(self._lacking[table], extent) for table in self.recipe.optional}
        return file._replace(
            recipe_version=self.recipe.version,
            inputs=";".join(stamps).rstrip(";"),
            gaps=_inside(self._unreached, extent),
            lacks={name: spans for name, spans in lacks.items() if spans},
        )


def _of_day(parts: list[Part], day: int) -> list[Part]:
    return parts[bisect_left(parts, day, key=_START) : bisect_left(parts, day + DAY, key=_START)]


def _stamp(part: Part, extent: Span) -> str:
    """A tail's second can gain rows, so a file that holds it is never merely extended."""
    return f"{part.rows_id}+{part.tail_rows}" if part.tail_rows and part.end < extent.end else part.rows_id


def _inside(spans: list[Span], extent: Span) -> list[list[int]]:
    return [list(span & extent) for span in spans if span.start < extent.end and extent.start < span.end]


def _origin(file: Part) -> tuple[object, ...]:
    return file.recipe_version, file.inputs, list(file.gaps), dict(file.lacks)


def _shape(file: Part) -> tuple[object, ...]:
    return file.start, file.end, file.last_id, file.partial_start, *_origin(file)
