"""What each wallet bought and sold, by token and day."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.events.contracts import EXCHANGES, addresses
from poly_pipeline.model.schema import DAY_OF_ROW, INTEGER, NUMBER, TEXT, table
from poly_pipeline.model.tables import matches
from poly_pipeline.model.tables.derived import DAY_FILES, ByDay, Derived, Inputs, only, sums
from poly_pipeline.model.tables.matches import BUYS, IS_AGGRESSOR
from poly_pipeline.model.tables.trades import TRADES

WALLET_FLOWS = table(
    "wallet_flows",
    "One row per wallet, token and UTC day. A trade belongs to its maker alone. Amounts are what really changed "
    "hands: net of unspent input that was returned, and of fee refunds.",
    ("wallet", TEXT, "The maker's address."),
    schema.TOKEN,
    schema.UTC_DAY,
    schema.MARKET,
    schema.SIDE,
    schema.OUTCOME,
    ("bought_shares", NUMBER, "Shares bought, before fees."),
    ("bought_usd", NUMBER, "Dollars paid for them, before fees."),
    ("sold_shares", NUMBER, "Shares sold."),
    ("sold_usd", NUMBER, "Dollars got for them, before fees."),
    ("fee_usd", NUMBER, "All known fees in dollars, those taken in shares at the fill's price."),
    ("cash_fee_usd", NUMBER, "The part of fee_usd that was paid in cash."),
    ("fee_shares", NUMBER, "Shares taken as fees on V1 purchases."),
    ("fills", INTEGER, "The number of trades."),
    (
        "unknown_fee_fills",
        INTEGER,
        "How many of them were imported without a fee, or may have a refund that is missing. Those count as none.",
    ),
    ("maker_usd", NUMBER, "The part of bought_usd and sold_usd that came from its resting orders."),
    files=DAY_FILES,
    indexed=("wallet", "market_id"),
    version=4,
)

_LABEL = ("market_id", "nonusdc_side", "outcome")


def _build(inputs: Inputs) -> pl.DataFrame:
    trades = inputs[TRADES].lazy()
    shares, cash = pl.col("token_amount"), pl.col("usd_amount")
    flows = trades.filter(~pl.col("maker").is_in(addresses(EXCHANGES)), inputs.in_focus("maker", "token_id")).select(
        "token_id",
        DAY_OF_ROW,
        *_LABEL,
        pl.col(*matches.FEE_INPUTS).fill_null(0),
        cash_fee_usd=matches.CASH_FEE,
        wallet="maker",
        bought_shares=only(BUYS, shares),
        bought_usd=only(BUYS, cash),
        sold_shares=only(~BUYS, shares),
        sold_usd=only(~BUYS, cash),
        maker_usd=only(~IS_AGGRESSOR, cash),
        fills=pl.lit(1, INTEGER),
        unknown_fee_fills=pl.col("fee_usd").is_null().cast(INTEGER),
    )
    return flows.collect(engine="in-memory")


WALLET_FLOWS_RECIPE = Derived(
    WALLET_FLOWS,
    4,
    {
        TRADES: (
            "timestamp",
            "maker",
            "maker_direction",
            "is_taker_order",
            "token_id",
            "usd_amount",
            "token_amount",
            *matches.FEE_INPUTS,
            *_LABEL,
        )
    },
    _build,
    by_day=ByDay(("wallet", "token_id", "date"), (pl.col(*_LABEL).last(), *sums(WALLET_FLOWS))),
)
