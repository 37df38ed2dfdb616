"""Everything that follows from order_filled and markets, with no network."""

from poly_pipeline.polymarket.aggregates import AGGREGATES
from poly_pipeline.store.cursor import write_cursor
from poly_pipeline.store.imported_rows import keep_rows_of_lost_parts
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import fills_table
from poly_pipeline.sync import exports
from poly_pipeline.sync.daily import sync_daily
from poly_pipeline.sync.trades import sync_trades


def derive_all(lake: Lake, csv: bool) -> None:
    keep_rows_of_lost_parts(lake)
    with lake.committing():
        write_cursor(lake)
        fills_table(lake).save_index()
    if csv:
        exports.update_fills_csv(lake)
        exports.update_market_csvs(lake)
    sync_trades(lake, csv)
    for aggregate in AGGREGATES.values():
        sync_daily(lake, aggregate.table)
