"""Which rows of the lake each of poly_data's CSV files holds."""

from collections.abc import Callable
from functools import partial

import polars as pl

from poly_pipeline.polymarket.poly_data import FILLS_CSV, MARKETS_CSV, TRADES_CSV, CsvFormat
from poly_pipeline.store.catalog import again_if_replaced
from poly_pipeline.store.csv_mirror import CsvMirror, Piece
from poly_pipeline.store.cursor import unbroken_range
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.market_table import MarketTable
from poly_pipeline.store.parts import Part, PartTable, fills_table, trades_table

Export = tuple[CsvMirror, Callable[[], list[Piece]]]


def fills_export(lake: Lake) -> Export:
    def pieces() -> list[Piece]:
        # Under the lock, since a replacement that is half done looks like a hole.
        with lake.committing():
            return _event_pieces(fills_table(lake), FILLS_CSV)

    return CsvMirror(lake, lake.fills_csv, FILLS_CSV), pieces


def trades_export(lake: Lake) -> Export:
    return CsvMirror(lake, lake.trades_csv, TRADES_CSV), lambda: _event_pieces(trades_table(lake), TRADES_CSV)


def market_exports(lake: Lake) -> list[Export]:
    return [
        (CsvMirror(lake, lake.markets_csv, MARKETS_CSV), partial(_market_pieces, lake, looked_up=False)),
        (CsvMirror(lake, lake.missing_markets_csv, MARKETS_CSV), partial(_market_pieces, lake, looked_up=True)),
    ]


@again_if_replaced
def update_fills_csv(lake: Lake, append_only: int | None = None) -> None:
    mirror, pieces = fills_export(lake)
    mirror.update(pieces, append_only=append_only)


def update_trades_csv(lake: Lake) -> None:
    """The caller holds the lock of trades."""
    mirror, pieces = trades_export(lake)
    mirror.update(pieces)


def update_market_csvs(lake: Lake) -> None:
    """Both, since a market that a listing brings moves from one to the other."""
    with lake.lock("markets"):
        for mirror, pieces in market_exports(lake):
            mirror.update(pieces)


def _event_pieces(table: PartTable, form: CsvFormat) -> list[Piece]:
    parts = table.parts()
    unbroken = unbroken_range(table.lake.manifest(), parts)
    if unbroken is None:
        return []
    start, end = unbroken.span

    def rows_up_to_cursor(part: Part) -> int:
        whole = part.rows - part.tail_rows if start <= part.start < end else 0
        return whole + (part.tail_rows if part.end == end and unbroken.last_id else 0)

    return [
        Piece(part.lineage, part.labels, rows, partial(table.rows_of, part, form.columns))
        for part in parts
        if (rows := rows_up_to_cursor(part))
    ]


def _market_pieces(lake: Lake, *, looked_up: bool) -> list[Piece]:
    table = MarketTable(lake)

    def load(name: str) -> pl.DataFrame:
        return table.read(name, [*MARKETS_CSV.columns, "looked_up"]).filter(pl.col("looked_up") == looked_up)

    shares = {name: footer["looked_up" if looked_up else "listed"] for name, footer in table.scan().items()}
    return [
        Piece(name, digest, rows, partial(load, name), appends=False) for name, (rows, digest) in shares.items() if rows
    ]
