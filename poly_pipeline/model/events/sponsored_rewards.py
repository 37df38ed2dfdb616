"""Payouts of sponsored rewards. The same contracts refund sponsors, so a transfer alone does not show a reward."""

from poly_pipeline.model.events.contracts import SPONSORS
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import value, wide
from poly_pipeline.model.schema import TEXT, WIDE

SPONSORED_REWARDS = event_table(
    "sponsored_rewards",
    "One row per payout of a reward that a market's sponsor funded.",
    ("wallet", TEXT, "Who got it."),
    ("amount", WIDE, "Dollars, in millionths."),
    indexed=("wallet",),
)

DISTRIBUTION = Log(
    SPONSORS,
    "DistributedRewards(address* wallet, uint256 amount)",
    {"wallet": value("wallet"), "amount": wide("amount")},
    wallets=("wallet",),
)
DISTRIBUTED = Event(
    SPONSORED_REWARDS, (DISTRIBUTION,), is_ledger=True, kept_for=("everyone", "wallets"), is_per_wallet=True
)
