"""Proposed results and their disputes, from UMA's oracles, for the questions that Polymarket's adapters ask."""

import polars as pl

from poly_pipeline.base.spans import HOUR
from poly_pipeline.model.events.contracts import (
    DIRECT_UMA_ADAPTERS,
    FIRST_UMA_ADAPTER,
    NEG_RISK_ADAPTER,
    NEG_RISK_OPERATORS,
    SPORTS_UMA_ADAPTER,
    UMA_ADAPTERS,
    UMA_ORACLES,
    addresses,
)
from poly_pipeline.model.events.event import EMITTER, Among, Event, Fact, Log, event_table
from poly_pipeline.model.events.token_ids import binary_condition
from poly_pipeline.model.events.words import digits, hash_of, value, values
from poly_pipeline.model.schema import TEXT, TIME, as_time

ORACLE_LOGS = event_table(
    "oracle_logs",
    "One row per result proposed to UMA's oracles for Polymarket, per dispute of one, and per log that ties a question "
    "to its condition. The view proposals joins them. A folder of markets has those of its ended or disputed ones.",
    ("kind", TEXT, "proposal, dispute or question."),
    ("adapter", TEXT, "The contract of Polymarket's that asked. Null for a question."),
    ("question_hash", TEXT, "The Keccak hash of the question's text, which is not stored."),
    ("requested_at", TIME, "When the answer was asked for. With the adapter and the hash, it names one round."),
    ("condition_id", TEXT, "The condition. Null where only a question's row, or Gamma, tells it."),
    ("proposer", TEXT, "Who proposed the result."),
    ("disputer", TEXT, "Who disputed it."),
    ("price", TEXT, "The result as decimal text: 10^18 pays the first outcome, 0 the second, and half of it both."),
    ("expires_at", TIME, "Until when a proposal can be disputed."),
    indexed=["condition_id", "question_hash"],
)
# A market's first round is asked for when the market is made. One that began this much later may follow a dispute.
REQUESTED_WITHIN = HOUR


def _condition(oracle: pl.Expr, question: pl.Expr) -> pl.Expr:
    """Return the id of the two-outcome condition that this oracle reports on, or null where the oracle is null."""

    def of_each(pairs: pl.Series) -> pl.Series:
        rows = pairs.struct.unnest().iter_rows()
        return pl.Series([address and binary_condition(address, asked) for address, asked in rows], dtype=TEXT)

    return pl.struct(oracle=oracle, question=question).map_batches(of_each, TEXT, is_elementwise=True)


_REQUEST = "bytes32 identifier, uint256 requested, bytes text, int256 price"
_DIRECT_ADAPTER = pl.when(value("adapter").is_in(addresses(DIRECT_UMA_ADAPTERS))).then(value("adapter"))
_ROUND = {
    **values("adapter", "proposer"),
    "question_hash": hash_of("text"),
    "requested_at": as_time(value("requested")),
    "condition_id": _condition(_DIRECT_ADAPTER, hash_of("text")),
    "price": digits("price"),
}
# Other projects use the same oracles, but log little beside the fills, whose request this then shares on any source.
_POLYMARKETS = Among("adapter", UMA_ADAPTERS, is_sent_to_the_source=False)

PROPOSAL = Log(
    UMA_ORACLES,
    f"ProposePrice(address* adapter, address* proposer, {_REQUEST}, uint256 expires, address currency)",
    {**_ROUND, "kind": pl.lit("proposal"), "expires_at": as_time(value("expires"))},
    only=_POLYMARKETS,
    may_be_null=("condition_id",),
)
DISPUTE = Log(
    UMA_ORACLES,
    f"DisputePrice(address* adapter, address* proposer, address* disputer, {_REQUEST})",
    {**_ROUND, "kind": pl.lit("dispute"), "disputer": value("disputer")},
    only=_POLYMARKETS,
    may_be_null=("condition_id",),
)
NEG_RISK_QUESTION = Log(
    NEG_RISK_OPERATORS,
    "QuestionPrepared(bytes32* event, bytes32* question, bytes32* request, uint256 place, bytes text)",
    {
        "kind": pl.lit("question"),
        "question_hash": value("request"),
        "condition_id": _condition(pl.lit(NEG_RISK_ADAPTER.address), value("question")),
    },
)
# The first adapter's questions have arbitrary ids, and two can have the same text. So the time is part of the tie.
FIRST_ADAPTERS_QUESTION = Log(
    (FIRST_UMA_ADAPTER,),
    "ResolutionDataRequested(address* caller, uint256* requested, bytes32* question, bytes32 identifier, bytes text, "
    "address currency, uint256 reward, uint256 bond, bool is_early)",
    {
        "kind": pl.lit("question"),
        "question_hash": hash_of("text"),
        "requested_at": as_time(value("requested")),
        "condition_id": _condition(pl.col(EMITTER), value("question")),
    },
)
# A game's id is the hash of its text, and its one request serves all its markets.
SPORTS_QUESTION = Log(
    (SPORTS_UMA_ADAPTER,),
    "MarketCreated(bytes32* market, bytes32* game, bytes32* condition, uint8 type, uint8 underdog, uint256 line)",
    {"kind": pl.lit("question"), "question_hash": value("game"), "condition_id": value("condition")},
)

PROPOSED = Event(
    ORACLE_LOGS,
    (PROPOSAL, DISPUTE, NEG_RISK_QUESTION, FIRST_ADAPTERS_QUESTION, SPORTS_QUESTION),
    fact=Fact("question_hash", is_topic=False),
    looked_up_in="markets",
    kept_for=("everyone", "markets"),
)
