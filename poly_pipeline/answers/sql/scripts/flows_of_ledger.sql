CREATE VIEW _flows AS SELECT * REPLACE (coalesce(settled_usd, 0) AS settled_usd) FROM balance_changes;

-- Shares from a split can be held before there is any price. A whole set is worth a dollar.
CREATE MACRO _even_price(outcomes) AS 1 / coalesce(outcomes, 2);

-- Shares that come or go by transfer, or in an unclear step, are no gain or loss. So they count as bought or sold at the
-- newest price of an earlier minute. Where there is none, the first price stands in if it came at once, or is a sample.
CREATE TABLE _valued_transfers AS
WITH moved AS MATERIALIZED (
    SELECT wallet, token_id, _second(timestamp) AS since, shares FROM _transfers
), sides AS MATERIALIZED (
    FROM _tokens SEMI JOIN moved USING (token_id)
), minutes AS (
    SELECT market_id, timestamp, close, in_pools.market_id IS NOT NULL AS is_of_a_pool
    FROM _transfer_candles LEFT JOIN (
        SELECT DISTINCT market_id, date_trunc('minute', timestamp) AS timestamp FROM _transfer_pool_trades
    ) AS in_pools USING (market_id, timestamp)
    UNION ALL
    -- A folder of wallets has no candles, but it has their own trades.
    SELECT market_id, date_trunc('minute', timestamp),
        arg_max(round(abs(outcome_index + (cash_usd + fee_usd) / shares), 9), (block_number, log_index)), false
    FROM _own_trades JOIN _tokens USING (token_id)
    WHERE outcomes = 2 AND -(cash_usd + fee_usd) / shares BETWEEN 0 AND 1
    GROUP BY ALL
), seen AS (
    -- A day's close is known only once the day has ended, and a sample of that day may be newer. The fractions of a second
    -- put a minute's close after a sample that ends with that minute.
    SELECT token_id, epoch(timestamp) + 60 AS known, _price_rank(known - 0.25, is_of_a_pool) AS rank,
        abs(outcome_index - close) AS price, true AS may_stand_in
    FROM minutes JOIN sides USING (market_id) WHERE outcome_index = 0 OR outcomes = 2
    UNION ALL
    SELECT token_id, epoch(date) + 86400, _price_rank(traded, is_of_a_pool), mark, false
    FROM _closes SEMI JOIN moved USING (token_id)
    UNION ALL
    SELECT token_id, epoch(marked_at), epoch(marked_at) - 0.5, mark, true FROM _samples SEMI JOIN moved USING (token_id)
), prices AS MATERIALIZED (
    SELECT token_id, known, may_stand_in, arg_max(price, rank) OVER (PARTITION BY token_id ORDER BY known) AS price
    FROM seen
), firsts AS (
    SELECT token_id, min(known) AS first_known, arg_min(price, known) AS first_price
    FROM prices WHERE may_stand_in GROUP BY token_id
)
SELECT moved.*, CASE WHEN _second(resolved_at) <= since THEN payout ELSE coalesce(
    price, CASE WHEN first_known <= since + 60 OR _keeps_only_wallets() THEN first_price END, _even_price(outcomes)
) END AS price
FROM moved ASOF LEFT JOIN prices ON prices.token_id = moved.token_id AND known <= since
LEFT JOIN firsts ON firsts.token_id = moved.token_id LEFT JOIN sides ON sides.token_id = moved.token_id;

CREATE MACRO _has_whole_life(born) AS _flows_from() = 0 AND coalesce(born, to_timestamp(0)) >= _whole_since();
