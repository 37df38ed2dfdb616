"""The tables that say what wallets held when a folder began, in place of all the earlier fills.

They are no cache: once those fills are dropped, they are the only copy. `pipeline/opening_positions/` writes them.
"""

from poly_pipeline.model import schema
from poly_pipeline.model.schema import NUMBER, TEXT, TIME, table
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS

_OF_A_SECOND = "[0-9]" * 10
_SUMMED_COLUMNS = tuple(column for column in WALLET_FLOWS.columns if column.dtype.is_numeric())
SUMS = [column.name for column in _SUMMED_COLUMNS]

OPENING_POSITIONS = table(
    "opening_positions",
    "One row per wallet and token: its wallet_flows from before the folder's start, summed. Tokens that had paid out "
    "by then are left out. While an earlier start is being summed, there are rows for two values of held_at.",
    ("wallet", TEXT, "The maker's address."),
    schema.TOKEN,
    ("held_at", TIME, "The sums are of the trades before this time."),
    *_SUMMED_COLUMNS,
    files=(f"{_OF_A_SECOND}/wallets-[0-9a-f]-{'[0-9a-f]' * 16}.parquet",),
)

OPENING_PRICES = table(
    "opening_prices",
    "One row per market, or token of an unknown market, that has opening positions: its last price before them.",
    schema.MARKET,
    ("token_id", TEXT, "Set only where the market was unknown, or has more than two outcomes."),
    ("held_at", TIME, "The price is the last before this time."),
    ("close", NUMBER, "The price: of token_id where that is set, else of the market's first outcome."),
    ("traded_at", TIME, "When that trade was."),
    files=(f"{_OF_A_SECOND}/prices.parquet",),
)

OPENING_TABLES = (OPENING_POSITIONS, OPENING_PRICES)
