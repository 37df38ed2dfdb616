"""The page of the wallets that won or traded most."""

import re
from dataclasses import replace

from poly_pipeline.answers.figures.leaderboard import NO_PNL, ORDERS_WITHOUT_PNL, rank_wallets
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import NEW_TRADES, pnl_column, pnl_title
from poly_pipeline.answers.planning.opening import HoldingsUnknown
from poly_pipeline.answers.ranking import ORDERS, Ranking
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.filters import redirect_to_recent_days
from poly_pipeline.explorer.page import Link, Page, Section
from poly_pipeline.explorer.table import Cell, Column, Table
from poly_pipeline.explorer.visit import Visit

_DIRECTIONS = {"descending": "Highest", "ascending": "Lowest"}
_MINIMUMS = {"min_volume": "Min. volume", "min_markets": "Min. markets"}
_WITH_REWARDS = ("total", "rewards")  # A reward names no market, so these orders go with no tag.


def build(page: Page, folder: Folder, visit: Visit) -> None:
    """Fill in the ranking of all wallets, in the order that the URL asks for."""
    redirect_to_recent_days(folder, visit)
    has_rewards = folder.coverage.manifest.ledger and not (folder.focus.markets or visit.question().names_markets)
    page.choices["by"] = {by: order.title for by, order in ORDERS.items() if has_rewards or by not in _WITH_REWARDS}
    page.choices["order"], page.numbers = _DIRECTIONS, _MINIMUMS
    ranking = _asked_ranking(visit)
    page.offers_tags = ranking.by not in _WITH_REWARDS
    if add_ranking(page, folder, visit, ranking) is None:
        page.choices["by"] = {by: ORDERS[by].title for by in ORDERS_WITHOUT_PNL if by in page.choices["by"]}
        page.numbers = {"min_volume": _MINIMUMS["min_volume"]}
    page.details += [Link(note.text) for note in page.notes if note.kind == "minimum"]


def add_ranking(page: Page, folder: Folder, visit: Visit, ranking: Ranking) -> str | None:
    """Add a table of every wallet, and return the basis of their P&L, or None if the folder cannot know that.

    Unless the URL asks for an order, such a folder's wallets are ranked by volume.
    """
    try:
        answered = rank_wallets(folder, visit.question(), ranking, None)
    except HoldingsUnknown:
        if visit.get("by"):
            offer_new_trades(page, visit)
            raise
        ranking = replace(ranking, by="volume")
        answered = rank_wallets(folder, visit.question(), ranking, None)
    rows, basis = page.present(answered).with_row_index("rank", 1), answered.plan.basis
    if basis is None:
        page.details += [Link(str(note)) for note in answered.notes if note.kind == NO_PNL]
        offer_new_trades(page, visit)
    figures = (
        table.gain(pnl_title(basis), pnl_column(basis)),
        table.money("Rewards", "rewards_usd"),
        table.gain("P&L + rewards", "total_usd"),
        table.money("Volume", "volume_usd"),
        table.money("Fees", "fee_usd"),
        table.rate_of_return("roi", 1)._replace(title="Return on volume"),
        table.share("Win rate", "win_rate"),
        table.count("Markets resolved", "markets_ended"),
        table.money("Drawdown", "max_drawdown_usd"),
        table.number("Sharpe", "sharpe"),
        table.count("Days traded", "active_days"),
        table.share("As maker", "maker_share"),
        Column("First trade", "first_day", lambda row: Cell(str(row["first_day"] or "")), "time"),
    )
    always_shown = (pnl_column(basis), ORDERS[ranking.by].column)
    columns = [table.count("#", "rank"), naming.wallet(visit)]
    columns += [each if each.name in always_shown else each.minor for each in figures if each.name in rows.columns]
    page.add(Section("Wallets", table=Table(rows, columns, at_first=100)))
    return basis


def offer_new_trades(page: Page, visit: Visit) -> None:
    """Add a link to the same page on the one basis that needs no earlier holdings."""
    path = visit.path or "leaderboard"
    page.details.append(Link("Show the P&L of new trades", visit.link(path, id=visit.get("id"), basis=NEW_TRADES)))


def _asked_ranking(visit: Visit) -> Ranking:
    by = (visit.get("by") or "pnl").lower().replace("profit", "pnl")
    if by not in ORDERS:
        raise PipelineError(f"`by` is one of {', '.join(ORDERS)}, and not {visit.get('by')!r}.")
    direction = (visit.get("order") or "descending").lower()
    if direction not in _DIRECTIONS:
        raise PipelineError(f"`order` is {' or '.join(_DIRECTIONS)}, and not {visit.get('order')!r}.")
    return Ranking(by, direction == "ascending", _minimum(visit, "min_volume"), _minimum(visit, "min_markets"))


def _minimum(visit: Visit, name: str) -> int | None:
    text = visit.get(name)
    if text is not None and not re.fullmatch("[0-9]{1,15}", text):
        raise PipelineError(f"{_MINIMUMS[name]} is a whole number, such as 1000, and not {text!r}.")
    return None if text is None else int(text)
