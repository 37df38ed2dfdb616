"""One wallet."""

import polars as pl

from poly_pipeline.answers import holdings, market_data, pnl, summaries
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.contracts import NO_WALLETS
from poly_pipeline.explorer import charts, table
from poly_pipeline.explorer.filters import filtered
from poly_pipeline.explorer.markup import show_figures, show_message, show_title
from poly_pipeline.explorer.visit import Visit, named, section
from poly_pipeline.query.choice import Question
from poly_pipeline.query.lookup import wallet_address
from poly_pipeline.query.reading import Reading
from poly_pipeline.query.view_schemas import PNL_CAVEAT
from poly_pipeline.text import dollars

_TOTALS = {
    "P&L": "pnl_usd",
    "Realised": "realised_usd",
    "Unrealised": "unrealised_usd",
    "Volume": "volume_usd",
    "Fees": "fee_usd",
}


def show(visit: Visit) -> None:
    address = wallet_address(named("wallet"), visit.manifest.focus)
    show_title("Wallet", visit.made_up, address)
    if address in NO_WALLETS:
        raise PipelineError("That is one of Polymarket's own contracts, not a wallet.")
    question = filtered(Question(wallet=address))
    tokens = visit.ask(pnl.by_token, question)
    if tokens.is_empty():
        raise PipelineError(
            f"It has no position in what the folder holds for this choice. `poly-pipeline sync --wallet {address} -d "
            "ANOTHER_FOLDER` fetches its whole history. Polymarket trades through a proxy wallet, whose address is "
            "the one on the user's profile."
        )
    _show_totals(tokens)
    if not visit.manifest.ledger:
        show_message(f"{PNL_CAVEAT} {visit.command('sync --ledger')} adds them.", "note")
    with section("Profit and loss"):
        days = visit.ask(pnl.by_day, question)
        charts.show_curve("Profit", days["date"], days["pnl_usd"])
        table.offer_download("pnl-by-day", days)
    with section("Positions"):
        _show_positions(visit.ask(summaries.wallet_rows, tokens, None))
    with section("Activity"):
        (_show_activity if visit.manifest.ledger else _show_trades)(visit, question)


def _show_totals(tokens: pl.DataFrame) -> None:
    won, ended = summaries.win_rate(tokens)
    amounts = tokens.with_columns(volume_usd=pl.col("bought_usd") + pl.col("sold_usd"))
    totals = {title: dollars(float(amounts[name].sum())) for title, name in _TOTALS.items()}
    show_figures(totals | {"Markets won": f"{won:,} of {ended:,}" if ended else "none ended"})


def _show_positions(positions: pl.DataFrame) -> None:
    table.show_table(
        "positions",
        positions,
        *(table.MARKET, table.gain("P&L", "pnl_usd"), table.OUTCOME, table.number("Shares", "net_shares")),
        *(table.price("Entry", "entry_price"), table.price("Mark", "mark")),
        *(table.money("Bought", "bought_usd"), table.money("Sold", "sold_usd")),
        table.Column("Note", lambda row: "; ".join(filter(None, ["resolved" * row["resolved"], row["flag"]])), "name"),
    )


def _show_activity(visit: Visit, question: Question) -> None:
    def activity(reading: Reading) -> pl.DataFrame:
        return market_data.with_market(reading, holdings.activity(reading, question))

    table.show_table(
        "activity",
        visit.ask(activity).reverse(),
        *(table.MARKET, table.text("Kind", "kind"), table.OUTCOME),
        *(table.number("Shares", "shares", "+,.2f"), table.money("Cash", "cash_usd"), table.TIME),
    )


def _show_trades(visit: Visit, question: Question) -> None:
    table.show_table(
        "trades",
        visit.ask(market_data.trades, question, with_question=True).reverse(),
        *(table.MARKET, table.text("Side", "maker_direction"), table.OUTCOME),
        *(table.number("Shares", "token_amount"), table.price("Price", "price"), table.money("Amount", "usd_amount")),
        table.TIME,
    )
