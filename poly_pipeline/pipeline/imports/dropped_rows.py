"""Safeguards for stored rows that are missing from the rows that replace them.

Such rows are always backed up. Rows that were read from the chain are not dropped just because one source lacks them.
"""

import logging

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.origins import IMPORT, SUBGRAPH
from poly_pipeline.model.schema import SECOND
from poly_pipeline.pipeline.poly_data.formats import FILLS_CSV
from poly_pipeline.store import files, parquet
from poly_pipeline.store.commit import OnDrop
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)


class WouldDropRows(PipelineError):
    """A replacement was refused because it lacks rows that are stored."""


def back_up_dropped_rows(table: StoredTable, *, force: bool = False) -> OnDrop:
    """Return an `on_drop` callback for `commit` that saves the dropped rows in the backup folder.

    The callback raises WouldDropRows for rows that were read from the chain, unless `force` is set.
    """

    def back_up(part: Part, rows: pl.DataFrame) -> None:
        first, last = rows.select(first=SECOND.min(), last=SECOND.max()).row(0)
        span = Span(first, last + 1)
        is_from_chain = part.source not in (IMPORT, SUBGRAPH)
        if is_from_chain and not force:
            raise WouldDropRows(
                f"The source lacks {rows.height:,} rows of {table.name} that were read from the chain ({span}), so "
                "they are kept and that time is not replaced. Check with another source; "
                f"{table.lake.command('verify --repair --force')} drops them, and backs them up."
            )
        if table.table is ORDER_FILLED and not is_from_chain:
            path = table.lake.backup_path(f"replaced-rows-{first}.csv")
            files.replace(path, FILLS_CSV.header_line + FILLS_CSV.text(rows))
        else:
            path = table.lake.backup_path(f"replaced-rows-{table.name}-{first}.parquet")
            files.replace(path, parquet.encode(rows, {}))
        log.warning("%s rows of %s are not in their replacement; see %s.", f"{rows.height:,}", span, path)

    return back_up
