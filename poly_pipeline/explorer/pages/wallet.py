"""One wallet."""

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.events.contracts import NO_WALLETS
from poly_pipeline.explorer import charts, table
from poly_pipeline.explorer.filters import filtered
from poly_pipeline.explorer.markup import dollars, show_figures, show_message, show_title
from poly_pipeline.explorer.visit import Visit, named, section
from poly_pipeline.query import answers, holdings, pnl
from poly_pipeline.query.choice import Question
from poly_pipeline.query.lookup import wallet_address
from poly_pipeline.query.reading import Reading
from poly_pipeline.query.view_schemas import PNL_CAVEAT

_TOTALS = {
    "P&L": "pnl_usd",
    "Realised": "realised_usd",
    "Unrealised": "unrealised_usd",
    "Volume": "volume_usd",
    "Fees": "fee_usd",
}


def show(visit: Visit) -> None:
    address = wallet_address(named("wallet"))
    show_title("Wallet", visit.made_up, address)
    if address in NO_WALLETS:
        raise PipelineError("That is one of Polymarket's own contracts, not a wallet.")
    question = filtered(Question(wallet=address))
    tokens = visit.ask(lambda reading: answers.with_market(reading, pnl.by_token(reading, question)))
    if tokens.is_empty():
        raise PipelineError(
            f"It has no position in what the folder holds for this choice. `poly-pipeline sync --wallet {address} -d "
            "ANOTHER_FOLDER` fetches its whole history. Polymarket trades through a proxy wallet, whose address is "
            "the one on the user's profile."
        )
    markets = pnl.by_market(tokens)
    show_figures({title: dollars(float(markets[name].sum())) for title, name in _TOTALS.items()})
    keeps_ledger = visit.ask(lambda reading: reading.coverage.manifest.ledger)
    if not keeps_ledger:
        show_message(f"{PNL_CAVEAT} `poly-pipeline sync --ledger` adds them.", "note")
    with section("Profit and loss"):
        days = visit.ask(pnl.by_day, question)
        charts.show_curve("Profit", days["date"], days["pnl_usd"])
        table.offer_download("pnl-by-day", days)
    with section("Positions"):
        _show_positions(tokens)
    with section("Activity"):
        (_show_activity if keeps_ledger else _show_trades)(visit, question)


def _show_positions(tokens: pl.DataFrame) -> None:
    table.show_table(
        "positions",
        tokens.sort(pl.col("pnl_usd").abs(), "token_id", descending=True, nulls_last=True),
        *(table.MARKET, table.OUTCOME, table.gain("P&L", "pnl_usd"), table.number("Shares", "net_shares")),
        *(table.price("Mark", "mark"), table.money("Bought", "bought_usd"), table.money("Sold", "sold_usd")),
        table.Column("Note", lambda row: "; ".join(filter(None, ["resolved" * row["resolved"], row["flag"]]))),
    )


def _show_activity(visit: Visit, question: Question) -> None:
    def activity(reading: Reading) -> pl.DataFrame:
        return answers.with_market(reading, holdings.activity(reading, question))

    table.show_table(
        "activity",
        visit.ask(activity).reverse(),
        *(table.TIME, table.text("Kind", "kind"), table.MARKET, table.OUTCOME),
        *(table.number("Shares", "shares", "+,.2f"), table.money("Cash", "cash_usd")),
    )


def _show_trades(visit: Visit, question: Question) -> None:
    table.show_table(
        "trades",
        visit.ask(answers.trades, question, with_question=True).reverse(),
        *(table.TIME, table.text("Side", "maker_direction"), table.MARKET, table.OUTCOME),
        *(table.number("Shares", "token_amount"), table.price("Price", "price"), table.money("Amount", "usd_amount")),
    )
