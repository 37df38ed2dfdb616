"""`wallet`."""

from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.cli.terminal import console, dollars, say, show_facts, show_table, warn
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.contracts import EXCHANGES, addresses
from poly_pipeline.query import answers, views
from poly_pipeline.query.history import pnl_by_day
from poly_pipeline.query.lookup import by_ids, wallet_address
from poly_pipeline.query.reading import Reading, read
from poly_pipeline.query.view_schemas import PNL_CAVEAT
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import show_spans
from poly_pipeline.store.lake import Lake

_WIDE = 130


def show_wallet(address: str, plot: Path | None, top: int, data_dir: Path | None) -> None:
    wallet, lake = wallet_address(address), Lake(load_settings(data_dir=data_dir).data_dir)
    if wallet in addresses(EXCHANGES):
        raise PipelineError(f"{wallet} is one of Polymarket's exchanges, not a wallet.")

    def ask(reading: Reading) -> tuple[pl.DataFrame, str]:
        found = answers.positions(reading, answers.Choice(wallets=[wallet]))
        questions = by_ids(reading, found["market_id"].drop_nulls().to_list()).select("market_id", "question")
        found = found.join(questions, on="market_id", how="left").sort(
            -pl.col("pnl_usd").abs(), "token_id", nulls_last=True
        )
        return found, show_spans(reading.coverage.folder_time) or "nothing"

    (positions, holding), notes = read(lake, ask)
    made_up = lake.manifest().made_up
    if positions.is_empty():
        warn(notes)
        raise PipelineError(
            f"{wallet} has no trades in what the folder holds: {holding}. POLY_START fetches more. Polymarket trades "
            "through a proxy wallet, whose address is the one on the user's profile."
        )
    say(f"{wallet}{' (made-up data)' * made_up}", "bold")
    rows = [_row(position) for position in positions.head(top).to_dicts()]
    header = [name for name in rows[0] if console().width >= _WIDE or name not in ("bought", "sold", "fees")]
    show_table(header, ([row[name] for name in header] for row in rows), right=header[3:])
    say()
    total, resolved = (float(some["pnl_usd"].sum()) for some in (positions, positions.filter("resolved")))
    show_facts(
        {
            "P&L": f"{dollars(total)}, of which {dollars(resolved)} in resolved markets",
            "positions": f"{positions.height:,}" + f", the {top} largest shown" * (positions.height > top),
            "fees": dollars(float(positions["fee_usd"].sum())),
            "ranges held": holding,
        }
    )
    if unpriced := positions["pnl_usd"].null_count():
        notes.append(f"{unpriced:,} positions have no price to be marked at, and are left out of the total.")
    warn(notes)
    say(PNL_CAVEAT)
    if plot:
        from poly_pipeline.cli.plots import plot_wallet

        plot_wallet(wallet, pnl_by_day(views.connect(lake), wallet), made_up, plot)
        say(f"Wrote {plot}.")


def _row(position: dict[str, Any]) -> dict[str, object]:
    return {
        "market": position["market_id"] or "unknown",
        "question": position["question"] or f"token {position['token_id'][:12]}...",
        "outcome": position["outcome"],
        "shares": f"{position['net_shares']:,.2f}",
        "bought": dollars(position["bought_usd"]),
        "sold": dollars(position["sold_usd"]),
        "fees": dollars(position["fee_usd"]),
        "mark": "none" if position["mark"] is None else f"{position['mark']:.3f}" + " paid" * position["resolved"],
        "P&L": dollars(position["pnl_usd"]),
    }
