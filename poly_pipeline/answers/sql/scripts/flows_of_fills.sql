-- Only trades move a wallet's shares and cash. Opening positions stand in for the days before them.
CREATE VIEW _flows AS
SELECT wallet, token_id, NULL::VARCHAR AS condition_id, date, since, bought_shares - sold_shares - fee_shares AS shares,
    sold_usd - bought_usd - cash_fee_usd AS cash_usd, bought_shares, bought_usd, sold_shares, sold_usd, fee_usd,
    0 AS settled_usd, 0 AS transfers, 0 AS pool_steps,
    CASE WHEN fee_usd > 0 AND list_contains(_days_without_refunds(), date) THEN fills ELSE unknown_fee_fills END
        AS unknown_fee_fills
FROM (FROM wallet_flows WHERE date >= _opening_day() UNION ALL BY NAME FROM _opening_flows);

CREATE VIEW _valued_transfers AS
SELECT '' AS wallet, '' AS token_id, 0 AS since, 0::DOUBLE AS shares, 0::DOUBLE AS price WHERE false;

CREATE MACRO _even_price(outcomes) AS NULL::DOUBLE;

-- Shares also come from splits, which are not seen here.
CREATE MACRO _has_whole_life(born) AS false;
