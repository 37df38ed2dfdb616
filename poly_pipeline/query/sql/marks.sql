-- What a token was worth at the end of each day on which that changed: its last price, or from its resolution on, its
-- payout. A folder of some wallets knows only their own trades, and so takes sampled prices, or else Gamma's for today.
CREATE VIEW _marks AS
WITH traded AS (
    SELECT token_id, date, close AS mark FROM daily_close WHERE token_id IS NOT NULL
    UNION ALL
    SELECT _tokens.token_id, date, CASE outcome_index WHEN 0 THEN close ELSE round(1 - close, 15) END
    FROM daily_close JOIN _tokens USING (market_id)
    WHERE daily_close.token_id IS NULL AND (outcome_index = 0 OR outcomes = 2)
), sampled AS (
    SELECT token_id, (timestamp - INTERVAL 1 SECOND)::DATE AS date, arg_max(price, timestamp) AS mark FROM market_prices GROUP BY ALL
), closes AS (
    SELECT *, 'price history' AS basis FROM sampled UNION ALL SELECT *, 'trade' FROM traded ANTI JOIN sampled USING (token_id, date)
), settled AS (
    SELECT token_id, coalesce(resolved_at::DATE, current_date) AS date, payout AS mark FROM _tokens WHERE payout IS NOT NULL
), today AS (
    SELECT token_id, current_date AS date, gamma_price AS mark FROM _tokens
    WHERE _keeps_only_wallets() AND payout IS NULL AND gamma_price IS NOT NULL AND token_id NOT IN (SELECT token_id FROM sampled)
), final AS (
    SELECT *, 'payout' AS basis FROM settled UNION ALL SELECT *, 'gamma' FROM today
)
SELECT closes.* FROM closes LEFT JOIN final USING (token_id) WHERE final.date IS NULL OR closes.date < final.date
UNION ALL FROM final;
