"""When markets' results were first proposed and disputed."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import polars as pl

from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.session import Session
from poly_pipeline.base.spans import END_OF_TIME, Span, time_in_words
from poly_pipeline.model.events.oracle_logs import ORACLE_LOGS
from poly_pipeline.model.schema import TEXT, TIME

PROPOSED, NONE, NOT_HELD = "proposed", "none", "not held"
_INPUTS = ("market_id", "condition_id", "neg_risk_request_id", "created_at", "was_disputed", "resolved", "resolved_at")
_ADDED = pl.Schema({"proposed_at": TIME, "disputed_at": TIME, "first_log_at": TIME, "proposal_status": TEXT})


def with_proposals(session: Session, markets: pl.DataFrame) -> pl.DataFrame:
    """Return the markets, as `as_they_stood` gives them, with the columns that proposals.sql adds."""
    logs = _oracle_logs_of(session, markets)
    if logs.is_empty() and not markets["resolved"].any():  # There is nothing to say, and DuckDB need not be loaded.
        return markets.with_columns(pl.lit(None, kind).alias(name) for name, kind in _ADDED.items())
    database = session.database
    database.register("markets_to_judge", markets.select(*_INPUTS, "oracle"))
    database.register("their_logs", logs)
    query = f"SELECT market_id, {', '.join(_ADDED)} FROM _with_proposals(markets_to_judge, their_logs)"
    return markets.join(database.relation(query).pl().cast(_ADDED), on="market_id", maintain_order="left")


def milestones(market: Mapping[str, Any], before: int = END_OF_TIME) -> dict[str, datetime]:
    """Return the times of a market's first proposal and first dispute, by the word for each, if before that second."""
    times = {"proposed": market["proposed_at"], "disputed": market["disputed_at"]}
    return {word: time for word, time in times.items() if time and time.timestamp() < before}


def first_milestones(markets: pl.DataFrame, before: int) -> dict[str, datetime]:
    """Return the earliest proposal and the earliest dispute among these markets, as `milestones` does for one."""
    return milestones(markets.select(pl.min("proposed_at", "disputed_at")).row(0, named=True), before)


def describe_proposal(market: Mapping[str, Any]) -> str | None:
    """Return in words when a market's result was proposed and disputed, or why that is not given. None if neither."""
    phrases = [f"{word} {time_in_words(int(time.timestamp()))} UTC" for word, time in milestones(market).items()]
    if market["proposal_status"] == NONE:
        return "resolved with no proposal"
    if market["proposal_status"] == NOT_HELD:
        phrases.insert(0, "any first proposal is not in this folder")
    return "; ".join(phrases) or None


def _oracle_logs_of(session: Session, markets: pl.DataFrame) -> pl.DataFrame:
    """Return the oracle's rows, up to the plan's moment, that name these markets or a question that is tied to one."""
    scan, known = session.folder.scan, Span(0, session.plan.moment)
    named = scan.rows(Slice(ORACLE_LOGS, known, {"condition_id": markets["condition_id"].drop_nulls()}))
    hashes = pl.concat([named.filter(kind="question")["question_hash"], markets["neg_risk_request_id"]])
    tied = scan.rows(Slice(ORACLE_LOGS, known, {"question_hash": hashes.drop_nulls().unique()}))
    return pl.concat([named, tied.filter(pl.col("condition_id").is_null())])
