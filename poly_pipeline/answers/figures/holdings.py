"""What only the ledger can tell: activity, holders and open interest."""

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.caveats import caveats
from poly_pipeline.answers.planning.completeness import missing_history, require_overlap_with_folder
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.planning.subjects import lives_in_focus, require_whole_events
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.session import Session
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.base.spans import Span, subtract
from poly_pipeline.model.schema import SECOND, Table
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.collateral_changes import COLLATERAL_CHANGES

_HOLDERS = """
SELECT wallet, market_id, token_id, outcome, shares, true AS complete FROM balances LEFT JOIN _tokens USING (token_id)
ORDER BY shares DESC, wallet, token_id
"""
_OPEN_INTEREST = """
SELECT * REPLACE (true AS complete) FROM open_interest WHERE epoch(date) < _end() ORDER BY date, market_id, neg_risk_id
"""


@answer(Needs((ACTIVITY,)))
def activity(session: Session) -> pl.DataFrame:
    """Return every change of a wallet's shares or cash, in time order, with its market and its outcome."""
    rows = session.inputs.rows(ACTIVITY.name).filter(session.plan.window.start <= SECOND)
    of_token = session.database.frame("SELECT token_id, market_id, outcome FROM _tokens")
    of_condition = session.database.frame("SELECT condition_id, min(market_id) AS its_market FROM _tokens GROUP BY ALL")
    rows = rows.join(of_token, on="token_id", how="left", maintain_order="left")
    rows = rows.join(of_condition, on="condition_id", how="left", maintain_order="left")
    return rows.with_columns(market_id=pl.coalesce("market_id", "its_market")).drop("its_market")


def _require_other_holders(folder: Folder, _: Question) -> None:
    if folder.focus.wallets:
        raise CannotKnow(
            f"This folder keeps only {folder.focus}, so it lacks a market's other holders. `poly-pipeline sync "
            "--market MARKET --ledger -d ANOTHER_FOLDER` fetches them."
        )


@answer(Needs(also_reads=(BALANCE_CHANGES,), sums_whole_lives=True, precondition=_require_other_holders))
def holders(session: Session) -> pl.DataFrame:
    """Return who held shares of the plan's markets at the window's end, the largest holding first."""
    _require_whole_lives(session, BALANCE_CHANGES, session.plan.markets, "who holds what")
    return session.folder.with_names(session.database.frame(_HOLDERS))


@answer(Needs(also_reads=(COLLATERAL_CHANGES,), sums_whole_lives=True))
def open_interest(session: Session, *, or_of_its_event: bool = False) -> pl.DataFrame:
    """Return the collateral that was locked in each market at the end of each day, up to the window's end.

    A neg-risk event has one figure for all its markets. A question about only some of them is refused, unless
    `or_of_its_event` allows the event's figure in their place.
    """
    plan, pots = session.plan, session.inputs.pots
    require_whole_events(session.folder, pots.sharing)
    if pots.siblings.height and plan.question.market is not None and not or_of_its_event:
        market = pots.sharing.row(0, named=True)
        raise PipelineError(
            f"Market {market['market_id']} shares its collateral with the rest of its neg-risk event, so only the "
            f"event has an open interest. Ask for event={market['event_slug'] or market['event_id']!r}."
        )
    markets = None if plan.markets is None else pots.markets
    _require_whole_lives(session, COLLATERAL_CHANGES, markets, "the open interest")
    return session.database.frame(_OPEN_INTEREST)


def _require_whole_lives(session: Session, table: Table, markets: pl.DataFrame | None, figure: str) -> None:
    """Raise CannotKnow unless the table holds all rows of these markets, from their creation to the window's end."""
    folder, until_the_end = session.folder, Span(0, session.plan.window.end)
    require_overlap_with_folder(session.plan)
    if lack := missing_history(folder, table, until_the_end, markets):
        raise lack.refusal(figure)
    if lives := lives_in_focus(folder.focus, markets):
        since_the_first = Span(min(life.start for life in lives), until_the_end.end)
        if gaps := subtract(since_the_first, folder.focus.members.values()):
            raise CannotKnow(
                f"This folder has no rows for {gaps[0]}, between its markets' lives. Ask about one at a time."
            )
    session.note(*caveats(folder.coverage, table, until_the_end))
