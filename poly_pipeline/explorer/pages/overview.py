"""The folder at a glance. One with a single subject opens on that."""

import polars as pl

from poly_pipeline.answers.figures import market_data, rankings
from poly_pipeline.answers.planning.lookup import event_markets
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.explorer import naming, table, trading
from poly_pipeline.explorer.coverage_calendar import calendar
from poly_pipeline.explorer.page import Elsewhere, Figure, Page
from poly_pipeline.explorer.pages import leaderboard
from poly_pipeline.explorer.table import Table
from poly_pipeline.explorer.visit import Visit


def build(page: Page, reading: Reading, visit: Visit) -> None:
    _go_to_the_only_subject(reading, visit)
    try:
        if reading.coverage.manifest.focus.wallets:
            page.title = "Wallets"
            leaderboard.add_ranking(page, reading, visit, "pnl")
        else:
            _add_trading(page, reading, visit)
    finally:
        with page.section("Days held") as section:
            section.calendar = calendar(reading)


def _go_to_the_only_subject(reading: Reading, visit: Visit) -> None:
    focus = reading.coverage.manifest.focus
    if len(focus.wallets) == 1:
        raise Elsewhere(visit.link("wallet", id=focus.wallets[0]))
    if any(visit.get(name) for name in ("tag", "series", "event", "market")):
        return
    if len(focus.markets) == 1:
        raise Elsewhere(visit.link("market", id=focus.markets[0].market_id))
    if len(focus.events) == 1 and event_markets(reading, focus.events[0]).height >= len(focus.markets):
        raise Elsewhere(visit.link("event", id=focus.events[0]))


def _add_trading(page: Page, reading: Reading, visit: Visit) -> None:
    if (recent := visit.opening_on_recent_days(reading)) != visit:
        raise Elsewhere(recent.url)
    volume = market_data.volume(reading, question := visit.question())
    traded = volume["market_id"].drop_nulls().n_unique()
    page.figures += [*trading.volume_figures(volume), Figure("Markets traded", f"{traded:,}")]
    trading.add_volume(page, reading, question, volume)
    top = market_data.with_market(reading, rankings.markets(reading, question, "volume", traded), naming.EVENT_COLUMNS)
    market, event, last = naming.market(visit), naming.event(visit), table.price("Last", "last_price")
    whose, volume_usd = table.text("Price of", "price_of", "name").minor, table.money("Volume", "volume_usd")
    with page.section("Top markets") as section:
        section.table = Table(top, (market, event, volume_usd, whose, last.minor, table.MOVE.minor))
    with page.section("Movers") as section:
        movers = top.sort(pl.col("move").abs(), "market_id", descending=True, nulls_last=True)
        first = table.price("First", "first_price").minor
        section.table = Table(movers, (market, event, volume_usd.minor, whose, first, last, table.MOVE))
    trading.add_largest_trades(page, reading, visit, question, market)
