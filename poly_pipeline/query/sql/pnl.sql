-- P&L is the change in a wallet's worth: the cash that moved, plus its holdings at the end, less those at the start.
-- Each is marked as things stood before that moment.
CREATE MACRO _pnl(first_day, end_day) AS TABLE
WITH ended AS (
    -- Most of history: tokens that had paid out before the period, and did not move in it.
    SELECT token_id FROM _tokens WHERE payout IS NOT NULL AND resolved_at < first_day
    EXCEPT SELECT token_id FROM _flows WHERE date >= first_day AND date < end_day
), sums AS (
    SELECT wallet, token_id, condition_id AS flow_condition,
        _exact_sum(CASE WHEN date < first_day THEN shares ELSE 0 END) AS first_shares, _exact_sum(shares) AS net_shares,
        _exact_sum((date >= first_day)::INTEGER * COLUMNS('^(cash_usd|bought_.*|sold_.*|fee_usd)$')),
        sum((date >= first_day)::INTEGER * COLUMNS('^(transferred_usd|transfers|pool_steps|unknown_fee_fills)$')),
        bool_or(date >= first_day) AS has_moved
    FROM _valued_flows ANTI JOIN ended USING (token_id) WHERE date < end_day
    GROUP BY wallet, token_id, condition_id
), marks AS (
    SELECT token_id, arg_max(mark, date) FILTER (date < first_day) AS first_price, arg_max(mark, date) AS last_price,
        arg_max(basis, date) AS basis, bool_or(basis = 'payout' AND date < first_day) AS was_resolved
    FROM _marks WHERE date < end_day GROUP BY token_id
), marked AS (
    SELECT sums.*, basis, coalesce(was_resolved, false) AS was_resolved, created_at AS born,
        coalesce(_tokens.market_id, of_condition.market_id) AS market_id, outcome,
        coalesce(flow_condition, _tokens.condition_id) AS condition_id,
        coalesce(first_price, _even_price(outcomes)) AS first_mark,
        CASE WHEN token_id IS NOT NULL THEN coalesce(last_price, _even_price(outcomes)) END AS mark
    FROM sums LEFT JOIN marks USING (token_id) LEFT JOIN _tokens USING (token_id)
    LEFT JOIN (SELECT condition_id, min(market_id) AS market_id FROM _gamma_markets GROUP BY ALL) AS of_condition
        ON of_condition.condition_id = CASE WHEN token_id IS NULL THEN flow_condition END
)
SELECT wallet, market_id, token_id, outcome, net_shares::DOUBLE AS net_shares, bought_usd::DOUBLE AS bought_usd,
    sold_usd::DOUBLE AS sold_usd, fee_usd::DOUBLE AS fee_usd, mark, coalesce(basis = 'payout', false) AS resolved,
    cash_usd::DOUBLE - transferred_usd + _worth(net_shares, mark) - _worth(first_shares, first_mark) AS pnl_usd,
    sold_shares > bought_shares AS oversold, unknown_fee_fills = 0 AS fees_known,
    nullif(concat_ws('; ',
        CASE WHEN net_shares <> 0 AND NOT resolved THEN CASE
            WHEN condition_id LIKE '0x03%' AND condition_id[41:56] = '0000000000000000' THEN 'combo whose payout is not known'
            WHEN market_id IS NULL THEN 'market not known'
            WHEN basis IS NULL THEN 'no price yet'
            WHEN _keeps_only_wallets() AND basis = 'trade' THEN 'stale price, of its own last trade'
        END END,
        CASE WHEN net_shares < 0 AND _has_whole_life(born) THEN 'negative balance, so a log is missing' END,
        CASE WHEN transfers > 0 THEN 'transfers, valued at that day''s price' END,
        CASE WHEN pool_steps > 0 THEN 'liquidity, which counts only once it is removed' END
    ), '') AS flag,
    cash_usd::DOUBLE AS cash_usd, condition_id, bought_shares::DOUBLE AS bought_shares,
    first_mark, was_resolved
FROM marked WHERE has_moved OR (first_shares <> 0 AND first_mark IS DISTINCT FROM mark) OR (net_shares <> 0 AND NOT resolved);

CREATE VIEW positions AS
SELECT * EXCLUDE (condition_id, bought_shares, first_mark, was_resolved) FROM _pnl(DATE '1970-01-01', DATE '2100-01-01');

-- P&L moves when a wallet acts and when a mark moves, so each token's value is taken on those days alone.
CREATE MACRO _pnl_by_day(owner) AS TABLE
WITH flows AS (
    SELECT token_id, date, shares, cash_usd - transferred_usd AS cash FROM _valued_flows WHERE wallet = owner
), changes AS (
    SELECT token_id, date, sum(shares) AS shares, sum(cash) AS cash, max(mark) AS mark FROM (
        SELECT *, NULL AS mark FROM flows
        UNION ALL SELECT token_id, date, 0, 0, mark FROM _marks SEMI JOIN flows USING (token_id)
    ) GROUP BY ALL
), running AS (
    SELECT token_id, date, coalesce(sum(cash) OVER days + _worth(
        round(sum(shares) OVER days, 6), coalesce(last_value(mark IGNORE NULLS) OVER days, _even_price(outcomes))
    ), 0) AS pnl
    FROM changes LEFT JOIN _tokens USING (token_id) WINDOW days AS (PARTITION BY token_id ORDER BY date)
), moves AS (
    SELECT date, pnl - lag(pnl, 1, 0) OVER (PARTITION BY token_id ORDER BY date) AS move FROM running
)
SELECT date, sum(sum(move)) OVER (ORDER BY date) AS pnl_usd
FROM moves WHERE date >= (SELECT min(date) FROM flows) GROUP BY date ORDER BY date;
