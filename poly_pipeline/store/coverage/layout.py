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
    """The files that a derived table should have.

    Each is described by the `Part` that it should be, without its final name and what only building it can tell.
    """

    def __init__(self, recipe: Derived, parts: Mapping[Table, Parts], whole: Mapping[Table, list[Span]]) -> None:
        """Take the parts of each input, and in `whole` the time that each input but the first holds in full."""
        self.recipe = recipe
        self._inputs = parts
        self._leading = parts[recipe.lead]
        self._lacking = {table: subtract(ALL_TIME, spans) for table, spans in whole.items()}
        # The table cannot cover time that its first input, or another required one, lacks.
        required = (span for table in recipe.inputs if table in whole for span in self._lacking[table])
        self._unreached = union([*subtract(ALL_TIME, held(self._leading, with_tails=True)), *required])
        # A file's input parts are found by time. The exception is the first input of a table that is made part by part,
        # which is found through `_lead_at`. It keeps an empty entry here, to preserve the recipe's order.
        self._matched_by_time = {
            table: found if recipe.by_day or table is not recipe.lead else [] for table, found in parts.items()
        }
        self._lead_at: dict[int, Part] = {}

    def files(self, window: Span = ALL_TIME) -> list[Part]:
        """Return the files that the table should have in the window.

        A file's rows lie in one day, so a new file begins wherever an input has rows on a new day.
        """
        days = sorted(
            {part.start - part.start % DAY for found in self._matched_by_time.values() for part in found if part.rows}
        )
        extents = self._daily_extents(days, window) if self.recipe.by_day else self._extents_by_part(days, window)
        described = (self._describe(extent) for extent in extents if extent.overlaps(window))
        return [file for file in described if file]

    def digest_before(self, second: int, made: Parts) -> str:
        """Return a digest of all that decides whether the files before `second` are current."""
        before = Span(0, second)
        spans = [_inside(lacking, before) for lacking in (self._unreached, *self._lacking.values())]
        states = [parts.state_before(second) for parts in (made, *self._inputs.values())]
        return hashlib.sha256(repr((self.recipe.version, spans, states)).encode()).hexdigest()

    def key(self, file: Part) -> int:
        """Return the value by which a stored file is paired with the file that it should be."""
        return file.day if self.recipe.by_day else file.start

    def name_for(self, file: Part) -> str:
        if not self.recipe.by_day:
            return new_name(file.start)
        if self.recipe.table.files == DAY_FILES:
            return day_file_name(file.start)
        return f"date={show_day(file.start)}/{self.recipe.name}.parquet"

    def is_current(self, made: Part, file: Part) -> bool:
        """Return whether the stored part `made` has the range, recipe version and inputs that `file` asks for."""
        return _shape(made) == _shape(file)

    def can_be_extended(self, made: Part, file: Part) -> bool:
        """Return whether `made` lacks only later rows, because the inputs of its own time have not changed."""
        then = self._describe(made.extent) if made.start == file.start and made.end <= file.end else None
        return then is not None and _origin(then) == _origin(made)

    def inputs_of(self, extent: Span) -> dict[Table, list[Part]]:
        """Return, for each input table, the parts from which the file of this extent is made."""
        found = {
            table: [part for part in _of_day(parts, midnight(extent.start)) if part.extent.overlaps(extent)]
            for table, parts in self._matched_by_time.items()
        }
        return found if self.recipe.by_day else found | {self.recipe.lead: [self._lead_at[extent.start]]}

    def _daily_extents(self, days: list[int], window: Span) -> list[Span]:
        """Return the extents of the files of a table that has one file a day."""
        edges = sorted({*days, *(midnight(gap.end) for gap in self._unreached), 0, END_OF_TIME})
        return [self._trimmed(Span(*pair)) for pair in pairwise(edges) if pair[1] > window.start]

    def _extents_by_part(self, days: list[int], window: Span) -> list[Span]:
        """Return the extents of the files of a table that is made part by part, and note each one's leading part."""
        extents = []
        for part in self._leading:
            if part.start < window.end and window.start <= part.end:
                start, end = part.extent
                inner = [day for day in days if start < day < end] if days and midnight(start) != midnight(end) else []
                for pair in pairwise([start, *inner, end]):
                    extent = self._trimmed(Span(*pair))
                    if extent.seconds:
                        extents.append(extent)
                        self._lead_at[extent.start] = part
        return extents

    def _trimmed(self, extent: Span) -> Span:
        """Return the extent without any time at either end that a required input lacks."""
        start, end = extent
        for gap in self._unreached:
            if gap.start <= start < gap.end:
                start = gap.end
            if gap.start < end <= gap.end:
                end = gap.start
        return Span(start, end)

    def _describe(self, extent: Span) -> Part | None:
        """Return the part that the file of this extent should be, or None if the extent is empty."""
        if extent.start >= extent.end:
            return None
        inputs = self.inputs_of(extent)
        stamps = (",".join(_input_id(part, extent) for part in parts) for parts in inputs.values())
        file = Part("", 0, *extent)
        if not self.recipe.by_day:
            lead = inputs[self.recipe.lead][0]
            file = lead._replace(hours=(), odd_logs=(), skipped=(), build_id="", notes={})
            if extent != lead.extent:
                file = file._replace(start=extent.start, end=extent.end, tail_rows=0, last_id=None)
                if extent.start != lead.start:
                    file = file._replace(lineage=f"{lead.lineage}-{extent.start}")
        lacks = {table.name: _inside(self._lacking[table], extent) for table in self.recipe.optional}
        return file._replace(
            recipe_version=self.recipe.version,
            inputs=";".join(stamps).rstrip(";"),
            gaps=_inside(self._unreached, extent),
            lacks={name: spans for name, spans in lacks.items() if spans},
        )


def day_file_name(second: int) -> str:
    """Return the name of the file that has this second's day, in a table whose files are DAY_FILES."""
    day = show_day(second)
    return f"{day[:4]}/{day}.parquet"


def _of_day(parts: list[Part], day: int) -> list[Part]:
    return parts[bisect_left(parts, day, key=_START) : bisect_left(parts, day + DAY, key=_START)]


def _input_id(part: Part, extent: Span) -> str:
    """Return the id under which a file of this extent records an input part.

    If the extent includes the part's tail, the id includes the tail's length. That second can gain rows, and the file
    must then be made again and not merely extended.
    """
    return f"{part.rows_id}+{part.tail_rows}" if part.tail_rows and part.end < extent.end else part.rows_id


def _inside(spans: list[Span], extent: Span) -> list[list[int]]:
    """Return the pieces of `spans` that lie in the extent, as lists, which is how a footer stores them."""
    return [list(span & extent) for span in spans if span.start < extent.end and extent.start < span.end]


def _origin(file: Part) -> tuple[object, ...]:
    """Return what a file is made from: the recipe's version, the input parts, and the time that the inputs lack."""
    return file.recipe_version, file.inputs, list(file.gaps), dict(file.lacks)


def _shape(file: Part) -> tuple[object, ...]:
    """Return all that must be equal for a stored file to be current: its range and its origin."""
    return file.start, file.end, file.last_id, file.partial_start, *_origin(file)
