"""The report on one wallet: its positions and its totals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any, Literal

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures import payments, pnl, screener
from poly_pipeline.answers.figures.first_days import first_days
from poly_pipeline.answers.figures.pnl_notes import margin_of
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.headline import period_of
from poly_pipeline.answers.planning.basis import LEDGER, NEW_TRADES
from poly_pipeline.answers.planning.completeness import missing_history
from poly_pipeline.answers.planning.lookup import wallet_address
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.session import Session
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span
from poly_pipeline.base.text import dollars, percent
from poly_pipeline.markets.naming import PROXY_ADVICE
from poly_pipeline.model.events.contracts import EXCHANGES, SYSTEM_ADDRESSES, addresses

Grouping = Literal["market", "event", "tag"]

# These amounts of a position add up to its P&L, each with its sign.
TERMS = {
    "opening_usd": -1,
    "bought_usd": -1,
    "sold_usd": 1,
    "cash_fee_usd": -1,
    "settled_usd": 1,
    "transferred_usd": -1,
    "value_usd": 1,
}
# The state of a position that ended before its payout, by the kind of its last step.
_GIVEN_UP_BY = {
    "trade": "sold",
    "pool trade": "sold",
    "merge": "merged",
    "conversion": "converted",
    "migration": "migrated",
    "transfer": "transferred",
}
_AMOUNTS = ("pnl_usd", "realised_usd", "unrealised_usd", "volume_usd", "fee_usd")
_FROM_THE_SCREENER = (
    *("roi", "win_rate", "markets_won", "markets_ended", "max_drawdown_usd", "sharpe", "active_days", "maker_share"),
)


@dataclass(frozen=True)
class WalletTotals:
    """A wallet's figures for a period, over all its positions."""

    pnl_usd: float
    margin_usd: float | None  # How far the P&L can be off, where it rests on sampled prices.
    in_resolved_markets_usd: float  # The part of the P&L that comes from those.
    realised_usd: float | None  # This and the next are None where a cost lies before the opening positions.
    unrealised_usd: float | None
    rewards_usd: float | None  # They come on top of the P&L. It is None where they are not known.
    volume_usd: float
    fee_usd: float
    open_positions_usd: float | None  # It is None on the basis new_trades, which knows only how holdings changed.
    claimable_usd: float | None  # The payouts that it has yet to redeem. Only the whole ledger can tell.
    positions: int
    # The others are as `Reader.wallets` gives them.
    roi: float | None = None
    win_rate: float | None = None
    markets_won: int = 0
    markets_ended: int = 0
    max_drawdown_usd: float = 0
    sharpe: float | None = None
    active_days: int = 0
    maker_share: float | None = None
    first_day: date | None = None


@dataclass(frozen=True)
class WalletReport:
    """A wallet's totals, and its P&L by outcome, market, event or tag, the largest gain or loss first."""

    wallet: str
    name: str | None
    totals: WalletTotals
    rows: pl.DataFrame


def _require_a_users_wallet(folder: Folder, question: Question) -> None:
    wallet = wallet_address(str(question.wallet), folder)
    if wallet in addresses(EXCHANGES):
        raise PipelineError(f"{wallet} is one of Polymarket's exchanges, not a wallet.")
    if wallet in SYSTEM_ADDRESSES:
        raise PipelineError(f"{wallet} is one of Polymarket's own contracts, not a wallet.")


@answer(replace(screener.SCREENER_NEEDS, precondition=_require_a_users_wallet))
def wallet_report(session: Session, by: Grouping | None = None, *, only_open: bool = False) -> WalletReport:
    """Return the report on the plan's one wallet. `only_open` limits the rows, but not the totals, to open markets."""
    assert session.plan.wallets
    tokens = pnl.by_token(session)
    listed = tokens.filter(pnl.IS_OPEN.any().over(pnl.MARKET_KEY)) if only_open else tokens
    rows = _by_outcome(session.plan, listed) if by is None else _grouped(session.folder, listed, by)
    largest_first = rows.sort(-pl.col("pnl_usd").abs(), nulls_last=True, maintain_order=True)
    wallet = session.plan.wallets[0]
    return WalletReport(wallet, session.folder.names.get(wallet), _totals(session, tokens), largest_first)


def with_signed_terms(positions: pl.DataFrame) -> pl.DataFrame:
    """Return a report's rows by outcome with each term's sign applied, so that a row adds up to its P&L.

    The added column `return` is the P&L over all that was put in.
    """
    # Adding 0.0 turns a negative zero into a plain one.
    signed = positions.with_columns(pl.col(name) * sign + 0.0 for name, sign in TERMS.items())
    put_in = -pl.sum_horizontal(pl.col(name).clip(None, 0) for name in TERMS)
    return signed.with_columns(pl.when(put_in > 0).then(pl.col("pnl_usd") / put_in).alias("return"))


def describe_rows(plan: Plan) -> str:
    """Return a sentence that says why a position's P&L is not just its shares times their price less their entry."""
    if plan.window.start and plan.basis != NEW_TRADES:
        return "A row's P&L runs from its value at the period's start, and includes shares that were sold or paid out."
    return "A row's P&L includes the shares that were already sold or paid out."


def describe_style(totals: WalletTotals) -> dict[str, str]:
    """Return how the wallet trades, as texts by their titles. A figure that is not defined or not known is left out."""
    figures: dict[str, tuple[Any, Callable[[Any], str]]] = {
        "Return on volume": (totals.roi, partial(percent, decimals=1)),
        "Largest drawdown": (totals.max_drawdown_usd, dollars),
        "Sharpe ratio": (totals.sharpe, "{:z,.2f}".format),
        "Days traded": (totals.active_days, "{:,}".format),
        "Volume as maker": (totals.maker_share, "{:.0%}".format),
        "First trade": (totals.first_day, str),
    }
    return {title: show(value) for title, (value, show) in figures.items() if value is not None}


def no_trades_error(plan: Plan, wallet: str) -> PipelineError:
    """Return the error for a wallet that has no position in the answer, with the likeliest cause."""
    folder, question = plan.folder, plan.question
    if question.start is not None or question.end is not None or question.as_of is not None:
        return PipelineError(f"{wallet} has no trades or positions {period_of(plan)}. Try a wider period.")
    if question.names_markets or folder.focus.markets:
        return PipelineError(f"{wallet} has no trades in these markets.")
    if folder.coverage.begins_before_its_focus or folder.coverage.manifest.made_up:
        return PipelineError(f"{wallet} has never traded. Check it for a typo. {PROXY_ADVICE}")
    if folder.focus.wallets:
        cure = folder.lake.command("sync --start all")
    else:
        cure = f"`poly-pipeline sync --wallet {wallet} -d ANOTHER_FOLDER`"
    return PipelineError(f"{wallet} has no trades {period_of(plan)}. {cure} fetches any earlier ones. {PROXY_ADVICE}")


def _totals(session: Session, tokens: pl.DataFrame) -> WalletTotals:
    def total(column: str, rows: pl.DataFrame = tokens) -> float:
        return round(float(rows[column].sum()), 6)

    rewards = payments.rewards_if_known(session)
    screened = screener.trading_figures(session).select(_FROM_THE_SCREENER).to_dicts()
    knows_holdings = session.plan.basis != NEW_TRADES
    knows_costs = not tokens["unrealised_usd"].has_nulls()
    return WalletTotals(
        pnl_usd=total("pnl_usd"),
        margin_usd=margin_of(session.notes),
        in_resolved_markets_usd=total("pnl_usd", tokens.filter("resolved")),
        realised_usd=total("realised_usd") if knows_costs else None,
        unrealised_usd=total("unrealised_usd") if knows_costs else None,
        rewards_usd=None if rewards is None else total("rewards_usd", rewards),
        volume_usd=round(total("bought_usd") + total("sold_usd"), 6),
        fee_usd=total("fee_usd"),
        open_positions_usd=total("value_usd", tokens.filter(~pl.col("resolved"))) if knows_holdings else None,
        claimable_usd=_claimable(session),
        positions=tokens.height,
        first_day=first_days(session, pl.Series("wallet", session.plan.wallets))[0],
        **(screened[0] if screened else {}),
    )


def _claimable(session: Session) -> float | None:
    """Return the payouts that the wallet has not redeemed by the window's end, or None if the folder cannot know."""
    plan = session.plan
    if plan.basis != LEDGER or missing_history(plan.folder, plan.flows, Span(0, plan.window.end), plan.markets):
        return None
    return round(float(session.database.frame("SELECT usd FROM _claimable")["usd"].sum()), 6)


def _state(basis: str | None) -> pl.Expr:
    """Return a word for where a position stands, such as "open", "sold", "won", "lost" or "claimable"."""
    shares, mark, last_step = pl.col("net_shares"), pl.col("mark"), pl.col("last_step")
    was_given_up = (shares <= 0) & last_step.is_in(list(_GIVEN_UP_BY))
    return (
        pl.when(pl.col("token_id").is_null())
        .then(pl.lit("cash"))
        .when(pnl.IS_OPEN)
        .then(pl.lit("open"))
        .when(was_given_up | ~pl.col("resolved"))
        .then(last_step.replace_strict(_GIVEN_UP_BY, default="closed"))
        .when(mark == 0)
        .then(pl.lit("lost"))
        .when((shares > 0) & (basis == LEDGER))
        .then(pl.lit("claimable"))
        .when(mark == 1)
        .then(pl.lit("won"))
        .otherwise(pl.lit("part paid"))
    )


def _by_outcome(plan: Plan, tokens: pl.DataFrame) -> pl.DataFrame:
    return plan.folder.join_markets(tokens).select(
        *("market_id", "question", "outcome", "net_shares", "entry_price", "bought_usd", "sold_usd", "fee_usd"),
        *("mark", "resolved", "pnl_usd", "realised_usd", "unrealised_usd", "token_id", "flag"),
        *(name for name in TERMS if name not in ("bought_usd", "sold_usd")),
        *("mark_source", "marked_at"),
        state=_state(plan.basis),
    )


def _grouped(folder: Folder, tokens: pl.DataFrame, by: Grouping) -> pl.DataFrame:
    """Return the P&L by market, event or tag. A market counts under each of its tags, or else under its category."""
    markets = pnl.sum_by_market(tokens)
    if by == "market":
        return folder.join_markets(markets).select("market_id", "question", *_AMOUNTS, "flag")
    markets = folder.join_markets(markets, ("event_slug", "tags", "category")).with_columns(event="event_slug")
    if by == "tag":
        tags = pl.when(pl.col("tags").list.len() > 0).then("tags").otherwise(pl.concat_list("category"))
        markets = markets.with_columns(tag=tags).explode("tag")
    groups = markets.group_by(pl.col(by).fill_null("none"), maintain_order=True)
    sums = (pnl.sum_if_known(name) if name.endswith("realised_usd") else pl.col(name).sum() for name in _AMOUNTS)
    return groups.agg(pl.len().alias("markets"), *sums)
