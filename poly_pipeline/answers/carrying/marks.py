"""Each token's mark as time goes on. The rules for prices and payouts are in sql/scripts/marks.sql."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from poly_pipeline.answers.carrying.codes import Array, Codes, count_of
from poly_pipeline.answers.sql.database import Database
from poly_pipeline.base.spans import END_OF_TIME, to_datetime
from poly_pipeline.model.carried_tables import DAILY_MARKS, PAYOUT, PROVISIONAL_PAYOUT

IS_PAID = pl.col("mark_source").is_in([PAYOUT, PROVISIONAL_PAYOUT]).fill_null(False)


class Marks:
    """The marks of the tokens that one database knows, as of a second that only moves forward.

    Each array has a value for every token, at the place of its number.
    """

    def __init__(self, database: Database, tokens: Codes) -> None:
        self.tokens = tokens
        facts = database.frame("FROM _token_facts")
        numbers = tokens.of(facts["token_id"])
        facts = facts.with_columns(number=pl.Series(numbers))
        every_number = pl.int_range(count_of(numbers), eager=True).to_frame("number")
        self._facts = facts = every_number.join(facts, on="number", how="left", maintain_order="left")
        self._changes = database.frame("FROM _mark_changes ORDER BY since, rank")
        self._changed_tokens = tokens.of(self._changes["token_id"])
        self._changed_at = self._changes["since"].to_numpy()
        self._changed_to = self._changes["mark"].to_numpy()
        self._is_price = ~self._changes.select(IS_PAID).to_series().to_numpy()
        self._applied = 0  # So many of the changes lie before the current second.
        self._newest_change = np.full(facts.height, -1)

        market = pl.coalesce("market_id", "condition_id", "token_id").rank("dense").fill_null(0)
        self.markets: Array = facts.select(market).to_series().to_numpy().astype(np.int64)
        self._is_listed: Array = facts["market_id"].is_not_null().to_numpy()
        self.paid_at: Array = facts["paid_at"].fill_null(END_OF_TIME).to_numpy()
        self.is_paid_on_chain: Array = facts["is_paid_on_chain"].fill_null(False).to_numpy()
        self.has_whole_life: Array = facts["has_whole_life"].fill_null(False).to_numpy()
        self.current: Array = facts["first_mark"].fill_null(np.nan).to_numpy(writable=True)  # NaN means no price.

    def changes_before(self, second: int) -> bool:
        """Return whether any mark changes between the current second and this one."""
        return bool(self._changed_at.searchsorted(second) > self._applied)

    def advance(self, second: int) -> Array:
        """Move on to this second, and return the numbers of the tokens that got a new price on the way."""
        new = slice(self._applied, int(self._changed_at.searchsorted(second)))
        self._applied = new.stop
        tokens = self._changed_tokens[new]
        # Where a token has several changes, the last assignment stands.
        self.current[tokens] = self._changed_to[new]
        self._newest_change[tokens] = np.arange(new.start, new.stop)
        priced: Array = tokens[self._is_price[new]]
        return priced

    def with_their_markets(self, tokens: Array) -> Array:
        """Return, for every token, whether it is one of these or belongs to a listed market that one of them does."""
        is_given = np.zeros(len(self.markets), bool)
        is_given[tokens] = True
        is_given_market = np.zeros(len(self.markets) + 1, bool)
        is_given_market[self.markets[is_given & self._is_listed]] = True
        found: Array = is_given | is_given_market[self.markets]
        return found

    def as_rows(self, is_wanted: Array, day: int) -> pl.DataFrame:
        """Return the current marks of some tokens as the rows that `daily_marks` has for this day."""
        places = pl.Series(self._newest_change[is_wanted]).replace(-1, None)
        marks = self._changes.select(pl.col("mark", "mark_source", "marked_at").gather(places))
        rows = self._facts.filter(is_wanted).with_columns(*marks, date=pl.lit(to_datetime(day).date()))
        return DAILY_MARKS.conform(rows)

    def first_token_of_each_condition(self) -> pl.DataFrame:
        """Return `condition_id` and one `token_id` of each condition."""
        return self._facts.drop_nulls("condition_id").group_by("condition_id").agg(pl.min("token_id"))

    def tokens_of_unknown_modules(self) -> Sequence[str]:
        """Return the tokens of Protocol V2 whose module's steps are not understood."""
        return self._facts.filter("is_of_an_unknown_module")["token_id"].to_list()
