"""The command `wallet`."""

from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.answers.asking import ask
from poly_pipeline.answers.planning.basis import pnl_column, pnl_title
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports.wallet import (
    Grouping,
    WalletReport,
    describe_rows,
    describe_style,
    no_trades_error,
    wallet_report,
)
from poly_pipeline.base.text import cents, dollars, estimate
from poly_pipeline.cli import answering, terminal
from poly_pipeline.cli.json_output import write_json
from poly_pipeline.cli.terminal import say
from poly_pipeline.store.locations import lake_at

# The columns that a narrow terminal leaves out, each with the width from which it has room.
_LEAST_WIDTH = {"entry": 100, "bought": 110, "market": 130}


def show_wallet(
    question: Question,
    *,
    only_open: bool,
    by: Grouping | None,
    plot: Path | None,
    top: int,
    as_csv: bool,
    as_json: bool,
    data_dir: str | None,
) -> None:
    """Print a wallet's positions, or its P&L by market, event or tag, and then its totals."""
    lake = lake_at(data_dir)
    answered = ask(lake, question, wallet_report, by, only_open=only_open)
    report, plan, is_for_a_program = answered.value, answered.plan, as_csv or as_json
    if not report.totals.positions:
        answering.say_notes(answered.notes, stderr=is_for_a_program)
        raise no_trades_error(plan, report.wallet)
    rows = report.rows.rename({"pnl_usd": pnl_column(plan.basis)})
    if as_json:
        write_json(answered, report)
    elif as_csv:
        answering.show_rows(answered, rows, as_csv=True)
    else:
        say(f"{report.wallet} @{report.name}" if report.name else report.wallet, "bold")
        answering.say_heading(plan, stderr=False)
        if by:
            answering.show_frame(rows.head(top).drop("flag", strict=False))
        elif rows.height:
            _show_positions(report.rows.head(top), pnl_title(plan.basis))
            say(f"{describe_rows(plan)} --csv has the details.", "dim")
        count = f"{rows.height:,} open" if only_open else f"{rows.height:,}"
        if rows.height > top:
            count += f", the {top} largest shown"
        say()
        terminal.show_facts(_totals(plan, report) | {f"{by or 'position'}s": count})
        answering.say_notes(answered.notes, stderr=False)
    if plot:
        answering.save_plot(lake, question, plot, stderr=is_for_a_program)


def _show_positions(positions: pl.DataFrame, pnl_heading: str) -> None:
    """Print the chief figures of each position. The CSV has the accounting behind them."""
    rows = [_describe_position(each) | {pnl_heading: dollars(each["pnl_usd"])} for each in positions.to_dicts()]
    header = [name for name in rows[0] if terminal.console().width >= _LEAST_WIDTH.get(name, 0)]
    numbers = header[header.index("shares") :]
    terminal.show_table(header, ([row[name] for name in header] for row in rows), right=numbers)


def _totals(plan: Plan, report: WalletReport) -> dict[str, object]:
    totals = report.totals
    won, ended = totals.markets_won, totals.markets_ended
    pnl = estimate(totals.pnl_usd, totals.margin_usd)
    realised = "not known, since some shares were bought before the folder's start"
    if totals.realised_usd is not None:
        unrealised = "unrealised" if plan.question.start is None else "change in unrealised gains"
        realised = f"{dollars(totals.realised_usd)}, and {dollars(totals.unrealised_usd)} {unrealised}"
    facts: dict[str, object] = {
        pnl_title(plan.basis): f"{pnl}, of which {dollars(totals.in_resolved_markets_usd)} in resolved markets",
        "realised": realised,
        "win rate": f"{won / ended:.0%}: {won:,} of {ended:,} resolved markets" if ended else "none yet",
        "volume": dollars(totals.volume_usd),
        "fees": dollars(totals.fee_usd),
        **{title.lower(): text for title, text in describe_style(totals).items()},
    }
    if totals.open_positions_usd is not None:
        facts["open positions"] = dollars(totals.open_positions_usd)
    if totals.claimable_usd:
        facts["claimable"] = f"{dollars(totals.claimable_usd)}, won and not yet redeemed"
    if totals.rewards_usd is not None:
        facts["rewards"] = f"{dollars(totals.rewards_usd)}, on top of the P&L"
    return facts


def _describe_position(position: dict[str, Any]) -> dict[str, object]:
    """Return the first cells of a position's row. One with no token is cash that belongs to no single outcome."""
    token = position["token_id"]
    return {
        "market": position["market_id"] or "unknown",
        "question": position["question"] or (f"token {token[:12]}..." if token else "splits, merges and payouts"),
        "outcome": position["outcome"],
        "state": position["state"],
        "shares": f"{position['net_shares']:z,.0f}" if token else "",
        "bought": dollars(position["bought_usd"]),
        "entry": cents(position["entry_price"]),
        "price": cents(position["mark"]),
        "value": dollars(position["value_usd"]) if token else "",
    }
