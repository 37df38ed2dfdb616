"""A wallet's P&L day by day."""

import duckdb
import polars as pl

# P&L moves when a wallet trades and when a mark moves, so each token's value is taken on those days alone,
# and the changes are summed.
_PNL_BY_DAY = """
WITH flows AS (
    SELECT token_id, date, market_id, nonusdc_side AS side, coalesce(side IN ('token1', 'token2'), false) AS is_binary,
        bought_shares - sold_shares - fee_shares AS shares, sold_usd - bought_usd - cash_fee_usd AS cash
    FROM wallet_flows WHERE wallet = $wallet
), owned AS (
    SELECT DISTINCT token_id, market_id, side, is_binary FROM flows
), closes AS (
    SELECT owned.token_id, date, CASE side WHEN 'token2' THEN 1 - close ELSE close END AS mark
    FROM owned JOIN daily_close ON coalesce(daily_close.token_id, daily_close.market_id)
        = CASE WHEN is_binary THEN owned.market_id ELSE owned.token_id END
), payouts AS (
    SELECT token_id, payout AS mark,
        greatest(resolved_at::DATE, (SELECT max(date) FROM closes WHERE closes.token_id = tokens.token_id),
            (SELECT max(date) FROM flows WHERE flows.token_id = tokens.token_id)) AS date
    FROM tokens WHERE payout IS NOT NULL AND token_id IN (SELECT token_id FROM flows)
), changes AS (
    SELECT token_id, date, sum(shares) AS shares, sum(cash) AS cash, arg_max(mark, rank) AS mark FROM (
        SELECT token_id, date, shares, cash, NULL AS mark, 0 AS rank FROM flows
        UNION ALL SELECT token_id, date, 0, 0, mark, 1 FROM closes
        UNION ALL SELECT token_id, date, 0, 0, mark, 2 FROM payouts
    ) GROUP BY ALL
), running AS (
    SELECT token_id, date, round(sum(shares) OVER days, 6) AS held,
        coalesce(sum(cash) OVER days + CASE WHEN held = 0 THEN 0
            ELSE held * last_value(mark IGNORE NULLS) OVER days END, 0) AS pnl
    FROM changes WINDOW days AS (PARTITION BY token_id ORDER BY date)
), moves AS (
    SELECT date, pnl - lag(pnl, 1, 0) OVER (PARTITION BY token_id ORDER BY date) AS move FROM running
)
SELECT date, sum(sum(move)) OVER (ORDER BY date) AS pnl_usd
FROM moves WHERE date >= (SELECT min(date) FROM flows) GROUP BY date ORDER BY date
"""


def pnl_by_day(connection: duckdb.DuckDBPyConnection, wallet: str) -> pl.DataFrame:
    """At each UTC day's close. The last value is the sum of the wallet's `positions`."""
    return pl.DataFrame(connection.sql(_PNL_BY_DAY, params={"wallet": wallet}).pl())
