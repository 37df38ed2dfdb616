"""The page of one wallet."""

import polars as pl

from poly_pipeline.answers.asking import Refusal, ask_folder
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import NEW_TRADES, pnl_title
from poly_pipeline.answers.planning.lookup import wallet_address
from poly_pipeline.answers.planning.opening import HoldingsUnknown
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.reports.wallet import TERMS, WalletTotals, describe_rows, describe_style, no_trades_error
from poly_pipeline.answers.reports.wallet_history import Account, WalletHistory, wallet_history
from poly_pipeline.base.spans import Span, period_in_words
from poly_pipeline.base.text import dollars, percent
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.charts import BLUE, GREY, Chart
from poly_pipeline.explorer.page import Figure, Link, Page, Section
from poly_pipeline.explorer.pages.leaderboard import offer_new_trades
from poly_pipeline.explorer.table import Cell, Column, Table, tone_of
from poly_pipeline.explorer.visit import Visit

# The download of positions also has these. The terms have their signs, so that they add up to the P&L.
_ACCOUNTING = (*TERMS, "realised_usd", "unrealised_usd", "market_id", "token_id", "flag")
_MEANINGS = {
    "Return on volume": "P&L over the dollars bought and sold.",
    "Largest drawdown": "The largest fall of its P&L from an earlier daily close.",
    "Sharpe ratio": "The mean of its daily P&L over its standard deviation, for a year.",
    "Volume as maker": "The share of its volume that came from its resting limit orders.",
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
        page.offers_periods = False  # None of them would do.
        raise
    history, basis = page.present(answered), answered.plan.basis
    if not history.report.totals.positions:
        error = no_trades_error(answered.plan, address)
        if not folder.focus.wallets:
            raise error
        page.refusal = str(error)  # Its statement is still worth showing.
    _add_totals(page, history.report.totals, basis)
    if history.rank:
        page.figures.append(Figure("Rank by P&L", f"{history.rank.place:,} of {history.rank.among:,}"))
    elif not folder.focus.wallets and not visit.get("rank"):
        page.details.append(Link("Work out its rank", visit.changed({"rank": "yes"}).url))
    page.figures += [
        Figure(title, text, meaning=_MEANINGS.get(title, ""))
        for title, text in describe_style(history.report.totals).items()
    ]
    curve = Chart("gains", history.pnl_over_time.rename({"pnl_usd": pnl_title(basis)}))
    page.add(Section(f"{pnl_title(basis)} over time", chart=curve))
    page.add(_positions("Open positions", visit, answered.plan, history.open_positions))
    page.add(_positions("Closed positions", visit, answered.plan, history.closed_positions))
    _add_statement(page, answered.plan, history)
    page.add(_activity(visit, history.steps))


def _add_totals(page: Page, totals: WalletTotals, basis: str | None) -> None:
    title, pnl, meaning = pnl_title(basis), dollars(totals.pnl_usd), "Its gain or loss after fees."
    if totals.margin_usd is not None:
        title, pnl = f"{title} (±{dollars(totals.margin_usd)})", f"about {pnl}"
        meaning += " Open positions are valued from Polymarket's price history, which has a price only every so often."
    page.figures.append(Figure(title, pnl, tone_of(totals.pnl_usd), meaning))
    if totals.rewards_usd is not None:
        page.figures.append(Figure("Rewards, on top", dollars(totals.rewards_usd)))
    if totals.open_positions_usd is not None:
        page.figures.append(Figure("Open positions", dollars(totals.open_positions_usd)))
    if totals.claimable_usd:
        meaning = "Payouts of resolved markets that it has not redeemed yet."
        page.figures.append(Figure("Claimable", dollars(totals.claimable_usd), meaning=meaning))
    won = f"{totals.markets_won:,} of {totals.markets_ended:,}" if totals.markets_ended else "none resolved"
    page.figures += [Figure("Volume", dollars(totals.volume_usd)), Figure("Markets won", won)]


def _add_statement(page: Page, plan: Plan, history: WalletHistory) -> None:
    """Add the statement with the payments beside it, and then the chart of the wallet's worth."""
    account, has_payments = history.account, history.payments is not None
    if isinstance(account, Refusal):
        page.add(Section("Statement", is_half=has_payments, refusal=account.refused))
    else:
        lines = [Figure(line.title, line.amount, "part" if line.is_part else "") for line in account.lines]
        lines.append(Figure("Time-weighted return", percent(account.time_weighted_return)))
        dates = period_in_words(Span(int(account.days["start"][0].timestamp()), plan.window.end))
        page.add(Section("Statement", is_half=True, lines=lines, download=account.days, caption=f"By day, {dates}."))
    if history.payments is not None:
        page.add(_payments(history.payments))
    if isinstance(account, Account):
        page.figures.insert(0, Figure("Worth", dollars(account.closing_usd), meaning="Its cash and its positions."))
        worth = account.worth.rename({"worth_usd": "Worth", "net_deposits_usd": "Net deposits"})
        chart = Chart("lines", worth, (BLUE, GREY), list(map(dollars, worth.row(-1)[1:])))
        caption = "Net deposits include the opening worth and transferred shares."
        page.add(Section("Worth against net deposits", chart=chart, caption=caption))


def _positions(title: str, visit: Visit, plan: Plan, rows: pl.DataFrame) -> Section:
    basis = plan.basis
    columns = (
        naming.market(visit),
        table.OUTCOME,
        table.text("State", "state"),
        table.number("Shares", "net_shares"),
        table.price("Entry", "entry_price"),
        table.price("Price", "mark"),
        table.money("Value", "value_usd"),
        table.gain(pnl_title(basis), "pnl_usd"),
        table.rate_of_return("return", 0).minor,
    )
    if basis == NEW_TRADES:
        title += ", from new trades alone"
    caption = f"{describe_rows(plan)} The download has the details."
    return Section(title, table=Table(rows, columns, also_downloads=_ACCOUNTING), caption=caption)


def _activity(visit: Visit, steps: pl.DataFrame | Refusal) -> Section:
    if isinstance(steps, Refusal):
        return Section("Activity", refusal=steps.refused)
    columns = (
        table.TIME,
        naming.market(visit),
        table.text("Side", "side"),
        table.OUTCOME,
        table.number("Shares", "shares"),
        table.price("Price", "price"),
        table.money("Fee", "fee_usd").minor,
        table.money("Cash", "cash_usd"),
        table.TRANSACTION,
    )
    return Section("Activity", table=Table(steps, columns, at_first=20))


def _payments(paid: pl.DataFrame | Refusal) -> Section:
    if isinstance(paid, Refusal):
        return Section("Payments", is_half=True, refusal=paid.refused)
    columns = (
        table.TIME,
        table.text("Kind", "kind", "name"),
        table.money("Amount", "usd"),
        Column("From or to", "counterparty", lambda row: Cell(naming.in_short(row["counterparty"]))).minor,
    )
    return Section("Payments", is_half=True, table=Table(paid, columns, also_downloads=["transaction_hash"]))
