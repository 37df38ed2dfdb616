"""The public Python API: a data folder's tables as pandas DataFrames."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from poly_pipeline.answers.asking import ask
from poly_pipeline.answers.figures import (
    holdings,
    market_data,
    market_states,
    payments,
    pnl,
    prices,
    screener,
    statement,
)
from poly_pipeline.answers.figures.arguments import Duration
from poly_pipeline.answers.figures.forecasts import forecasts
from poly_pipeline.answers.figures.lots import disposals
from poly_pipeline.answers.figures.statement import Period
from poly_pipeline.answers.figures.taker_prices import taker_prices
from poly_pipeline.answers.frames import as_orders
from poly_pipeline.answers.question import Names, Question
from poly_pipeline.answers.reader_base import ReaderBase, warn_of
from poly_pipeline.answers.sql.view_schemas import PNL_CAVEAT
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, TimeLike, is_whole_day, parse_time

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_SIDES = ("yes", "no")


class Reader(ReaderBase):
    """Reads a data folder, also while a run writes to it, or a published one by its URL or path.

    `market` is an id, slug, condition id, token id or URL, and `wallet` an address or its URL; each may be a list.
    `event` is an id, slug or URL, `tag` a tag or a category, and `series` the slug of a series of recurring markets.
    `start` (included) and `end` (excluded) are dates, datetimes, ISO text or Unix seconds, in UTC unless they say
    otherwise. With `as_of`, every answer knows only what came before that moment. A result over `max_bytes`, by
    default 40% of the free memory, is refused, and so is a figure that the folder cannot know. A result's `attrs` has
    its `as_of`, its `notes` and what it `rests_on`. A note that puts its figures in doubt is also a warning.
    """

    def markets(
        self,
        market: Names = None,
        *,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Return one row per market. A payout is the chain's where that is held, and else Gamma's."""
        return self._frame(Question(market, event=event, tag=tag, series=series), market_states.markets, columns)

    def fills(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Return raw OrderFilled rows, in time order. A wallet's rows are those of which it is the maker."""
        return self._frame(Question(market, wallet, start, end, event, tag, series), market_data.fills, columns)

    def trades(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        columns: Sequence[str] | None = None,
        question: bool = False,
        role: str | None = None,
    ) -> pd.DataFrame:
        """Return one row per fill, in time order, and with `question` its market's.

        Each match is here from both sides. `role="taker"` gives it once, so that `usd_amount` sums to the volume.
        """
        return self._frame(
            Question(market, wallet, start, end, event, tag, series),
            market_data.trades,
            columns,
            with_question=question,
            role=role,
        )

    def candles(
        self,
        market: Names = None,
        *,
        interval: str = "1m",
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """Return prices of the first outcome, by `interval`: whole seconds to weeks, such as "5s", "5m" or "1d"."""
        return self._frame(Question(market, None, start, end, event, tag, series), market_data.candles, interval)

    def prices(
        self,
        market: Names = None,
        *,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        interval: str = "1h",
        fill: bool = False,
        side: str | None = None,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
    ) -> pd.DataFrame:
        """Return each interval's last price, in a column for each outcome of a market or each market of an event.

        `side` is "yes" for each market's first outcome, or "no" for its second. `fill` carries a price in from
        before the start and on through intervals with no trade, but never past the market's end.
        """
        if side is not None and side.lower() not in _SIDES:
            raise PipelineError(f"`side` is 'yes' for the first outcome or 'no' for the second, not {side!r}.")
        asked = Question(market, None, start, end, event, tag, series)
        place = None if side is None else _SIDES.index(side.lower())
        return self._frame(asked, prices.prices, interval, fill=fill, side=place).set_index("timestamp")

    def price_at(
        self, rows: pd.DataFrame, *, delay: Duration = 0, within: Duration = "1h", details: bool = False
    ) -> "pd.Series[float] | pd.DataFrame":
        """Return for each row the next price at which a taker traded its token on its side; NaN if none did in time.

        `rows` has `token_id`, `timestamp`, and `side` (BUY or SELL) or a trade's `maker_direction`. The search begins
        `delay` after the row's time, in a later second at least, and lasts for `within`: seconds, "5m" or a timedelta.
        `details` gives a frame that also has `traded_at`, and a `status` that is "unknown" where the data ends first.
        """
        found = self._frame(Question(), taker_prices, as_orders(rows), delay, within).set_index(rows.index)
        return found if details else found["price"]

    def forecasts(
        self,
        market: Names = None,
        *,
        horizons: Duration | Iterable[Duration] = "1d",
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """Return, per resolved market and horizon, the first outcome's last price that long before `known_at`.

        That is the first proposal of a result, or else the earlier of the market's end and its resolution. `start` and
        `end` choose markets by it.
        """
        return self._frame(Question(market, None, start, end, event, tag, series), forecasts, horizons)

    def volume(
        self,
        market: Names = None,
        *,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """Return one row per market and UTC day, of just the window's part of that day.

        `taker_usd` is the headline figure.
        """
        return self._frame(Question(market, None, start, end, event, tag, series), market_data.volume)

    def positions(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """Return one row per wallet and token, from the window's own movements, marked at its end.

        With a `start` that leaves out what was held before, so the P&L is called `movements_pnl_usd`. See also `pnl`.
        """
        found = self._frame(Question(market, wallet, start, end, event, tag, series), pnl.positions)
        found.attrs["note"] = PNL_CAVEAT
        return found

    def pnl(
        self,
        wallet: Names = None,
        *,
        market: Names = None,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        basis: str | None = None,
    ) -> pd.DataFrame:
        """Return one row per wallet and market: the change in its worth from `start` to `end`, with no look-ahead.

        `basis` is "ledger", "trades" or "new_trades"; by default the first of those two that the folder keeps. For
        named wallets it is also split into `realised_usd` and `unrealised_usd`.
        """
        return self._frame(Question(market, wallet, start, end, event, tag, series, basis), pnl.by_market)

    def wallets(
        self,
        *,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        market: Names = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        basis: str | None = None,
    ) -> pd.DataFrame:
        """Return one row per wallet, the highest P&L first: its return, win rate, drawdown, Sharpe ratio and more.

        It takes the same window, filters and `basis` as `pnl`. A figure that is not defined or not known is null.
        """
        return self._frame(Question(market, None, start, end, event, tag, series, basis), screener.wallets)

    def activity(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """Return every change of a wallet's shares or cash, in time order. It needs the ledger."""
        return self._frame(Question(market, wallet, start, end, event, tag, series), holdings.activity)

    def payments(
        self, wallet: Names = None, *, start: TimeLike | None = None, end: TimeLike | None = None
    ) -> pd.DataFrame:
        """Return deposits, withdrawals, rewards and rebates, in time order.

        A folder of everyone has only the last two.
        """
        return self._frame(Question(wallet=wallet, start=start, end=end), payments.payments)

    def statement(
        self,
        wallet: Names = None,
        *,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        by: Period | None = None,
    ) -> pd.DataFrame:
        """Return one row per wallet, or per wallet and "day" or "month". It needs a folder of those wallets.

        closing = opening + deposits - withdrawals + rewards + P&L + shares transferred + unclear payments + swaps.
        """
        return self._frame(Question(wallet=wallet, start=start, end=end), statement.statement, by)

    def lots(self, wallet: Names = None, *, start: TimeLike | None = None, end: TimeLike | None = None) -> pd.DataFrame:
        """Return each disposal of the period with its dates, cost and proceeds, first in first out.

        It needs the ledger.
        """
        return self._frame(Question(wallet=wallet, start=start, end=end), disposals)

    def holders(
        self,
        market: Names = None,
        *,
        as_of: TimeLike | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """Return who holds shares, the largest first: now, at the end of a past day, or at a time.

        It needs the ledger.
        """
        end = None if as_of is None else parse_time(as_of)
        if end is not None and is_whole_day(str(as_of)):
            end += DAY
        return self._frame(Question(market, end=end, event=event, tag=tag, series=series), holdings.holders)

    def open_interest(
        self, market: Names = None, *, event: Names = None, tag: Names = None, series: Names = None
    ) -> pd.DataFrame:
        """Return the collateral locked at the end of each day, by market or by neg-risk event. It needs the ledger."""
        return self._frame(Question(market, event=event, tag=tag, series=series), holdings.open_interest)

    def plot(
        self,
        market: Names = None,
        *,
        event: Names = None,
        wallet: Names = None,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        basis: str | None = None,
    ) -> "Figure":
        """Plot a wallet's P&L, an event's prices, or a market's price and volume. A notebook shows the figure."""
        from poly_pipeline.answers import plots

        question = Question(market, wallet, start, end, event, basis=basis)
        answered = ask(self._lake, self._with_limits(question), plots.plot_for(question))
        warn_of(answered.notes, stacklevel=3)
        return answered.value

    def follow(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        min_usd: float = 0,
        start: TimeLike | None = None,
        after: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Yield each trade that is made from now on, once, as runs store it. It never ends.

        `start` begins earlier, and `after` resumes from a trade's `position`.
        """
        from poly_pipeline.answers.following import follow

        if self._as_of is not None:
            raise PipelineError("A Reader with `as_of` knows nothing later, so it cannot follow new trades.")
        return follow(
            self._lake, Question(market, wallet, start, None, event, tag, series), min_usd, after, warnings.warn
        )
