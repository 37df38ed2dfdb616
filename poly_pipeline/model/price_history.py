"""The table of prices that a folder of wallets takes from the Data API, since it lacks other people's trades."""

import zlib

from poly_pipeline.model import schema
from poly_pipeline.model.schema import INTEGER, NUMBER, TIME, table

MARKET_PRICES = table(
    "market_prices",
    "One row per sampled price of a token that a wallet of the folder's focus has held. They are from Polymarket's "
    "Data API and not from the chain, and serve only as marks.",
    schema.TOKEN,
    ("timestamp", TIME, "The start of the interval in which that was the price. As a mark, it counts from the end."),
    ("price", NUMBER, "Dollars a share."),
    ("resolution_seconds", INTEGER, "The length of that interval. A row with 0 is a payout, and is no mark."),
    files=("prices-[0-9][0-9].parquet",),
)


def price_file(token: str) -> str:
    """Return the name of the file, one of 16, that holds this token's prices."""
    return f"prices-{zlib.crc32(token.encode()) % 16:02d}.parquet"
