"""Wallets ranked by one of their figures."""

from dataclasses import dataclass, replace

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.carrying.days import rows_to_read
from poly_pipeline.answers.figures import payments, screener
from poly_pipeline.answers.planning.basis import pnl_column
from poly_pipeline.answers.planning.planner import for_all_wallets
from poly_pipeline.answers.ranking import ORDERS, Ranking
from poly_pipeline.answers.session import Session, open_session
from poly_pipeline.base.notes import Note
from poly_pipeline.base.text import dollars, plural

_QUICK_ROWS = 12_000_000  # A ranking that reads more than this takes seconds.


@dataclass(frozen=True)
class Rank:
    """A wallet's place by P&L, among all that acted or changed in worth."""

    place: int
    among: int


@answer(screener.SCREENER_NEEDS)
def top_wallets(session: Session, ranking: Ranking, count: int | None = None) -> pl.DataFrame:
    """Return the leading wallets, by default all, with the columns of `Reader.wallets`.

    Unknown rewards are left out, and a ranking by the total has `total_usd` too.
    """
    if ranking.by in ("rewards", "total"):
        payments.require_rewards(session)
    found = screener.all_figures(session).with_columns(total_usd=(pl.col("pnl_usd") + pl.col("rewards_usd")).round(6))
    column = ORDERS[ranking.by].column
    ranked = _qualifying(session, found, ranking).drop_nulls(column)
    ranked = ranked.lazy().sort(column, "wallet", descending=[not ranking.ascending, False]).slice(0, count).collect()
    columns = list(screener.COLUMNS)
    if ranking.by == "total":
        columns.insert(columns.index("rewards_usd") + 1, "total_usd")
    if payments.why_no_rewards(session):
        columns.remove("rewards_usd")
    return screener.with_details(session, ranked).select(columns).rename({"pnl_usd": pnl_column(session.plan.basis)})


def rank_of_wallet(session: Session, *, however_slow: bool) -> Rank | None:
    """Return the rank of the plan's one wallet, or None if it has none or working that out would not be quick."""
    assert session.plan.wallets
    plan = for_all_wallets(session.plan)
    if not however_slow and rows_to_read(plan) > _QUICK_ROWS:
        return None
    with open_session(replace(plan, notes=())) as of_everyone:
        found = screener.trading_figures(of_everyone)
    own = found.filter(wallet=session.plan.wallets[0])["pnl_usd"]
    return Rank(int((found["pnl_usd"] > own[0]).sum()) + 1, found.height) if len(own) else None


def _qualifying(session: Session, wallets: pl.DataFrame, ranking: Ranking) -> pl.DataFrame:
    """Return the wallets that reach the ranking's minimums, and add a note on those that nobody asked for."""
    usual = ORDERS[ranking.by]
    least_volume = usual.min_volume if ranking.min_volume is None else ranking.min_volume
    least_markets = usual.min_markets if ranking.min_markets is None else ranking.min_markets
    found = wallets.filter(pl.col("volume_usd") >= least_volume, pl.col("markets_ended") >= least_markets)
    unasked = {}
    if least_volume and ranking.min_volume is None:
        unasked["`--min-volume 0`"] = f"{dollars(least_volume)} of volume"
    if least_markets and ranking.min_markets is None:
        unasked["`--min-markets 0`"] = plural(least_markets, "resolved market")
    if unasked:
        minimums = " and ".join(unasked.values())
        text = f"Only wallets with at least {minimums} are ranked: {found.height:,} of {wallets.height:,}."
        session.note(Note("minimum", text, f"{' with '.join(unasked)} lifts that.", found.height, is_warning=False))
    return found
