"""A wallet's positions, P&L and income beside Polymarket's own, with what is known to make them differ."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.asking import answer, ask
from poly_pipeline.answers.figures import payments, pnl
from poly_pipeline.answers.planning.basis import LEDGER
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.session import Session
from poly_pipeline.base.spans import HOUR, Span, show_time
from poly_pipeline.base.text import dollars
from poly_pipeline.markets.lookups import LOOKUP_SIZE
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.sources.data_api import DataApi, Position, Totals
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.store.lake import Lake

_DUST = 0.01  # A difference of this many shares, or dollars, counts as none.
_ROUNDING = 1e-4  # Polymarket cuts a share's average price by up to this much at each fill.


class ComparedFigure(NamedTuple):
    name: str
    ours: float
    theirs: float | None
    agrees: bool  # It is also true where a known cause explains the whole difference.
    remark: str = ""


class WalletComparison(NamedTuple):
    totals: list[ComparedFigure]
    positions: list[ComparedFigure]
    remarks: list[str]

    @property
    def agrees(self) -> bool:
        return all(figure.agrees for figure in (*self.totals, *self.positions))


def compare(lake: Lake, index: DataApi, gamma: Gamma, wallet: str) -> WalletComparison:
    """Return the wallet's positions, P&L and rewards, each beside Polymarket's own figure."""
    totals, listed = index.totals(wallet), index.positions(wallet)
    now = ask(lake, Question(wallet=wallet), _our_figures)
    tokens, _ = now.value
    unlisted = tokens.filter(pl.col("net_shares") != 0, ~pl.col("token_id").is_in(list(listed)))
    inactive = _inactive_markets(gamma, unlisted["market_id"].drop_nulls().unique().to_list())
    is_inactive = pl.col("market_id").is_in(inactive).fill_null(False).alias("is_inactive")
    tokens = tokens.with_columns(is_inactive)
    remarks = [f"Our positions are as of {show_time(now.plan.moment)} UTC.", *map(str, now.notes)]
    positions = list(_positions(tokens, listed, index.touched(wallet, Span(now.plan.moment, int(time.time()) + HOUR))))
    if totals is None:
        unknown = ComparedFigure(
            "P&L", float(tokens["pnl_usd"].sum()), None, tokens.is_empty(), "Polymarket has no figures for it"
        )
        return WalletComparison([unknown], positions, remarks)
    then, rewards = ask(lake, Question(wallet=wallet, as_of=totals.second + 1), _our_figures).value
    remarks.append(f"Polymarket's totals are as of {show_time(totals.second)} UTC, and ours of no later.")
    return WalletComparison(
        [_pnl(then.with_columns(is_inactive), listed, totals), _income(rewards, totals)], positions, remarks
    )


@answer(Needs(valuation="pnl", basis=LEDGER, optional=(payments.rewards.needs,)))
def _our_figures(session: Session) -> tuple[pl.DataFrame, float]:
    """Return the wallet's P&L by token, with the shares that it converted, split or merged, and its total rewards."""
    rewards = payments.rewards(session)
    steps = session.rows(ACTIVITY, ["token_id", "kind", "shares"])
    moved = steps.group_by("token_id").agg(
        converted_shares=pl.col("shares").filter(pl.col("kind") == "conversion").abs().sum(),
        split_shares=pl.col("shares").filter(pl.col("kind").is_in(["split", "merge"])).abs().sum(),
    )
    tokens = pnl.by_token(session).join(moved, on="token_id", how="left", maintain_order="left")
    tokens = tokens.with_columns(pl.col("converted_shares", "split_shares").fill_null(0))
    return tokens, float(rewards["rewards_usd"].sum())


def _inactive_markets(gamma: Gamma, ids: list[str]) -> list[str]:
    """Return those of the markets that Gamma has as inactive or archived. The folder does not store that."""
    found = []
    for first in range(0, len(ids), LOOKUP_SIZE):
        for closed in (False, True):
            page = next(gamma.matching("id", ids[first : first + LOOKUP_SIZE], closed=closed))
            markets = (each for each in page.objects if isinstance(each, dict))
            found += [str(each.get("id")) for each in markets if each.get("active") is False or each.get("archived")]
    return found


def _positions(tokens: pl.DataFrame, listed: dict[str, Position], moved_since: set[str]) -> Iterator[ComparedFigure]:
    ours = {row["token_id"]: row for row in tokens.drop_nulls("token_id").to_dicts()}
    for token in dict.fromkeys([*(token for token, row in ours.items() if row["net_shares"]), *listed]):
        row, theirs = ours.get(token, {}), listed[token].shares if token in listed else 0.0
        name = f"market {row['market_id']}, {row['outcome']}" if row.get("market_id") else f"token {token[:12]}..."
        shares, why = row.get("net_shares", 0.0), ""
        if abs(shares - theirs) > _DUST and not moved_since.isdisjoint([token, row.get("condition_id")]):
            why = "The wallet has acted in that market since the last sync"
        elif abs(shares - theirs) > _DUST and row:
            if token not in listed and (not row["market_id"] or (row["resolved"] and not row["mark"])):
                why = "Polymarket need not list a combo, an unlisted market or a lost position"
            elif token not in listed and row["is_inactive"]:
                why = "Polymarket lists no position in a market that is inactive"
            elif any(kind in (row["flag"] or "") for kind in ("transfers", "liquidity")):
                why = "Polymarket's index lacks plain transfers and the funding of pools"
            elif abs(shares - theirs) <= row["converted_shares"] + row["split_shares"] + _DUST:
                why = "Polymarket's index can miss a split, a merge or a conversion that went through an adapter"
        yield ComparedFigure(name, shares, theirs, abs(shares - theirs) <= _DUST or bool(why), why)


def _pnl(tokens: pl.DataFrame, listed: dict[str, Position], totals: Totals) -> ComparedFigure:
    ours = float(tokens["pnl_usd"].sum())
    if totals.pnl_usd is None:
        return ComparedFigure("P&L", ours, None, True, "Polymarket gives none")
    prices = {token: position.price for token, position in listed.items()}
    their_mark = pl.col("token_id").replace_strict(prices, default=None, return_dtype=pl.Float64)
    marks, transfers, pools, conversions, splits, inactive, rounding = tokens.select(
        marks=(pl.col("net_shares") * (their_mark - pl.col("mark"))).abs().filter(~pl.col("resolved")).sum(),
        transfers=pl.col("transferred_usd").abs().sum(),
        pools=pl.col("pnl_usd").filter(pl.col("flag").str.contains("liquidity")).abs().sum(),
        conversions=pl.col("converted_shares").sum(),  # A share is worth a dollar at most.
        splits=pl.col("split_shares").sum() / 2,  # A whole set of two shares is worth a dollar.
        inactive=pl.max_horizontal(pl.col("pnl_usd", "value_usd").abs()).filter("is_inactive").sum(),
        rounding=_DUST + _ROUNDING * (pl.col("bought_usd") + pl.col("sold_usd")).sum(),
    ).row(0)
    causes = {
        "its other prices for open positions": marks,
        "transfers, which it does not see": transfers,
        "pools that the wallet funded": pools,
        "neg-risk conversions, which it overstates": conversions,
        "splits and merges, which it can credit to an adapter": splits,
        "inactive markets, whose positions it leaves out": inactive,
        "its rounded average prices": rounding,
    }
    if (difference := abs(ours - totals.pnl_usd)) <= _DUST:
        return ComparedFigure("P&L", ours, totals.pnl_usd, True)
    known = "; ".join(f"up to {dollars(usd)} from {cause}" for cause, usd in causes.items() if usd >= _DUST)
    return ComparedFigure(
        "P&L", ours, totals.pnl_usd, difference <= sum(causes.values()), f"Known differences: {known}"
    )


def _income(ours: float, totals: Totals) -> ComparedFigure:
    if totals.rewards_usd is None:
        return ComparedFigure("rewards", ours, None, True, "Polymarket gives none")
    is_same = abs(ours - totals.rewards_usd) <= _DUST
    why = "A payer that we do not know shows as deposits in `payments`, and POLY_REWARD_PAYERS adds it"
    is_short = not is_same and ours < totals.rewards_usd
    return ComparedFigure("rewards", ours, totals.rewards_usd, is_same, why if is_short else "")
