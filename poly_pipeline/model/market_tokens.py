"""The columns of the table of markets' tokens, which `pipeline/derive/market_tokens.py` keeps."""

from poly_pipeline.model import schema
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import FLAG, INTEGER, NUMBER, TEXT, TIME, table

VERSION = 1  # Raise it with any change to what the table holds, and every file is made again.

MARKET_TOKENS = table(
    "market_tokens",
    "One row per market and outcome token, with its payout: the chain's where that is held, and else Gamma's. The "
    "view tokens has each token once, and also combos and the tokens that Gamma does not list.",
    schema.TOKEN,
    ("market_id", TEXT, "Gamma's market id."),
    schema.CONDITION,
    ("outcome_index", INTEGER, "0 for the first outcome."),
    ("outcome", TEXT, "The token's answer, such as Yes."),
    ("payout", NUMBER, "Dollars that a share pays. Null until resolved."),
    ("resolved_at", TIME, "Since when the payout is known: its resolution on the chain, or else the market's close."),
    ("is_paid_on_chain", FLAG, "The payout is the chain's, and not just Gamma's word."),
    ("outcomes", INTEGER, "How many outcomes the market has."),
    ("created_at", TIME, "When Gamma created the market."),
    files=MARKETS.files,
)

# A market's rows depend on these of its columns, and on the chain's resolutions.
MADE_FROM = (
    *("market_id", "condition_id", "token1", "token2", "alt_token1", "alt_token2", "more_tokens"),
    *("answer1", "answer2", "more_answers", "payout1", "payout2", "more_payouts"),
    *("resolved", "created_at", "updated_at", "closed_at"),
)
