"""The command `wallet`."""

from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.answers.asking import ask
from poly_pipeline.answers.planning.basis import pnl_column, pnl_title
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports.wallet import (
    TERMS,
    Grouping,
    WalletReport,
    describe_style,
    no_trades_error,
    terms_in_use,
    wallet_report,
    with_signed_terms,
)
from poly_pipeline.base.spans import show_spans
from poly_pipeline.base.text import dollars, estimate
from poly_pipeline.cli import answering, terminal
from poly_pipeline.cli.json_output import write_json
from poly_pipeline.cli.terminal import say
from poly_pipeline.store.locations import lake_at

_WIDE_SCREEN = 130  # A terminal with this many columns has room for each term of a position's P&L.
_TERM_TITLES = {name: name.removesuffix("_usd") for name in TERMS} | {"cash_fee_usd": "fees"}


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
        answering.say_title(plan, f"{report.wallet} @{report.name}" if report.name else report.wallet)
        answering.say_heading(plan, stderr=False)
        if by:
            answering.show_frame(rows.head(top).drop("flag", strict=False))
        elif rows.height:
            _show_positions(report.rows.head(top), pnl_title(plan.basis))
        count = f"{rows.height:,} open" if only_open else f"{rows.height:,}"
        if rows.height > top:
            count += f", the {top} largest shown"
        held = show_spans(plan.folder.coverage.folder_time)
        say()
        terminal.show_facts(_totals(plan, report) | {f"{by or 'position'}s": count, "ranges held": held})
        answering.say_notes(answered.notes, stderr=False)
    if plot:
        answering.save_plot(lake, question, plot, stderr=is_for_a_program)


def _show_positions(positions: pl.DataFrame, pnl_heading: str) -> None:
    """Print the positions. A wide screen also gets each term of the P&L, with its sign, so that a row adds up."""
    terms = terms_in_use(positions) if terminal.console().width >= _WIDE_SCREEN else []
    rows = [
        _describe_position(position)
        | {_TERM_TITLES[name]: dollars(position[name]) for name in terms}
        | {pnl_heading: dollars(position["pnl_usd"])}
        for position in with_signed_terms(positions).to_dicts()
    ]
    header = list(rows[0])
    terminal.show_table(header, (list(row.values()) for row in rows), right=header[3:])


def _totals(plan: Plan, report: WalletReport) -> dict[str, object]:
    totals = report.totals
    won, ended = totals.markets_won, totals.markets_ended
    pnl = estimate(totals.pnl_usd, totals.margin_usd)
    realised = "not known, since some shares were bought before the folder's start"
    if totals.realised_usd is not None:
        realised = f"{dollars(totals.realised_usd)}, and {dollars(totals.unrealised_usd)} unrealised"
    facts: dict[str, object] = {
        pnl_title(plan.basis): f"{pnl}, of which {dollars(totals.in_resolved_markets_usd)} in resolved markets",
        "realised": realised,
        "win rate": f"{won / ended:.0%}: {won:,} of {ended:,} resolved markets" if ended else "none yet",
        "volume": dollars(totals.volume_usd),
        "fees": dollars(totals.fee_usd),
        **{title.lower(): text for title, text in describe_style(totals).items()},
    }
    if totals.rewards_usd is not None:
        if plan.folder.focus.wallets:
            command = plan.folder.lake.command(f"statement {report.wallet}")
        else:
            command = "In a folder of this wallet, `poly-pipeline statement`"
        facts["rewards"] = f"{dollars(totals.rewards_usd)}, on top. {command} has its whole account."
    return facts


def _describe_position(position: dict[str, Any]) -> dict[str, object]:
    """Return the first cells of a position's row. One with no token is cash that belongs to no single outcome."""
    token, entry, mark = position["token_id"], position["entry_price"], position["mark"]
    cells: dict[str, object] = {"market": position["market_id"] or "unknown"}
    if token is None:
        cells |= {"question": position["question"] or "cash", "outcome": "(splits, merges and payouts)"}
        return cells | {"shares": "", "entry": "", "mark": ""}
    shown_mark = "none" if mark is None else f"{mark:.3f}"
    return cells | {
        "question": position["question"] or f"token {token[:12]}...",
        "outcome": position["outcome"],
        "shares": f"{position['net_shares']:,.2f}",
        "entry": "" if entry is None else f"{entry:.3f}",
        "mark": f"{shown_mark} paid" if position["resolved"] else shown_mark,
    }
