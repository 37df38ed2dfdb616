"""Looking up facts that lie outside the folder's time, or in other people's transactions.

One reply covers few blocks, so each fact is first sought at the place where it is said to be. The search then goes on
in ever wider ranges of time around that place, called rings, and stops once the fact is found.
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
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.sources.moments import pages_at, rows_in_blocks
from poly_pipeline.store.checklist import Checklist
from poly_pipeline.store.commit import add_looked_up
from poly_pipeline.store.key_index import rows_with, update_index
from poly_pipeline.store.parts import LOOKED_UP, Part
from poly_pipeline.store.scope import held, skipped_time
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, again_if_replaced

log = logging.getLogger(__name__)

# One event's rings may take as many replies as the public rate limit allows in this many seconds. The search then
# pauses, and a run an hour later goes on with it.
SEARCH_BUDGET_SECONDS = 300
# After this many seconds of chain time, the services are asked again about a fact that had not yet happened.
ASK_AGAIN_AFTER = 300
_FIRST_RADIUS = 900  # seconds
_RADIUS_GROWTH = 2
# Raise this with any change to which keys are sought, so that they are worked out again.
_RULES_VERSION = 2


def look_up_facts(run: Run, event: Event) -> None:
    """Find and store the event's rows that the folder's new rows refer to. The event must be a key of `NEEDS`."""
    if run.keeps_ledger or run.focus:
        with run.lake.lock(f"{event.name}.lookups"):
            _Lookups(run, event).update(NEEDS[event])


def store_looked_up(run: Run, event: Event, rows: pl.DataFrame, end: int) -> None:
    """Store those of the rows that lie before `end` and that the table lacks. They cover no time."""
    if rows.height:
        with StoredTable(run.lake, event.table).transaction() as table:
            run.added[event.name] += add_looked_up(table, event, Span(0, end), rows, run.source.name)
            table.save_index()
            update_index(table)


@dataclass
class _Sought:
    """The state of the search for one key that is needed and not yet found."""

    by: int  # The fact must have been logged by this second, as in `Needed`.
    place: Place | None = None
    searched: list[Span] = field(default_factory=list)
    asked_until: int = 0  # This was the folder's end when the services were last asked for the place.

    def as_stored(self) -> list[object]:
        """Return the list that stands for this search in the state file."""
        return [self.by, self.place, self.searched, self.asked_until]

    @staticmethod
    def of_stored(by: int, stored_place: Any, searched: list[Any], asked_until: int) -> "_Sought":
        """Return the search whose fields `as_stored` gave."""
        place = None
        if stored_place:
            second, bounds, block = stored_place
            place = Place(second, Span(*bounds), block)
        return _Sought(by, place, [Span(*each) for each in searched], asked_until)


class _Lookups:
    """The search for one event's facts. Its progress is kept in a state file from run to run."""

    def __init__(self, run: Run, event: Event) -> None:
        self._run = run
        self._event = event
        self._table = StoredTable(run.lake, event.table)
        self._file = run.lake.state_file(State.LOOKUPS, event.name)
        self._state = self._file.load()
        if self._state.get("version") != event.table.version:
            self._state = {"version": event.table.version}
            self._drop_outdated_rows()
        if self._state.get("rules") != _RULES_VERSION:
            self._state = {"version": event.table.version, "rules": _RULES_VERSION}
        self._sought = {key: _Sought.of_stored(*each) for key, each in self._state.get("sought", {}).items()}
        self._fact = event.fact or Fact("")
        self._wanted_keys: list[str] = []  # These are the sought keys, and the keys whose rows can answer for them.
        self._end = max((span.end for span in run.coverage().folder_time), default=0)
        fetched = [part for part in self._table.parts() if part.focus != LOOKED_UP]
        already_read = without(held(fetched), skipped_time(fetched))
        self._unread = without(intersect(event.live, [Span(0, self._end)]), already_read)

    @again_if_replaced
    def update(self, needed: Callable[[Run, Touched], Needed]) -> None:
        """Work out which keys the table lacks, search for them, and save the progress even if the search fails."""
        done = dict(self._state.get("done", {}))

        def since_last_lookup(stored: StoredTable) -> Checklist:
            """Return the table's checklist as the last lookup left it, and note all its rows in `done`."""
            parts = Checklist(stored.parts(), self._state.get("done", {}).get(stored.name, {}))
            done[stored.name] = parts.done | {part.rows_id: part.rows for part in parts.pending()}
            return parts

        def touched(table: Table, column: str | pl.Expr) -> Needed:
            stored = StoredTable(self._run.lake, table)
            return _new_values(stored, since_last_lookup(stored), column)

        changed = since_last_lookup(self._table).pending()
        named = needed(self._run, touched)
        # A key that the table lacked last time can only be in a part that has changed since.
        lacking = self._lacking(set(self._sought), changed)
        lacking |= self._lacking(named.keys() - self._sought.keys(), self._table.parts())
        self._sought = {key: self._sought.get(key, _Sought(END_OF_TIME)) for key in sorted(lacking)}
        for key, sought in self._sought.items():
            if named.get(key, END_OF_TIME) < sought.by:
                # The fact is older than was known, so its place must be asked for again.
                sought.by = named[key]
                sought.place = None
                sought.asked_until = 0
        self._wanted_keys = self._with_related(self._sought)
        try:
            self._search()
        finally:
            stored = {key: each.as_stored() for key, each in self._sought.items()}
            unfinished = sum(1 for each in self._sought.values() if self._time_to_search(each))
            self._file.save(self._state | {"sought": stored, "done": done, "unfinished": unfinished})

    def _drop_outdated_rows(self) -> None:
        """Remove what an older version of the event looked up, so that it is looked up again."""
        with self._table.transaction() as table:
            for part in table.parts():
                if part.focus == LOOKED_UP and part.event_version < self._event.table.version:
                    table.replace([part.name], {})

    def _lacking(self, keys: set[str], parts: list[Part]) -> set[str]:
        """Return the keys whose fact is not in these parts."""
        found = rows_with(self._table, parts, self._fact.column, pl.Series(self._with_related(keys), dtype=TEXT))
        return keys - self._fact.keys_told_by(found)

    def _with_related(self, keys: Iterable[str]) -> list[str]:
        """Return the keys, together with the keys whose rows can answer for them."""
        return list({related for key in keys for related in self._fact.related_keys(key)})

    def _search(self) -> None:
        """Look for the sought keys at their likely places, and then in rings unless that search is paused."""
        # Only a folder with a focus asks again, since it can skip later facts. Any other fetches them with its time.
        due = self._end - ASK_AGAIN_AFTER if self._run.focus else 0
        unplaced = {key: each for key, each in self._sought.items() if not each.place and each.asked_until <= due}
        if unplaced and self._unread:
            places = places_of(self._run, self._event, {key: each.by for key, each in unplaced.items()}, self._end)
            self._read_at(places)
            for key, sought in unplaced.items():
                sought.place = places.get(key)
                sought.asked_until = self._end
        is_paused = 0 < time.time() - self._state.get("paused_at", 0) < HOUR
        if not is_paused:
            self._read_rings()

    def _read_at(self, places: dict[str, Place]) -> None:
        """Read each key's likely block, and then its likely second. That takes about one reply a key.

        A fact that turns out to be later than the folder's end is removed from `places`.
        """
        findable = (key for key in places if self._time_to_search(_Sought(0, places[key])))
        in_order = sorted(findable, key=lambda key: places[key].second)
        with Progress(f"Looking up {self._event.name}", "items", len(in_order)) as progress:
            for first in range(0, len(in_order), MOST_TOPICS):
                keys = in_order[first : first + MOST_TOPICS]
                sought_before = len(self._sought)
                blocks = sorted({block for key in keys if (block := places[key].block)})
                for found in rows_in_blocks(self._run.chain, self._before_the_head(blocks), self._selection(keys)):
                    rows = found[self._event].rows
                    self._store(rows)
                    for key in self._fact.keys_told_by(rows.filter(self._end <= SECOND)):
                        places.pop(key, None)
                    progress.advance(first + sought_before - len(self._sought) - progress.done)
                seconds = sorted({places[key].second for key in keys if key in self._sought and key in places})
                readable = Span(0, min(self._end, self._run.head()))
                for page in pages_at(self._run.chain, readable, seconds, self._selection(keys)):
                    self._store(page.events[self._event].rows)
                    progress.advance(first + sought_before - len(self._sought) - progress.done)

    def _before_the_head(self, blocks: list[int]) -> list[int]:
        """Return the blocks that the source has probably reached. The index can be ahead of it."""
        head = self._run.head()
        return [block for block in blocks if block <= self._run.chain.clock_until(head).estimate(head).after]

    def _read_rings(self) -> None:
        """Search ever wider rings around the keys' places, until nothing is left to search or the budget is spent."""
        pages = 0
        radius = _FIRST_RADIUS
        while left := self._time_to_search_by_key():
            rings = {key: intersect(spans, [self._ring(key, radius)]) for key, spans in left.items()}
            for span in union(span for spans in rings.values() for span in spans):
                keys = [key for key, spans in rings.items() if key in self._sought and any(map(span.overlaps, spans))]
                if not keys:
                    continue
                for page in self._run.source.pages(span, self._selection(keys)):
                    self._store(page.events[self._event].rows)
                    for key in keys:
                        if sought := self._sought.get(key):
                            sought.searched = union([*sought.searched, (span.start, page.end)])
                    pages += 1
                    if pages >= SEARCH_BUDGET_SECONDS * self._run.source.http.public_rate:
                        self._pause()
                        return
                    if self._sought.keys().isdisjoint(keys):
                        break
            radius *= _RADIUS_GROWTH

    def _time_to_search_by_key(self) -> dict[str, list[Span]]:
        """Return the time that is left to search, for each sought key that has any."""
        left = {key: self._time_to_search(sought) for key, sought in self._sought.items()}
        return {key: spans for key, spans in left.items() if spans}

    def _ring(self, key: str, radius: int) -> Span:
        """Return the time within `radius` seconds of the key's place."""
        place = self._sought[key].place
        second = place.second if place else 0
        return Span(second - radius, second + radius)

    def _time_to_search(self, sought: _Sought) -> list[Span]:
        """Return the time in which the key may still be found. There is none while it has no place."""
        if not sought.place:
            return []
        return without(intersect([sought.place.bounds], self._unread), sought.searched)

    def _pause(self) -> None:
        """Put off the search of the rings for an hour, and warn the user."""
        self._state["paused_at"] = time.time()
        log.warning(
            "Some %s are not where they were expected, and the search for them goes on in an hour. Until it ends, "
            "`status` counts them, and answers say what could not be booked.",
            self._event.name,
        )

    def _selection(self, keys: list[str]) -> Selection:
        """Return the logs to ask for: only those with these keys as their topic if possible, and else all.

        Keys that have related keys are not filtered by topic, since those are too many for a filter.
        """
        has_related = any(len(self._fact.related_keys(key)) > 1 for key in keys)
        return Selection((self._event,), keys=keys if self._fact.is_topic and not has_related else None)

    def _store(self, rows: pl.DataFrame) -> None:
        """Store the rows that give a wanted fact from before the folder's end, and stop seeking their keys."""
        if self._fact.is_topic and rows.height:
            rows = rows.filter(pl.col(self._fact.column).is_in(self._wanted_keys))
        rows = rows.filter(self._end > SECOND, self._fact.is_told)
        if rows.is_empty():
            return
        store_looked_up(self._run, self._event, rows, self._end)
        if self._run.focus.markets:
            # These rows can lie in time that the folder holds but skipped, which must then be read.
            read_skipped(self._run, [Span(second, second + 1) for second in rows.select(SECOND).to_series()])
        for key in self._fact.keys_told_by(rows):
            self._sought.pop(key, None)


def _new_values(table: StoredTable, parts: Checklist, column: str | pl.Expr) -> Needed:
    """Return each value of `column` in the rows that the checklist has not seen, with the first second it occurs in."""
    value = pl.col(column) if isinstance(column, str) else column
    read = table.each_with_rows(parts.pending(), sorted({"timestamp", *value.meta.root_names()}))
    firsts = (rows[parts.rows_done(part) :].group_by(value=value).agg(SECOND.min()) for part, rows in read)
    return earliest(*(dict(each.drop_nulls().rows()) for each in firsts))
