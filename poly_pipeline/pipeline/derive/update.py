"""Bringing a derived table up to date with its inputs, by making only the files that are missing or stale."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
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
_SAVE_EVERY = 30  # seconds


@again_if_replaced
def derive(lake: Lake, recipe: Derived) -> int:
    """Bring the recipe's table up to date, and return the number of rows added."""
    with StoredTable(lake, recipe.table).transaction() as table:
        table.tidy()
        before = sum(part.rows for part in table.parts())
        layout = _layout_between_commits(lake, recipe)
        update = _Update(table, layout)
        update.apply()
        made = table.parts()
        if update.is_whole(made):
            note_settled(lake, layout, made)
        table.save_index()
        update_index(table)
        return sum(part.rows for part in table.parts()) - before


def _layout_between_commits(lake: Lake, recipe: Derived) -> Layout:
    """Return the files that the table should have, listing each input while holding its lock.

    Without the lock, a transaction that is half done would look like a hole.
    """
    coverage = Coverage(lake)
    for table in (*recipe.inputs, *recipe.optional):
        stored = StoredTable(lake, table)
        if stored.folder.exists():
            with stored.transaction():
                coverage.list_files(table)
    return coverage.layout(recipe)


class _Task(NamedTuple):
    """A file that has to be made."""

    file: Part
    old: Part | None  # This file is stored in its place now.
    extends: bool  # If True, `old` holds its first rows, and only later ones are computed.


class _Update:
    """One update of a derived table. Creating it removes the outdated files, and `apply` makes the new ones."""

    def __init__(self, table: Transaction, layout: Layout) -> None:
        self._table = table
        self._layout = layout
        self._builder = Builder(table.lake, layout)
        self._missing_keys = MissingKeyLog(table, layout.recipe) if layout.recipe.looks_up else None
        stored = table.parts()
        stale_names = self._missing_keys.stale if self._missing_keys else ()
        # Files before `since` are known to be current, and are not compared with their inputs.
        since = min(
            [settled_until(table.lake, layout, stored), *(part.start for part in stored if part.name in stale_names)]
        )
        self._files = layout.files(Span(since, END_OF_TIME))
        since = min([since, *(file.start for file in self._files[:1])])
        self._settled = [part for part in stored if part.start < since]
        self._kept, self._removed = self._remove_outdated(stored[len(self._settled) :])

    def apply(self) -> None:
        """Make and write every file that is missing or stale."""
        stale = self._tasks()
        saved_at = 0.0
        with Progress(f"Making {self._table.name}", "files", len(stale)) as progress:
            for (_, old, extends), result in self._build_all(stale):
                self._write(old, extends, result)
                progress.advance(1)
                if self._missing_keys and len(stale) > 1 and time.monotonic() - saved_at > _SAVE_EVERY:
                    self._missing_keys.save()
                    saved_at = time.monotonic()
        if self._missing_keys:
            self._missing_keys.keep_only(self._table.parts())
            self._missing_keys.save()

    def is_whole(self, made: list[Part]) -> bool:
        """Return whether `made` is every file that the table should have, each of them current.

        After `apply`, that is false only if something else deleted or damaged a file meanwhile.
        """
        newer = made[len(self._settled) :]
        return (
            made[: len(self._settled)] == self._settled
            and len(newer) == len(self._files)
            and all(map(self._layout.is_current, newer, self._files))
        )

    def _tasks(self) -> list[_Task]:
        """Return a task for each file that is missing, has a stale lookup, or is behind its inputs."""
        stale_names = self._missing_keys.stale if self._missing_keys else ()
        tasks = []
        for file in self._files:
            old = self._kept.get(self._layout.key(file))
            if old is None or old.name in stale_names:
                tasks.append(_Task(file, old, extends=False))
            elif not self._layout.is_current(old, file):
                tasks.append(_Task(file, old, extends=self._layout.can_be_extended(old, file)))
        return tasks

    def _remove_outdated(self, stored: list[Part]) -> tuple[dict[int, Part], list[Part]]:
        """Remove the stored files that have no place in the layout. Return the kept ones by key, and the removed.

        This is done before anything is written, so that no row is ever stored twice.
        """
        layout = self._layout
        kept: dict[int, Part] = {}
        removed: list[Part] = []
        ends = {layout.key(file): file.extent.end for file in self._files}
        for part in stored:
            key = layout.key(part)
            end = ends.get(key)
            if end is not None and key not in kept and (layout.recipe.by_day or part.extent.end <= end):
                kept[key] = part
            else:
                self._table.replace([part.name], {})
                removed.append(part)
        return kept, removed

    def _build_all(self, stale: list[_Task]) -> Iterator[tuple[_Task, Built]]:
        """Return an iterator that builds the files in order, and gives each with its task."""
        recipe = self._layout.recipe
        jobs = self._jobs(stale)
        if recipe.by_day:
            # Days are built one at a time, since two at once would double the memory.
            return chain.from_iterable(job() for job in jobs)
        return chain.from_iterable(work_ahead(jobs, recipe.files_at_once))

    def _jobs(self, stale: list[_Task]) -> Iterator[Callable[[], list[tuple[_Task, Built]]]]:
        """Yield a job for each group of files. Small neighbours share a group, and any other file is alone."""
        builder = self._builder
        groups = list(in_groups(stale, lambda task: GROUP_ROWS + 1 if task.extends else builder.size_of(task.file)))
        for index, group in enumerate(groups):
            if len(groups) > 2 and index % _FILES_A_LOOKUP == 0:
                coming = groups[index : index + _FILES_A_LOOKUP]
                builder.look_ahead([each[0].file for each in coming if len(each) == 1])
            yield partial(self._build_group, group)

    def _build_group(self, group: list[_Task]) -> list[tuple[_Task, Built]]:
        if len(group) > 1:
            return list(zip(group, self._builder.build_together([task.file for task in group]), strict=True))
        return [(task, self._builder.build(task.file, task.old if task.extends else None)) for task in group]

    def _write(self, old: Part | None, extends: bool, built: Built) -> None:
        """Write a built file in place of `old`, unless it came out the same, and record the keys that it missed."""
        part, rows, awaited = built
        # A reader that listed the files earlier must not find a removed neighbour's rows under an old name.
        keeps_name = self._layout.recipe.by_day or not any(gone.extent.overlaps(part.extent) for gone in self._removed)
        part = part._replace(name=old.name if old and keeps_name else self._layout.name_for(part))
        is_unchanged = False
        if old and not extends and isinstance(rows, pl.DataFrame) and self._begins_with(rows, old):
            if old.lineage == part.lineage:
                # Rows were at most appended, so the files that were made from this one stay valid.
                part = part._replace(build_id=old.build_id)
            is_unchanged = (
                rows.height == old.rows
                and (part.name, part.notes.get("faults")) == (old.name, old.notes.get("faults"))
                and self._layout.is_current(old, part)
            )
        if is_unchanged and old:
            part = old
        else:
            content = rows if isinstance(rows, bytes) else encode(part, rows)
            to_remove = [old.name] if old and old.name != part.name else []
            self._table.replace(to_remove, {part.name: content})
        if self._missing_keys:
            self._missing_keys.note(part, awaited, extends=old.name if old and extends else None)

    def _begins_with(self, rows: pl.DataFrame, old: Part) -> bool:
        """Return whether `rows` begin with the rows of `old`, and the same version of the recipe made both."""
        try:
            return old.recipe_version == self._layout.recipe.version and rows.head(old.rows).equals(
                self._table.rows_of(old)
            )
        except DamagedFile:
            return False
