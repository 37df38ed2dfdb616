"""The columns of the views that are worked out from the stored tables."""

from dataclasses import replace

from poly_pipeline.model import schema
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.payers import REWARD_KINDS
from poly_pipeline.model.schema import FLAG, INTEGER, NUMBER, TEXT, TIME, Column, table

PNL_CAVEAT = (
    "This is the P&L of the order-book trades in this folder. "
    "Without the ledger, splits, merges, transfers and pool trades are not "
    "in it."
)

MARKETS_VIEW = replace(
    MARKETS,
    description=f"{MARKETS.description} Only its view and Reader.markets have the last three columns.",
    columns=(
        *MARKETS.columns,
        Column("proposed_at", TIME, "When a result was first proposed to UMA's oracle."),
        Column("disputed_at", TIME, "When a proposed result was first disputed, of the disputes that are held."),
        Column(
            "proposal_status",
            TEXT,
            "proposed; none, if it resolved with no proposal; or not held, if the folder lacks its first proposal or "
            "cannot tell whether it had one. Null for an unresolved market of which no proposal or dispute is held.",
        ),
    ),
)

PROPOSALS = table(
    "proposals",
    "One row per proposed result and market; a view. A first dispute starts a new round, with a proposal of its own.",
    schema.MARKET,
    ("condition_id", TEXT, "The market's condition. Null where nothing that is held ties the question to one."),
    ("proposed_at", TIME, "When it was proposed. Null where the folder holds only its dispute."),
    ("proposer", TEXT, "Who proposed it."),
    ("result", TEXT, "The outcome that it names, 50-50 or too early. Null for a game's scores and an unknown market."),
    ("proposed_payout", NUMBER, "What it would pay for a share of the first outcome: 1, 0.5 or 0."),
    ("expires_at", TIME, "Until when it could be disputed."),
    ("disputed_at", TIME, "When it was disputed. Null if it was not."),
    ("disputer", TEXT, "Who disputed it."),
    ("stood", FLAG, "The market paid what was proposed. Null until it is resolved, and for a game's scores."),
    ("requested_at", TIME, "When its round began: at the market's creation, or at the dispute of the round before."),
    ("adapter", TEXT, "The contract of Polymarket's that asked."),
    ("question_hash", TEXT, "The Keccak hash of the question's text."),
    ("transaction_hash", TEXT, "The proposal's transaction."),
)

TOKENS = table(
    "tokens",
    "One row per outcome token; a view, not a file. A payout is the chain's where that is held, and else Gamma's.",
    schema.TOKEN,
    schema.MARKET,
    schema.CONDITION,
    ("outcome_index", INTEGER, "0 for the first outcome."),
    schema.OUTCOME,
    ("payout", NUMBER, "Dollars that a share pays. Null until resolved."),
    ("resolved_at", TIME, "When it was resolved on the chain; for a payout from Gamma, when the market closed."),
)

POSITIONS = table(
    "positions",
    f"One row per wallet and token; a view, not a file. {PNL_CAVEAT}",
    ("wallet", TEXT, "The wallet's address."),
    schema.MARKET,
    schema.TOKEN,
    schema.OUTCOME,
    ("net_shares", NUMBER, "Shares bought, less those sold or taken as fees; with the ledger, the balance."),
    ("bought_usd", NUMBER, "Dollars paid for purchases."),
    ("sold_usd", NUMBER, "Dollars got from sales."),
    (
        "fee_usd",
        NUMBER,
        "All known fees, net of refunds. One taken in shares lowers net_shares and is not subtracted again.",
    ),
    ("mark", NUMBER, "The payout once the market is resolved, else its last price. Null if there is neither."),
    ("resolved", FLAG, "The mark is a payout."),
    (
        "pnl_usd",
        NUMBER,
        "sold_usd - bought_usd - cash_fee_usd + settled_usd - transferred_usd + value_usd. Null with no mark.",
    ),
    ("oversold", FLAG, "It sold more than it bought, as after a split. The market's total P&L is right all the same."),
    ("fees_known", FLAG, "False when some trades were imported without fees, or the folder lacks their refunds."),
    ("flag", TEXT, "Why the figures may be off, such as a combo whose payout is not known. Else null."),
    ("cash_usd", NUMBER, "All cash that came in, less all that went out. With the ledger, splits and redemptions too."),
    ("cash_fee_usd", NUMBER, "The fees of its trades that were paid in cash, on top of bought_usd or out of sold_usd."),
    ("settled_usd", NUMBER, "Cash from redemptions, merges and conversions, less that put into splits and pools."),
    ("transferred_usd", NUMBER, "The worth of shares that came by transfer, less those that went, at the time."),
    ("value_usd", NUMBER, "net_shares * mark."),
    ("mark_source", TEXT, "payout or trade; in a folder of wallets also price history or gamma."),
    ("marked_at", TIME, "The mark's time. Null for a trade."),
    (
        "complete",
        FLAG,
        "False where the folder began after the market did, or has a hole, so that earlier steps are lacking.",
    ),
)

BALANCES = table(
    "balances",
    "One row per wallet and token of which it holds shares; a view of the ledger. Contracts are no holders.",
    ("wallet", TEXT, "The wallet's address."),
    schema.TOKEN,
    ("shares", NUMBER, "Its shares."),
    ("complete", FLAG, "False where the ledger began after the token did, or has a hole, so that shares may be off."),
)

OPEN_INTEREST = table(
    "open_interest",
    "One row per condition, or neg-risk event, and UTC day while money is locked in it; a view of the ledger.",
    ("condition_id", TEXT, "The condition. Null for a neg-risk event."),
    ("market_id", TEXT, "Its market, where that is known."),
    ("event_id", TEXT, "Gamma's id of the event, where that is known."),
    schema.UTC_DAY,
    ("usd", NUMBER, "The collateral locked at the day's end."),
    ("neg_risk_id", TEXT, "The neg-risk event's id on the chain."),
    ("complete", FLAG, "False where the ledger began after the market did, or has a hole, or lacks part of the event."),
)

PAYMENTS = table(
    "payments",
    "One row per movement of a wallet's cash that is not in activity; a view. A folder of everyone has only the "
    "rewards and rebates.",
    schema.TIMESTAMP,
    ("transaction_hash", TEXT, "The transaction, as lower-case hex."),
    ("wallet", TEXT, "The wallet's address."),
    ("kind", TEXT, f"deposit, withdrawal, swap, {', '.join(REWARD_KINDS)}, or unclear where the logs do not tell."),
    ("usd", NUMBER, "The change in its cash: USDC.e, USDC, pUSD and WCOL together."),
    ("counterparty", TEXT, "Who paid, or was paid. Null for a mint or a burn of pUSD, as the bridge makes them."),
    ("block_number", INTEGER, "Polygon block."),
)

# In SQL, every stored table that has a `date` gets this column too.
COMPLETE_DAY = Column(
    "complete", FLAG, "False where the folder holds only part of that day, such as its first or its last."
)

VIEWS = (PROPOSALS, TOKENS, POSITIONS, BALANCES, OPEN_INTEREST, PAYMENTS)
