-- What a token was worth at the end of each day on which that changed: its last price, or from its resolution on, its
-- payout. A folder of some wallets knows only their own trades, and so also takes Gamma's price for today.
CREATE VIEW _marks AS
WITH closes AS (
    SELECT token_id, date, close AS mark FROM daily_close WHERE token_id IS NOT NULL
    UNION ALL
    SELECT _tokens.token_id, date, CASE outcome_index WHEN 0 THEN close ELSE round(1 - close, 15) END
    FROM daily_close JOIN _tokens USING (market_id)
    WHERE daily_close.token_id IS NULL AND (outcome_index = 0 OR outcomes = 2)
), settled AS (
    SELECT token_id, coalesce(resolved_at::DATE, current_date) AS date, payout AS mark FROM _tokens WHERE payout IS NOT NULL
), today AS (
    SELECT token_id, current_date AS date, gamma_price AS mark FROM _tokens
    WHERE _keeps_only_wallets() AND payout IS NULL AND gamma_price IS NOT NULL
), final AS (
    SELECT *, 'payout' AS basis FROM settled UNION ALL SELECT *, 'gamma' FROM today
)
SELECT closes.*, 'trade' AS basis FROM closes LEFT JOIN final USING (token_id) WHERE final.date IS NULL OR closes.date < final.date
UNION ALL FROM final;
