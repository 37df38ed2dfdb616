-- What a token was worth. A mark holds for any cut after `since`, and of several the one with the highest `rank` does.
-- It is the newest price, and from the resolution on the payout. A folder of some wallets knows only their own trades,
-- and so also has sampled prices, or else Gamma's. A close that an older recipe made has no `traded_at`.
CREATE VIEW _closes AS
WITH closes AS (
    SELECT *, coalesce(_second(traded_at), since) AS traded FROM daily_close
)
SELECT token_id, date, since, traded, close AS mark FROM closes WHERE token_id IS NOT NULL
UNION ALL
SELECT _tokens.token_id, date, since, traded, CASE outcome_index WHEN 0 THEN close ELSE round(1 - close, 15) END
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
SELECT token_id, least(gamma_price_at, to_timestamp(_moment())), gamma_price, 'gamma' FROM _tokens
WHERE _keeps_only_wallets() AND gamma_price IS NOT NULL AND payout IS NULL AND gamma_price_at IS NOT NULL
    AND token_id NOT IN (SELECT token_id FROM sampled);

CREATE VIEW _marks AS
SELECT token_id, since, traded::DOUBLE AS rank, mark, 'trade' AS mark_source,
    NULL::TIMESTAMPTZ AS marked_at
FROM _closes
UNION ALL
SELECT token_id, _second(marked_at) - 1, _second(marked_at) - 0.5, mark, mark_source, marked_at FROM _samples
UNION ALL
SELECT token_id, coalesce(_second(resolved_at), _moment() - 1), 'infinity'::DOUBLE, payout, 'payout', resolved_at
FROM _tokens WHERE payout IS NOT NULL;
