"""The page of the folder at a glance."""

from poly_pipeline.answers.asking import ask_folder
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.lookup import event_markets
from poly_pipeline.answers.ranking import Ranking
from poly_pipeline.answers.reports.days_held import calendar
from poly_pipeline.answers.reports.overview import overview
from poly_pipeline.base.text import cents
from poly_pipeline.explorer import naming, table, trading
from poly_pipeline.explorer.filters import redirect_to_recent_days
from poly_pipeline.explorer.page import Elsewhere, Figure, Page, Section
from poly_pipeline.explorer.pages import leaderboard
from poly_pipeline.explorer.table import Cell, Column, Row, Table
from poly_pipeline.explorer.visit import Visit


def build(page: Page, folder: Folder, visit: Visit) -> None:
    """Fill in the overview. The calendar of days held is shown even if the rest is refused."""
    _redirect_to_the_only_subject(folder, visit)
    try:
        if folder.focus.wallets:
            page.title = "Wallets"
            leaderboard.add_ranking(page, folder, visit, Ranking())
        else:
            _add_trading(page, folder, visit)
    finally:
        page.add(Section("Days in this folder", calendar=calendar(folder.coverage)))


def _redirect_to_the_only_subject(folder: Folder, visit: Visit) -> None:
    """Raise Elsewhere if the folder keeps just one wallet, market or event."""
    focus = folder.focus
    if len(focus.wallets) == 1:
        raise Elsewhere(visit.link("wallet", id=focus.wallets[0]))
    if visit.question().names_markets:
        return
    if len(focus.markets) == 1:
        raise Elsewhere(visit.link("market", id=focus.markets[0].market_id))
    if len(focus.events) == 1 and event_markets(folder, focus.events[0]).height >= len(focus.markets):
        raise Elsewhere(visit.link("event", id=focus.events[0]))


def _add_trading(page: Page, folder: Folder, visit: Visit) -> None:
    redirect_to_recent_days(folder, visit)
    answered = ask_folder(folder, visit.question(), overview)
    report = page.present(answered)
    title = trading.volume_title(answered.plan, is_whole=report.is_volume_whole)
    total_title = f"{title} of this folder's markets" if folder.focus.markets else title
    page.figures += trading.volume_figures(report.volume, total_title)
    page.figures.append(Figure("Markets traded", f"{report.volume.markets:,}"))
    trading.add_volume(page, report.volume)
    market, event = naming.market(visit), naming.event(visit)
    volume = table.money(title, "volume_usd")
    price_of = table.text("Price of", "price_of", "name")
    first = table.price("First", "first_price")
    last = Column("Last", "last_price", _last_price, "number")
    top_columns = (market, event, volume, price_of, last, table.MOVE)
    page.add(Section("Top markets", table=Table(report.by_volume, top_columns)))
    mover_columns = (market, event, volume.minor, price_of, first, last, table.MOVE)
    page.add(Section("Movers", table=Table(report.by_move, mover_columns)))
    trading.add_largest_trades(page, visit, report.largest_trades, market)


def _last_price(market: Row) -> Cell:
    price = cents(market["last_price"])
    return Cell(f"{price}, resolved" if market["resolved"] else price)
