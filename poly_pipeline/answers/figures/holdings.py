"""What only the ledger can tell: activity, holders and open interest."""

from dataclasses import replace

import polars as pl

from poly_pipeline.answers.figures.market_data import markets
from poly_pipeline.answers.planning.completeness import require_whole_life
from poly_pipeline.answers.planning.subjects import Choice, Question, choose, require_whole_events, subjects
from poly_pipeline.answers.scanning.daily_rows import Pieces
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.answers.sql import database as views
from poly_pipeline.answers.sql.macros import Scene
from poly_pipeline.answers.valuing import connect_for
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.base.spans import (
    DAY,
    Moment,
    Span,
    is_whole_day,
    parse_time,
    subtract,
)
from poly_pipeline.model.events.token_ids import related_conditions
from poly_pipeline.model.market_parsing import token_labels
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.collateral_changes import COLLATERAL_CHANGES
from poly_pipeline.model.tables.condition_tokens import CONDITION_TOKENS

_HOLDERS = """
SELECT wallet, market_id, token_id, outcome, shares, complete FROM balances LEFT JOIN _tokens USING (token_id)
ORDER BY shares DESC, wallet, token_id
"""


def activity(reading: Reading, question: Question) -> pl.DataFrame:
    choice = choose(reading, question, ACTIVITY)
    rows = reading.rows(ACTIVITY, choice.window, choice.where(ACTIVITY))
    named = rows.select("token_id", "condition_id").unique()
    with connect_for(Scene.of(reading), BALANCE_CHANGES, named, with_marks=False) as tables:
        of_token = tables.sql("SELECT token_id, market_id, outcome FROM _tokens").pl()
        of_condition = tables.sql("SELECT condition_id, min(market_id) AS its_market FROM _tokens GROUP BY ALL").pl()
    rows = rows.join(of_token, on="token_id", how="left", maintain_order="left").join(
        of_condition, on="condition_id", how="left", maintain_order="left"
    )
    return rows.with_columns(market_id=pl.coalesce("market_id", "its_market")).drop("its_market")


def holders(reading: Reading, question: Question, as_of: Moment | None = None) -> pl.DataFrame:
    """A plain date stands for the end of that day."""
    if (focus := reading.coverage.manifest.focus).wallets:
        raise CannotKnow(
            f"This folder keeps only {focus}, so it lacks a market's other holders. `poly-pipeline sync --market "
            "MARKET --ledger -d ANOTHER_FOLDER` fetches them."
        )
    end = None if as_of is None else parse_time(as_of) + DAY * is_whole_day(as_of)
    choice = _whole_lives(reading, replace(question, end=end), BALANCE_CHANGES, "who holds what")
    changes = Pieces(reading, BALANCE_CHANGES, choice.window).rows(choice.where(BALANCE_CHANGES))
    with connect_for(Scene.of(reading), BALANCE_CHANGES, changes, with_marks=False) as tables:
        found: pl.DataFrame = tables.sql(_HOLDERS).pl()
    return found.with_columns(complete=True)


def open_interest(reading: Reading, question: Question, *, or_of_events: bool = False) -> pl.DataFrame:
    """Of each chosen market. A neg-risk event has one figure, which is given if all its markets are chosen.

    With `or_of_events`, one market of it is enough.
    """
    reading.depend_on(COLLATERAL_CHANGES)
    subjects(reading, question)
    chosen = markets(reading, question)
    prepared = reading.rows(
        CONDITION_TOKENS, where={"condition_id": chosen["condition_id"].drop_nulls()}, is_optional=True
    )
    events = pl.concat([chosen["neg_risk_id"], prepared["neg_risk_id"]]).drop_nulls().unique()
    of_events = prepared.drop_nulls("neg_risk_id")["condition_id"].implode()
    sharing = chosen.filter(
        pl.col("neg_risk_id").is_not_null()
        | pl.col("condition_id").is_in(of_events)
        | (pl.col("neg_risk") & (pl.col("version") == "v2"))
    )
    if sharing.height:
        require_whole_events(reading, sharing)
        siblings = markets(reading, Question(event=sharing["event_id"].drop_nulls().unique().to_list()))
        siblings = siblings.filter("neg_risk", ~pl.col("market_id").is_in(chosen["market_id"].implode()))
        event = sharing["event_slug"][0] or sharing["event_id"][0]
        if siblings.height and question.market is not None and not or_of_events:
            raise PipelineError(
                f"Market {sharing['market_id'][0]} shares its collateral with the rest of its neg-risk event, so only "
                f"the event has an open interest. Ask for event={event!r}."
            )
        chosen = pl.concat([chosen, siblings])
        prepared = pl.concat(
            [prepared, reading.rows(CONDITION_TOKENS, where={"neg_risk_id": events}, is_optional=True)]
        ).unique()
    is_named = any(names is not None for names in (question.market, question.event, question.tag, question.series))
    asked = Question(chosen["market_id"].to_list() if is_named else None, end=question.end)
    window = _whole_lives(reading, asked, COLLATERAL_CHANGES, "the open interest").window
    structured = [each for token in token_labels(chosen)["token_id"] for each in related_conditions(token)]
    keys = {*chosen["condition_id"].drop_nulls(), *prepared["condition_id"], *events, *structured}
    keys.update(f"{each[:60]}000000" for each in structured)
    changes = Pieces(reading, COLLATERAL_CHANGES, window).rows({("condition_id", "neg_risk_id"): list(keys)})
    rows = {COLLATERAL_CHANGES: changes, MARKETS: chosen, CONDITION_TOKENS: prepared}
    with views.connect_to(Scene.of(reading), rows) as tables:
        found: pl.DataFrame = tables.sql("FROM open_interest ORDER BY date, market_id, neg_risk_id").pl()
    return found.filter(pl.col("date").dt.epoch("s") < window.end).with_columns(complete=True)


def _whole_lives(reading: Reading, question: Question, table: Table, figure: str) -> Choice:
    """Shares go on moving after a market has closed, and a folder of markets keeps only three days of that."""
    focus, chosen = reading.coverage.manifest.focus, subjects(reading, question).markets
    ids = None if chosen is None else set(chosen["market_id"])
    lives = [each.life for each in focus.markets if each.life.seconds and (ids is None or each.market_id in ids)]
    if lives:
        reading.end_by(max(life.end for life in lives))
    choice = choose(reading, question, table)
    require_whole_life(reading, table, choice.window, choice.markets, figure)
    if lives and (gaps := subtract(Span(min(life.start for life in lives), choice.window.end), focus.members.values())):
        raise CannotKnow(f"This folder has no rows for {gaps[0]}, between its markets' lives. Ask about one at a time.")
    return choice
