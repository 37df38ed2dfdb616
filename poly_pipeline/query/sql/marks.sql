-- What a token was worth. A mark holds for any cut after `since`, and of several the one with the highest `rank` does.
-- It is the last trade, and from the resolution on the payout. A folder of some wallets knows only their own trades, and
-- so prefers a sampled price of the same day or a later one, or else Gamma's.
CREATE VIEW _closes AS
SELECT token_id, date, since, close AS mark FROM daily_close WHERE token_id IS NOT NULL
UNION ALL
SELECT _tokens.token_id, date, since, CASE outcome_index WHEN 0 THEN close ELSE round(1 - close, 15) END
FROM daily_close JOIN _tokens USING (market_id)
WHERE daily_close.token_id IS NULL AND (outcome_index = 0 OR outcomes = 2);

CREATE VIEW _samples AS
SELECT token_id, timestamp AS marked_at, price AS mark, 'price history' AS mark_source FROM market_prices
UNION ALL
SELECT token_id, least(gamma_price_at, to_timestamp(_moment())), gamma_price, 'gamma' FROM _tokens
WHERE _keeps_only_wallets() AND gamma_price IS NOT NULL AND payout IS NULL AND gamma_price_at IS NOT NULL
    AND token_id NOT IN (SELECT token_id FROM market_prices);

CREATE VIEW _marks AS
SELECT token_id, since, epoch(date) + (since - epoch(date)) / 1e5 AS rank, mark, 'trade' AS mark_source,
    NULL::TIMESTAMPTZ AS marked_at
FROM _closes
UNION ALL
SELECT token_id, _second(marked_at) - 1, _second(marked_at) - 1, mark, mark_source, marked_at FROM _samples
UNION ALL
SELECT token_id, coalesce(_second(resolved_at), _moment() - 1), 'infinity'::DOUBLE, payout, 'payout', resolved_at
FROM _tokens WHERE payout IS NOT NULL;
