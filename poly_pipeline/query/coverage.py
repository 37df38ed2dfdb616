"""What time each table holds, and what an answer about some time would lack."""

import re
import time
from functools import cached_property

from poly_pipeline.catalog import EVENT_OF, RECIPE_OF
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.event import Event
from poly_pipeline.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.schema import Table
from poly_pipeline.spans import ALL_TIME, DAY, HOUR, Span, intersect, parse_time, show_spans, subtract, union, without
from poly_pipeline.store.coverage import Scope, covered, held, holes, partial_seconds
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.layout import Layout
from poly_pipeline.store.listing import Snapshot
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable
from poly_pipeline.tables.derived import Derived

_SYNC = "Run `poly-pipeline sync`."


def root_event(table: Table) -> Event:
    return EVENT_OF.get(table) or root_event(RECIPE_OF[table].lead)


class Coverage:
    """A folder at one moment: each table is listed once. It takes no lock and writes nothing."""

    def __init__(self, lake: Lake) -> None:
        self.lake, self.manifest = lake, lake.manifest()
        self._snapshots: dict[Table, Snapshot] = {}
        self._behind: dict[tuple[Table, Span], list[Span]] = {}

    def snapshot(self, table: Table) -> Snapshot:
        if table not in self._snapshots:
            self._snapshots[table] = StoredTable(self.lake, table).snapshot()
        return self._snapshots[table]

    def parts(self, table: Table) -> list[Part]:
        return self.snapshot(table).parts

    def scope(self, event: Event, sees: frozenset[str] | None = None) -> Scope:
        return Scope(event, sees)

    @cached_property
    def folder_time(self) -> list[Span]:
        """The time that the folder is about: that of its fills."""
        return held(self.parts(ORDER_FILLED), with_tails=True)

    def held(self, table: Table) -> list[Span]:
        if table in EVENT_OF and table is not ORDER_FILLED:
            return intersect(self.whole(table), [*self.folder_time, *held(self.parts(table))])
        if table in RECIPE_OF and any(part.format == 1 and not part.source for part in self.parts(table)):
            return self.held(RECIPE_OF[table].lead)  # version 1 noted no range for its days
        return held(self.parts(table))

    def whole(self, table: Table) -> list[Span]:
        """The time that it holds for every contract."""
        parts, scope = self.parts(table), self.scope(root_event(table))
        spans = (
            covered(parts, scope) if table in EVENT_OF else held(parts, scope if parts and parts[0].source else None)
        )
        return without(spans, partial_seconds(parts))

    def holes(self, event: Event, wanted: list[Span], sees: frozenset[str] | None = None) -> list[Span]:
        parts, start = self.parts(event.table), self.manifest.start
        # A folder that began at a poly_data cursor does not want the rows before it.
        if self.manifest.after_id is not None and wanted and wanted[0].start == start:
            parts = [part._replace(partial_start=False) if part.start == start else part for part in parts]
        return holes(parts, wanted, self.scope(event, sees))

    def layout(self, recipe: Derived) -> Layout:
        tables = [*recipe.inputs, *recipe.optional]
        return Layout(
            recipe, {each: self.parts(each) for each in tables}, {each: self.whole(each) for each in tables[1:]}
        )

    def outdated(self, recipe: Derived, window: Span = ALL_TIME) -> list[Span]:
        """Where the table is not what its inputs, as they are now, would give."""
        layout, spans = self.layout(recipe), []
        made = {layout.key(part): part for part in self.parts(recipe.table) if part.extent.overlaps(window)}
        for file in layout.files(window):
            old = made.pop(layout.key(file), None)
            if old is None or not layout.is_current(old, file):
                start = old.extent.end if old and layout.only_lacks_its_end(old, file) else file.start
                spans.append(Span(start, file.extent.end))
        return intersect([*spans, *(part.extent for part in made.values())], [window])

    def behind(self, table: Table, window: Span = ALL_TIME) -> list[Span]:
        """Where it has not caught up with the fills."""
        if table is ORDER_FILLED:
            return []
        if table in EVENT_OF:
            return intersect(without(held(self.parts(ORDER_FILLED)), self.whole(table)), [window])
        if (table, window) not in self._behind:
            recipe = RECIPE_OF[table]
            inherited = (span for each in recipe.inputs for span in self.behind(each, window))
            self._behind[table, window] = union([*self.outdated(recipe, window), *inherited])
        return self._behind[table, window]

    def require_sound(self, table: Table, window: Span = ALL_TIME) -> None:
        for name in self.snapshot(table).damaged:
            day = re.search(r"\d{4}-\d\d-\d\d", name)
            if not day or window.overlaps(Span(start := parse_time(day[0]), start + DAY)):
                raise DamagedFile(StoredTable(self.lake, table).path(name), "its footer cannot be read")

    def caveats(self, table: Table, window: Span = ALL_TIME) -> list[str]:
        """Why an answer from this table would not be whole. Damage is an error."""
        self.require_sound(table, window)
        if table not in EVENT_OF and table not in RECIPE_OF:
            lost = StoredTable(self.lake, table).lost()
            return [f"{table.name}/{part.name} is missing, so some markets are. {_SYNC}" for part in lost[:1]]
        found = []
        if behind := self.behind(table, window):
            found.append(
                f"{table.name} is behind the fills, so it lacks rows or has old ones for {show_spans(behind)}. {_SYNC}"
            )
        event = root_event(table)
        if odd := [
            log
            for part in self.parts(event.table)
            for log in part.odd_logs
            if window.start <= log["second"] < window.end
        ]:
            found.append(
                f"{len(odd):,} odd logs of that time are not in {event.name}; `poly-pipeline status` names them."
            )
        return [*self._time_not_held(window), *found]

    def _time_not_held(self, window: Span) -> list[str]:
        holding, start = self.folder_time, self.manifest.start
        advice = (
            f"The folder holds {show_spans(holding) or 'no fills'}. A run with POLY_START and POLY_END fetches more."
        )
        if (
            window != ALL_TIME
            and not (holding and window.start >= holding[-1].end)
            and not intersect(holding, [window])
        ):
            raise PipelineError(f"That window is outside the ranges held. {advice}")
        if not holding:
            return [advice]
        lost = [part.span for part in StoredTable(self.lake, ORDER_FILLED).lost()]
        first, last = window.start or min(holding[0].start, start or holding[0].start), holding[-1].end
        # The newest rows are always a little behind the clock, which goes without saying.
        asked_to = min(window.end, int(time.time()))
        if window.start >= last or (window.end < ALL_TIME.end and asked_to > last + HOUR):
            last = max(asked_to, window.start + 1)
        inner, found = Span(first, min(window.end, last)), []
        if lacking := union([*subtract(inner, holding), *intersect(lost, [window])]):
            found.append(f"Part of that time is not held: {show_spans(lacking)}. {advice}")
        parts = self.parts(ORDER_FILLED)
        narrow = without(held(parts), without(held(parts, self.scope(FILLS)), partial_seconds(parts[1:])))
        if narrow := intersect(narrow, [window]):
            found.append(
                f"Some fills are lacking for {show_spans(narrow)}: a subgraph or an import brought that time, without "
                "all exchanges or with a cut second. A run from a chain source completes it."
            )
        return found
