"""Transfers of cash to and from a folder's wallets."""

from poly_pipeline.model.events.contracts import CASH_TOKENS
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import value, wide
from poly_pipeline.model.schema import TEXT, WIDE

CASH_TRANSFERS = event_table(
    "cash_transfers",
    "One row per transfer of USDC.e, USDC, pUSD or WCOL to or from a wallet of the folder's focus. The token is the "
    "contract. Mints and burns are transfers from and to address 0.",
    ("sender", TEXT, "Whose money it was."),
    ("receiver", TEXT, "Whose it is."),
    ("amount", WIDE, "Dollars, in millionths."),
)

CASH_TRANSFER = Log(
    CASH_TOKENS,
    "Transfer(address* sender, address* receiver, uint256 amount)",
    {"sender": value("sender"), "receiver": value("receiver"), "amount": wide("amount")},
    wallets=("sender", "receiver"),
)
CASH_MOVED = Event(CASH_TRANSFERS, (CASH_TRANSFER,), is_ledger=True, kept_for=("wallets",), is_per_wallet=True)
