"""Looking up facts that lie outside the folder's time, or in other people's transactions.

A reply covers few blocks, so each is sought where it is said to be, then in ever wider rings around that place, and no
longer once it is found.
"""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import END_OF_TIME, HOUR, Span, intersect, union, without
from poly_pipeline.model.events.event import Event, Fact
from poly_pipeline.model.events.selection import MOST_TOPICS, Selection
from poly_pipeline.model.schema import SECOND, TEXT, Table
from poly_pipeline.pipeline.ingest.needs import NEEDS, Needed, Touched, earliest
from poly_pipeline.pipeline.ingest.places import Place, places_of
from poly_pipeline.pipeline.ingest.rereading import read_skipped
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.sources.moments import pages_at, rows_in_blocks
from poly_pipeline.store.checklist import Checklist
from poly_pipeline.store.commit import add_looked_up
from poly_pipeline.store.key_index import rows_with, update_index
from poly_pipeline.store.parts import LOOKED_UP, Part
from poly_pipeline.store.scope import held, skipped_time
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, again_if_replaced

log = logging.getLogger(__name__)

MOST_SECONDS = 300  # for one event's rings, counted in replies at the public rate; an hour later a run goes on
ASK_AGAIN_AFTER = 300  # seconds of the chain, whether a fact that was yet to come has come
_FIRST_RADIUS, _GROWTH = 900, 2
_RULES_VERSION = 2  # raise it with any change to which keys are sought, and they are worked out again


def look_up_facts(run: Run, event: Event) -> None:
    """Finds the rows of one of NEEDS that the folder's new rows refer to."""
    if run.keeps_ledger or run.focus:
        with run.lake.lock(f"{event.name}.lookups"):
            _Lookups(run, event).update(NEEDS[event])


@dataclass
class _Sought:
    """A key that is needed and not found."""

    by: int  # as in Needed
    place: Place | None = None
    searched: list[Span] = field(default_factory=list)
    asked_until: int = 0  # the folder's end when the services were last asked for its place

    def as_stored(self) -> list[object]:
        return [self.by, self.place, self.searched, self.asked_until]

    @staticmethod
    def of_stored(by: int, place: Any, searched: list[Any], asked_until: int) -> "_Sought":
        at = place and Place(place[0], Span(*place[1]), place[2])
        return _Sought(by, at, [Span(*each) for each in searched], asked_until)


class _Lookups:
    def __init__(self, run: Run, event: Event) -> None:
        self._run, self._event, self._table = run, event, StoredTable(run.lake, event.table)
        self._file = run.lake.state_file(State.LOOKUPS, event.name)
        self._state = self._file.load()
        if self._state.get("version") != event.table.version:
            self._state = {"version": event.table.version}
            self._drop_outdated_rows()
        if self._state.get("rules") != _RULES_VERSION:
            self._state = {"version": event.table.version, "rules": _RULES_VERSION}
        self._sought = {key: _Sought.of_stored(*each) for key, each in self._state.get("sought", {}).items()}
        self._fact = event.fact or Fact("")
        self._wanted_keys: list[str] = []  # those that are sought, and those whose rows can tell them
        self._end = max((span.end for span in run.coverage().folder_time), default=0)
        fetched = [part for part in self._table.parts() if part.focus != LOOKED_UP]
        self._unread = without(
            intersect(event.live, [Span(0, self._end)]), without(held(fetched), skipped_time(fetched))
        )

    @again_if_replaced
    def update(self, needed: Callable[[Run, Touched], Needed]) -> None:
        done = dict(self._state.get("done", {}))

        def since_last_lookup(stored: StoredTable) -> Checklist:
            parts = Checklist(stored.parts(), self._state.get("done", {}).get(stored.name, {}))
            done[stored.name] = parts.done | {part.rows_id: part.rows for part in parts.pending()}
            return parts

        def touched(table: Table, column: str | pl.Expr) -> Needed:
            stored = StoredTable(self._run.lake, table)
            return _new_values(stored, since_last_lookup(stored), column)

        # A key that the table lacked last time can only be in a part that has changed since.
        changed, named = since_last_lookup(self._table).pending(), needed(self._run, touched)
        lacking = self._lacking(set(self._sought), changed) | self._lacking(
            named.keys() - self._sought.keys(), self._table.parts()
        )
        self._sought = {key: self._sought.get(key, _Sought(END_OF_TIME)) for key in sorted(lacking)}
        for key, sought in self._sought.items():
            if named.get(key, END_OF_TIME) < sought.by:
                sought.by, sought.place, sought.asked_until = named[key], None, 0
        self._wanted_keys = self._with_related(self._sought)
        try:
            self._search()
        finally:
            stored = {key: each.as_stored() for key, each in self._sought.items()}
            unfinished = sum(bool(self._left(each)) for each in self._sought.values())
            self._file.save(self._state | {"sought": stored, "done": done, "unfinished": unfinished})

    def _drop_outdated_rows(self) -> None:
        """Removes what an older version of the event looked up, so that it is looked up again."""
        with self._table.transaction() as table:
            for part in table.parts():
                if part.focus == LOOKED_UP and part.event_version < self._event.table.version:
                    table.replace([part.name], {})

    def _lacking(self, keys: set[str], parts: list[Part]) -> set[str]:
        found = rows_with(self._table, parts, self._fact.column, pl.Series(self._with_related(keys), dtype=TEXT))
        return keys - self._fact.keys_told_by(found)

    def _with_related(self, keys: Iterable[str]) -> list[str]:
        return list({related for key in keys for related in self._fact.related_keys(key)})

    def _search(self) -> None:
        # Only a focus skips later facts. Any other folder fetches them with its time.
        due = self._end - ASK_AGAIN_AFTER if self._run.focus else 0
        unplaced = {key: each for key, each in self._sought.items() if not each.place and each.asked_until <= due}
        if unplaced and self._unread:
            places = places_of(self._run, self._event, {key: each.by for key, each in unplaced.items()}, self._end)
            self._read_at(places)
            for key, sought in unplaced.items():
                sought.place, sought.asked_until = places.get(key), self._end
        if not 0 < time.time() - self._state.get("paused_at", 0) < HOUR:
            self._read_rings()

    def _read_at(self, places: dict[str, Place]) -> None:
        """One reply or so for each. A fact that turns out to be later than the folder's end loses its place."""
        findable = (key for key in places if self._left(_Sought(0, places[key])))
        in_order = sorted(findable, key=lambda key: places[key].second)
        with Progress(f"Looking up {self._event.name}", "keys", len(in_order)) as progress:
            for first in range(0, len(in_order), MOST_TOPICS):
                keys, known = in_order[first : first + MOST_TOPICS], len(self._sought)
                blocks = sorted({block for key in keys if (block := places[key].block)})
                for found in rows_in_blocks(self._run.chain, self._before_the_head(blocks), self._selection(keys)):
                    self._store(rows := found[self._event].rows)
                    for key in self._fact.keys_told_by(rows.filter(self._end <= SECOND)):
                        places.pop(key, None)
                    progress.advance(first + known - len(self._sought) - progress.done)
                seconds = sorted({places[key].second for key in keys if key in self._sought and key in places})
                for page in pages_at(
                    self._run.chain, Span(0, min(self._end, self._run.head())), seconds, self._selection(keys)
                ):
                    self._store(page.events[self._event].rows)
                    progress.advance(first + known - len(self._sought) - progress.done)

    def _before_the_head(self, blocks: list[int]) -> list[int]:
        head = self._run.head()
        return [block for block in blocks if block <= self._run.chain.clock_until(head).estimate(head).after]

    def _read_rings(self) -> None:
        pages, radius = 0, _FIRST_RADIUS
        while left := {key: spans for key, each in self._sought.items() if (spans := self._left(each))}:
            rings = {key: intersect(spans, [self._ring(key, radius)]) for key, spans in left.items()}
            for span in union(span for spans in rings.values() for span in spans):
                keys = [key for key, spans in rings.items() if key in self._sought and any(map(span.overlaps, spans))]
                for page in self._run.source.pages(span, self._selection(keys)) if keys else ():
                    self._store(page.events[self._event].rows)
                    for sought in filter(None, map(self._sought.get, keys)):
                        sought.searched = union([*sought.searched, (span.start, page.end)])
                    if (pages := pages + 1) >= MOST_SECONDS * self._run.source.http.public_rate:
                        self._pause()
                        return
                    if self._sought.keys().isdisjoint(keys):
                        break
            radius *= _GROWTH

    def _ring(self, key: str, radius: int) -> Span:
        second = place.second if (place := self._sought[key].place) else 0
        return Span(second - radius, second + radius)

    def _left(self, sought: _Sought) -> list[Span]:
        """The time in which it may still be found."""
        return without(intersect([sought.place.bounds], self._unread), sought.searched) if sought.place else []

    def _pause(self) -> None:
        self._state["paused_at"] = time.time()
        log.warning(
            "Some %s are not where they were expected, and the search for them goes on in an hour. Until it ends, "
            "`status` counts them, and answers say what could not be booked.",
            self._event.name,
        )

    def _selection(self, keys: list[str]) -> Selection:
        """Ask for the keys by their topic if that can be done. An event's related keys are too many for a filter."""
        has_related = any(len(self._fact.related_keys(key)) > 1 for key in keys)
        return Selection((self._event,), keys=keys if self._fact.is_topic and not has_related else None)

    def _store(self, rows: pl.DataFrame) -> None:
        if self._fact.is_topic and rows.height:
            rows = rows.filter(pl.col(self._fact.column).is_in(self._wanted_keys))
        if (rows := rows.filter(self._end > SECOND, self._fact.is_told)).is_empty():
            return
        with self._table.transaction() as table:
            added = add_looked_up(table, self._event, Span(0, self._end), rows, self._run.source.name)
            self._run.added[self._event.name] += added
            table.save_index()
            update_index(table)
        if self._run.focus.markets:  # their own time can be held, and yet have been skipped
            read_skipped(self._run, [Span(second, second + 1) for second in rows.select(SECOND).to_series()])
        for key in self._fact.keys_told_by(rows):
            self._sought.pop(key, None)


def _new_values(table: StoredTable, parts: Checklist, column: str | pl.Expr) -> Needed:
    value = pl.col(column) if isinstance(column, str) else column
    read = table.each_with_rows(parts.pending(), sorted({"timestamp", *value.meta.root_names()}))
    firsts = (rows[parts.rows_done(part) :].group_by(value=value).agg(SECOND.min()) for part, rows in read)
    return earliest(*(dict(each.drop_nulls().rows()) for each in firsts))
