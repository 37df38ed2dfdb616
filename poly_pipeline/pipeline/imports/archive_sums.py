"""Summing the rows of a public archive into a folder's opening positions, without storing them."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.base.spans import Span, intersect, without
from poly_pipeline.model.events.fee_refunds import REFUNDS
from poly_pipeline.model.schema import TEXT
from poly_pipeline.pipeline.imports.archive_reading import ArchiveFile, GroupContents, groups_of
from poly_pipeline.pipeline.imports.archive_rows import ONLY_STORED, TOKEN_PATTERN, traded_token
from poly_pipeline.pipeline.imports.csv_stage import stage_folder
from poly_pipeline.pipeline.imports.intake import Intake
from poly_pipeline.pipeline.opening_positions.summing import EarlierFills, Summer
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.scope import Scope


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
    """Yield the group's fills of open tokens. Most rows are dropped before they are checked, which saves the time."""
    layout = contents.group.layout
    unread = [name for name in layout.columns if name in ONLY_STORED]
    no_refunds_then = Scope(REFUNDS).idle
    for span, rows in contents.pieces([name for name in layout.columns[1:] if name not in unread], scratch):
        tokens = rows.select(traded_token(layout)).to_series()
        distinct = tokens.unique()
        if distinct.str.contains(TOKEN_PATTERN).fill_null(False).all():  # Otherwise the check below names the row.
            rows = rows.filter(tokens.is_in(summer.open_among(distinct).implode()))
        fills = contents.fills(rows.with_columns(pl.lit(None, TEXT).alias(name) for name in unread), span)
        spans = without(intersect([span], wanted), contents.doubted)
        yield EarlierFills(spans, contents.contracts(span), fills, refunds_held=no_refunds_then)
