"""The sections that the reports on a market, on an event and on the whole folder share."""

from dataclasses import dataclass

import polars as pl

from poly_pipeline.answers.asking import Refusal, or_refusal
from poly_pipeline.answers.figures import holdings, market_data, prices, rankings
from poly_pipeline.answers.planning.completeness import incomplete_time
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.session import Session
from poly_pipeline.base.spans import DAY, HOUR, Span, intersect, parse_time, to_datetime
from poly_pipeline.model.schema import exact_sum
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME

_LARGEST_TRADES = 100
_MOST_POINTS = 800
_INTERVALS = {"1m": 60, "5m": 300, "15m": 900, "1h": HOUR, "4h": 4 * HOUR, "1d": DAY}
LEDGER_SECTIONS = (holdings.open_interest.needs, holdings.holders.needs)
CHART_SECTIONS = (market_data.candles.needs, rankings.top_trades.needs)


@dataclass(frozen=True)
class Volume:
    """The takers' volume of some markets in a window."""

    volume_usd: float
    shares: float
    matches: int
    markets: int  # How many markets traded.
    days: pl.DataFrame  # `date`, `volume_usd`, `matches` and `complete`, which is false for a part of a day.


@dataclass(frozen=True)
class OpenInterest:
    """The collateral that was locked in some markets."""

    usd: float  # At the window's end.
    is_of_event: bool  # It is that of the whole neg-risk event, whose markets share their collateral.
    days: pl.DataFrame  # `date` and `usd`, at the end of each day of the window.


@dataclass(frozen=True)
class PriceLines:
    """The first outcome's price of some markets over a window, at an interval that suits a chart."""

    interval: str
    rows: pl.DataFrame  # `timestamp`, and then a column for each market.


def volume_column(is_whole: bool) -> str:
    """Return the name of a column of volume. A volume that is not whole is another figure, and has another name."""
    return "volume_usd" if is_whole else "volume_held_usd"


def sum_volume(plan: Plan, by_market: pl.DataFrame) -> Volume:
    """Return the totals of the rows that `market_data.volume` gave for this plan."""
    days = by_market.group_by("date").agg(exact_sum("taker_usd").alias("volume_usd"), pl.sum("matches")).sort("date")
    gaps = incomplete_time(plan.folder, DAILY_VOLUME, plan.window)
    is_complete = [not intersect(gaps, [Span(day, day + DAY)]) for day in days["date"].dt.epoch("s")]
    usd, shares, matches = by_market.select(exact_sum("taker_usd"), exact_sum("shares"), pl.sum("matches")).row(0)
    traded = by_market["market_id"].drop_nulls().n_unique()
    return Volume(usd, shares, matches, traded, days.with_columns(complete=pl.Series(is_complete, dtype=pl.Boolean)))


def open_interest(session: Session) -> OpenInterest | Refusal | None:
    """Return the open interest of the plan's markets, or None if the folder keeps no ledger."""
    if not session.folder.coverage.manifest.ledger:
        return None
    pots = or_refusal(lambda: holdings.open_interest(session, or_of_its_event=True))
    if isinstance(pots, Refusal):
        return pots
    days = pots.group_by("date").agg(exact_sum("usd")).sort("date")
    return OpenInterest(
        usd=days["usd"][-1] if days.height else 0.0,
        is_of_event=session.plan.question.event is None and pots["neg_risk_id"].count() > 0,
        days=days.filter(pl.col("date") >= to_datetime(session.plan.window.start).date()),
    )


def holders(session: Session) -> pl.DataFrame | Refusal | None:
    """Return the holders of the plan's markets at the window's end, or None if the folder keeps no ledger."""
    if not session.folder.coverage.manifest.ledger:
        return None
    return or_refusal(lambda: _with_market_names(session, holdings.holders(session)))


def largest_trades(session: Session) -> pl.DataFrame | Refusal:
    """Return the largest trades of the plan's markets in its window."""
    return or_refusal(lambda: _with_market_names(session, rankings.top_trades(session, _LARGEST_TRADES)))


def price_lines(session: Session, volume: Volume, markets: pl.DataFrame) -> PriceLines | Refusal:
    """Return these markets' prices. With no start, the interval suits the time since the first trade."""
    start, end = session.plan.window
    if session.plan.question.start is None and volume.days.height:
        start = parse_time(volume.days["date"][0])
    interval = next((name for name, length in _INTERVALS.items() if (end - start) / length <= _MOST_POINTS), "1d")
    return or_refusal(
        lambda: PriceLines(
            interval, prices.prices(session, interval, fill=True, side=0, markets=markets, may_begin_late=True)
        )
    )


def _with_market_names(session: Session, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with each one's `question`, and with `market`, which is its market's name within its event."""
    found = session.folder.join_markets(rows.drop("question", strict=False), ["question", "group_item_title"])
    return found.with_columns(market=pl.coalesce("group_item_title", "question")).drop("group_item_title")
