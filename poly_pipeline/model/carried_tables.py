"""The derived tables whose days each depend on the day before, since positions and prices are carried forward.

`answers/carrying/` works their rows out, and `pipeline/derive/carried.py` stores them.
"""

from poly_pipeline.model import schema
from poly_pipeline.model.schema import DATE, FLAG, INTEGER, NUMBER, TEXT, TIME, table
from poly_pipeline.model.tables.derived import DAY_FILES

VERSION = 3  # Raise it with any change to what these tables hold, and every day is made again.
TRADE, POOL_TRADE, PAYOUT, PROVISIONAL_PAYOUT = "trade", "pool trade", "payout", "provisional payout"

_WALLET = ("wallet", TEXT, "The wallet's address.")

WALLET_DAYS = table(
    "wallet_days",
    "One row per wallet and UTC day on which it acted or its worth moved. It is on the basis ledger where the folder "
    "keeps that, and else on the basis trades. A period's P&L is the sum of its days.",
    _WALLET,
    schema.UTC_DAY,
    ("pnl_usd", NUMBER, "The day's change in its worth, without rewards."),
    ("volume_usd", NUMBER, "Dollars bought and sold."),
    ("fee_usd", NUMBER, "All known fees, net of refunds. They are in the P&L already."),
    ("maker_usd", NUMBER, "The part of the volume that came from its resting orders."),
    ("cash_usd", NUMBER, "All cash that came in for shares, less all that went out."),
    ("transferred_usd", NUMBER, "The worth of shares that came by transfer, less those that went, at the time."),
    ("open_usd", NUMBER, "The worth of its shares in unresolved markets, at the day's end."),
    ("markets_ended", INTEGER, "Markets that it had traded and that resolved on this day."),
    ("markets_won", INTEGER, "Those of them in which it gained, from its first step to this day's end."),
    ("doubts", INTEGER, "Reasons to doubt the P&L: unknown fees, unclear steps, no price or a negative balance."),
    files=DAY_FILES,
)

DAILY_MARKS = table(
    "daily_marks",
    "One row per outcome token and UTC day, from its market's first day to its payout, and on any later day on which "
    "it moved: what a share was worth at the day's end.",
    schema.TOKEN,
    schema.UTC_DAY,
    schema.MARKET,
    schema.CONDITION,
    ("mark", NUMBER, "The payout once the market is resolved, else its last price. Null if there is neither."),
    (
        "mark_source",
        TEXT,
        f"{TRADE}, {POOL_TRADE}, {PAYOUT} for the chain's, or {PROVISIONAL_PAYOUT} for one that rests on Gamma's word.",
    ),
    ("marked_at", TIME, "When that trade or that resolution was."),
    files=DAY_FILES,
    indexed=("token_id", "market_id"),
)

SNAPSHOTS = table(
    "snapshots",
    "One row per position in an unresolved market, at the end of some days: before each month, before each recent "
    "week, and yesterday. A period's P&L begins from one, and reads no older days. A small folder has none.",
    _WALLET,
    schema.TOKEN,
    ("date", DATE, "The UTC day at whose end it was held."),
    ("shares", NUMBER, "Its shares. A position that was sold out stays until its market resolves."),
    ("cash_usd", NUMBER, "All cash that it has brought in, less all that it cost, with transfers at their worth."),
    ("has_traded", FLAG, "The wallet has bought or sold this token."),
    files=DAY_FILES,
)

FIRST_DAYS = table(
    "first_days",
    "One row per wallet: the first UTC day on which the folder has a fill of it.",
    _WALLET,
    schema.UTC_DAY,
    files=DAY_FILES,
    indexed=("wallet",),
)

CARRIED = (WALLET_DAYS, DAILY_MARKS, SNAPSHOTS, FIRST_DAYS)
