-- No condition of Protocol V2 is older than its contracts.
CREATE MACRO _earliest_birth(condition) AS
CASE WHEN _v2_module(condition) IS NOT NULL THEN TIMESTAMPTZ '2026-05-20' ELSE to_timestamp(0) END;

-- A token's balances are complete where the ledger has run without a hole since before it came to be.
CREATE VIEW _complete_tokens AS
SELECT token_id, coalesce(condition_tokens.timestamp, created_at) AS born
FROM (SELECT DISTINCT token_id, condition_id AS of_token FROM balance_changes WHERE token_id IS NOT NULL)
LEFT JOIN condition_tokens USING (token_id) LEFT JOIN _tokens USING (token_id)
WHERE coalesce(born, _earliest_birth(of_token)) >= _whole_since();

CREATE VIEW balances AS
SELECT wallet, token_id, shares::DOUBLE AS shares, _complete_tokens.token_id IS NOT NULL AS complete
FROM (SELECT wallet, token_id, _exact_sum(shares) AS shares FROM balance_changes WHERE token_id IS NOT NULL GROUP BY ALL)
LEFT JOIN _complete_tokens USING (token_id) WHERE shares <> 0;

-- Conversions move collateral between a neg-risk event's conditions, so only the whole event has a figure. Compressions
-- move it between combos, which have none.
CREATE VIEW open_interest AS
WITH listed AS (
    SELECT unnest(list_distinct([condition_id, _position_condition(token1), _position_condition(alt_token1)])) AS named,
        condition_id, market_id, event_id, neg_risk_id, created_at, _keeps_all_of(event_slug) AS is_kept
    FROM _pot_markets
), conditions AS (
    SELECT named, coalesce(any_value(listed.condition_id), named) AS own, min(market_id) AS market_id,
        any_value(event_id) AS event_id, bool_or(is_kept) AS is_kept, coalesce(min(timestamp), min(created_at)) AS born,
        coalesce(any_value(prepared.neg_risk_id), any_value(listed.neg_risk_id)) AS neg_risk_id
    FROM listed FULL JOIN (
        SELECT condition_id AS named, timestamp, neg_risk_id FROM _pot_tokens WHERE outcome_index = 0
    ) AS prepared USING (named) GROUP BY named
), grouped AS (
    SELECT *, _v2_module(named) AS module,
        coalesce(neg_risk_id, CASE WHEN module = '02' THEN named[:60] || '000000' END) AS of_event,
        CASE WHEN module IS DISTINCT FROM '03' THEN coalesce(of_event, own) END AS pot
    FROM (
        FROM conditions UNION ALL BY NAME
        SELECT DISTINCT condition_id AS named, condition_id AS own FROM collateral_changes
        WHERE condition_id IS NOT NULL AND condition_id NOT IN (SELECT named FROM conditions)
    )
), pots AS (
    SELECT pot, bool_and(of_event IS NULL) AS is_one_condition, min(market_id) AS market_id, min(event_id) AS event_id,
        bool_and(coalesce(born, _earliest_birth(named)) >= _whole_since())
            AND (is_one_condition OR coalesce(bool_or(is_kept), _keeps_all_of(NULL))) AS complete
    FROM grouped GROUP BY pot
), changes AS (
    SELECT coalesce(collateral_changes.neg_risk_id, pot) AS pot, date, _exact_sum(usd) AS usd
    FROM collateral_changes LEFT JOIN grouped ON named = condition_id GROUP BY ALL
), totals AS (
    SELECT pot, date, sum(usd) OVER days AS usd, lead(date, 1, _last_day() + 1) OVER days AS next_change
    FROM changes WHERE pot IS NOT NULL WINDOW days AS (PARTITION BY pot ORDER BY date)
), every_day AS (
    SELECT pot, usd, date + unnest(range(CASE WHEN usd = 0 THEN 1 ELSE greatest(next_change - date, 1) END))::INTEGER AS date
    FROM totals
)
SELECT CASE WHEN is_one_condition THEN pot END AS condition_id, CASE WHEN is_one_condition THEN market_id END AS market_id,
    event_id, date, usd::DOUBLE AS usd,
    CASE WHEN is_one_condition IS NOT true THEN pot END AS neg_risk_id,
    coalesce(complete, _earliest_birth(pot) >= _whole_since()) AS complete
FROM every_day LEFT JOIN pots USING (pot);
