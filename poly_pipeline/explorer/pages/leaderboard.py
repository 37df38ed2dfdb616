"""The page of the wallets that won or traded most."""

from poly_pipeline.answers.asking import ask_folder
from poly_pipeline.answers.figures import rankings
from poly_pipeline.answers.figures.rankings import WalletOrder
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import BASES, pnl_column, pnl_title
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.filters import redirect_to_recent_days
from poly_pipeline.explorer.page import Link, Page, Section
from poly_pipeline.explorer.table import Table
from poly_pipeline.explorer.visit import Visit

_ORDERS: dict[WalletOrder, str] = {"pnl": "P&L", "total": "P&L + rewards", "rewards": "Rewards", "volume": "Volume"}
_SPELLINGS: dict[str, WalletOrder] = {**{order: order for order in _ORDERS}, "profit": "pnl"}


def build(page: Page, folder: Folder, visit: Visit) -> None:
    """Fill in the ranking of all wallets, in the order that the URL asks for."""
    redirect_to_recent_days(folder, visit)
    has_rewards = folder.coverage.manifest.ledger and not folder.focus.markets
    page.choices["by"] = {order: title for order, title in _ORDERS.items() if has_rewards or order in ("pnl", "volume")}
    by = _SPELLINGS.get((visit.get("by") or "pnl").lower())
    if by is None:
        raise PipelineError(f"`by` is one of {', '.join(_ORDERS)}, and not {visit.get('by')!r}.")
    basis = add_ranking(page, folder, visit, by)
    page.details.append(Link(f"P&L counts {BASES[basis]}."))


def add_ranking(page: Page, folder: Folder, visit: Visit, by: WalletOrder) -> str:
    """Add a table of every wallet, and return the basis of their P&L."""
    answered = ask_folder(folder, visit.question(), rankings.top_wallets, by, rankings.EVERY_ROW)
    rows, basis = page.present(answered).with_row_index("rank", 1), str(answered.plan.basis)
    figures = (
        table.gain(pnl_title(basis), pnl_column(basis)),
        table.money("Rewards", "rewards_usd"),
        table.gain("P&L + rewards", "total_usd"),
        table.money("Volume", "volume_usd"),
        table.money("Fees", "fee_usd"),
        table.count("Positions", "positions"),
        table.count("Flagged", "flagged"),
    )
    always_shown = (pnl_column(basis), f"{by}_usd")
    columns = [table.count("#", "rank"), naming.wallet(visit, folder.focus)]
    columns += [each if each.name in always_shown else each.minor for each in figures if each.name in rows.columns]
    page.add(Section("Wallets", table=Table(rows, columns, at_first=100)))
    return basis
