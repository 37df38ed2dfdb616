"""What time each table holds, and what an answer about some time would lack."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from poly_pipeline.base.spans import (
    ALL_TIME,
    DAY,
    Span,
    intersect,
    parse_time,
    show_day,
    subtract,
    total_seconds,
    union,
    without,
)
from poly_pipeline.model.catalog import EVENT_OF, RECIPE_OF, is_ledger, kept_for
from poly_pipeline.model.events.contracts import FIRST_FILL_DAY, FIRST_LEDGER_DAY, V1
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.opening_tables import OPENING_POSITIONS, OPENING_PRICES
from poly_pipeline.model.origins import SUBGRAPH
from poly_pipeline.model.payers import with_known
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.store.coverage.footing import Footing, footing
from poly_pipeline.store.coverage.layout import Layout
from poly_pipeline.store.coverage.opening import Opening, stored_openings
from poly_pipeline.store.coverage.settled import settled_until
from poly_pipeline.store.coverage.stale_lookups import StaleLookups
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.listing import TableFiles
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.parts import LOOKED_UP, Part, Parts
from poly_pipeline.store.scope import Scope, covered, held, holes, partial_seconds
from poly_pipeline.store.table import StoredTable


def root_event(table: Table) -> Event:
    """Return the event that a table stores, or that it comes from by way of each recipe's first input."""
    return EVENT_OF.get(table) or root_event(RECIPE_OF[table].lead)


class Faulty(NamedTuple):
    """The number of transactions that have some fault, and the hash of one of them."""

    transactions: int
    example: str
    span: Span  # the span of the part in which the example lies


def faults_in(parts: Iterable[Part]) -> dict[str, Faulty]:
    """Return the faults that recipes noted in these parts' footers, with their counts added up."""
    found: dict[str, Faulty] = {}
    for part in parts:
        for fault, (count, example) in part.notes.get("faults", {}).items():
            earlier = found[fault].transactions if fault in found else 0
            found[fault] = Faulty(earlier + count, example, part.span)
    return found


class Coverage:
    """What a folder holds at one moment. It lists each table once, takes no lock and writes nothing."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.manifest = lake.manifest()
        self._listed: dict[Table, TableFiles] = {}
        self._stale: dict[Derived, set[str]] = {}
        self._behind: dict[tuple[Table, Span], list[Span]] = {}

    def list_files(self, table: Table) -> TableFiles:
        if table not in self._listed:
            self._listed[table] = StoredTable(self.lake, table).list_files()
        return self._listed[table]

    def parts(self, table: Table) -> Parts:
        return self.list_files(table).parts

    def scope(self, event: Event, source: str = "") -> Scope:
        """Return what this source can give of the event for the folder's focus. The default is a chain source."""
        focus = self.manifest.focus
        members = focus.members if focus else None
        if event.is_only_looked_up(focus):
            members = {}
        elif focus.wallets and source == SUBGRAPH:  # a subgraph gives the wallets' own rows, not whole transactions
            members = {f"own rows of {name}": life for name, life in focus.members.items()}
        elif event.waits_for and (known := self.senders_known(event.waits_for)):
            members = {f"{name} {known}": life for name, life in (members or {"all": ALL_TIME}).items()}
        elif event.waits_for:
            members = {}
        return Scope(event, V1 if source == SUBGRAPH else None, members, self.payers)

    @property
    def payers(self) -> dict[str, str]:
        """The addresses that pay rewards: the known ones, and those that the folder was told of."""
        return with_known(self.manifest.payers)

    def senders_known(self, event: Event) -> str:
        """Return a value that changes whenever senders turn up whose logs were not asked for in the time held."""
        parts = self.parts(event.table)
        first = next((part.hours[0][0] for part in parts if part.rows), None)
        looked_up = sum(part.rows for part in parts if part.focus == LOOKED_UP)
        return "" if first is None else f"{first}-{len(held(parts, self.scope(event)))}-{looked_up}"

    @cached_property
    def folder_time(self) -> list[Span]:
        """The time that the folder is about, which is the time of its fills."""
        return held(self.parts(ORDER_FILLED), with_tails=True)

    @property
    def own_start(self) -> int:
        """The second at which the fills around the folder's start begin. Opening positions are made for it."""
        start = self.manifest.start or 0
        around = (span.start for span in self.folder_time if span.start <= start <= span.end)
        return max(next(around, start), self.manifest.kept_from)

    @property
    def begins_before_its_focus(self) -> bool:
        """True if the folder lacks no time before its first fills in which its wallets or markets can have traded."""
        return not self.lacking(ORDER_FILLED, Span(0, self.folder_time[0].start))

    @cached_property
    def footing(self) -> Footing:
        """What the folder's rows rest on: every block, or an index's word."""
        return footing(self.lake, self.parts)

    @cached_property
    def openings(self) -> list[Opening]:
        """All the folder's opening positions, the earliest first. There are two while its start is being moved."""
        return stored_openings(self.parts(OPENING_POSITIONS), self.parts(OPENING_PRICES))

    @cached_property
    def opening(self) -> Opening | None:
        """The opening positions with which the least earlier time is unknown, or None if the fills do as well alone."""
        if not self.openings:
            return None
        end = self.openings[-1].until
        return min([None, *self.openings], key=lambda each: total_seconds(self.harmful_gaps(end, each)))

    def harmful_gaps(self, end: int, opening: Opening | None) -> list[Span]:
        """Return the time before `end` whose fills are neither held nor summed, and may be of an open market."""
        return intersect(
            self.gaps_before(end, ORDER_FILLED, opening), [Span(opening.needed_since if opening else 0, end)]
        )

    def opening_at(self, second: int) -> Opening:
        """Return the opening positions at this second. Where the folder has none, they sum up no time."""
        return next((each for each in self.openings if each.until == second), Opening(second))

    def gaps_before(self, end: int, table: Table, opening: Opening | None = None) -> list[Span]:
        """Return the time before `end` that the table lacks. Opening positions stand in for its rows before them."""
        if opening is None:
            return self.lacking(table, Span(0, end))
        return union([*opening.gaps, *self.lacking(table, Span(opening.until, end))])

    def held(self, table: Table) -> list[Span]:
        """Return the time for which the table holds rows, if only those of some contracts. `whole` is stricter."""
        if table in EVENT_OF and table is not ORDER_FILLED:
            parts = self.parts(table)
            scope = self.scope(EVENT_OF[table]).for_any_contract()
            return intersect(without(covered(parts, scope), partial_seconds(parts)), [*self.folder_time, *held(parts)])
        recipe = RECIPE_OF.get(table)
        if recipe and recipe.by_day and any(part.claims_whole_days for part in self.parts(table)):
            return self.held(recipe.lead)
        return held(self.parts(table))

    def whole(self, table: Table) -> list[Span]:
        """Return the time that the table holds for every contract."""
        parts = self.parts(table)
        scope = self.scope(root_event(table))
        if table in EVENT_OF:
            spans = covered(parts, scope)
        elif parts and parts[0].is_in_row_order:
            spans = held(parts, scope)
        else:  # a daily table's footers name no contracts
            spans = held(parts)
        return without(spans, partial_seconds(parts))

    def holes(self, event: Event, wanted: list[Span], source: str = "") -> list[Span]:
        """Return the wanted time that the event lacks, and that this source could fill."""
        parts = self.parts(event.table)
        start = self.manifest.start
        # A folder that began at a poly_data cursor does not want the rows before it.
        if self.manifest.after_id is not None and wanted and wanted[0].start == start:
            parts = Parts(part._replace(partial_start=False) if part.start == start else part for part in parts)
        return holes(parts, wanted, self.scope(event, source))

    def layout(self, recipe: Derived) -> Layout:
        """Return the files that this derived table should have, given the inputs' files."""
        tables = [*recipe.inputs, *recipe.optional]
        return Layout(
            recipe, {each: self.parts(each) for each in tables}, {each: self.whole(each) for each in tables[1:]}
        )

    def stale(self, recipe: Derived) -> set[str]:
        """Return the names of the table's files for which a label or a fact has since turned up or changed."""
        if recipe.looks_up and recipe not in self._stale:
            self._stale[recipe] = StaleLookups(self.lake, recipe, self.parts).files() or set()
        return self._stale.get(recipe, set())

    def outdated(self, recipe: Derived, window: Span = ALL_TIME, *, of_any_version: bool = False) -> list[Span]:
        """Return the time in which the table is not what its inputs, as they are now, would give.

        With `of_any_version`, a file that an older recipe made from those very inputs counts as up to date.
        """
        layout = self.layout(recipe)
        stale = self.stale(recipe)
        stored = self.parts(recipe.table)
        spans = [part.extent for part in stored if part.name in stale]
        unsettled = window & Span(settled_until(self.lake, layout, stored), ALL_TIME.end)
        recent = (part for part in stored if part.end >= unsettled.start)
        made = {layout.key(part): part for part in recent if part.extent.overlaps(unsettled)}
        for file in layout.files(unsettled):
            old = made.pop(layout.key(file), None)
            if old and of_any_version:
                old = old._replace(recipe_version=recipe.version)
            if old is None or not layout.is_current(old, file):
                start = old.extent.end if old and layout.can_be_extended(old, file) else file.start
                spans.append(Span(start, file.extent.end))
        return intersect([*spans, *(part.extent for part in made.values())], [window])

    def behind(self, table: Table, window: Span = ALL_TIME) -> list[Span]:
        """Return the time in which the table, or one of its required inputs, has not caught up with the fills."""
        if table is ORDER_FILLED:
            return []
        if table in EVENT_OF:
            return intersect(without(held(self.parts(ORDER_FILLED)), self.whole(table)), [window])
        if (table, window) not in self._behind:
            recipe = RECIPE_OF[table]
            inherited = (span for each in recipe.inputs for span in self.behind(each, window))
            self._behind[table, window] = union([*self.outdated(recipe, window), *inherited])
        return self._behind[table, window]

    def made_from_all_rows(self, table: Table) -> list[Span]:
        """Return the time in which a table holds all that its stored inputs give, by today's recipes or older ones."""
        spans = self.held(table)
        if recipe := RECIPE_OF.get(table):
            spans = without(spans, self.outdated(recipe, of_any_version=True))
            for each in recipe.inputs:
                spans = intersect(spans, self.made_from_all_rows(each))
        return spans

    def ledger_whole_since(self) -> int:
        """Return the second from which the ledger has no hole, or 0 if nothing can have happened before that."""
        whole = union([*self.held(BALANCE_CHANGES), *self.scope(FILLS).idle, Span(0, FIRST_LEDGER_DAY)])
        newest = max((span.end for span in self.held(BALANCE_CHANGES)), default=ALL_TIME.end)
        return next((span.start for span in whole if span.start < newest <= span.end), newest)

    def why_absent(self, table: Table) -> str | None:
        """Return a message that says why the folder is not meant to have this table, or None if it is meant to."""
        kinds = kept_for(table)
        if self.manifest.focus.kind not in kinds:
            words = {"everyone": "--ledger", "wallets": "--wallet ADDRESS", "markets": "--market MARKET"}[kinds[-1]]
            if table in (OPENING_POSITIONS, OPENING_PRICES):
                words = "--opening"
            cure = f"`poly-pipeline sync {words} -d ANOTHER_FOLDER`."
            return f"That needs the table {table.name}, which is kept only for {' or for '.join(kinds)}: {cure}"
        if is_ledger(table, of_markets=bool(self.manifest.focus.markets)) and not self.manifest.ledger:
            cure = self.lake.command("sync --ledger")
            return (
                f"That needs the ledger of all transfers and payouts, which this folder does not keep. {cure} adds it."
            )
        if table in RECIPE_OF and RECIPE_OF[table].needs_everyone and self.manifest.focus.wallets:
            return (
                f"That is about whole markets, and this folder keeps only {self.manifest.focus}. `poly-pipeline sync "
                "--market MARKET -d ANOTHER_FOLDER` answers it, or the same with --event."
            )
        return self.lake.why_withheld(table)

    def require_sound(self, table: Table, window: Span = ALL_TIME) -> None:
        """Raise DamagedFile if a file that may lie in the window has an unreadable footer, or overlaps another."""
        for name in self.list_files(table).damaged:
            day = re.search(r"\d{4}-\d\d-\d\d", name)
            if day:
                start = parse_time(day[0])
                if not window.overlaps(Span(start, start + DAY)):
                    continue
            raise DamagedFile(StoredTable(self.lake, table).path(name), "its footer cannot be read")
        for first, second in self.list_files(table).overlaps:
            if second.extent.overlaps(window):
                raise DamagedFile(StoredTable(self.lake, table).path(second.name), f"it overlaps {first.name}")

    def lacking(self, table: Table, window: Span) -> list[Span]:
        """Return the time in which the table lacks rows that belong in the folder, if only those of one exchange."""
        first = FIRST_LEDGER_DAY if is_ledger(table) else FIRST_FILL_DAY
        holding = self.folder_time if table is ORDER_FILLED else [*self.held(table), *self._tail_extent(table)]
        fills = self.parts(ORDER_FILLED)
        narrow = without(held(fills), held(fills, self.scope(FILLS)))
        return subtract(window, [Span(0, first), *self.scope(FILLS).idle, *without(holding, narrow)])

    def end_of(self, table: Table) -> int | None:
        """Return the second at which the table's time ends, or None if it holds no time."""
        spans = [*self.held(table), *self._tail_extent(table)] if table is not ORDER_FILLED else self.folder_time
        return max((span.end for span in spans), default=None)

    def _tail_extent(self, table: Table) -> list[Span]:
        """Return the last part's extent if that has a tail, since a subgraph or a file can end inside a second."""
        return [part.extent for part in self.parts(table)[-1:] if part.tail_rows]

    def sync_for(self, since: int | None, *, for_pnl: bool = False) -> str:
        """Return a sentence with the command that fetches what the folder lacks from `since` on.

        With None, the command fetches all history. `for_pnl` adds what wallets owned at a new start.
        """
        if self.manifest.made_up:
            return "This folder has made-up data, so no real source can add to it."
        words = ["sync"]
        if since is None or since < max(self.manifest.start or ALL_TIME.end, self.manifest.kept_from):
            words.append("--start all" if since is None else f"--start {show_day(since)}")
            if self.manifest.kept_from:
                words.append("--keep all")
            if for_pnl and since is not None and not self.manifest.focus:
                words.append("--opening")
        if any(part.source == SUBGRAPH for part in self.parts(ORDER_FILLED).stretches):
            words.append("--source sqd")
        return f"To add it, run {self.lake.command(' '.join(words))}."
