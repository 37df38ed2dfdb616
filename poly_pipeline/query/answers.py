"""The answers that the Reader, the commands and the explorer share, as polars frames."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.events.order_filled import ORDER_FILLED
from poly_pipeline.events.resolutions import RESOLUTIONS
from poly_pipeline.markets.parsing import token_labels
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.query.lookup import exact_markets, unknown_market, wallet_address
from poly_pipeline.query.reading import Reading, Where
from poly_pipeline.query.valuing import PAYOUT_INPUTS, connect_for, with_chain_payouts
from poly_pipeline.schema import Table
from poly_pipeline.spans import ALL_TIME, DAY, HOUR, Moment, Span, parse_time, show_spans, show_time, to_datetime
from poly_pipeline.tables.candles import CANDLE_COLUMNS, CANDLES
from poly_pipeline.tables.daily_volume import DAILY_VOLUME
from poly_pipeline.tables.trades import TRADES
from poly_pipeline.tables.wallet_flows import WALLET_FLOWS

Names = str | int | Iterable[str | int] | None


@dataclass(frozen=True)
class Choice:
    """What an answer is about. None means all."""

    markets: pl.DataFrame | None = None
    wallets: list[str] | None = None
    window: Span = ALL_TIME

    def where(self, wallet_column: str = "wallet") -> Where:
        where: Where = {} if self.wallets is None else {wallet_column: self.wallets}
        return where if self.markets is None else where | {"market_id": self.markets["market_id"]}


def choose(
    reading: Reading, market: Names = None, wallet: Names = None, start: Moment | None = None, end: Moment | None = None
) -> Choice:
    window = Span(0 if start is None else parse_time(start), ALL_TIME.end if end is None else parse_time(end))
    if not window.seconds:
        raise PipelineError("`start` must be before `end`: the start is included, the end is not.")
    wallets = None if wallet is None else [wallet_address(name) for name in listed(wallet)]
    chosen = None if market is None else named_markets(reading, market)
    if chosen is not None and start is None:
        _note_earlier_life(reading, chosen)
    return Choice(chosen, wallets, window)


def named_markets(reading: Reading, market: Names) -> pl.DataFrame:
    found = [MARKETS.empty()]
    for name in listed(market):
        found.append(exact_markets(reading, name))
        if found[-1].is_empty():
            raise unknown_market(name)
    return pl.concat(found).unique("market_id", maintain_order=True)


def markets(reading: Reading, chosen: pl.DataFrame | None, columns: Sequence[str] | None = None) -> pl.DataFrame:
    names = columns_of(MARKETS, columns)
    rows = reading.rows(MARKETS, columns=list(dict.fromkeys([*names, *PAYOUT_INPUTS]))) if chosen is None else chosen
    return with_chain_payouts(reading, rows).select(names)


def fills(reading: Reading, choice: Choice, columns: Sequence[str] | None = None) -> pl.DataFrame:
    where: Where = {} if choice.wallets is None else {"maker": choice.wallets}
    if choice.markets is not None:
        where["maker_asset_id", "taker_asset_id"] = token_labels(choice.markets)["token_id"]
    return reading.rows(ORDER_FILLED, choice.window, where, columns_of(ORDER_FILLED, columns))


def trades(reading: Reading, choice: Choice, columns: Sequence[str] | None = None) -> pl.DataFrame:
    return reading.rows(TRADES, choice.window, choice.where("maker"), columns_of(TRADES, columns))


def candles(reading: Reading, choice: Choice, interval: str) -> pl.DataFrame:
    return resampled(reading.rows(CANDLES, choice.window, choice.where()).sort("market_id", "timestamp"), interval)


def resampled(candles: pl.DataFrame, interval: str) -> pl.DataFrame:
    bar = pl.col("timestamp").dt.truncate(_interval(interval))
    return candles.group_by("market_id", bar, maintain_order=True).agg(CANDLE_COLUMNS)


def volume(reading: Reading, choice: Choice) -> pl.DataFrame:
    return reading.rows(DAILY_VOLUME, choice.window, choice.where()).sort("date", "market_id")


def positions(reading: Reading, choice: Choice) -> pl.DataFrame:
    if choice.window.start % DAY or choice.window.end % DAY:
        raise PipelineError("Positions are kept by UTC day: give `start` and `end` as dates, with no time of day.")
    with connect_for(reading, WALLET_FLOWS, reading.rows(WALLET_FLOWS, choice.window, choice.where())) as tables:
        found: pl.DataFrame = tables.sql("FROM positions ORDER BY wallet, token_id").pl()
    if choice.window.end < reading.coverage.folder_time[-1].end and (found["net_shares"] != 0).any():
        reading.note(
            f"These positions are marked at today's prices and payouts, which were not known on "
            f"{to_datetime(choice.window.end):%Y-%m-%d}. For P&L as it stood then, use `Reader.pnl`."
        )
    note_doubts(reading, found)
    return found


def note_doubts(reading: Reading, positions: pl.DataFrame) -> None:
    if unknown := positions.filter(~pl.col("fees_known")).height:
        reading.note(
            f"The fees of {unknown:,} positions are not known for sure: their trades were imported without fees, or "
            "the fee refunds of that time are not held. A run from a chain source fetches the refunds."
        )
    for flag, count in positions["flag"].drop_nulls().value_counts(sort=True).rows():
        reading.note(f"{count:,} positions are flagged: {flag}.")
    if not positions["resolved"].all() and (lacking := reading.coverage.behind(RESOLUTIONS)):
        reading.note(
            f"The chain's resolutions are not held for {show_spans(lacking)}, so payouts are Gamma's, which can lag."
        )


def listed(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str) or not isinstance(names, Iterable) else [str(name) for name in names]


def columns_of(table: Table, columns: Sequence[str] | None) -> list[str]:
    chosen = table.schema.names() if columns is None else listed(columns)
    if unknown := [name for name in chosen if name not in table.schema]:
        raise PipelineError(f"{table.name} has no column {unknown[0]!r}. It has: {', '.join(table.schema)}.")
    return chosen


def _note_earlier_life(reading: Reading, markets: pl.DataFrame) -> None:
    if holding := reading.coverage.folder_time:
        # A market is listed a while before its first trade.
        older = markets.filter(pl.col("created_at") < to_datetime(max(0, holding[0].start - HOUR))).sort("created_at")
        if older.height:
            market_id, created = older.select("market_id", "created_at").row(0)
            others = f", and {older.height - 1:,} more also before it" * (older.height > 1)
            reading.note(
                f"These figures are partial: the folder begins at {show_time(holding[0].start)} UTC, and market "
                f"{market_id} was created on {created:%Y-%m-%d}{others}. `poly-pipeline sync --start "
                f"{created:%Y-%m-%d}` fetches the rest."
            )


def _interval(text: str) -> str:
    found = re.fullmatch(r"([1-9][0-9]*)? ?(m|min|[hHdDwW])", text.strip())
    if not found:
        raise PipelineError(f"{text!r} is no interval. Give whole minutes, hours, days or weeks: 5m, 1h, 1d, 1w.")
    return (found[1] or "1") + found[2][0].lower()
