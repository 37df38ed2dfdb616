"""The public Python API: a data folder's tables as pandas DataFrames."""

import os
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd
import polars as pl

from poly_pipeline.answers.figures import holdings, market_data, pnl, prices
from poly_pipeline.answers.figures.lots import disposals
from poly_pipeline.answers.figures.payments import payments
from poly_pipeline.answers.figures.prices import Duration
from poly_pipeline.answers.figures.statement import Step, statement
from poly_pipeline.answers.frames import as_orders, to_pandas
from poly_pipeline.answers.planning.subjects import Names, Question
from poly_pipeline.answers.scanning.scan import Reading, read
from poly_pipeline.answers.sql import database as views
from poly_pipeline.answers.sql.view_schemas import PNL_CAVEAT
from poly_pipeline.answers.whole_tables import scan
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import ALL_TIME, Moment, Span, intersect, parse_time, to_datetime
from poly_pipeline.model import catalog
from poly_pipeline.model.schema import TIME
from poly_pipeline.settings import load_settings, local_folder
from poly_pipeline.store.lake import Lake

if TYPE_CHECKING:
    import duckdb
    from matplotlib.figure import Figure

T = TypeVar("T")

_SIDES = ("yes", "no")


class Reader:
    """Reads a data folder, also while a run writes to it.

    `market` is an id, slug, condition id, token id or URL, and `wallet` an address or its URL; each may be a list.
    `event` is an id, slug or URL, `tag` a tag or a category, and `series` the slug of a series of recurring markets.
    `start` (included) and `end` (excluded) are dates, datetimes, ISO text or Unix seconds, in UTC unless they say
    otherwise. With `as_of`, every answer knows only what came before that moment. A result over `max_bytes`, by
    default 40% of the free memory, is refused, and so is a figure that the folder cannot know. A result's `attrs` has
    its `as_of`, its `notes` and what it `rests_on`. A note that puts its figures in doubt is also a warning.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        max_bytes: int | None = None,
        as_of: Moment | None = None,
    ) -> None:
        self._lake = Lake(local_folder(Path(data_dir)) if data_dir else load_settings().data_dir)
        self._max_bytes, self._as_of = max_bytes, None if as_of is None else max(1, parse_time(as_of))
        self._lake.require_data()

    def markets(
        self,
        market: Names = None,
        *,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """One row per market. A payout is the chain's where that is held, and else Gamma's."""
        return self._frame(market_data.markets, Question(market, event=event, tag=tag, series=series), columns)

    def fills(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Raw OrderFilled rows, in time order. A wallet's rows are those of which it is the maker."""
        return self._frame(market_data.fills, Question(market, wallet, start, end, event, tag, series), columns)

    def trades(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        columns: Sequence[str] | None = None,
        question: bool = False,
        role: str | None = None,
    ) -> pd.DataFrame:
        """One row per fill, in time order, and with `question` its market's.

        Each match is here from both sides. `role="taker"` gives it once, so that `usd_amount` sums to the volume.
        """
        return self._frame(
            market_data.trades,
            Question(market, wallet, start, end, event, tag, series),
            columns,
            with_question=question,
            role=role,
        )

    def candles(
        self,
        market: Names = None,
        *,
        interval: str = "1m",
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """Prices of the first outcome, by `interval`: whole seconds to weeks, such as "5s", "5m" or "1d"."""
        return self._frame(market_data.candles, Question(market, None, start, end, event, tag, series), interval)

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
        start: Moment | None = None,
        end: Moment | None = None,
    ) -> pd.DataFrame:
        """Each interval's last price, by time: a column for each outcome of a market, or for each market of an event.

        `side` is "yes" for each market's first outcome, or "no" for its second. `fill` carries a price in from
        before the start and on through intervals with no trade, but never past the market's end.
        """
        if side is not None and side.lower() not in _SIDES:
            raise PipelineError(f"`side` is 'yes' for the first outcome or 'no' for the second, not {side!r}.")
        asked, place = (
            Question(market, None, start, end, event, tag, series),
            None if side is None else _SIDES.index(side.lower()),
        )
        return self._frame(prices.prices, asked, interval, fill=fill, side=place).set_index("timestamp")

    def price_at(self, rows: pd.DataFrame, *, delay: Duration = 0, within: Duration = "1h") -> "pd.Series[float]":
        """For each row, the next price at which a taker traded its token on its side; NaN if none did in time.

        `rows` has `token_id`, `timestamp`, and `side` (BUY or SELL) or a trade's `maker_direction`. The search begins
        `delay` after the row's time, in a later second at least, and lasts for `within`: seconds, "5m" or a timedelta.
        """
        asked = as_orders(rows)
        found = self._frame(lambda reading: prices.taker_prices(reading, asked, delay, within).to_frame())
        return found.set_index(rows.index)["price"]

    def volume(
        self,
        market: Names = None,
        *,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """One row per market and UTC day, of just the window's part of that day. `taker_usd` is the headline figure."""
        return self._frame(market_data.volume, Question(market, None, start, end, event, tag, series))

    def positions(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """One row per wallet and token, from the window's own movements, marked at its end. See also `pnl`."""
        found = self._frame(pnl.positions, Question(market, wallet, start, end, event, tag, series))
        found.attrs["note"] = PNL_CAVEAT
        return found

    def pnl(
        self,
        wallet: Names = None,
        *,
        market: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        basis: str | None = None,
    ) -> pd.DataFrame:
        """One row per wallet and market: the change in its worth from `start` to `end`, with no look-ahead.

        `basis` is "ledger", "trades" or "new_trades"; by default the first of those two that the folder keeps. For
        named wallets it is also split into `realised_usd` and `unrealised_usd`.
        """
        asked = Question(market, wallet, start, end, event, tag, series, basis)
        return self._frame(
            lambda reading: pnl.by_market(pnl.by_token(reading, asked)).with_columns(basis=pl.lit(reading.basis))
        )

    def activity(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """Every change of a wallet's shares or cash, in time order. It needs the ledger."""
        return self._frame(holdings.activity, Question(market, wallet, start, end, event, tag, series))

    def payments(self, wallet: Names = None, *, start: Moment | None = None, end: Moment | None = None) -> pd.DataFrame:
        """Deposits, withdrawals, rewards and rebates, in time order. A folder of everyone has only the last two."""
        return self._frame(payments, Question(wallet=wallet, start=start, end=end))

    def statement(
        self, wallet: Names = None, *, start: Moment | None = None, end: Moment | None = None, by: Step | None = None
    ) -> pd.DataFrame:
        """One row per wallet, or per wallet and "day" or "month". It needs a folder of those wallets.

        closing = opening + deposits - withdrawals + rewards + P&L + shares transferred + unclear payments + swaps.
        """
        return self._frame(statement, Question(wallet=wallet, start=start, end=end), by)

    def lots(self, wallet: Names = None, *, start: Moment | None = None, end: Moment | None = None) -> pd.DataFrame:
        """Each disposal of the period with its dates, cost and proceeds, first in first out. It needs the ledger."""
        return self._frame(disposals, Question(wallet=wallet, start=start, end=end))

    def holders(
        self,
        market: Names = None,
        *,
        as_of: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
    ) -> pd.DataFrame:
        """Who holds shares, the largest first: now, at the end of a past day, or at a time. It needs the ledger."""
        return self._frame(holdings.holders, Question(market, event=event, tag=tag, series=series), as_of)

    def open_interest(
        self, market: Names = None, *, event: Names = None, tag: Names = None, series: Names = None
    ) -> pd.DataFrame:
        """The collateral locked at the end of each day, by market or by neg-risk event. It needs the ledger."""
        return self._frame(holdings.open_interest, Question(market, event=event, tag=tag, series=series))

    def plot(
        self,
        market: Names = None,
        *,
        event: Names = None,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        basis: str | None = None,
    ) -> "Figure":
        """A wallet's P&L, an event's prices, or a market's price and volume. A notebook shows it inline."""
        from poly_pipeline.answers import plots

        return self._answer(
            lambda reading: plots.draw(
                reading, Question(market, wallet, start, end, event, basis=basis or pnl.BEST_KNOWN)
            )
        )

    def follow(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        event: Names = None,
        tag: Names = None,
        series: Names = None,
        min_usd: float = 0,
        start: Moment | None = None,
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

    def coverage(self) -> pd.DataFrame:
        """One row for each range of time that a table holds."""

        def ranges(reading: Reading) -> pl.DataFrame:
            known = [Span(0, self._as_of or ALL_TIME.end)]
            held = {table.name: intersect(reading.coverage.held(table), known) for table in catalog.BY_TIME}
            rows = [(name, *map(to_datetime, span)) for name, spans in held.items() for span in spans]
            return pl.DataFrame(rows, schema={"table": pl.String(), "start": TIME, "end": TIME}, orient="row")

        return self._frame(ranges)

    def table(self, name: str) -> pl.LazyFrame:
        """A stored table as polars scans it, from the files that it has now."""
        tables = {table.name: table for table in catalog.STORED}
        if name not in tables:
            raise PipelineError(f"There is no stored table {name!r}. There are: {', '.join(tables)}.")
        return self._answer(lambda reading: scan(reading, tables[name]))

    def connect(self) -> "duckdb.DuckDBPyConnection":
        """A DuckDB connection, in UTC, with a view for every table, and those that the data dictionary lists."""

        def connect(reading: Reading) -> "duckdb.DuckDBPyConnection":
            views.note_caveats(reading)
            return views.connect(reading)

        return self._answer(connect)

    def _frame(self, ask: Callable[..., pl.DataFrame], *arguments: object, **options: object) -> pd.DataFrame:
        def frame(reading: Reading) -> pd.DataFrame:
            found = to_pandas(ask(reading, *arguments, **options))
            found.attrs = _about(reading)
            return found

        return self._answer(frame, stacklevel=4)

    def _answer(self, ask: Callable[[Reading], T], stacklevel: int = 3) -> T:
        answer, reading = read(self._lake, ask, self._max_bytes, self._as_of)
        for note in reading.notes:
            if note.is_warning:
                warnings.warn(str(note), stacklevel=stacklevel)
        return answer


def _about(reading: Reading) -> dict[Hashable, Any]:
    """Plain values, since pandas writes `attrs` into Parquet as JSON."""
    as_of = to_datetime(reading.moment).isoformat() if reading.moment < ALL_TIME.end else None
    about: dict[Hashable, Any] = {
        "as_of": as_of,
        "notes": list(map(asdict, reading.notes)),
        "rests_on": reading.coverage.footing.kind,
    }
    return about | ({"basis": reading.basis} if reading.basis else {})
