"""Wallets ranked by one of their figures."""

import math
from dataclasses import dataclass, replace

import polars as pl

from poly_pipeline.answers.asking import Answered, answer, ask_folder
from poly_pipeline.answers.carrying.codes import Codes
from poly_pipeline.answers.carrying.days import rows_to_read
from poly_pipeline.answers.carrying.flows import VOLUME
from poly_pipeline.answers.figures import payments, screener
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import pnl_column
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.planning.opening import HoldingsUnknown
from poly_pipeline.answers.planning.planner import for_all_wallets
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.ranking import ORDERS, Ranking
from poly_pipeline.answers.session import Session, open_session
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import DAY
from poly_pipeline.base.text import dollars, plural
from poly_pipeline.model.events.contracts import SYSTEM_ADDRESSES
from poly_pipeline.model.schema import INTEGER, TEXT, from_raw, to_raw
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS

NO_PNL = "no pnl"  # The kind of the note that says why a ranking has no P&L.
ORDERS_WITHOUT_PNL = ("volume", "rewards")
_QUICK_ROWS = 250_000  # A ranking that reads more than this would hold up the rest of a wallet's page.


@dataclass(frozen=True)
class Rank:
    """A wallet's place by P&L, among all that acted or changed in worth."""

    place: int
    among: int


def rank_wallets(folder: Folder, question: Question, ranking: Ranking, count: int | None) -> Answered[pl.DataFrame]:
    """Answer with `top_wallets`. Where the folder cannot know P&L, a ranking that needs none is given without it."""
    try:
        return ask_folder(folder, question, top_wallets, ranking, count)
    except HoldingsUnknown as refusal:
        if ranking.min_markets:
            way_out = "`--by volume` with no `--min-markets` ranks wallets without their P&L."
            raise HoldingsUnknown(f"{refusal} {way_out}") from None
        if ranking.by not in ORDERS_WITHOUT_PNL:
            raise HoldingsUnknown(f"{refusal} `--by volume` ranks wallets without their P&L.") from None
        answered = ask_folder(folder, question, _top_wallets_without_pnl, ranking, count)
        left_out = Note(NO_PNL, "P&L is left out.", str(refusal), is_warning=False)
        return replace(answered, notes=[*answered.notes, left_out])


@answer(screener.SCREENER_NEEDS)
def top_wallets(session: Session, ranking: Ranking, count: int | None = None) -> pl.DataFrame:
    """Return the leading wallets, by default all, with the columns of `Reader.wallets`.

    Unknown rewards are left out, and a ranking by the total has `total_usd` too.
    """
    if ranking.by in ("rewards", "total"):
        payments.require_rewards(session)
    found = screener.all_figures(session).with_columns(total_usd=(pl.col("pnl_usd") + pl.col("rewards_usd")).round(6))
    ranked = _leaders(_qualifying(session, found, ranking), ranking, count)
    columns = list(screener.COLUMNS)
    if ranking.by == "total":
        columns.insert(columns.index("rewards_usd") + 1, "total_usd")
    if payments.why_no_rewards(session):
        columns.remove("rewards_usd")
    return screener.with_details(session, ranked).select(columns).rename({"pnl_usd": pnl_column(session.plan.basis)})


@answer(Needs((WALLET_FLOWS,), is_summary=True, optional=(payments.rewards.needs,)))
def _top_wallets_without_pnl(session: Session, ranking: Ranking, count: int | None) -> pl.DataFrame:
    """Return the leading wallets, with just the figures that the period's own fills and rewards give."""
    if ranking.by == "rewards":
        payments.require_rewards(session)
    found = _trading_by_wallet(session)
    rewards = payments.rewards_if_known(session)
    if rewards is not None:
        found = found.join(rewards, on="wallet", how="full", coalesce=True)
        found = found.with_columns(pl.exclude("wallet", "maker_share").fill_null(0))
    ranked = _leaders(found.filter(pl.col("volume_usd") >= (ranking.min_volume or 0)), ranking, count)
    named = session.folder.with_names(ranked)
    return named.select(name for name in screener.COLUMNS if name in named.columns)


def _trading_by_wallet(session: Session) -> pl.DataFrame:
    """Return each wallet's `volume_usd`, `fee_usd`, `active_days` and `maker_share` in the plan's window."""
    scan, wanted, wallets = session.folder.scan, session.plan.slice(WALLET_FLOWS), Codes()
    # The files of an earlier release lack the makers' volume, and one NaN makes its sum unknown.
    amounts = [VOLUME.alias("volume_usd"), to_raw(pl.col("fee_usd")), to_raw(pl.col("maker_usd")).fill_null(math.nan)]
    days = []
    for piece in scan.in_pieces(wanted):
        rows = scan.amounts(replace(wanted, window=piece), [pl.col("wallet").cast(wallets.dtype), *amounts])
        days.append(rows.group_by("wallet", pl.col("since") // DAY).sum())
    volume = pl.col("volume_usd")
    totals = pl.concat(days).group_by("wallet").agg(pl.exclude("since").sum(), active_days=(volume > 0).sum())
    return totals.select(
        pl.col("wallet").cast(TEXT),
        from_raw(volume),
        from_raw(pl.col("fee_usd")),
        pl.col("active_days").cast(INTEGER),
        maker_share=(pl.col("maker_usd") / volume).fill_nan(None),
    ).filter(~pl.col("wallet").is_in(SYSTEM_ADDRESSES))


def _leaders(wallets: pl.DataFrame, ranking: Ranking, count: int | None) -> pl.DataFrame:
    """Return the first wallets in the ranking's order. Those that lack its figure are left out."""
    column = ORDERS[ranking.by].column
    ranked = wallets.lazy().drop_nulls(column).sort(column, "wallet", descending=[not ranking.ascending, False])
    return ranked.slice(0, count).collect()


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
    """Return the wallets that reach the ranking's minimums, and add a note if a default minimum was applied."""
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
