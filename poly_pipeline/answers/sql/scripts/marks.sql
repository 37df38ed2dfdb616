-- What a token was worth. A mark holds at any time after its `since`, and of several the one with the highest `rank` does.
-- That is the newest price, and from the resolution on the payout. A folder of some wallets knows only their own trades,
-- and so also has sampled prices, or else Gamma's.

-- A pool's price ranks below every other, so that the marks of a market with an order book are the same with the ledger
-- and without it. A close that an older recipe made has no `traded_at`, and does not say where it was traded.
CREATE TABLE _closes AS
WITH closes AS (
    SELECT market_id, token_id, date, since, coalesce(book_close, close) AS close,
        coalesce(_second(book_traded_at), _second(traded_at), since) AS traded,
        traded_at IS NOT NULL AND book_close IS NULL AS is_of_a_pool
    FROM (FROM daily_close UNION ALL BY NAME FROM _opening_closes)
)
SELECT token_id, date, since, traded, is_of_a_pool, close AS mark FROM closes WHERE token_id IS NOT NULL
UNION ALL
SELECT _tokens.token_id, date, since, traded, is_of_a_pool, CASE outcome_index WHEN 0 THEN close ELSE round(1 - close, 15) END
FROM closes JOIN _tokens USING (market_id)
WHERE closes.token_id IS NULL AND (outcome_index = 0 OR outcomes = 2);

-- A sample was observed at some time in its interval, so it is known only once that has ended. One with no interval is
-- a payout, whose time is not that of the resolution.
CREATE VIEW _samples AS
WITH sampled AS (
    SELECT token_id, timestamp + to_seconds(resolution_seconds) AS marked_at, price AS mark FROM market_prices
    WHERE resolution_seconds > 0
)
SELECT *, 'price history' AS mark_source FROM sampled
UNION ALL
SELECT token_id, least(updated_at, to_timestamp(_moment())), [price1, price2][outcome_index + 1] AS gamma_price, 'gamma'
FROM _tokens JOIN _as_gamma_knew_them(_gamma_markets) USING (market_id)
WHERE _keeps_only_wallets() AND gamma_price IS NOT NULL AND payout IS NULL AND updated_at IS NOT NULL
    AND token_id NOT IN (SELECT token_id FROM sampled);

CREATE TABLE _marks AS
SELECT token_id, since, _price_rank(traded, is_of_a_pool) AS rank, mark, 'trade' AS mark_source,
    NULL::TIMESTAMPTZ AS marked_at
FROM _closes
UNION ALL
-- A sample is of the time just before `marked_at`, so a trade of that very second is newer.
SELECT token_id, _second(marked_at) - 1, _second(marked_at) - 0.5, mark, mark_source, marked_at FROM _samples
UNION ALL
SELECT token_id, coalesce(_second(resolved_at), _moment() - 1), 'infinity'::DOUBLE, payout, 'payout', resolved_at
FROM _tokens WHERE payout IS NOT NULL;

-- The next two are what carrying/marks.py reads. A token's first mark is its worth before it has any price.
CREATE TABLE _token_facts AS
SELECT token_id, market_id, coalesce(moved.condition_id, _tokens.condition_id) AS condition_id, payout,
    CASE WHEN payout IS NOT NULL THEN coalesce(_second(resolved_at), _moment() - 1) END AS paid_at, is_paid_on_chain,
    _even_price(outcomes) AS first_mark, _has_whole_life(created_at) AS has_whole_life,
    _v2_module(moved.condition_id) NOT IN ('01', '02', '03') AS is_of_an_unknown_module
FROM _tokens FULL JOIN (
    SELECT token_id, max(condition_id) AS condition_id FROM _flows WHERE token_id IS NOT NULL GROUP BY token_id
) AS moved USING (token_id);

-- Just the marks that outrank all earlier ones of their token, so that each holds until the next.
CREATE VIEW _mark_changes AS
SELECT token_id, since, rank, mark, CASE
    WHEN mark_source = 'payout' AND NOT is_paid_on_chain THEN 'provisional payout'
    WHEN rank < 0 THEN 'pool trade'
    ELSE mark_source
END AS mark_source, to_timestamp(CASE WHEN mark_source = 'payout' THEN since ELSE _second_of_rank(rank) END) AS marked_at
FROM _marks JOIN _token_facts USING (token_id) WHERE mark IS NOT NULL
QUALIFY rank = max(rank) OVER (PARTITION BY token_id ORDER BY since);
