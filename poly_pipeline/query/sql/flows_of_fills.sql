-- Without the ledger, only trades move a wallet's shares and cash.
CREATE VIEW _flows AS
SELECT wallet, token_id, NULL::VARCHAR AS condition_id, date, bought_shares - sold_shares - fee_shares AS shares,
    sold_usd - bought_usd - cash_fee_usd AS cash_usd, bought_shares, bought_usd, sold_shares, sold_usd, fee_usd,
    0 AS transferred_shares, 0 AS transfers, 0 AS pool_steps, unknown_fee_fills
FROM wallet_flows;

CREATE VIEW _valued_flows AS SELECT *, 0 AS transferred_usd FROM _flows;

CREATE MACRO _even_price(outcomes) AS NULL::DOUBLE;
