"""Markets as they stood at an answer's moment, with the chain's payouts."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures.arguments import columns_of
from poly_pipeline.answers.figures.proposals import with_proposals
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.session import Session
from poly_pipeline.answers.sql.related_keys import resolutions_of
from poly_pipeline.answers.sql.view_schemas import MARKETS_VIEW
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.base.spans import END_OF_TIME, show_time, time_in_words, to_datetime
from poly_pipeline.model.markets import MARKETS, created_before
from poly_pipeline.model.schema import TEXT, TIME

# Gamma gives these columns as they are today, so at an earlier moment they may have been different.
_CHANGING = (
    *("closed", "resolved", "closed_at", "payout1", "payout2", "more_payouts", "winner"),
    *("updated_at", "volume", "price1", "price2", "disputed", "was_disputed"),
)
_STATE_INPUTS = ("market_id", "condition_id", "token1", "alt_token1", "answer1", "answer2", "more_answers", *_CHANGING)


@answer(Needs(is_limited_to_focus=False))
def markets(session: Session, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Return the plan's markets as they stood at its moment, without those that were created after it."""
    names = columns_of(MARKETS_VIEW, columns)
    stored = [name for name in names if name in MARKETS.schema]
    if stored == names:
        return _planned_markets(session, stored).select(names)
    return with_all_states(session, stored).select(names)


def with_all_states(session: Session, columns: Sequence[str]) -> pl.DataFrame:
    """Return these stored columns of the plan's markets, with all that `as_they_stood` and `with_proposals` add."""
    return with_proposals(session, _planned_markets(session, [*columns, "neg_risk_request_id"]))


def _planned_markets(session: Session, columns: Sequence[str]) -> pl.DataFrame:
    plan, read = session.plan, list(dict.fromkeys([*columns, *_STATE_INPUTS, "created_at"]))
    if plan.markets is None:
        found = session.folder.markets_where({}, read)
    else:
        found = session.folder.markets_by_id(plan.markets["market_id"].to_list(), read)
        found = plan.markets.select("market_id").join(found, on="market_id", maintain_order="left")
    return as_they_stood(session, found.filter(created_before(plan.moment)))


@answer(markets.needs)
def existing_markets(session: Session) -> pl.DataFrame:
    """Return the plan's markets as `markets` does. Raise CannotKnow if none had been created by the moment."""
    found, plan = markets(session), session.plan
    if found.height:
        return found
    if plan.moment == plan.question.as_of:
        raise CannotKnow(f"That market did not exist yet as of {show_time(plan.moment)} UTC.")
    cure = session.folder.coverage.sync_for(END_OF_TIME)
    raise CannotKnow(f"That market was created after the folder's end, {show_time(plan.moment)} UTC. {cure}")


def as_they_stood(session: Session, gamma_markets: pl.DataFrame) -> pl.DataFrame:
    """Return the markets with the state that they had at the plan's moment, with `resolved_at` and its `oracle`."""
    plan = session.plan
    resolutions = resolutions_of(plan, gamma_markets)
    has_changed_since = pl.any_horizontal(pl.col("closed_at", "updated_at") >= to_datetime(plan.moment))
    resolved_at = pl.when("resolved").then(pl.coalesce("closed_at", "updated_at"))
    found = gamma_markets.with_columns(resolved_at=resolved_at, oracle=pl.lit(None, TEXT))
    if resolutions.is_empty() and found.filter(has_changed_since).is_empty():
        return found  # Gamma's word stands, and DuckDB need not be loaded.
    states = session.database.apply_to_markets("_as_they_stood", found.select(_STATE_INPUTS), resolutions)
    then = states.select("market_id", "resolved_at", "oracle", *_CHANGING).pl()
    then = then.cast({"resolved_at": TIME, **{name: MARKETS.schema[name] for name in _CHANGING}})
    return found.update(then, on="market_id", include_nulls=True)


def describe_state(market: Mapping[str, Any]) -> str:
    """Return a market's state in words, such as "open" or "resolved: Yes won"."""
    if not market["resolved"]:
        if market["disputed"] or market["disputed_at"]:
            return "disputed"
        if market["proposed_at"]:
            return "result proposed"
        return "closed, not resolved" if market["closed"] else "open"
    payouts = [market["payout1"], market["payout2"], *(market["more_payouts"] or ())]
    paying = [f"{name} pays {payout:g}" for name, payout in zip(outcomes_of(market), payouts, strict=False) if payout]
    state = "resolved"
    if market["winner"] is not None:
        state += f": {market['winner']} won"
    elif paying:
        state += f": {', '.join(paying)}"
    return f"{state}, after a dispute" if market["was_disputed"] or market["disputed_at"] else state


def outcomes_of(market: Mapping[str, Any]) -> list[str]:
    """Return the names of a market's outcomes, in their order."""
    return [market["answer1"], market["answer2"], *(market["more_answers"] or ())]


def with_states(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the markets with the column `state`, as `describe_state` words it."""
    return rows.with_columns(state=pl.Series([describe_state(row) for row in rows.to_dicts()], dtype=pl.String))


def describe_ending(market: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return a word and a time that say when a market was resolved, closed or is to end, or None if that is unknown."""
    if market["resolved"]:
        word, time = "resolved", market["resolved_at"]
    elif market["closed"]:
        word, time = "closed", market["closed_at"]
    else:
        word, time = "planned end", market["end_at"]
    return None if time is None else (word, f"{time_in_words(int(time.timestamp()))} UTC")
