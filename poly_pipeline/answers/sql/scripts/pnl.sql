-- P&L is the change in a wallet's worth from _start() to _end(): the cash that moved, plus its holdings at the end, less
-- those at the start. Each is marked as things stood before that moment.
CREATE VIEW _pnl AS
WITH ended AS (
    -- Most of history: tokens that had paid out before the period, and did not move in it.
    SELECT token_id FROM _tokens WHERE payout IS NOT NULL AND _second(resolved_at) < _start()
    EXCEPT SELECT token_id FROM _flows WHERE since >= _start()
), sums AS (
    SELECT wallet, token_id, condition_id AS flow_condition,
        _sum_of_millionths((since < _start())::INTEGER * shares) AS first_shares, _sum_of_millionths(shares) AS net_shares,
        _sum_of_millionths((since >= _start())::INTEGER * COLUMNS('^(cash_usd|bought_.*|sold_.*|fee_usd|settled_usd)$')),
        bool_or(since >= _start() AND transfers > 0) AS has_transfers,
        bool_or(since >= _start() AND pool_steps > 0) AS has_pool_steps,
        bool_or(since >= _start() AND unknown_fee_fills > 0) AS has_unknown_fees,
        bool_or(since >= _start()) AS has_moved
    FROM _flows ANTI JOIN ended USING (token_id) GROUP BY wallet, token_id, condition_id
), marks AS (
    SELECT token_id, arg_max(mark, rank) FILTER (since < _start()) AS first_price, arg_max(mark, rank) AS last_price,
        arg_max(mark_source, rank) AS mark_source, arg_max_null(marked_at, rank) AS marked_at,
        bool_or(mark_source = 'payout' AND since < _start()) AS was_resolved,
        bool_or(mark_source IN ('price history', 'gamma')) AS is_sampled,
        arg_max(mark_source, rank) FILTER (since < _start()) = 'trade' AS opens_at_a_trade
    FROM _marks WHERE since < _end() GROUP BY token_id
), transferred AS (
    SELECT wallet, token_id, sum(shares * price) AS usd FROM _valued_transfers WHERE since >= _start() GROUP BY ALL
), marked AS (
    SELECT sums.*, mark_source, marked_at, coalesce(was_resolved, false) AS was_resolved, created_at AS born,
        coalesce(_tokens.market_id, of_condition.market_id) AS market_id, outcome,
        coalesce(flow_condition, _tokens.condition_id) AS condition_id,
        coalesce(first_price, _even_price(outcomes)) AS first_mark, coalesce(transferred.usd, 0) AS transferred_usd,
        CASE WHEN token_id IS NOT NULL THEN coalesce(last_price, _even_price(outcomes)) END AS mark,
        _keeps_only_wallets() AND NOT is_sampled AND (
            (net_shares <> 0 AND mark_source = 'trade') OR (first_shares <> 0 AND opens_at_a_trade)
        ) AS is_stale
    FROM sums LEFT JOIN marks USING (token_id) LEFT JOIN _tokens USING (token_id) LEFT JOIN transferred USING (wallet, token_id)
    LEFT JOIN (SELECT condition_id, min(market_id) AS market_id FROM _gamma_markets GROUP BY ALL) AS of_condition
        ON of_condition.condition_id = CASE WHEN token_id IS NULL THEN flow_condition END
)
SELECT wallet, market_id, token_id, outcome, net_shares, bought_usd, sold_usd, fee_usd, mark,
    coalesce(mark_source = 'payout', false) AS resolved,
    cash_usd - transferred_usd + _worth(net_shares, mark) - _worth(first_shares, first_mark) AS pnl_usd,
    sold_shares > bought_shares AS oversold, NOT has_unknown_fees AS fees_known,
    nullif(concat_ws('; ',
        CASE WHEN net_shares <> 0 AND NOT resolved THEN CASE
            WHEN _v2_module(condition_id) = '03' THEN 'combo whose payout is not known'
            WHEN market_id IS NULL THEN 'market not known'
            WHEN mark_source IS NULL THEN 'no price yet'
        END END,
        CASE WHEN is_stale THEN 'stale price, of its own last trade' END,
        CASE WHEN net_shares < 0 AND NOT was_resolved AND _has_whole_life(born) THEN 'negative balance, so a log is missing' END,
        CASE WHEN has_transfers THEN CASE
            WHEN _v2_module(condition_id) NOT IN ('01', '02', '03')
            THEN 'unclear steps or transfers in a module that is not known, valued at the price of their time'
            ELSE 'transfers, valued at the price of their time'
        END END,
        CASE WHEN has_pool_steps THEN 'liquidity, which counts only once it is removed' END
    ), '') AS flag,
    cash_usd, round(sold_usd - bought_usd + settled_usd - cash_usd, 6) + 0 AS cash_fee_usd,
    settled_usd, transferred_usd, _worth(net_shares, mark) AS value_usd, mark_source, marked_at,
    condition_id, _worth(first_shares, first_mark) AS opening_usd, first_shares, first_mark, was_resolved, born
FROM marked WHERE has_moved OR (first_shares <> 0 AND first_mark IS DISTINCT FROM mark) OR (net_shares <> 0 AND NOT resolved);

CREATE VIEW positions AS
SELECT * EXCLUDE (condition_id, opening_usd, first_shares, first_mark, was_resolved, born),
    coalesce(born, _earliest_birth(condition_id)) >= _flows_whole_since() AS complete
FROM _pnl;

-- The shares of resolved markets that are still in a wallet at _end(), at their payout.
CREATE VIEW _claimable AS
SELECT wallet, token_id, _worth(_sum_of_millionths(shares), any_value(mark)) AS usd
FROM _flows JOIN (SELECT token_id, mark FROM _marks WHERE mark_source = 'payout' AND since < _end()) USING (token_id)
GROUP BY wallet, token_id;
