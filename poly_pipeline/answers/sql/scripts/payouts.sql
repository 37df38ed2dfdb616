-- What tokens pay, as far as that was known before _moment(). The chain's resolutions win over Gamma's.

-- A Protocol V2 token id is, in hex: module (2), hash (32), arity (4), zeros (16), chain (4), index (4), outcome (2).
CREATE MACRO _position_hex(token) AS CASE WHEN length(token) IN (75, 76) THEN
    nullif(regexp_extract(lpad(right(lower(hex(try_cast(token AS BIGNUM))), 64), 64, '0'), '^.{38}0{16}.{10}$'), '') END;
CREATE MACRO _position_condition(token) AS '0x' || _position_hex(token)[:62] || '00';

CREATE MACRO _payouts_by_condition(resolution_rows) AS TABLE
WITH known AS (
    FROM query_table(resolution_rows) WHERE timestamp < to_timestamp(_moment())
), native AS (
    SELECT condition_id[:60] AS event, ('0x' || condition_id[37:40])::INTEGER AS arity,
        ('0x' || condition_id[61:64])::INTEGER AS place, payouts[1] AS yes, timestamp
    FROM known WHERE oracle IS NULL AND condition_id LIKE '0x02%'
), implied AS (
    -- After one Yes, the event's other conditions pay No with no log of their own. If all are No, "Other" wins.
    SELECT event, unnest(list_filter(range(arity + 1), lambda other: other <> place)) AS place, [0, 1] AS payouts, timestamp
    FROM native WHERE yes = 1
    UNION ALL
    SELECT event, arity, [1, 0], max(timestamp) FROM native WHERE yes = 0 AND place < arity
    GROUP BY event, arity HAVING count(DISTINCT place) = arity
)
SELECT condition_id, arg_min(payouts, timestamp) AS payouts, min(timestamp) AS resolved_at, any_value(oracle) AS oracle
FROM (
    SELECT condition_id, payouts, timestamp, oracle FROM known
    UNION ALL SELECT event || printf('%04x00', place), payouts, timestamp, NULL FROM implied
) GROUP BY condition_id;

CREATE TABLE _chain_payouts AS FROM _payouts_by_condition(resolutions);

-- Gamma describes a market as it is when it is fetched. What changed after the moment is taken back, or left null.
CREATE MACRO _as_gamma_knew_them(market_rows) AS TABLE
SELECT * EXCLUDE (had_ended, is_current) REPLACE (
    closed AND had_ended AS closed, resolved AND had_ended AS resolved,
    CASE WHEN had_ended THEN closed_at END AS closed_at, CASE WHEN had_ended THEN winner END AS winner,
    CASE WHEN had_ended THEN payout1 END AS payout1, CASE WHEN had_ended THEN payout2 END AS payout2,
    CASE WHEN had_ended THEN more_payouts END AS more_payouts, CASE WHEN is_current THEN volume END AS volume,
    CASE WHEN is_current THEN price1 END AS price1, CASE WHEN is_current THEN price2 END AS price2,
    CASE WHEN is_current THEN disputed END AS disputed, CASE WHEN is_current THEN updated_at END AS updated_at,
    CASE WHEN is_current THEN was_disputed END AS was_disputed
), coalesce(closed_at, updated_at) AS ended_at FROM (
    SELECT *, coalesce(_second(coalesce(closed_at, updated_at)) < _moment(), true) AS had_ended,
        coalesce(_second(updated_at) < _moment() + _gamma_may_lead(), true) OR (resolved AND had_ended) AS is_current
    FROM query_table(market_rows)
);

CREATE MACRO _with_chain_payouts(market_rows, payout_rows) AS TABLE
SELECT gamma.* EXCLUDE (ended_at), coalesce(ctf.payouts, module.payouts) AS chain_payouts, ctf.oracle,
    coalesce(ctf.resolved_at, module.resolved_at, CASE WHEN resolved THEN ended_at END) AS resolved_at
FROM _as_gamma_knew_them(market_rows) AS gamma
LEFT JOIN query_table(payout_rows) AS ctf ON ctf.condition_id = gamma.condition_id
LEFT JOIN query_table(payout_rows) AS module
    ON module.condition_id = coalesce(_position_condition(token1), _position_condition(alt_token1));

-- The markets as they stood at the moment, with the time of each one's resolution and the oracle that reported it.
CREATE MACRO _as_they_stood(market_rows, payout_rows) AS TABLE
SELECT * EXCLUDE (chain_payouts) REPLACE (
    closed OR chain_payouts IS NOT NULL AS closed, resolved OR chain_payouts IS NOT NULL AS resolved,
    coalesce(chain_payouts[1], payout1) AS payout1, coalesce(chain_payouts[2], payout2) AS payout2,
    coalesce(nullif(chain_payouts[3:], []), more_payouts) AS more_payouts,
    CASE WHEN chain_payouts IS NULL THEN winner
        ELSE ([answer1, answer2] || coalesce(more_answers, []))[list_position(chain_payouts, 1)] END AS winner
) FROM _with_chain_payouts(market_rows, payout_rows);

-- This is the recipe of the table market_tokens. Raise the version in model/market_tokens.py with any change to its result.
CREATE MACRO _tokens_of_markets(market_rows, payout_rows) AS TABLE
SELECT token_id, market_id, coalesce(_position_condition(token_id), condition_id) AS condition_id, outcome_index,
    answers[outcome_index + 1] AS outcome, payouts[outcome_index + 1] AS payout, resolved_at, is_paid_on_chain,
    len(answers) AS outcomes, created_at
FROM (
    SELECT market_id, condition_id, resolved_at, created_at,
        chain_payouts IS NOT NULL AS is_paid_on_chain, [answer1, answer2] || coalesce(more_answers, []) AS answers,
        coalesce(chain_payouts, [payout1, payout2] || coalesce(more_payouts, CASE WHEN payout1 + payout2 = 1
            THEN list_transform(coalesce(more_tokens, []), lambda token: 0) ELSE [] END)) AS payouts,
        unnest([alt_token1, alt_token2, token1, token2] || coalesce(more_tokens, [])) AS token_id,
        unnest([0, 1] || range(2 + coalesce(len(more_tokens), 0))) AS outcome_index
    FROM _with_chain_payouts(market_rows, payout_rows)
) WHERE token_id IS NOT NULL;

-- Where the stored rows of market_tokens will do, `Database` gives them this name instead.
CREATE VIEW _listed_tokens AS FROM _tokens_of_markets(_gamma_markets, _chain_payouts);

CREATE VIEW market_tokens AS FROM _listed_tokens WHERE coalesce(_second(created_at), 0) < _hides_markets_from();

-- Tokens that the chain describes, whether Gamma lists them or not. A Protocol V2 id names its own condition.
CREATE VIEW _chain_tokens AS
SELECT * EXCLUDE (payouts), payouts[outcome_index + 1] AS payout, true AS is_paid_on_chain FROM (
    SELECT token_id, _position_condition(token_id) AS condition_id,
        ('0x' || _position_hex(token_id)[63:])::BIGINT AS outcome_index, 2 AS outcomes
    FROM (
        SELECT token_id FROM daily_close WHERE market_id IS NULL
        UNION SELECT token_id FROM _opening_closes WHERE market_id IS NULL
        UNION SELECT leg FROM combos
        UNION SELECT token_id FROM balance_changes WHERE _v2_module(condition_id) IS NOT NULL
    ) WHERE condition_id IS NOT NULL
    UNION ALL SELECT token_id, condition_id, outcome_index, outcomes FROM condition_tokens
) LEFT JOIN _chain_payouts USING (condition_id);

-- Where two markets list one token, the one with the lower id has it.
CREATE TABLE _single_tokens AS
SELECT token_id, unnest(arg_min({
    'market_id': market_id, 'condition_id': condition_id, 'outcome_index': outcome_index, 'outcome': outcome,
    'payout': payout, 'resolved_at': CASE WHEN payout IS NOT NULL THEN resolved_at END, 'outcomes': outcomes,
    'created_at': created_at, 'is_paid_on_chain': is_paid_on_chain
}, coalesce(lpad(market_id, 20, '0'), '~')))
FROM (FROM _listed_tokens UNION ALL BY NAME FROM _chain_tokens) GROUP BY token_id;

-- A combo logs no result. Its Yes pays the product of its legs, which one lost leg decides.
CREATE TABLE _tokens AS
WITH combined AS (
    SELECT combos.condition_id, min(timestamp) AS combined_at,
        CASE WHEN min(payout) = 0 THEN 0 WHEN count(payout) = count(*) THEN product(payout) END AS yes,
        coalesce(min(resolved_at) FILTER (payout = 0), max(resolved_at)) AS decided_at,
        bool_and(is_paid_on_chain) FILTER (payout IS NOT NULL) AS are_legs_paid_on_chain
    FROM combos LEFT JOIN _single_tokens ON token_id = leg GROUP BY combos.condition_id
)
SELECT _single_tokens.* REPLACE (
    coalesce(abs(outcome_index - yes), payout) AS payout,
    CASE WHEN yes IS NULL THEN resolved_at ELSE decided_at END AS resolved_at,
    CASE WHEN yes IS NULL THEN is_paid_on_chain ELSE are_legs_paid_on_chain END AS is_paid_on_chain,
    coalesce(combined_at, created_at) AS created_at
) FROM _single_tokens LEFT JOIN combined USING (condition_id);

CREATE VIEW tokens AS SELECT token_id, market_id, condition_id, outcome_index, outcome, payout, resolved_at FROM _tokens
WHERE coalesce(_second(created_at), 0) < _hides_markets_from();

-- The tokens and conditions that an answer about everyone's flows needs markets for.
CREATE TABLE _traded_keys AS SELECT token_id FROM _flows UNION SELECT condition_id FROM _flows UNION SELECT leg FROM combos;
