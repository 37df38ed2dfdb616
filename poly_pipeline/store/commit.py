"""The only code that changes order_filled."""

from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from poly_pipeline.polymarket.multisets import surplus
from poly_pipeline.polymarket.poly_data import FILL_COLUMNS
from poly_pipeline.polymarket.schemas import SECOND
from poly_pipeline.progress import Progress
from poly_pipeline.spans import DAY, Span, subtract
from poly_pipeline.store import files, parquet, parts, verified
from poly_pipeline.store.cursor import write_cursor
from poly_pipeline.store.imported_rows import keep_replaced_rows
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import IMPORT, Part, PartTable, fills_table, holes, rows_before, settled_parts, within


@dataclass(frozen=True)
class Chunk:
    """Every row of `span`, in order, and perhaps a tail: the first rows of second `span.end`."""

    span: Span
    rows: pl.DataFrame
    source: str
    exchanges: frozenset[str]
    last_id: str | None = None
    ragged_start: bool = False
    lineage: str | None = None

    @property
    def tail_rows(self) -> int:
        return self.rows.height - rows_before(self.rows, self.span.end)

    def cut(self, span: Span, *, with_tail: bool = False) -> "Chunk":
        with_tail = with_tail and span.end == self.span.end
        same_start = span.start == self.span.start
        return replace(
            self,
            span=span,
            rows=within(self.rows, Span(span.start, span.end + with_tail)),
            last_id=self.last_id if with_tail else None,
            ragged_start=self.ragged_start and same_start,
            lineage=None,
        )

    def as_part(self, name: str | None = None) -> Part:
        return Part(
            name or parts.new_name(self.span.start),
            *self.span,
            rows=self.rows.height,
            source=self.source,
            exchanges=sorted(self.exchanges),
            lineage=self.lineage or parts.new_lineage(),
            hours=parts.rows_by_hour(self.rows),
            tail_rows=self.tail_rows,
            last_id=self.last_id,
            ragged_start=self.ragged_start,
        )


def commit(lake: Lake, chunk: Chunk, *, repair: bool = False) -> int:
    """Publish what is still missing of `chunk`, or with `repair` all that it may replace. Returns the rows added."""
    table, added = fills_table(lake), 0
    with lake.committing():
        if chunk.source == IMPORT:
            chunk = _where_imports_meet(table, chunk)
        stored = table.parts()
        for target in _targets(stored, chunk, repair):
            added += _publish(table, stored, target)
            stored = table.parts()
        write_cursor(lake, stored)
    return added


def commit_file(lake: Lake, staged: Path, part: Part) -> bool:
    """Publish a finished part by renaming it, unless the lake holds any of its time."""
    table = fills_table(lake)
    with lake.committing():
        if any(other.extent.overlaps(part.extent) for other in table.parts()):
            return False
        table.swap([], {parts.new_name(part.start): staged})
    return True


def join_small_parts(lake: Lake, spans: list[Span]) -> None:
    """Parallel segments each leave a short part; join the neighbours that fit into one."""
    table, reaches = fills_table(lake), [Span(span.start - 1, span.end + 1) for span in spans]
    groups: list[list[Part]] = []
    for part in settled_parts(lake):
        if groups and _fits(groups[-1], part):
            groups[-1].append(part)
        elif any(part.extent.overlaps(reach) for reach in reaches):
            groups.append([part])
    groups = [group for group in groups if len(group) > 1]
    with Progress("Joining short parts", "parts", len(groups)) as progress:
        for group in groups:
            with lake.committing():
                stored = table.parts()
                if all(part in stored for part in group):
                    chunks = [_load(table, part) for part in group]
                    span, rows = Span(group[0].start, group[-1].end), pl.concat([chunk.rows for chunk in chunks])
                    _swap(table, group, [replace(chunks[0], span=span, rows=rows, last_id=group[-1].last_id)])
            progress.advance(1)


def _fits(group: list[Part], part: Part) -> bool:
    first, last, rows = group[0], group[-1], sum(member.rows for member in group)
    return (
        (last.end, last.source, last.exchanges) == (part.start, part.source, part.exchanges)
        and not part.ragged_start
        and (part.rows == 0 or (part.day == first.day and rows < parts.FULL_ROWS))
        and rows + part.rows <= parts.MOST_ROWS
    )


def _where_imports_meet(table: PartTable, chunk: Chunk) -> Chunk:
    """Where one file ends in the second that another begins in, and lacks rows of it, neither shows that the second
    is whole. It keeps the rows of both, and counts as a hole."""

    def begun_with(tail: pl.DataFrame, later: Chunk) -> Chunk | None:
        extra = surplus(tail, later.cut(Span(later.span.start, later.span.start + 1)).rows, FILL_COLUMNS)
        whole = pl.concat([extra, later.rows])
        return replace(later, rows=whole, ragged_start=True, lineage=None) if extra.height else None

    for part in [part for part in table.parts() if part.source == IMPORT]:
        if part.tail_rows and part.end == chunk.span.start < chunk.span.end:
            chunk = begun_with(table.rows_of(part).tail(part.tail_rows), chunk) or chunk
        ends_where_it_starts = chunk.tail_rows and chunk.span.end == part.start < part.end
        if ends_where_it_starts and (mended := begun_with(chunk.rows.tail(chunk.tail_rows), _load(table, part))):
            _swap(table, [part], [mended])
    return chunk


def _targets(stored: list[Part], chunk: Chunk, repair: bool) -> list[Chunk]:
    """The pieces of `chunk` to write, judged under the lock: another run may have been quicker."""
    end = chunk.span.end
    reach = Span(chunk.span.start, end + 1)
    near = [part for part in stored if part.extent.overlaps(reach)]
    if repair:
        spans = subtract(chunk.span, (part.span for part in near if not chunk.exchanges.issuperset(part.exchanges)))
    else:
        sees = frozenset() if chunk.source == IMPORT else chunk.exchanges
        spans = holes(near, chunk.span, sees, ragged_is_whole=chunk.ragged_start or chunk.source == IMPORT)
    # A tail may only take the place of nothing, or of a shorter tail.
    with_tail = chunk.tail_rows > 0 and not any(
        part.start <= end < part.end or (part.end == end and part.tail_rows >= chunk.tail_rows) for part in near
    )
    if with_tail and not (spans and spans[-1].end == end):
        spans.append(Span(end, end))
    return [chunk.cut(span, with_tail=with_tail) for span in spans]


def _publish(table: PartTable, stored: list[Part], new: Chunk) -> int:
    extent = Span(new.span.start, new.span.end + bool(new.tail_rows))
    old = [part for part in stored if part.extent.overlaps(extent)]
    if not any(part.start < extent.start for part in old):
        old = [part for part in stored if _has_room(part, new)] + old
    kept: list[Chunk] = []
    for part in old:
        chunk = _load(table, part)
        if part.source == IMPORT:
            keep_replaced_rows(table.lake, chunk.rows, new.rows, part.extent & extent)
        if part.start < extent.start:
            before = chunk.cut(Span(part.start, extent.start))
            if _is_same_kind(part, new) and part.day == _day_of_first_row(new, part.day):
                new = _grown(chunk, before, new)
            else:
                kept.append(replace(before, lineage=part.lineage if before.rows.height == part.rows else None))
        if part.extent.end > extent.end:
            kept.append(chunk.cut(Span(extent.end, part.end), with_tail=True))
    written = [piece for chunk in [*kept, new] for piece in _as_parts(chunk)]
    verified.forget(table.lake, extent)
    _swap(table, old, written)
    return sum(piece.rows.height for piece in written) - sum(part.rows for part in old)


def _is_same_kind(part: Part, chunk: Chunk) -> bool:
    return part.source == chunk.source and chunk.exchanges == set(part.exchanges) and not chunk.ragged_start


def _has_room(part: Part, chunk: Chunk) -> bool:
    return (
        part.start < part.end == chunk.span.start
        and _is_same_kind(part, chunk)
        and part.day == _day_of_first_row(chunk, part.day)
        and (chunk.rows.is_empty() or part.rows < parts.FULL_ROWS)
        and part.rows + chunk.rows.height <= parts.MOST_ROWS
    )


def _day_of_first_row(chunk: Chunk, default: int) -> int:
    return int(chunk.rows.head(1).select(SECOND // DAY * DAY).item()) if chunk.rows.height else default


def _grown(stored: Chunk, before: Chunk, new: Chunk) -> Chunk:
    """`before`, which was cut from `stored`, with `new` appended."""
    lost = stored.rows[before.rows.height :]
    return replace(
        new,
        span=Span(before.span.start, new.span.end),
        rows=pl.concat([before.rows, new.rows]),
        ragged_start=before.ragged_start,
        lineage=stored.lineage if lost.equals(new.rows.head(lost.height)) else None,
    )


def _as_parts(chunk: Chunk) -> list[Chunk]:
    """Cut at each new day's first row, and wherever a part would be too large, but never inside a second."""
    pieces: list[Chunk] = []
    lineage = chunk.lineage
    while True:
        seconds = chunk.rows.select(SECOND).to_series()
        start = chunk.span.start
        fitting = min(rows_before(chunk.rows, start - start % DAY + DAY), parts.MOST_ROWS)
        if fitting == chunk.rows.height:
            break
        cut = seconds[fitting]
        cut = max(cut - cut % DAY if cut // DAY > start // DAY else cut, start + 1)
        if cut > chunk.span.end or (cut == chunk.span.end and cut // DAY == start // DAY):
            break
        pieces.append(chunk.cut(Span(start, cut)))
        chunk = chunk.cut(Span(cut, chunk.span.end), with_tail=True)
    pieces.append(chunk)
    return [replace(pieces[0], lineage=lineage), *pieces[1:]]


def _swap(table: PartTable, old: list[Part], new: list[Chunk]) -> None:
    # A lone part that only gained rows keeps its name, and its rename is the whole commit.
    first = new[0]
    grows = len(old) == 1 and first.lineage == old[0].lineage and first.rows.height >= old[0].rows
    grows = grows and first.span.end >= old[0].end
    moves = {}
    for index, chunk in enumerate(new):
        if grows and index == 0:
            part = chunk.as_part(old[0].name)
        else:
            shrank = any(chunk.lineage == gone.lineage and chunk.rows.height < gone.rows for gone in old)
            part = replace(chunk, lineage=None if shrank else chunk.lineage).as_part()
        staged = table.lake.scratch(f"{table.table}-{index}")
        files.write_durably(staged, parquet.encode(chunk.rows, part.footer()))
        moves[part.name] = staged
    table.swap([] if grows else [part.name for part in old], moves)


def _load(table: PartTable, part: Part) -> Chunk:
    return Chunk(
        part.span,
        table.rows_of(part),
        part.source,
        frozenset(part.exchanges),
        part.last_id,
        part.ragged_start,
        part.lineage,
    )
