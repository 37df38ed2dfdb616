"""A DuckDB view for every table, and for positions."""

import glob
from collections.abc import Iterable

import duckdb

from poly_pipeline.polymarket.schemas import STORED, Table
from poly_pipeline.store.lake import Lake

# Every amount is a whole number of millionths, so sums in DECIMAL are exact, whatever their order.
_POSITIONS = """
WITH flows AS (
    SELECT wallet, token_id, any_value(market_id) AS market_id, any_value(nonusdc_side) AS side,
        any_value(outcome) AS outcome,
        sum(bought_shares::DECIMAL(18, 6)) AS bought_shares, sum(sold_shares::DECIMAL(18, 6)) AS sold_shares,
        sum(bought_usd::DECIMAL(18, 6)) AS bought_usd, sum(sold_usd::DECIMAL(18, 6)) AS sold_usd,
        sum(fee_usd::DECIMAL(18, 6)) AS fee_usd, sum(cash_fee_usd::DECIMAL(18, 6)) AS cash_fee_usd,
        sum(fee_shares::DECIMAL(18, 6)) AS fee_shares, sum(unknown_fee_fills) = 0 AS fees_known
    FROM {flows} GROUP BY wallet, token_id
), closes AS (
    SELECT coalesce(token_id, market_id) AS priced, token_id IS NULL AS as_first, arg_max(close, date) AS close
    FROM daily_close GROUP BY ALL
), marked AS (
    SELECT flows.*, bought_shares - sold_shares - fee_shares AS net_shares,
        CASE side WHEN 'token1' THEN payout1 WHEN 'token2' THEN payout2 END AS payout,
        coalesce(payout, CASE side WHEN 'token2' THEN round(1 - close, 15) ELSE close END) AS mark
    FROM flows
    LEFT JOIN markets USING (market_id)
    LEFT JOIN closes ON as_first = coalesce(side IN ('token1', 'token2'), false)
        AND priced = CASE WHEN side IN ('token1', 'token2') THEN flows.market_id ELSE token_id END
)
SELECT wallet, market_id, token_id, outcome, net_shares::DOUBLE AS net_shares, bought_usd::DOUBLE AS bought_usd,
    sold_usd::DOUBLE AS sold_usd, fee_usd::DOUBLE AS fee_usd, mark, payout IS NOT NULL AS resolved,
    (sold_usd - bought_usd - cash_fee_usd)::DOUBLE
        + CASE WHEN net_shares = 0 THEN 0 ELSE net_shares::DOUBLE * mark END AS pnl_usd,
    sold_shares > bought_shares AS oversold, fees_known
FROM marked
"""

_SQL_TYPES = {
    "text": "VARCHAR",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "UTC time": "TIMESTAMPTZ",
    "list of text": "VARCHAR[]",
}


def new_connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def connect(lake: Lake) -> duckdb.DuckDBPyConnection:
    """The views glob their folders, so a connection that stays open sees new data."""
    connection = new_connection()
    for table in STORED:
        create_view(connection, lake, table)
    connection.execute(f"CREATE VIEW positions AS {positions_of('wallet_flows')}")
    return connection


def create_view(connection: duckdb.DuckDBPyConnection, lake: Lake, table: Table) -> None:
    folder = lake.tables / table.name
    patterns = [f"{glob.escape(folder.as_posix())}/*/*.parquet"] if any(folder.glob("*/*.parquet")) else []
    connection.execute(f"CREATE VIEW {table.name} AS FROM {relation(table, patterns)}")


def positions_of(flows: str) -> str:
    return _POSITIONS.format(flows=flows)


def relation(table: Table, patterns: Iterable[str]) -> str:
    """SQL for the rows of these files; with none, for no rows of the right types."""
    if quoted := ["'" + pattern.replace("'", "''") + "'" for pattern in patterns]:
        return f"read_parquet([{', '.join(quoted)}], hive_partitioning = false)"
    columns = ", ".join(f'NULL::{_SQL_TYPES[column.kind]} AS "{column.name}"' for column in table.columns)
    return f"(SELECT {columns} WHERE false)"
