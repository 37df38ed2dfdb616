-- `Database.define` runs a statement of these scripts when a query first names what it creates. Names that no script creates
-- are stored rows (inputs.py) or constants such as _start() and _end() (macros.py). A CREATE TABLE keeps a result that
-- several queries use; in a user's own connection it becomes a view.

-- Every amount is a whole number of millionths, so sums in DECIMAL are exact, whatever their order.
CREATE MACRO _exact_sum(amount) AS sum(amount::DECIMAL(38, 6));
-- Quicker, for sums that are not added to each other. It is exact up to 9 billion dollars.
CREATE MACRO _sum_of_millionths(amount) AS sum(round(amount * 1e6)) / 1e6;
CREATE MACRO _worth(shares, mark) AS CASE WHEN shares = 0 THEN 0 ELSE shares::DOUBLE * mark END;
-- Gamma's times have fractions of a second, which a cast alone would round up.
CREATE MACRO _second(moment) AS floor(epoch(moment))::BIGINT;

-- Of two prices, the one with the higher rank counts: the later one, but any other before a pool's.
CREATE MACRO _price_rank(second, is_of_a_pool) AS CASE WHEN is_of_a_pool THEN second - 1e10 ELSE second END::DOUBLE;
CREATE MACRO _second_of_rank(rank) AS CASE WHEN rank < 0 THEN rank + 1e10 ELSE rank END;

-- A condition of Protocol V2 has 16 zeros at this place, and begins with the number of its module. Others give null.
CREATE MACRO _v2_module(condition) AS CASE WHEN condition[41:56] = '0000000000000000' THEN condition[3:4] END;
