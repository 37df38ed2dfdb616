-- Where activity is behind, the cash of a trade would pass for a payment. So only the time that it has booked counts.
CREATE MACRO _is_booked(second) AS len(list_filter(_booked_spans(), lambda span: span[1] <= second AND second < span[2])) > 0;

-- Amounts are in millionths until the end. Only one of the two tables of transfers has rows.
CREATE VIEW _paid AS
SELECT timestamp, block_number, transaction_hash, receiver AS wallet, _reward_kinds()[sender] AS kind, amount,
    sender AS counterparty
FROM (FROM cash_transfers UNION ALL FROM reward_transfers) WHERE kind IS NOT NULL
UNION ALL
SELECT timestamp, block_number, transaction_hash, wallet, 'sponsored reward', amount, contract FROM sponsored_rewards;

CREATE VIEW _rewards AS
SELECT timestamp, block_number, transaction_hash, wallet, kind, sum(amount) AS amount, counterparty FROM _paid
WHERE _is_kept(wallet) AND NOT list_contains(_never_rewarded(), wallet) GROUP BY ALL HAVING sum(amount) > 0;

CREATE VIEW _cash_moves AS
FROM (
    SELECT timestamp, block_number, transaction_hash, contract, receiver AS wallet, sender AS other, amount AS change
    FROM cash_transfers
    UNION ALL SELECT timestamp, block_number, transaction_hash, contract, sender, receiver, -amount FROM cash_transfers
) WHERE _keeps_only_wallets() AND _is_kept(wallet) AND _is_booked(_second(timestamp));

-- What a wallet's cash gained in a transaction, from whom, beside its rewards. A ramp hides who that is.
CREATE VIEW _cash_by_party AS
SELECT timestamp, block_number, transaction_hash, wallet,
    CASE WHEN NOT list_contains(_ramps(), other) THEN other END AS counterparty, sum(change) AS amount
FROM (
    SELECT * EXCLUDE (contract) FROM _cash_moves
    UNION ALL SELECT timestamp, block_number, transaction_hash, wallet, counterparty, -amount FROM _rewards
    WHERE _keeps_only_wallets() AND _is_booked(_second(timestamp))
) GROUP BY ALL HAVING sum(change) <> 0;

-- Transactions in which a wallet gave cash in one form and got it in another. A wrap or an unwrap is exact, so all that
-- passes through the ramps counts as one form.
CREATE VIEW _swaps AS
SELECT transaction_hash, wallet, -sum(amount) FILTER (amount < 0) AS given FROM (
    SELECT transaction_hash, wallet, CASE WHEN NOT list_contains(_ramps(), other) THEN contract END AS form,
        sum(change) AS amount
    FROM _cash_moves GROUP BY ALL
) GROUP BY ALL HAVING min(amount) < 0 AND max(amount) > 0;

-- Beside a step of the ledger, the rest is a deposit or a withdrawal only if one outside party accounts for just that.
-- What a swap gains or loses is neither. The tokens are all dollars, so a difference of over 2% is something else.
CREATE VIEW _other_payments AS
WITH booked AS (
    SELECT timestamp, block_number, transaction_hash, wallet, (_exact_sum(cash_usd) * 1000000)::DECIMAL(38, 0) AS amount,
        bool_or(kind = 'unclear') AS is_unclear
    FROM activity WHERE _keeps_only_wallets() AND _is_booked(_second(timestamp)) AND (cash_usd <> 0 OR kind <> 'transfer')
    GROUP BY ALL
), rests AS (
    SELECT min(timestamp) AS timestamp, min(block_number) AS block_number, transaction_hash, wallet, sum(amount) AS rest,
        bool_or(is_step) AS has_step, bool_or(is_unclear) AS has_unclear_step
    FROM (
        SELECT * EXCLUDE (counterparty), false AS is_unclear, false AS is_step FROM _cash_by_party
        UNION ALL SELECT * REPLACE (-amount AS amount), true FROM booked
    ) GROUP BY transaction_hash, wallet HAVING rest <> 0
), with_party AS (
    SELECT rests.*, counterparty, has_step AND (counterparty IS NULL OR amount <> rest) AS is_mixed
    FROM rests LEFT JOIN _cash_by_party AS party
        ON party.transaction_hash = rests.transaction_hash AND party.wallet = rests.wallet AND sign(amount) = sign(rest)
    QUALIFY row_number() OVER (
        PARTITION BY rests.transaction_hash, rests.wallet ORDER BY amount = rest DESC, abs(amount) DESC, counterparty
    ) = 1
)
SELECT timestamp, block_number, transaction_hash, wallet, CASE
    WHEN is_mixed OR has_unclear_step OR list_contains(_own_contracts(), counterparty) THEN 'unclear'
    WHEN given IS NOT NULL AND NOT has_step THEN CASE WHEN abs(rest) <= given * 0.02 THEN 'swap' ELSE 'unclear' END
    WHEN rest < 0 THEN 'withdrawal'
    WHEN list_contains(_paying_for_anyone(), counterparty) THEN 'unclear'
    ELSE 'deposit'
END AS kind, rest AS amount, counterparty FROM with_party LEFT JOIN _swaps USING (transaction_hash, wallet);

CREATE VIEW payments AS
SELECT timestamp, transaction_hash, wallet, kind, amount::DOUBLE / 1e6 AS usd, counterparty, block_number
FROM (FROM _rewards UNION ALL FROM _other_payments);
