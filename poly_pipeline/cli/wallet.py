"""`wallet`."""

from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.answers import pnl, summaries
from poly_pipeline.cli import answering, terminal
from poly_pipeline.cli.terminal import say, warn
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.contracts import EXCHANGES, addresses
from poly_pipeline.query.choice import Question
from poly_pipeline.query.lookup import wallet_address
from poly_pipeline.query.reading import Reading, read
from poly_pipeline.query.view_schemas import PNL_CAVEAT
from poly_pipeline.spans import show_spans
from poly_pipeline.text import dollars

_WIDE = 130


def show_wallet(
    address: str,
    *,
    start: str | None,
    end: str | None,
    only_open: bool,
    by: summaries.Grouping | None,
    plot: Path | None,
    top: int,
    as_csv: bool,
    data_dir: Path | None,
) -> None:
    lake = answering.lake_at(data_dir)
    wallet = wallet_address(address, lake.manifest().focus)
    if wallet in addresses(EXCHANGES):
        raise PipelineError(f"{wallet} is one of Polymarket's exchanges, not a wallet.")
    question = Question(wallet=wallet, start=start, end=end)
    answering.say_window(start, end, by_day=True)

    def ask(reading: Reading) -> tuple[pl.DataFrame, pl.DataFrame, str]:
        tokens = pnl.by_token(reading, question)
        listed = summaries.wallet_rows(reading, summaries.only_open(tokens) if only_open else tokens, by)
        return tokens, listed, show_spans(reading.coverage.folder_time) or "nothing"

    (tokens, listed, holding), notes = read(lake, ask)
    if tokens.is_empty():
        warn(notes, stderr=as_csv)
        raise PipelineError(
            f"{wallet} has no trades in {'that period of ' * bool(start or end)}what the folder holds: {holding}. "
            f"`poly-pipeline sync --wallet {wallet} -d ANOTHER_FOLDER` fetches its whole history. Polymarket trades "
            "through a proxy wallet, whose address is the one on the user's profile."
        )
    if as_csv:
        answering.write_csv(listed)
    else:
        say(f"{wallet}{' (made-up data)' * lake.manifest().made_up}", "bold")
        if by:
            answering.show_frame(listed.head(top).drop("flag", strict=False))
        elif rows := [_row(position) for position in listed.head(top).to_dicts()]:
            is_wide = terminal.console().width >= _WIDE
            header = [name for name in rows[0] if is_wide or name not in ("bought", "sold", "fees")]
            terminal.show_table(header, ([row[name] for name in header] for row in rows), right=header[3:])
            if is_wide and lake.manifest().ledger:
                say("P&L also counts splits, merges, redemptions and transfers, which are not in bought and sold.")
        say()
        count = f"{listed.height:,}{' open' * only_open}" + f", the {top} largest shown" * (listed.height > top)
        terminal.show_facts(
            _totals(tokens) | {f"{by or 'position'}s": count, "ranges held": holding} | answering.rests_on(lake)
        )
    warn(notes, stderr=as_csv)
    if not as_csv and not lake.manifest().ledger:
        say(PNL_CAVEAT)
    if plot:
        answering.save_plot(lake, question, plot, stderr=as_csv)


def _totals(tokens: pl.DataFrame) -> dict[str, object]:
    def total(name: str, rows: pl.DataFrame = tokens) -> str:
        return dollars(float(rows[name].sum()))

    won, ended = summaries.win_rate(tokens)
    return {
        "P&L": f"{total('pnl_usd')}, of which {total('pnl_usd', tokens.filter('resolved'))} in resolved markets",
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
        "bought": dollars(position["bought_usd"]),
        "sold": dollars(position["sold_usd"]),
        "fees": dollars(position["fee_usd"]),
        "mark": "none" * bool(token) if mark is None else f"{mark:.3f}" + " paid" * position["resolved"],
        "P&L": dollars(position["pnl_usd"]),
    }
