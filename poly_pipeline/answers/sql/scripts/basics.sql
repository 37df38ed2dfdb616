-- Every amount is a whole number of millionths, so sums in DECIMAL are exact, whatever their order.
CREATE MACRO _exact_sum(amount) AS sum(amount::DECIMAL(38, 6));
-- Quicker, for sums that are not added to each other. It is exact up to 9 billion dollars.
CREATE MACRO _sum_of_millionths(amount) AS sum(round(amount * 1e6)) / 1e6;
CREATE MACRO _worth(shares, mark) AS CASE WHEN shares = 0 THEN 0 ELSE shares::DOUBLE * mark END;
CREATE MACRO _second(moment) AS epoch(moment)::BIGINT;
