-- Proposed results and their disputes, as far as they were known before _moment().

-- One row per round and condition. A round is one request to the oracle, which takes one proposal and at most one dispute.
CREATE MACRO _rounds_of(log_rows, market_rows) AS TABLE
WITH known AS (
    FROM query_table(log_rows) WHERE timestamp < to_timestamp(_moment())
), rounds AS (
    SELECT adapter, question_hash, requested_at, any_value(condition_id) AS own_condition, any_value(proposer) AS proposer,
        any_value(price) AS price, any_value(expires_at) AS expires_at, any_value(disputer) AS disputer,
        min(timestamp) FILTER (kind = 'proposal') AS proposed_at, min(timestamp) FILTER (kind = 'dispute') AS disputed_at,
        any_value(transaction_hash) FILTER (kind = 'proposal') AS transaction_hash
    FROM known WHERE kind <> 'question' GROUP BY adapter, question_hash, requested_at
), ties AS (
    SELECT concat(question_hash, _second(requested_at)) AS asked, condition_id FROM known WHERE kind = 'question'
    UNION SELECT neg_risk_request_id, condition_id FROM query_table(market_rows) WHERE neg_risk_request_id IS NOT NULL
)
SELECT rounds.* EXCLUDE (own_condition), coalesce(own_condition, condition_id) AS condition_id
FROM rounds LEFT JOIN ties ON asked = CASE WHEN own_condition IS NULL THEN
    concat(question_hash, CASE WHEN adapter = _first_uma_adapter() THEN _second(requested_at) END) END;

CREATE MACRO _holds_proposals(since, until) AS len(list_filter(
    _proposal_spans(), lambda span: span[1] <= coalesce(_second(since), 0) AND _second(until) < span[2]
)) > 0;

-- `market_rows` are as _as_they_stood gives them. `first_log_at` is the time of the earliest proposal or dispute that is
-- held, which is later than the first proposal where that is not held.
CREATE MACRO _with_proposals(market_rows, log_rows) AS TABLE
WITH firsts AS (
    SELECT condition_id, arg_min_null(proposed_at, requested_at) AS first_proposed_at, min(disputed_at) AS disputed_at,
        min(requested_at) AS first_requested_at, min(least(proposed_at, disputed_at)) AS first_log_at
    FROM _rounds_of(log_rows, market_rows) GROUP BY condition_id
), judged AS (
    -- Where Gamma knows of a dispute that is not held, a round that was asked for late is the second one.
    SELECT *, CASE WHEN (
        was_disputed AND disputed_at IS NULL AND NOT _holds_proposals(created_at, first_requested_at)
        AND _second(first_requested_at) > _second(created_at) + _requested_within()
    ) IS NOT true THEN first_proposed_at END AS proposed_at
    FROM query_table(market_rows) LEFT JOIN firsts USING (condition_id)
)
SELECT * EXCLUDE (first_proposed_at, first_requested_at), CASE
    WHEN proposed_at IS NOT NULL THEN 'proposed'
    WHEN first_log_at IS NOT NULL THEN 'not held'
    WHEN NOT resolved THEN NULL
    WHEN oracle = _price_feed_resolver() OR _second(resolved_at) < _first_uma_second() THEN 'none'
    WHEN _holds_proposals(created_at, resolved_at) AND (
        list_contains(_direct_uma_adapters(), oracle) OR (oracle = _neg_risk_adapter() AND neg_risk_request_id IS NOT NULL)
    ) THEN 'none'
    ELSE 'not held'
END AS proposal_status FROM judged;

CREATE VIEW _markets_at_the_moment AS FROM _as_they_stood(_gamma_markets, _chain_payouts)
WHERE coalesce(_second(created_at), 0) < _hides_markets_from();

CREATE VIEW markets AS FROM _with_proposals(_markets_at_the_moment, oracle_logs);

-- A dispute goes to UMA's vote, which the adapter does not always wait for. So only the market's payout says what stood.
CREATE VIEW proposals AS
WITH rounds AS (
    SELECT *, CASE WHEN adapter <> _sports_uma_adapter() AND price IN ('0', '500000000000000000', '1000000000000000000')
        THEN price::DOUBLE / 1e18 END AS proposed_payout, price = _too_early_price() AS is_too_early
    FROM _rounds_of(oracle_logs, _markets_at_the_moment)
), listed AS (
    SELECT condition_id, unnest(arg_min(
        {'market_id': market_id, 'answer1': answer1, 'answer2': answer2, 'listed_payout': payout1}, lpad(market_id, 20, '0')
    )) FROM _markets_at_the_moment GROUP BY condition_id
)
SELECT rounds.*, market_id, CASE
    WHEN is_too_early THEN 'too early'
    WHEN proposed_payout = 1 THEN answer1
    WHEN proposed_payout = 0 THEN answer2
    WHEN proposed_payout = 0.5 THEN '50-50'
END AS result, CASE
    WHEN is_too_early THEN false
    ELSE proposed_payout = coalesce(payouts[1], listed_payout)
END AS stood
FROM rounds LEFT JOIN listed USING (condition_id) LEFT JOIN _chain_payouts USING (condition_id);
