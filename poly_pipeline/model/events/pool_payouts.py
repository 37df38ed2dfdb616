"""Cash that leaves pools. A withdrawal of earned fees logs nothing else."""

from poly_pipeline.model.events.contracts import USDCE
from poly_pipeline.model.events.event import Among, Event, Log, event_table
from poly_pipeline.model.events.pools import POOL_CREATED
from poly_pipeline.model.events.words import value, wide
from poly_pipeline.model.schema import TEXT, WIDE

POOL_PAYOUTS = event_table(
    "pool_payouts",
    "One row per transfer of USDC.e from a pool. It is a payout of fees where the pool logs nothing in that "
    "transaction.",
    ("pool", TEXT, "The pool."),
    ("wallet", TEXT, "Who got it."),
    ("amount", WIDE, "Dollars, in millionths."),
)

PAYMENT = Log(
    (USDCE,),
    "Transfer(address* pool, address* wallet, uint256 amount)",
    {"pool": value("pool"), "wallet": value("wallet"), "amount": wide("amount")},
    only=Among("pool", POOL_CREATED),
)
PAID_OUT = Event(POOL_PAYOUTS, (PAYMENT,), is_ledger=True)
