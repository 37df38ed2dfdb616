-- Every amount is a whole number of millionths, so sums in DECIMAL are exact, whatever their order.
CREATE MACRO _exact_sum(amount) AS sum(amount::DECIMAL(38, 6));

CREATE VIEW positions AS
WITH flows AS (
    SELECT wallet, token_id, any_value(market_id) AS market_id, any_value(nonusdc_side) AS side,
        any_value(outcome) AS outcome, _exact_sum(bought_shares) AS bought_shares, _exact_sum(sold_shares) AS sold_shares,
        _exact_sum(bought_usd) AS bought_usd, _exact_sum(sold_usd) AS sold_usd, _exact_sum(fee_usd) AS fee_usd,
        _exact_sum(cash_fee_usd) AS cash_fee_usd, _exact_sum(fee_shares) AS fee_shares,
        sum(unknown_fee_fills) = 0 AS fees_known
    FROM wallet_flows GROUP BY wallet, token_id
), closes AS (
    SELECT coalesce(token_id, market_id) AS priced, token_id IS NULL AS as_first, arg_max(close, date) AS close
    FROM daily_close GROUP BY ALL
), marked AS (
    SELECT flows.*, bought_shares - sold_shares - fee_shares AS net_shares, payout, tokens.condition_id,
        coalesce(payout, CASE side WHEN 'token2' THEN round(1 - close, 15) ELSE close END) AS mark
    FROM flows
    LEFT JOIN tokens USING (token_id)
    LEFT JOIN closes ON as_first = coalesce(side IN ('token1', 'token2'), false)
        AND priced = CASE WHEN side IN ('token1', 'token2') THEN flows.market_id ELSE token_id END
)
SELECT wallet, market_id, token_id, outcome, net_shares::DOUBLE AS net_shares, bought_usd::DOUBLE AS bought_usd,
    sold_usd::DOUBLE AS sold_usd, fee_usd::DOUBLE AS fee_usd, mark, payout IS NOT NULL AS resolved,
    (sold_usd - bought_usd - cash_fee_usd)::DOUBLE
        + CASE WHEN net_shares = 0 THEN 0 ELSE net_shares::DOUBLE * mark END AS pnl_usd,
    sold_shares > bought_shares AS oversold, fees_known,
    CASE WHEN net_shares <> 0 AND payout IS NULL AND market_id IS NULL THEN
        CASE WHEN condition_id LIKE '0x03%' THEN 'combo whose payout is not known' ELSE 'market not known' END
    END AS flag
FROM marked;
