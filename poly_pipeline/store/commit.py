"""Committing, joining and dropping the parts of an event's table."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import DAY, Span, intersect, subtract, union, without
from poly_pipeline.model.events.event import KEY, Event
from poly_pipeline.model.schema import SECOND
from poly_pipeline.store import parts
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.key_index import update_index
from poly_pipeline.store.multisets import shared_columns, surplus
from poly_pipeline.store.parts import LOOKED_UP, Part, rows_before, within
from poly_pipeline.store.scope import Scope, held, partial_seconds, skipped_time
from poly_pipeline.store.table import StoredTable, Transaction, encode

# A callback that gets the stored rows which their replacement lacks, before they are dropped. It raises to refuse.
OnDrop = Callable[[Part, pl.DataFrame], None]


def _refuse_to_drop_rows(part: Part, rows: pl.DataFrame) -> None:
    raise PipelineError(f"{rows.height:,} rows of {part.name} would be lost.")


def commit(
    table: Transaction,
    batch: Batch,
    scope: Scope | None,
    on_drop: OnDrop = _refuse_to_drop_rows,
    *,
    repair: bool = False,
) -> int:
    """Write the pieces of `batch` that the table still lacks for `scope`, and return the number of rows added.

    With `repair`, write everything that `scope` may replace. With no scope, write only the time that no part holds.
    """
    return sum(_publish(table, target, on_drop) for target in _pieces_to_write(table.parts(), batch, scope, repair))


def commit_file(table: Transaction, staged: Path, part: Part) -> bool:
    """Add a finished part by renaming its file, unless the table holds any of its time. Return whether it was added."""
    if any(other.extent.overlaps(part.extent) for other in table.parts()):
        return False
    table.replace([], {parts.new_name(part.start): staged})
    return True


def add_looked_up(table: Transaction, event: Event, span: Span, rows: pl.DataFrame, source: str) -> int:
    """Store rows that a lookup found in `span`, and return the number added.

    They go into parts of their own, by day, whose focus is LOOKED_UP. Time that an ordinary part holds is left alone.
    """
    added = 0
    contracts = frozenset(contract.name for contract in event.contracts)
    for day in rows.select(SECOND // DAY * DAY).to_series().unique(maintain_order=True):
        near = [part for part in table.parts() if part.extent.overlaps(Span(day, day + DAY))]
        for free in subtract(Span(day, day + DAY), (part.extent for part in near if part.focus != LOOKED_UP)):
            old = [part for part in near if part.focus == LOOKED_UP and part.extent.overlaps(free)]
            both = pl.concat([*map(table.rows_of, old), within(rows, free & span)]).unique(event.key).sort(event.key)
            if gained := both.height - sum(part.rows for part in old):
                batch = Batch(free, both, source, contracts, focus=LOOKED_UP, event_version=event.table.version)
                rewrite(table, old, [batch])
                added += gained
    return added


def rewrite(table: Transaction, old: list[Part], new: list[Batch]) -> None:
    """Replace the parts in `old` with one part for each batch in `new`."""
    # A lone part that only gained rows keeps its name, and its rename is the whole commit.
    first = new[0]
    grows = len(old) == 1 and first.lineage == old[0].lineage and first.rows.height >= old[0].rows
    grows = grows and first.span.end >= old[0].end
    contents = {}
    for index, batch in enumerate(new):
        if grows and index == 0:
            part = batch.as_part(old[0].name)
        else:
            shrank = any(batch.lineage == gone.lineage and batch.rows.height < gone.rows for gone in old)
            part = replace(batch, lineage=None if shrank else batch.lineage).as_part()
        contents[part.name] = encode(part, batch.rows)
    table.replace([] if grows else [part.name for part in old], contents)


def parts_outside(stored: list[Part], kept: list[Span]) -> list[Part]:
    """Return the parts that cover time and do not begin in any of the `kept` spans."""
    return [part for part in stored if part.has_time and not any(span.start <= part.start < span.end for span in kept)]


def drop_outside(table: StoredTable, kept: list[Span], is_event: bool) -> int:
    """Remove the parts that begin outside `kept`, whose spans begin at midnights. Return the number of rows dropped."""
    if not parts_outside(table.parts(), kept):
        return 0
    with table.transaction() as transaction:
        dropped = parts_outside(transaction.parts(), kept)
        for part in dropped:
            # Where its range runs on over empty days that are kept, those stay held.
            still_held = intersect([part.span], kept) if is_event else []
            if still_held:
                batch = Batch.load(table, part)
                rewrite(transaction, [part], [batch.cut(span) for span in still_held])
            else:
                transaction.replace([part.name], {})
            with suppress(OSError):  # the day's folder can be removed only once it is empty
                table.path(part.name).parent.rmdir()
        for span in without((part.extent for part in dropped), kept):
            transaction.forget_verified(span)
        transaction.save_index()
        update_index(transaction)
    return sum(part.rows for part in dropped)


def join_small_parts(table: StoredTable, spans: list[Span]) -> None:
    """Join the neighbours around `spans` that fit into one part, since parallel segments each leave a short one."""
    reaches = [Span(span.start - 1, span.end + 1) for span in spans]
    groups: list[list[Part]] = []
    for part in table.parts() if spans else ():
        if part.end < reaches[0].start:
            continue
        if groups and _fits(groups[-1], part):
            groups[-1].append(part)
        elif any(part.extent.overlaps(reach) for reach in reaches):
            groups.append([part])
    groups = [group for group in groups if len(group) > 1]
    with Progress(f"Merging small files of {table.name}", "parts", len(groups)) as progress:
        for group in groups:
            with table.transaction() as transaction:
                stored = transaction.parts()
                if all(part in stored for part in group):
                    joined = reduce(Batch.followed_by, (Batch.load(table, part) for part in group))
                    rewrite(transaction, group, [joined])
            progress.advance(1)


def _fits(group: list[Part], part: Part) -> bool:
    """Return whether `part` can be appended to the group's parts in one file, and that is worth doing."""
    first, last, rows = group[0], group[-1], sum(member.rows for member in group)
    return (
        (last.end, last.kind) == (part.start, part.kind)
        and not part.partial_start
        and (part.rows == 0 or (part.day == first.day and rows < parts.FULL_ROWS))
        and rows + part.rows <= parts.MOST_ROWS
        and min(rows, part.rows) < parts.FULL_ROWS // 2  # else one file less is not worth writing both again
    )


def _pieces_to_write(stored: list[Part], batch: Batch, scope: Scope | None, repair: bool) -> list[Batch]:
    """Return the pieces of `batch` to write.

    Call it within the transaction, since another run may have been quicker.
    """
    start, end = batch.span
    near = [part for part in stored if part.end >= start and part.start <= end]
    if scope is None:
        spans = subtract(batch.span, held(near))
    elif repair:
        spans = subtract(batch.span, (part.span for part in near if not scope.may_replace(part)))
    else:
        whole = Span(start + batch.partial_start, end)
        partial = (second & whole for second in partial_seconds(filter(scope.may_replace, near)))
        now_read = intersect(skipped_time(filter(scope.may_replace, near)), subtract(batch.span, batch.skipped))
        spans = union([*subtract(batch.span, held(near, scope)), *partial, *now_read])
    # A tail may only take the place of nothing, or of a shorter tail.
    with_tail = batch.tail_rows > 0 and not any(
        part.start <= end < part.end or (part.end == end and part.tail_rows >= batch.tail_rows) for part in near
    )
    if with_tail and not (spans and spans[-1].end == end):
        spans.append(Span(end, end))
    return [batch.cut(span, with_tail=with_tail) for span in spans]


def _publish(table: Transaction, new: Batch, on_drop: OnDrop) -> int:
    """Write `new` in place of what is stored for its time, and return the net number of rows added.

    It is appended to the part before it where there is room. What the old parts hold outside its time is kept.
    """
    extent = new.extent
    near = [part for part in table.parts() if part.end >= extent.start and part.start < extent.end]
    old = [part for part in near if part.extent.overlaps(extent)]
    confirmed = _with_start_confirmed(table, old[0], new) if len(old) == 1 else None
    if confirmed:
        rewrite(table, old, [confirmed])
        return 0
    if not any(part.start < extent.start for part in old):
        old = [part for part in near if _has_room(part, new)] + old
    kept: list[Batch] = []
    for part in old:
        batch = Batch.load(table, part)
        dropped = _rows_dropped(batch, new, part.extent & extent)
        if dropped.height:
            on_drop(part, dropped)
        if part.start < extent.start:
            before = batch.cut(Span(part.start, extent.start))
            if new.is_like(part) and part.day == new.day_of_first_row(part.day):
                new = _grown(batch, before, new)
            else:
                kept.append(replace(before, lineage=part.lineage if before.rows.height == part.rows else None))
        if part.extent.end > extent.end:
            kept.append(batch.cut(Span(extent.end, part.end), with_tail=True))
    written = [piece for batch in [*kept, new] for piece in batch.in_parts()]
    table.forget_verified(extent)
    rewrite(table, old, written)
    return sum(piece.rows.height for piece in written) - sum(part.rows for part in old)


def _rows_dropped(stored: Batch, new: Batch, span: Span) -> pl.DataFrame:
    """Return the stored rows in `span` that `new` lacks."""
    ours, theirs = within(stored.rows, span), within(new.rows, span)
    columns = shared_columns(ours, theirs)
    if stored.event_version != new.event_version:  # a correction may change anything but which logs there are
        columns = [name for name in columns if name in ("timestamp", *KEY)]
    return surplus(ours, theirs, columns) if ours.height else ours


def _with_start_confirmed(table: Transaction, part: Part, new: Batch) -> Batch | None:
    """Return the part's batch without `partial_start`, if `new` only shows that its first second was whole.

    Otherwise return None. Keeping the part's rows and lineage means that its CSV file need not change.
    """
    if not (part.partial_start and new.span == Span(part.start, part.start + 1) and part.end > part.start):
        return None
    stored = Batch.load(table, part)
    is_equal = (
        within(stored.rows, new.span).height == new.rows.height and _rows_dropped(stored, new, new.span).is_empty()
    )
    return replace(stored, partial_start=False) if is_equal and not new.partial_start else None


def _has_room(part: Part, batch: Batch) -> bool:
    """Return whether `batch` can be appended to `part`."""
    return (
        part.start < part.end == batch.span.start
        and batch.is_like(part)
        and part.day == batch.day_of_first_row(part.day)
        and (batch.rows.is_empty() or part.rows < parts.FULL_ROWS)
        and part.rows + batch.rows.height <= parts.MOST_ROWS
    )


def _grown(stored: Batch, before: Batch, new: Batch) -> Batch:
    """Return `before`, which was cut from `stored`, with `new` appended. It keeps the lineage where it can."""
    lost = stored.rows[before.rows.height :]
    # A lineage promises equal rows for every second that was whole, so a repair that adds one to those ends it.
    is_same = (
        lost.equals(new.rows.head(lost.height))
        and rows_before(new.rows, stored.span.end) <= lost.height - stored.tail_rows
    )
    return replace(before.followed_by(new), lineage=stored.lineage if is_same else None)
