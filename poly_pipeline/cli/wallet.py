"""`wallet`."""

from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.answers import summaries
from poly_pipeline.answers.figures import payments, pnl
from poly_pipeline.answers.planning.lookup import wallet_address
from poly_pipeline.answers.planning.subjects import Question
from poly_pipeline.answers.scanning.scan import Reading, read
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import show_spans
from poly_pipeline.base.text import dollars
from poly_pipeline.cli import answering, terminal
from poly_pipeline.cli.terminal import say
from poly_pipeline.model.events.contracts import EXCHANGES, addresses

_WIDE = 130
_IN_ITS_OWN_FOLDER = "In a folder of this wallet, `poly-pipeline statement`"
_TITLES = {
    **{f"{name}_usd": name for name in ("opening", "bought", "sold", "settled", "transferred", "value")},
    "cash_fee_usd": "fees",
}


def show_wallet(
    address: str,
    *,
    start: str | None,
    end: str | None,
    only_open: bool,
    by: summaries.Grouping | None,
    basis: str | None,
    plot: Path | None,
    top: int,
    as_csv: bool,
    data_dir: Path | None,
) -> None:
    lake = answering.lake_at(data_dir)
    wallet = wallet_address(address, lake.manifest().focus)
    if wallet in addresses(EXCHANGES):
        raise PipelineError(f"{wallet} is one of Polymarket's exchanges, not a wallet.")
    question = Question(wallet=wallet, start=start, end=end, basis=basis or pnl.BEST_KNOWN)

    def ask(reading: Reading) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame | None]:
        tokens = pnl.by_token(reading, question)
        listed = summaries.wallet_rows(reading, summaries.only_open(tokens) if only_open else tokens, by)
        return tokens, listed, payments.rewards_if_known(reading, pnl.period_of(reading, question).choice)

    (tokens, listed, rewards), reading = read(lake, ask)
    holding, column = show_spans(reading.coverage.folder_time), pnl.pnl_column(reading)
    if tokens.is_empty():
        answering.say_notes(reading, stderr=as_csv)
        raise PipelineError(
            f"{wallet} has no trades in {'that period of ' * bool(start or end)}what the folder holds: {holding}. "
            f"`poly-pipeline sync --wallet {wallet} -d ANOTHER_FOLDER` fetches its whole history. Polymarket trades "
            "through a proxy wallet, whose address is the one on the user's profile."
        )
    if not as_csv:
        say(f"{wallet}{' (made-up data)' * lake.manifest().made_up}", "bold")
    answering.say_heading(reading, question, stderr=as_csv)
    if as_csv:
        answering.write_csv(listed.rename({"pnl_usd": column}))
    else:
        title = "P&L" if column == "pnl_usd" else "P&L of new trades"
        if by:
            answering.show_frame(listed.head(top).drop("flag", strict=False).rename({"pnl_usd": column}))
        elif listed.height:
            _show_positions(listed.head(top), title)
        say()
        count = f"{listed.height:,}{' open' * only_open}" + f", the {top} largest shown" * (listed.height > top)
        facts = _totals(tokens, title)
        if rewards is not None:
            statement = lake.command(f"statement {wallet}") if lake.manifest().focus.wallets else _IN_ITS_OWN_FOLDER
            facts["rewards"] = (
                f"{dollars(float(rewards['rewards_usd'].sum()))}, on top. {statement} has its whole account."
            )
        terminal.show_facts(facts | {f"{by or 'position'}s": count, "ranges held": holding})
    answering.say_notes(reading, stderr=as_csv)
    if plot:
        answering.save_plot(lake, question, plot, stderr=as_csv)


def _show_positions(positions: pl.DataFrame, title: str) -> None:
    """On a wide screen, with each term of the P&L that is not 0 throughout. They have their signs, and so add up."""
    is_wide = terminal.console().width >= _WIDE
    terms = [name for name in summaries.TERMS if is_wide and (positions[name].round(2) != 0).any()]
    rows = [
        _row(position)
        | {_TITLES[name]: _signed(position[name], summaries.TERMS[name]) for name in terms}
        | {title: dollars(position["pnl_usd"])}
        for position in positions.to_dicts()
    ]
    header = list(rows[0])
    terminal.show_table(header, (list(row.values()) for row in rows), right=header[3:])


def _signed(amount: float | None, sign: int) -> str:
    return dollars(None if amount is None else sign * amount)


def _totals(tokens: pl.DataFrame, title: str) -> dict[str, object]:
    def total(name: str, rows: pl.DataFrame = tokens) -> str:
        return dollars(float(rows[name].sum()))

    won, ended = summaries.win_rate(tokens)
    return {
        title: f"{total('pnl_usd')}, of which {total('pnl_usd', tokens.filter('resolved'))} in resolved markets",
        "realised": f"{total('realised_usd')}, and {total('unrealised_usd')} unrealised",
        "win rate": f"{won / ended:.0%}: {won:,} of {ended:,} resolved or sold-out markets" if ended else "none yet",
        "fees": total("fee_usd"),
    }


def _row(position: dict[str, Any]) -> dict[str, object]:
    token, entry, mark = position["token_id"], position["entry_price"], position["mark"]
    return {
        "market": position["market_id"] or "unknown",
        "question": position["question"] or (f"token {token[:12]}..." if token else "cash"),
        "outcome": position["outcome"] if token else "(splits, merges and payouts)",
        "shares": f"{position['net_shares']:,.2f}" if token else "",
        "entry": "" if entry is None else f"{entry:.3f}",
        "mark": "none" * bool(token) if mark is None else f"{mark:.3f}" + " paid" * position["resolved"],
    }
