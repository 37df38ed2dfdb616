"""The wallets that won or traded most."""

from poly_pipeline.answers.figures import pnl, rankings
from poly_pipeline.answers.figures.rankings import WalletOrder
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.page import Elsewhere, Link, Page
from poly_pipeline.explorer.table import Table
from poly_pipeline.explorer.visit import Visit

_EVERYONE = 2**31 - 1
_ORDERS: dict[WalletOrder, str] = {"pnl": "P&L", "total": "P&L + rewards", "rewards": "Rewards", "volume": "Volume"}
_SPELLINGS: dict[str, WalletOrder] = {**{order: order for order in _ORDERS}, "profit": "pnl"}


def build(page: Page, reading: Reading, visit: Visit) -> None:
    if (recent := visit.opening_on_recent_days(reading)) != visit:
        raise Elsewhere(recent.url)
    has_rewards = reading.coverage.manifest.ledger and not reading.coverage.manifest.focus.markets
    page.choices["by"] = {order: title for order, title in _ORDERS.items() if has_rewards or order in ("pnl", "volume")}
    if (by := _SPELLINGS.get((visit.get("by") or "pnl").lower())) is None:
        raise PipelineError(f"`by` is one of {', '.join(_ORDERS)}, and not {visit.get('by')!r}.")
    add_ranking(page, reading, visit, by)
    page.details.append(Link(f"P&L counts {pnl.BASES[str(reading.basis)]}."))


def add_ranking(page: Page, reading: Reading, visit: Visit, by: WalletOrder) -> None:
    rows = rankings.wallets(reading, visit.question(), by, _EVERYONE).with_row_index("rank", 1)
    figures = (
        table.gain(pnl_title(reading), pnl.pnl_column(reading)),
        *(table.money("Rewards", "rewards_usd"), table.gain("P&L + rewards", "total_usd")),
        *(table.money("Volume", "volume_usd"), table.money("Fees", "fee_usd")),
        *(table.count("Positions", "positions"), table.count("Flagged", "flagged")),
    )
    chief = (pnl.pnl_column(reading), f"{by}_usd")
    columns = (each if each.name in chief else each.minor for each in figures if each.name in rows.columns)
    with page.section("Wallets") as section:
        wallet = naming.wallet(visit, reading.coverage.manifest.focus)
        section.table = Table(rows, (table.count("#", "rank"), wallet, *columns), at_first=100)


def pnl_title(reading: Reading) -> str:
    return "P&L of new trades" if reading.basis == pnl.NEW_TRADES else "P&L"
