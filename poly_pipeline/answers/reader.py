"""The public Python API: a data folder's tables as pandas DataFrames."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd
import polars as pl

from poly_pipeline import catalog
from poly_pipeline.answers import holdings, market_data, pnl
from poly_pipeline.errors import PipelineError
from poly_pipeline.query import views
from poly_pipeline.query.choice import Names, Question
from poly_pipeline.query.reading import Reading, read
from poly_pipeline.query.view_schemas import PNL_CAVEAT
from poly_pipeline.schema import TIME
from poly_pipeline.settings import load_settings, local_folder
from poly_pipeline.spans import Moment, to_datetime
from poly_pipeline.store.lake import Lake

if TYPE_CHECKING:
    import duckdb
    from matplotlib.figure import Figure

T = TypeVar("T")

_SIDES = ("yes", "no")


class Reader:
    """Reads a data folder, also while a run writes to it.

    `market` is an id, slug, condition id, token id or URL, and `wallet` an address or its URL; each may be a list.
    `event` is an id, slug or URL, and `tag` a tag or a category.
    `start` (included) and `end` (excluded) are dates, datetimes, ISO text or Unix seconds, in UTC unless they say
    otherwise. A result over `max_bytes`, by default 40% of the free memory, is refused. An answer that is not whole
    comes with a warning that says why.
    """

    def __init__(self, data_dir: str | os.PathLike[str] | None = None, *, max_bytes: int | None = None) -> None:
        self._lake = Lake(local_folder(Path(data_dir)) if data_dir else load_settings().data_dir)
        self._max_bytes = max_bytes
        self._lake.require_data()

    def markets(
        self, market: Names = None, *, event: Names = None, tag: Names = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """One row per market. A payout is the chain's where that is held, and else Gamma's."""
        return self._frame(market_data.markets, Question(market, event=event, tag=tag), columns)

    def fills(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Raw OrderFilled rows, in time order. A wallet's rows are those of which it is the maker."""
        return self._frame(market_data.fills, Question(market, wallet, start, end, event, tag), columns)

    def trades(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
        columns: Sequence[str] | None = None,
        question: bool = False,
    ) -> pd.DataFrame:
        """One row per fill, in time order, and with `question` its market's. Each match is here from both sides."""
        return self._frame(
            market_data.trades, Question(market, wallet, start, end, event, tag), columns, with_question=question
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
    ) -> pd.DataFrame:
        """Prices of the first outcome, by `interval`: whole minutes, hours, days or weeks, such as "5m" or "1d"."""
        return self._frame(market_data.candles, Question(market, None, start, end, event, tag), interval)

    def prices(
        self,
        market: Names = None,
        *,
        event: Names = None,
        tag: Names = None,
        interval: str = "1h",
        fill: bool = False,
        side: str | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
    ) -> pd.DataFrame:
        """Each interval's last price, by time: a column for each outcome of a market, or for each market of an event.

        `side` is "yes" for each market's first outcome, or "no" for its second. `fill` carries a price on through
        intervals with no trade, but never past the market's end.
        """
        if side is not None and side.lower() not in _SIDES:
            raise PipelineError(f"`side` is 'yes' for the first outcome or 'no' for the second, not {side!r}.")
        asked, place = (
            Question(market, None, start, end, event, tag),
            None if side is None else _SIDES.index(side.lower()),
        )
        return self._frame(market_data.prices, asked, interval, fill=fill, side=place).set_index("timestamp")

    def volume(
        self,
        market: Names = None,
        *,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
    ) -> pd.DataFrame:
        """One row per market and UTC day that the window touches. `taker_usd` is the headline figure."""
        return self._frame(market_data.volume, Question(market, None, start, end, event, tag))

    def positions(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
    ) -> pd.DataFrame:
        """One row per wallet and token, from the whole UTC days in the window, at today's marks. See also `pnl`."""
        positions = self._frame(pnl.positions, Question(market, wallet, start, end, event, tag))
        positions.attrs["note"] = PNL_CAVEAT
        return positions

    def pnl(
        self,
        wallet: Names = None,
        *,
        market: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
    ) -> pd.DataFrame:
        """One row per wallet and market: the change in its worth over whole UTC days, or up to now, with no look-ahead.

        For named wallets it is also split into `realised_usd` and `unrealised_usd`.
        """
        asked = Question(market, wallet, start, end, event, tag)
        return self._frame(lambda reading: pnl.by_market(pnl.by_token(reading, asked)))

    def activity(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
        event: Names = None,
        tag: Names = None,
    ) -> pd.DataFrame:
        """Every change of a wallet's shares or cash, in time order. It needs the ledger."""
        return self._frame(holdings.activity, Question(market, wallet, start, end, event, tag))

    def holders(
        self, market: Names = None, *, as_of: Moment | None = None, event: Names = None, tag: Names = None
    ) -> pd.DataFrame:
        """Who holds shares, the largest first: now, at the end of a past day, or at a time. It needs the ledger."""
        return self._frame(holdings.holders, Question(market, event=event, tag=tag), as_of)

    def open_interest(self, market: Names = None, *, event: Names = None, tag: Names = None) -> pd.DataFrame:
        """The collateral locked at the end of each day with a change. It needs the ledger."""
        return self._frame(holdings.open_interest, Question(market, event=event, tag=tag))

    def plot(
        self,
        market: Names = None,
        *,
        event: Names = None,
        wallet: Names = None,
        start: Moment | None = None,
        end: Moment | None = None,
    ) -> "Figure":
        """A wallet's P&L, an event's prices, or a market's price and volume. A notebook shows it inline."""
        from poly_pipeline.answers import plots

        return self._answer(lambda reading: plots.draw(reading, Question(market, wallet, start, end, event)))

    def follow(
        self,
        market: Names = None,
        *,
        wallet: Names = None,
        event: Names = None,
        tag: Names = None,
        min_usd: float = 0,
        start: Moment | None = None,
        after: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Each new trade once, without end, as runs store them. `after` resumes from a trade's `position`."""
        from poly_pipeline.answers.following import follow

        return follow(self._lake, Question(market, wallet, start, None, event, tag), min_usd, after, warnings.warn)

    def coverage(self) -> pd.DataFrame:
        """One row for each range of time that a table holds."""

        def ranges(reading: Reading) -> pl.DataFrame:
            rows = [
                (table.name, *map(to_datetime, span))
                for table in catalog.BY_TIME
                for span in reading.coverage.held(table)
            ]
            return pl.DataFrame(rows, schema={"table": pl.String(), "start": TIME, "end": TIME}, orient="row")

        return self._frame(ranges)

    def table(self, name: str) -> pl.LazyFrame:
        """A stored table as polars scans it, from the files that it has now."""
        tables = {table.name: table for table in catalog.STORED}
        if name not in tables:
            raise PipelineError(f"There is no stored table {name!r}. There are: {', '.join(tables)}.")
        return self._answer(lambda reading: reading.scan(tables[name]))

    def connect(self) -> "duckdb.DuckDBPyConnection":
        """A DuckDB connection, in UTC, with a view for every table, and those that the data dictionary lists."""
        self._answer(views.note_caveats)
        return views.connect(self._lake)

    def _frame(self, ask: Callable[..., pl.DataFrame], *arguments: object, **options: object) -> pd.DataFrame:
        def frame(reading: Reading) -> pd.DataFrame:
            found = _to_pandas(ask(reading, *arguments, **options))
            found.attrs["rests_on"] = reading.coverage.footing.kind
            return found

        return self._answer(frame, stacklevel=4)

    def _answer(self, ask: Callable[[Reading], T], stacklevel: int = 3) -> T:
        answer, notes = read(self._lake, ask, self._max_bytes)
        for note in notes:
            warnings.warn(note, stacklevel=stacklevel)
        return answer


def _to_pandas(rows: pl.DataFrame) -> pd.DataFrame:
    """Days become UTC midnights, so that they compare with times; integers that may be null stay integers."""
    frame = rows.with_columns(pl.col(pl.Date).cast(TIME)).to_pandas()
    nullable = [name for name in ("block_number", "log_index", "fee") if rows.schema.get(name) == pl.Int64]
    return frame.assign(
        **{name: rows[name].to_pandas(use_pyarrow_extension_array=True).astype("Int64") for name in nullable}
    )
