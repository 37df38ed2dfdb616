"""Transfers of shares, on both token contracts. Their sum is every balance."""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.events.contracts import CTF, POSITION_MANAGER
from poly_pipeline.model.events.event import ITEM, Event, Log, event_table
from poly_pipeline.model.events.words import digits, values, wide
from poly_pipeline.model.schema import FLAG, TEXT, WIDE

TRANSFERS = event_table(
    "transfers",
    "One row per token in a transfer of shares, of any collateral. Mints and burns are transfers from and to "
    "address 0.",
    ITEM,
    ("is_batch", FLAG, "It is from a TransferBatch. An empty batch has one row, with no item, token or amount."),
    ("operator", TEXT, "Who made the transfer."),
    ("sender", TEXT, "Whose shares they were."),
    ("receiver", TEXT, "Whose they are."),
    schema.TOKEN,
    ("amount", WIDE, "Shares, in millionths."),
)

_CONTRACTS = (CTF, POSITION_MANAGER)
_PARTIES = "address* operator, address* sender, address* receiver"
_COLUMNS = {
    **values("operator", "sender", "receiver"),
    "token_id": digits("id"),
    "amount": wide("value"),
}

SINGLE = Log(
    _CONTRACTS,
    f"TransferSingle({_PARTIES}, uint256 id, uint256 value)",
    {**_COLUMNS, "item": pl.lit(0), "is_batch": pl.lit(False)},
    wallets=("sender", "receiver"),
)
BATCH = Log(
    _CONTRACTS,
    f"TransferBatch({_PARTIES}, uint256[] id, uint256[] value)",
    {**_COLUMNS, "is_batch": pl.lit(True)},
    one_row_per=("id", "value"),
    wallets=("sender", "receiver"),
)
TRANSFERRED = Event(TRANSFERS, (SINGLE, BATCH), is_ledger=True)
