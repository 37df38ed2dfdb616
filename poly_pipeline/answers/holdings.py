"""What only the ledger can tell: activity, holders and open interest."""

from dataclasses import replace

import polars as pl

from poly_pipeline.answers.market_data import markets
from poly_pipeline.answers.valuing import connect_for
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.token_ids import related_conditions
from poly_pipeline.markets.parsing import token_labels
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.query import views
from poly_pipeline.query.choice import Question, choose
from poly_pipeline.query.reading import Reading
from poly_pipeline.schema import DAY_OF_ROW
from poly_pipeline.spans import (
    ALL_TIME,
    DAY,
    Moment,
    Span,
    is_whole_day,
    midnight,
    parse_time,
    show_time,
)
from poly_pipeline.tables.activity import ACTIVITY
from poly_pipeline.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.tables.collateral_changes import COLLATERAL_CHANGES
from poly_pipeline.tables.condition_tokens import CONDITION_TOKENS

_HOLDERS = """
SELECT wallet, market_id, token_id, outcome, shares, complete FROM balances LEFT JOIN tokens USING (token_id)
ORDER BY shares DESC, wallet, token_id
"""


def activity(reading: Reading, question: Question) -> pl.DataFrame:
    choice = choose(reading, question)
    rows = reading.rows(ACTIVITY, choice.window, choice.where(ACTIVITY))
    with connect_for(reading, BALANCE_CHANGES, rows.select("token_id", "condition_id").unique()) as tables:
        of_token = tables.sql("SELECT token_id, market_id, outcome FROM tokens").pl()
        of_condition = tables.sql("SELECT condition_id, min(market_id) AS its_market FROM tokens GROUP BY ALL").pl()
    rows = rows.join(of_token, on="token_id", how="left", maintain_order="left").join(
        of_condition, on="condition_id", how="left", maintain_order="left"
    )
    return rows.with_columns(market_id=pl.coalesce("market_id", "its_market")).drop("its_market")


def holders(reading: Reading, question: Question, as_of: Moment | None = None) -> pl.DataFrame:
    """A plain date stands for the end of that day."""
    if (focus := reading.coverage.manifest.focus).wallets:
        raise PipelineError(
            f"This folder keeps only {focus}, so it lacks a market's other holders. `poly-pipeline sync --market "
            "MARKET --ledger -d ANOTHER_FOLDER` fetches them."
        )
    choice, end = choose(reading, replace(question, start=0)), _moment(as_of)
    reading.note(*reading.coverage.caveats(BALANCE_CHANGES, Span(0, end)))
    changes = reading.rows(BALANCE_CHANGES, Span(0, midnight(end)), choice.where(BALANCE_CHANGES), is_optional=True)
    rest = reading.rows(ACTIVITY, Span(midnight(end), end), choice.where(ACTIVITY), is_optional=True)
    with connect_for(
        reading, BALANCE_CHANGES, pl.concat([changes, BALANCE_CHANGES.conform(rest.with_columns(DAY_OF_ROW))])
    ) as tables:
        found: pl.DataFrame = tables.sql(_HOLDERS).pl()
    if not found["complete"].all():
        _note_incomplete(reading, "holders")
    return found


def open_interest(reading: Reading, question: Question) -> pl.DataFrame:
    """Of each chosen market, or of its whole neg-risk event."""
    choose(reading, replace(question, start=0))
    chosen = markets(reading, question)
    prepared = reading.rows(
        CONDITION_TOKENS, where={"condition_id": chosen["condition_id"].drop_nulls()}, is_optional=True
    )
    events = pl.concat([chosen["neg_risk_id"], prepared["neg_risk_id"]]).drop_nulls().unique()
    if len(events):
        prepared = pl.concat(
            [prepared, reading.rows(CONDITION_TOKENS, where={"neg_risk_id": events}, is_optional=True)]
        ).unique()
        siblings = reading.rows(
            MARKETS, where={"event_id": chosen.filter("neg_risk")["event_id"].drop_nulls().unique()}
        )
        chosen = pl.concat([chosen, siblings]).unique("market_id")
    structured = [each for token in token_labels(chosen)["token_id"] for each in related_conditions(token)]
    keys = [
        *chosen["condition_id"].drop_nulls(),
        *prepared["condition_id"],
        *events,
        *structured,
        *(f"{each[:60]}000000" for each in structured),
    ]
    changes = reading.rows(COLLATERAL_CHANGES, where={("condition_id", "neg_risk_id"): list(set(keys))})
    with views.connect_to(
        reading.coverage, {COLLATERAL_CHANGES: changes, MARKETS: chosen, CONDITION_TOKENS: prepared}
    ) as tables:
        found: pl.DataFrame = tables.sql("FROM open_interest ORDER BY date, market_id").pl()
    focus = reading.coverage.manifest.focus
    if focus.markets and len(events) and not focus.events:
        cure = reading.lake.command("sync --event EVENT")
        reading.note(f"A neg-risk event's open interest needs all its markets; {cure} fetches them.")
    if not found["complete"].all():
        _note_incomplete(reading, "open interest")
    return found


def _moment(as_of: Moment | None) -> int:
    return ALL_TIME.end if as_of is None else parse_time(as_of) + DAY * is_whole_day(as_of)


def _note_incomplete(reading: Reading, what: str) -> None:
    reading.note(
        f"The ledger is whole only from {show_time(reading.coverage.ledger_whole_since())} UTC, after this market "
        f"began, so its {what} may be far off. An earlier `sync --start` completes it."
    )
