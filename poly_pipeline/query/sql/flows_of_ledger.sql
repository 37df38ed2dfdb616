CREATE VIEW _flows AS FROM balance_changes;

-- Shares from a split can be held before there is any price. A whole set is worth a dollar.
CREATE MACRO _even_price(outcomes) AS 1 / coalesce(outcomes, 2);

-- Shares that come or go by transfer are no gain or loss, so they count as bought or sold at that day's price.
CREATE VIEW _valued_flows AS
SELECT *, 0 AS transferred_usd FROM _flows WHERE transferred_shares = 0
UNION ALL
SELECT moved.*, transferred_shares * coalesce(mark, _even_price(outcomes))
FROM (FROM _flows WHERE transferred_shares <> 0) AS moved
ASOF LEFT JOIN _marks ON _marks.token_id = moved.token_id AND _marks.date <= moved.date
LEFT JOIN _tokens ON _tokens.token_id = moved.token_id;

CREATE MACRO _has_whole_life(born) AS coalesce(born, to_timestamp(0)) >= _whole_since();
