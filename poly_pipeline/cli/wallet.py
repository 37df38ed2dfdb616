"""`wallet`."""

from pathlib import Path
from typing import Any

from poly_pipeline.cli.terminal import console, dollars, say, show_facts, show_table
from poly_pipeline.errors import PipelineError
from poly_pipeline.polymarket import exchanges
from poly_pipeline.polymarket.schemas import PNL_CAVEAT
from poly_pipeline.query import views
from poly_pipeline.query.history import pnl_by_day
from poly_pipeline.query.lookup import wallet_address
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import show_spans
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import fills_table, held

_WIDE = 130
_POSITIONS = """
SELECT positions.*, question FROM positions LEFT JOIN markets USING (market_id)
WHERE wallet = $wallet ORDER BY abs(pnl_usd) DESC NULLS LAST, token_id
"""


def show_wallet(address: str, plot: Path | None, top: int, data_dir: Path | None) -> None:
    wallet, lake = wallet_address(address), Lake(load_settings(data_dir=data_dir).data_dir)
    lake.require_data()
    if wallet in exchanges.addresses():
        raise PipelineError(f"{wallet} is one of Polymarket's exchanges, not a wallet.")
    holding, made_up = show_spans(held(fills_table(lake).parts())) or "nothing", lake.manifest().made_up
    connection = views.connect(lake)
    positions = connection.sql(_POSITIONS, params={"wallet": wallet}).pl()
    if positions.is_empty():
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
    notes = {
        "marked ! sold more than they bought, so their P&L lacks the cost of shares got elsewhere": positions[
            "oversold"
        ],
        "have no price to be marked at, and are left out of the total": positions["pnl_usd"].is_null(),
        "hold imported trades, whose fees are unknown": ~positions["fees_known"],
    }
    for note, applies in notes.items():
        if applies.any():
            say(f"{applies.sum():,} positions {note}.", "yellow")
    say(PNL_CAVEAT)
    if plot:
        from poly_pipeline.cli.plots import plot_wallet

        plot_wallet(wallet, pnl_by_day(connection, wallet), made_up, plot)
        say(f"Wrote {plot}.")


def _row(position: dict[str, Any]) -> dict[str, object]:
    return {
        "market": position["market_id"] or "unknown",
        "question": position["question"] or f"token {position['token_id'][:12]}...",
        "outcome": position["outcome"],
        "shares": f"{position['net_shares']:,.2f}" + " !" * position["oversold"],
        "bought": dollars(position["bought_usd"]),
        "sold": dollars(position["sold_usd"]),
        "fees": dollars(position["fee_usd"]),
        "mark": "none" if position["mark"] is None else f"{position['mark']:.3f}" + " paid" * position["resolved"],
        "P&L": dollars(position["pnl_usd"]),
    }
