"""Bringing a derived table up to its inputs, at the cost of what changed."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from operator import call
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.read_ahead import work_ahead
from poly_pipeline.base.spans import END_OF_TIME, Span
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.pipeline.derive.building import Builder, Built
from poly_pipeline.pipeline.derive.missing_keys import MissingKeyLog
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.coverage.layout import Layout
from poly_pipeline.store.coverage.settled import note_settled, settled_until
from poly_pipeline.store.key_index import update_index
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.parts import GROUP_ROWS, Part, in_groups
from poly_pipeline.store.table import StoredTable, Transaction, again_if_replaced, encode

_FILES_A_LOOKUP = 32
_SAVE_EVERY = 30


@again_if_replaced
def derive(lake: Lake, recipe: Derived) -> int:
    """Returns the rows added."""
    with StoredTable(lake, recipe.table).transaction() as table:
        table.tidy()
        before = sum(part.rows for part in table.parts())
        update = _Update(table, layout := _layout_between_commits(lake, recipe))
        update.apply()
        if update.is_whole(made := table.parts()):
            note_settled(lake, layout, made)
        table.save_index()
        update_index(table)
        return sum(part.rows for part in table.parts()) - before


def _layout_between_commits(lake: Lake, recipe: Derived) -> Layout:
    """From each input between two transactions: one that is half done would look like a hole."""
    coverage = Coverage(lake)
    for table in (*recipe.inputs, *recipe.optional):
        if (stored := StoredTable(lake, table)).folder.exists():
            with stored.transaction():
                coverage.snapshot(table)
    return coverage.layout(recipe)


class _Task(NamedTuple):
    file: Part
    old: Part | None  # what is stored in its place
    extends: bool  # that holds its first rows


class _Update:
    def __init__(self, table: Transaction, layout: Layout) -> None:
        self._table, self._layout, self._builder = table, layout, Builder(table.lake, layout)
        self._missing_keys = MissingKeyLog(table, layout.recipe) if layout.recipe.looks_up else None
        stored, stale_names = table.parts(), self._missing_keys.stale if self._missing_keys else ()
        since = min(
            [settled_until(table.lake, layout, stored), *(part.start for part in stored if part.name in stale_names)]
        )
        self._files = layout.files(Span(since, END_OF_TIME))
        since = min([since, *(file.start for file in self._files[:1])])
        self._settled = [part for part in stored if part.start < since]
        self._made, self._removed = self._remove_outdated(stored[len(self._settled) :])

    def apply(self) -> None:
        stale_names = set(self._missing_keys.stale) if self._missing_keys else set()
        pairs = [(file, self._made.get(self._layout.key(file))) for file in self._files]
        stale = [
            _Task(
                file, old, old is not None and old.name not in stale_names and self._layout.can_be_extended(old, file)
            )
            for file, old in pairs
            if not old or old.name in stale_names or not self._layout.is_current(old, file)
        ]
        saved_at = 0.0
        with Progress(f"Making {self._table.name}", "files", len(stale)) as progress:
            for (_, old, extends), result in self._built(stale):
                self._write(old, extends, result)
                progress.advance(1)
                if self._missing_keys and len(stale) > 1 and time.monotonic() - saved_at > _SAVE_EVERY:
                    self._missing_keys.save()
                    saved_at = time.monotonic()
        if self._missing_keys:
            self._missing_keys.keep_only(self._table.parts())
            self._missing_keys.save()

    def is_whole(self, made: list[Part]) -> bool:
        """False if a file was deleted or damaged from outside meanwhile."""
        newer = made[len(self._settled) :]
        return (
            made[: len(self._settled)] == self._settled
            and len(newer) == len(self._files)
            and all(map(self._layout.is_current, newer, self._files))
        )

    def _remove_outdated(self, stored: list[Part]) -> tuple[dict[int, Part], list[Part]]:
        """This goes first, so that no row is ever there twice."""
        layout, kept, removed = self._layout, dict[int, Part](), []
        ends = {layout.key(file): file.extent.end for file in self._files}
        for part in stored:
            end = ends.get(key := layout.key(part))
            if end is not None and key not in kept and (layout.recipe.by_day or part.extent.end <= end):
                kept[key] = part
            else:
                self._table.replace([part.name], {})
                removed.append(part)
        return kept, removed

    def _built(self, stale: list[_Task]) -> Iterator[tuple[_Task, Built]]:
        recipe, jobs = self._layout.recipe, self._jobs(stale)
        # Two days at once would double the memory.
        return chain.from_iterable(map(call, jobs) if recipe.by_day else work_ahead(jobs, recipe.files_at_once))

    def _jobs(self, stale: list[_Task]) -> Iterator[Callable[[], list[tuple[_Task, Built]]]]:
        builder = self._builder
        groups = list(in_groups(stale, lambda task: GROUP_ROWS + 1 if task.extends else builder.size_of(task.file)))
        for index, group in enumerate(groups):
            if len(groups) > 2 and index % _FILES_A_LOOKUP == 0:
                coming = groups[index : index + _FILES_A_LOOKUP]
                builder.look_ahead([each[0].file for each in coming if len(each) == 1])
            yield partial(self._build, group)

    def _build(self, group: list[_Task]) -> list[tuple[_Task, Built]]:
        if len(group) > 1:
            return list(zip(group, self._builder.build_together([task.file for task in group]), strict=True))
        return [(task, self._builder.build(task.file, task.old if task.extends else None)) for task in group]

    def _write(self, old: Part | None, extends: bool, built: Built) -> None:
        part, rows, awaited = built
        # A reader that listed the files earlier must not find a removed neighbour's rows under an old name.
        keeps_name = self._layout.recipe.by_day or not any(gone.extent.overlaps(part.extent) for gone in self._removed)
        part = part._replace(name=old.name if old and keeps_name else self._layout.name_for(part))
        is_unchanged = False
        if old and not extends and isinstance(rows, pl.DataFrame) and self._begins_with(rows, old):
            part = part._replace(build_id=old.build_id) if old.lineage == part.lineage else part
            is_unchanged = (
                rows.height == old.rows
                and (part.name, part.notes.get("faults")) == (old.name, old.notes.get("faults"))
                and self._layout.is_current(old, part)
            )
        if is_unchanged and old:
            part = old
        else:
            content = rows if isinstance(rows, bytes) else encode(part, rows)
            self._table.replace([old.name] if old and old.name != part.name else [], {part.name: content})
        if self._missing_keys:
            self._missing_keys.note(part, awaited, extends=old.name if old and extends else None)

    def _begins_with(self, rows: pl.DataFrame, old: Part) -> bool:
        try:
            return old.recipe_version == self._layout.recipe.version and rows.head(old.rows).equals(
                self._table.rows_of(old)
            )
        except DamagedFile:
            return False
