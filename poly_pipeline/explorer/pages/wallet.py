"""The page of one wallet."""

from collections.abc import Sequence

import polars as pl

from poly_pipeline.answers.asking import Refusal, ask_folder
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import NEW_TRADES, pnl_title
from poly_pipeline.answers.planning.lookup import wallet_address
from poly_pipeline.answers.planning.opening import HoldingsUnknown
from poly_pipeline.answers.reports.wallet import WalletTotals, describe_style, no_trades_error, terms_in_use
from poly_pipeline.answers.reports.wallet_history import Account, wallet_history
from poly_pipeline.base.text import dollars, estimate, percent
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.charts import BLUE, GREY, Chart
from poly_pipeline.explorer.page import Figure, Link, Page, Section
from poly_pipeline.explorer.pages.leaderboard import offer_new_trades
from poly_pipeline.explorer.table import Column, Table, tone_of
from poly_pipeline.explorer.visit import Visit

_TERM_TITLES = {
    "opening_usd": "Opening",
    "bought_usd": "Bought",
    "sold_usd": "Sold",
    "cash_fee_usd": "Fees",
    "settled_usd": "Settled",
    "transferred_usd": "Transferred",
    "value_usd": "Value",
}


def build(page: Page, folder: Folder, visit: Visit) -> None:
    """Fill in the page of the wallet that the URL names."""
    address = wallet_address(visit.named("wallet"), folder)
    page.title = naming.wallet_title(address, folder)
    page.details += [Link(address), Link("Profile on Polymarket", f"https://polymarket.com/profile/{address}")]
    try:
        question = visit.question(wallet=address)
        answered = ask_folder(folder, question, wallet_history, waits_for_rank=bool(visit.get("rank")))
    except HoldingsUnknown:
        offer_new_trades(page, visit)
        raise
    history, basis = page.present(answered), answered.plan.basis
    if not history.report.totals.positions and not folder.focus.wallets:
        raise no_trades_error(answered.plan, address)
    _add_totals(page, history.report.totals, basis)
    if history.rank:
        page.figures.append(Figure("Rank by P&L", f"{history.rank.place:,} of {history.rank.among:,}"))
    elif not folder.focus.wallets and not visit.get("rank"):
        page.details.append(Link("Work out its rank", visit.changed({"rank": "yes"}).url))
    page.figures += [Figure(title, text) for title, text in describe_style(history.report.totals).items()]
    curve = Chart("gains", history.pnl_over_time.rename({"pnl_usd": pnl_title(basis)}))
    page.add(Section(f"{pnl_title(basis)} over time", chart=curve))
    if history.account is not None:
        _add_statement(page, history.account)
    entry = table.price("Entry", "entry_price")
    held = (table.number("Shares", "net_shares"), entry, table.price("Price", "mark"))
    page.add(_positions("Open positions", visit, basis, history.open_positions, held))
    page.add(_positions("Closed positions", visit, basis, history.closed_positions, (entry,)))
    page.add(_activity(visit, history.steps))
    if history.payments is not None:
        page.add(_payments(history.payments))


def _add_totals(page: Page, totals: WalletTotals, basis: str | None) -> None:
    pnl = estimate(totals.pnl_usd, totals.margin_usd)
    page.figures.append(Figure(pnl_title(basis), pnl, tone_of(totals.pnl_usd)))
    if totals.rewards_usd is not None:
        page.figures.append(Figure("Rewards, on top", dollars(totals.rewards_usd)))
    if totals.open_positions_usd is not None:
        page.figures.append(Figure("Open positions", dollars(totals.open_positions_usd)))
    won = f"{totals.markets_won:,} of {totals.markets_ended:,}" if totals.markets_ended else "none ended"
    page.figures += [Figure("Volume", dollars(totals.volume_usd)), Figure("Markets won", won)]


def _add_statement(page: Page, account: Account | Refusal) -> None:
    if isinstance(account, Refusal):
        page.add(Section("Statement", is_half=True, refusal=account.refused))
        return
    page.figures.insert(0, Figure("Worth", dollars(account.closing_usd)))
    lines = [Figure(line.title, line.amount, "part" if line.is_part else "") for line in account.lines]
    lines.append(Figure("Time-weighted return", percent(account.time_weighted_return)))
    page.add(Section("Statement", is_half=True, lines=lines))
    worth = account.worth.rename({"worth_usd": "Worth", "net_deposits_usd": "Net deposits"})
    chart = Chart("lines", worth, (BLUE, GREY), list(map(dollars, worth.row(-1)[1:])))
    caption = "Net deposits include the opening worth and transferred shares."
    page.add(Section("Worth against net deposits", is_half=True, chart=chart, caption=caption))


def _positions(title: str, visit: Visit, basis: str | None, rows: pl.DataFrame, details: Sequence[Column]) -> Section:
    """Return a section of positions, with the columns in `details` and then each term of the P&L that is in use."""
    terms = terms_in_use(rows)
    columns = (
        naming.market(visit),
        table.OUTCOME,
        *(column.minor for column in details),
        *(table.money(_TERM_TITLES[name], name).minor for name in terms),
        table.gain(pnl_title(basis), "pnl_usd"),
        table.number("Return", "return", "{:+,.0%}".format, is_gain=True).minor,
    )
    if basis == NEW_TRADES:
        title += ", from new trades alone"
    caption = "Settled is cash from redemptions, merges and splits." if "settled_usd" in terms else ""
    return Section(title, table=Table(rows, columns), caption=caption)


def _activity(visit: Visit, steps: pl.DataFrame | Refusal) -> Section:
    if isinstance(steps, Refusal):
        return Section("Activity", refusal=steps.refused)
    columns = (
        table.TIME,
        naming.market(visit),
        table.text("Side", "side"),
        table.OUTCOME.minor,
        table.number("Shares", "shares").minor,
        table.price("Price", "price").minor,
        table.money("Fee", "fee_usd").minor,
        table.money("Cash", "cash_usd"),
        table.TRANSACTION,
    )
    return Section("Activity", table=Table(steps, columns, at_first=20))


def _payments(paid: pl.DataFrame | Refusal) -> Section:
    if isinstance(paid, Refusal):
        return Section("Payments", refusal=paid.refused)
    columns = (
        table.TIME,
        table.text("Kind", "kind", "name"),
        table.money("Amount", "usd"),
        table.text("From or to", "counterparty").minor,
        table.TRANSACTION,
    )
    return Section("Payments", table=Table(paid, columns))
