-- How far the P&L of a folder of wallets can be off, since it values shares at sampled prices and not at the last trade.

-- From each mark on, the larger of its moves from the price before and to the price after. The newest price has no later
-- one, so its last move of any size stands in. Of a token with no samples, or one price alone, the price may be anywhere.
CREATE VIEW _mark_errors AS
WITH by_day AS (
    -- A curve has several closes a day. Only the last counts here, so that its page has the same margin as any other answer.
    SELECT * REPLACE (
        CASE WHEN mark_source = 'trade' AND since >= _start() THEN greatest(since - since % 86400, _start()) ELSE since END AS since
    ) FROM _marks
), newest AS (
    SELECT DISTINCT token_id, since, arg_max(mark, rank) OVER so_far AS mark,
        bool_or(mark_source = 'payout') OVER so_far AS is_payout,
        bool_or(mark_source IN ('price history', 'gamma')) OVER (PARTITION BY token_id) AS has_samples
    FROM by_day WINDOW so_far AS (PARTITION BY token_id ORDER BY since)
), moves AS (
    SELECT *, abs(mark - lag(mark) OVER prices) AS move_before, abs(lead(mark) OVER prices - mark) AS move_after
    FROM newest WINDOW prices AS (PARTITION BY token_id ORDER BY since)
), with_last_move AS (
    SELECT *, arg_max(move_before, since) FILTER (move_before > 0) OVER (PARTITION BY token_id) AS last_move FROM moves
)
SELECT token_id, since, is_payout, coalesce(
    CASE WHEN has_samples THEN greatest(move_before, coalesce(move_after, last_move)) END, greatest(mark, 1 - mark)
) AS error
FROM with_last_move;

-- The shares that were valued at each end of the period and at each transfer, times the error of that time.
CREATE VIEW _margins AS
WITH valued AS (
    SELECT wallet, token_id, unnest([_start(), _end()]) AS second, unnest([first_shares, net_shares]) AS shares FROM _pnl
    UNION ALL SELECT wallet, token_id, since, shares FROM _valued_transfers WHERE since >= _start()
), errors AS (
    SELECT wallet, valued.token_id, abs(shares) * coalesce(error, 0.5) AS usd, is_payout
    FROM valued ASOF LEFT JOIN _mark_errors ON _mark_errors.token_id = valued.token_id AND since < second
    WHERE shares <> 0 AND valued.token_id IS NOT NULL
)
SELECT wallet, token_id, sum(usd) AS margin_usd FROM errors WHERE is_payout IS NOT true GROUP BY ALL;
