-- Every amount is a whole number of millionths, so sums in DECIMAL are exact, whatever their order.
CREATE MACRO _exact_sum(amount) AS sum(amount::DECIMAL(38, 6));
CREATE MACRO _worth(shares, mark) AS CASE WHEN shares = 0 THEN 0 ELSE shares::DOUBLE * mark END;
CREATE MACRO _second(moment) AS epoch(moment)::BIGINT;
