"""A whole stored table, for the user's own work in polars."""

import polars as pl

from poly_pipeline.answers.figures.market_data import markets
from poly_pipeline.answers.planning.subjects import Question
from poly_pipeline.answers.scanning.daily_rows import Pieces
from poly_pipeline.answers.scanning.file_queries import is_daily
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.answers.sql.database import note_caveats
from poly_pipeline.base.spans import ALL_TIME
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import SECOND, Table


def scan(reading: Reading, table: Table) -> pl.LazyFrame:
    """Its files as they are, or with `as_of` what they held at that moment."""
    note_caveats(reading, [table.name])
    rows = reading.scan(table)
    if reading.as_of is None:
        return rows
    if table is MARKETS:
        return markets(reading, Question()).lazy()
    if not is_daily(table):
        return rows.filter(reading.moment > SECOND)
    pieces, day = (
        Pieces(reading, table, ALL_TIME),
        pl.col("date" if "date" in table.schema else "timestamp").dt.epoch("s"),
    )
    return pl.concat(
        [rows.filter(day < reading.moment, ~day.is_in(pieces.cut_days)), pieces.edges().drop("since").lazy()]
    )
