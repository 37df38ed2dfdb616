-- Without the ledger, only trades move a wallet's shares and cash.
CREATE VIEW _flows AS
SELECT wallet, token_id, NULL::VARCHAR AS condition_id, date, bought_shares - sold_shares - fee_shares AS shares,
    sold_usd - bought_usd - cash_fee_usd AS cash_usd, bought_shares, bought_usd, sold_shares, sold_usd, fee_usd,
    0 AS transferred_shares, 0 AS transfers, 0 AS pool_steps,
    CASE WHEN fee_usd > 0 AND list_contains(_days_without_refunds(), date) THEN fills ELSE unknown_fee_fills END
        AS unknown_fee_fills
FROM wallet_flows;

CREATE VIEW _valued_flows AS SELECT *, 0 AS transferred_usd FROM _flows;

CREATE MACRO _even_price(outcomes) AS NULL::DOUBLE;

-- Shares also come from splits, which are not seen here.
CREATE MACRO _has_whole_life(born) AS false;
