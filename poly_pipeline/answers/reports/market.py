"""The report on one market."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import polars as pl

from poly_pipeline.answers.asking import Refusal, answer
from poly_pipeline.answers.figures import market_data, market_states
from poly_pipeline.answers.figures.prices import last_prices_before
from poly_pipeline.answers.figures.tokens import first_outcome_payouts
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.reports import trading
from poly_pipeline.answers.session import Session
from poly_pipeline.answers.sql.view_schemas import MARKETS_VIEW
from poly_pipeline.model.schema import TIME
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME

_NEEDS = Needs((DAILY_VOLUME, CANDLES), also_reads=(DAILY_CLOSE,), optional=trading.LEDGER_SECTIONS)


@dataclass(frozen=True)
class PriceRange:
    """The first outcome's prices in a window in which it traded. The times are those of whole minutes."""

    first: float
    low: float
    high: float
    first_at: datetime
    last_at: datetime


@dataclass(frozen=True)
class MarketTrading:
    """A market's trading in a window. Open interest and holders are None where the folder keeps no ledger."""

    last_price: float | None  # The first outcome's, at the window's end.
    prices: PriceRange | None
    volume: trading.Volume
    is_volume_whole: bool  # It is false where no start was given, and the folder began after the market did.
    open_interest: trading.OpenInterest | Refusal | None
    holders: pl.DataFrame | Refusal | None


@dataclass(frozen=True)
class MarketCharts:
    """What a page shows of a market beside its figures."""

    prices: trading.PriceLines | Refusal
    largest_trades: pl.DataFrame | Refusal


@dataclass(frozen=True)
class MarketReport:
    """A market as it stood at the answer's moment, and its trading in the window."""

    market: dict[str, Any]  # Its row of the table `markets`.
    state: str
    ending: tuple[str, str] | None  # As `describe_ending` gives it.
    trading: MarketTrading

    @property
    def last_prices(self) -> dict[str, float]:
        """Each outcome's last price, by its name. Where there are over two, only the first is known."""
        price, market = self.trading.last_price, self.market
        if price is None:
            return {}
        if market["more_answers"]:
            return {market["answer1"]: price}
        return {market["answer1"]: price, market["answer2"]: round(1 - price, 12)}


@answer(market_states.markets.needs)
def market_and_ending(session: Session) -> tuple[dict[str, Any], tuple[str, str] | None]:
    """Return the row of the plan's one market, and when it ended or is to end. That needs none of its trades."""
    market = market_states.existing_markets(session).row(0, named=True)
    resolved_at = None
    if market["resolved"]:
        resolved_at = first_outcome_payouts(session, [market["market_id"]])["resolved_at"].first()
    return market, market_states.describe_ending(market | {"resolved_at": resolved_at})


@answer(_NEEDS)
def market_report(session: Session) -> MarketReport:
    """Return the report on the plan's one market."""
    market, ending = market_and_ending(session)
    return MarketReport(market, market_states.describe_state(market), ending, _trading(session))


@answer(replace(_NEEDS, optional=(*_NEEDS.optional, *trading.CHART_SECTIONS)))
def market_report_with_charts(session: Session) -> tuple[MarketReport, MarketCharts]:
    """Return the report on the plan's one market, and its charts."""
    report = market_report(session)
    lines = trading.price_lines(session, report.trading.volume, pl.DataFrame([report.market], MARKETS_VIEW.schema))
    return report, MarketCharts(lines, trading.largest_trades(session))


@answer(Needs((DAILY_VOLUME, CANDLES)))
def market_days(session: Session) -> pl.DataFrame:
    """Return each day's candle of the plan's one market, with that day's volume."""
    candles = market_data.candles(session, "1d")
    days = trading.sum_volume(session.plan, market_data.volume(session)).days
    assert session.plan.markets is not None
    market_id = pl.lit(session.plan.markets["market_id"][0])
    volume = days.select(pl.exclude("date"), market_id=market_id, timestamp=pl.col("date").cast(TIME))
    return candles.join(volume, on=["market_id", "timestamp"], how="full", coalesce=True).sort("timestamp")


def _trading(session: Session) -> MarketTrading:
    plan = session.plan
    assert plan.markets is not None
    volume = trading.sum_volume(plan, market_data.volume(session))
    candles = market_data.candles(session, "1m")
    if candles.height:
        first, last = candles.row(0, named=True), candles.row(-1, named=True)
        low, high = candles.select(pl.min("low"), pl.max("high")).row(0)
        last_price, price_range = (
            last["close"],
            PriceRange(first["open"], low, high, first["timestamp"], last["timestamp"]),
        )
    else:
        earlier = last_prices_before(session.folder, plan.window.end, plan.markets["market_id"])
        last_price, price_range = earlier["close"].first(), None
    return MarketTrading(
        last_price,
        price_range,
        volume,
        market_data.is_volume_whole(plan),
        trading.open_interest(session),
        trading.holders(session),
    )
