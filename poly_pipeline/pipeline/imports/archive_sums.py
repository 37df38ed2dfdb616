"""Summing the rows of a public archive into a folder's opening positions, without storing them."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import polars as pl

from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.base.spans import Span, intersect, midnight, without
from poly_pipeline.model.events.fee_refunds import REFUNDS
from poly_pipeline.model.schema import TEXT
from poly_pipeline.pipeline.imports.archive_reading import ArchiveFile, GroupContents, groups_of
from poly_pipeline.pipeline.imports.archive_rows import ONLY_STORED
from poly_pipeline.pipeline.imports.csv_stage import stage_folder
from poly_pipeline.pipeline.imports.intake import Intake
from poly_pipeline.pipeline.opening_positions.summing import EarlierFills, Summer
from poly_pipeline.store import parts
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.scope import Scope

Piece = tuple[Span, pl.DataFrame]


def sum_archive(
    lake: Lake,
    summer: Summer,
    wanted: list[Span],
    archive: list[ArchiveFile],
    origin: Path,
    *,
    has_later_files: bool = False,
) -> None:
    """Add the archive's fills of the wanted time to the opening positions. See `import_archive` for the rest."""
    with stage_folder(Intake(lake), origin.resolve()) as scratch:
        for group in reversed(groups_of(archive, wanted, has_later_files=has_later_files)):
            if intersect(wanted, summer.opening.gaps_of(group.layout.exchanges, group.days)):
                contents = GroupContents(lake, group)
                for earlier in read_ahead(_open_fills(contents, summer, wanted, scratch)):
                    summer.add(earlier)


def _open_fills(contents: GroupContents, summer: Summer, wanted: list[Span], scratch: Path) -> Iterator[EarlierFills]:
    """Yield the group's fills of open tokens, about a part's worth at once, and never of two days."""
    no_refunds_then = Scope(REFUNDS).idle
    for span, rows in _joined(_open_rows(contents, summer, scratch)):
        spans = without(intersect([span], wanted), contents.doubted)
        yield EarlierFills(spans, contents.contracts(span), contents.fills(rows, span), refunds_held=no_refunds_then)


def _open_rows(contents: GroupContents, summer: Summer, scratch: Path) -> Iterator[Piece]:
    """Yield the group's pieces without the columns that no sum needs, and where possible without closed tokens."""
    layout = contents.group.layout
    unread = [name for name in layout.columns if name in ONLY_STORED]
    columns = [name for name in layout.columns[1:] if name not in unread]
    for span, rows in contents.pieces(columns, scratch, summer.open_among):
        yield span, rows.with_columns(pl.lit(None, TEXT).alias(name) for name in unread)


def _joined(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Yield the pieces with the small ones of each day joined, since each costs as much as many thousands of rows."""
    for _, of_the_day in groupby(pieces, lambda piece: midnight(piece[0].start)):
        start, waiting = None, []
        for span, rows in of_the_day:
            start = span.start if start is None else start
            waiting.append(rows)
            if sum(map(len, waiting)) >= parts.FULL_ROWS:
                yield Span(start, span.end), pl.concat(waiting, rechunk=True)
                start, waiting = None, []
        if start is not None:
            yield Span(start, span.end), pl.concat(waiting, rechunk=True)
