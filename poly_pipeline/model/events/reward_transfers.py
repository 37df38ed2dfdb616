"""Transfers of cash from the payers of rewards. A folder of wallets has them among its cash transfers."""

from dataclasses import replace

from poly_pipeline.model.events.cash_transfers import CASH_TRANSFER, CASH_TRANSFERS
from poly_pipeline.model.events.contracts import REWARD_TOKENS
from poly_pipeline.model.events.event import Among, Event

REWARD_TRANSFERS = replace(
    CASH_TRANSFERS,
    name="reward_transfers",
    description="One row per transfer of USDC.e, USDC or pUSD from a known payer of rewards, in a folder of everyone. "
    "Not all are rewards: the view payments has those.",
    indexed=("receiver",),
)
REWARD_TRANSFER = replace(CASH_TRANSFER, contracts=REWARD_TOKENS, only=Among("sender", "payers"))
REWARDED = Event(REWARD_TRANSFERS, (REWARD_TRANSFER,), is_ledger=True, kept_for=("everyone",))
