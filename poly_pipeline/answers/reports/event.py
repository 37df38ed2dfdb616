"""The report on an event: its markets side by side, as its outcomes."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from poly_pipeline.answers.asking import Refusal, answer
from poly_pipeline.answers.figures import market_data, market_states
from poly_pipeline.answers.figures.prices import last_prices_before
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.reports import trading
from poly_pipeline.answers.session import Session
from poly_pipeline.model.schema import exact_sum
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME

_NEEDS = Needs((DAILY_VOLUME, DAILY_CLOSE))
_LEAST_CHANCE = 0.01


@dataclass(frozen=True)
class EventReport:
    """An event's outcomes at the window's end, and their trading in the window."""

    event: dict[str, Any]  # Its `event_id`, `event_slug`, `event_title` and `tags`.
    # A row for each market, the highest price first: `market_id`, `outcome`, `price`, the column that `volume_column`
    # names, `payout`, `price_of`, `state`, `proposed_at`, `disputed_at` and `proposal_status`.
    outcomes: pl.DataFrame
    volume: trading.Volume
    is_volume_whole: bool  # It is false where no start was given, and the folder began after one of the markets did.
    has_one_winner: bool

    @property
    def volume_column(self) -> str:
        """The name of the column that has the outcomes' volume."""
        return trading.volume_column(self.is_volume_whole)

    @property
    def winner(self) -> str | None:
        """The outcome that won, where only one can."""
        winners = self.outcomes.filter(payout=1)["outcome"]
        return winners[0] if self.has_one_winner and len(winners) else None

    @property
    def favourite(self) -> dict[str, Any] | None:
        """The row of the outcome with the highest price, where only one can win."""
        priced = self.outcomes.drop_nulls("price")
        return priced.row(0, named=True) if self.has_one_winner and priced.height else None


@dataclass(frozen=True)
class EventCharts:
    """What a page shows of an event beside its outcomes. Open interest and holders are None without the ledger."""

    drawn_markets: list[str]  # The ids of the leading markets, in the order of the price lines.
    prices: trading.PriceLines | Refusal
    open_interest: trading.OpenInterest | Refusal | None
    holders: pl.DataFrame | Refusal | None
    largest_trades: pl.DataFrame | Refusal


@answer(_NEEDS)
def event_report(session: Session) -> EventReport:
    """Return the report on the plan's event."""
    return _report_on(session, market_states.existing_markets(session))


@answer(replace(_NEEDS, optional=(*trading.LEDGER_SECTIONS, *trading.CHART_SECTIONS)))
def event_report_with_charts(session: Session, most_lines: int) -> tuple[EventReport, EventCharts]:
    """Return the report on the plan's event, and its charts with the prices of at most so many markets."""
    markets = market_states.existing_markets(session)
    report = _report_on(session, markets)
    # Among the many that are worth about nothing, as all losers are, the most traded were the contenders.
    chance = pl.col("price").fill_null(0).clip(_LEAST_CHANCE)
    leaders = report.outcomes.top_k(most_lines, by=[chance, report.volume_column, "market_id"])["market_id"]
    drawn = report.outcomes.filter(pl.col("market_id").is_in(leaders.implode())).select("market_id")
    return report, EventCharts(
        drawn["market_id"].to_list(),
        trading.price_lines(session, report.volume, drawn.join(markets, on="market_id", maintain_order="left")),
        trading.open_interest(session),
        trading.holders(session),
        trading.largest_trades(session),
    )


def _report_on(session: Session, markets: pl.DataFrame) -> EventReport:
    plan = session.plan
    volume, is_whole = market_data.volume(session), market_data.is_volume_whole(plan)
    outcomes = (
        market_states.with_states(markets)
        .join(last_prices_before(session.folder, plan.window.end, markets["market_id"]), on="market_id", how="left")
        .join(volume.group_by("market_id").agg(exact_sum("taker_usd")), on="market_id", how="left")
        .select(
            "market_id",
            pl.coalesce("group_item_title", "question").alias("outcome"),
            pl.col("close").alias("price"),
            pl.col("taker_usd").fill_null(0).alias(trading.volume_column(is_whole)),
            pl.when("resolved").then("payout1").alias("payout"),
            pl.col("answer1").alias("price_of"),
            "state",
            *("proposed_at", "disputed_at", "proposal_status"),
        )
        .sort("price", "market_id", descending=True, nulls_last=True)
    )
    event = markets.select("event_id", "event_slug", "event_title", "tags").row(0, named=True)
    return EventReport(event, outcomes, trading.sum_volume(plan, volume), is_whole, markets["neg_risk"].all())
