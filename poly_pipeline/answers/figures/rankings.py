"""The top wallets, markets and trades."""

from dataclasses import replace
from typing import Literal

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures import payments, pnl
from poly_pipeline.answers.figures.market_data import note_missing_pool_trades
from poly_pipeline.answers.figures.market_states import first_outcome_payouts
from poly_pipeline.answers.figures.pnl_notes import DOUBTFUL_FLAGS, note_estimate, note_late_resolutions
from poly_pipeline.answers.figures.prices import last_prices_before
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import pnl_column
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.session import Session
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import to_datetime
from poly_pipeline.base.text import dollars
from poly_pipeline.model.events.contracts import SYSTEM_ADDRESSES
from poly_pipeline.model.schema import NUMBER, TEXT, exact_sum
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME
from poly_pipeline.model.tables.trades import TRADES

WalletOrder = Literal["pnl", "volume", "rewards", "total"]
MarketOrder = Literal["volume", "move"]
EVERY_ROW = 2**31 - 1  # This is the largest count, since polars counts rows in 32 bits.

_WALLETS = """
WITH traded AS (
    SELECT wallet, sum(pnl_usd) AS pnl, sum(bought_usd + sold_usd) AS volume, sum(fee_usd) AS fees,
        count(*) AS positions, count_if(flag IS NOT NULL OR NOT fees_known OR pnl_usd IS NULL)::BIGINT AS flagged,
        count_if(NOT fees_known OR pnl_usd IS NULL OR regexp_matches(flag, $doubts))::BIGINT AS doubtful,
        count_if(net_shares <> 0 AND NOT resolved)::BIGINT AS open_count,
        sum(abs(value_usd)) FILTER (NOT resolved) AS open_usd
    FROM {pnl} WHERE NOT list_contains($contracts, wallet) GROUP BY wallet
), totals AS (
    SELECT wallet, CASE WHEN positions IS NULL THEN 0 ELSE round(pnl, 6) END AS pnl_usd,
        coalesce(rewards, 0) AS rewards_usd, round(pnl_usd + rewards_usd, 6) AS total_usd,
        round(coalesce(volume, 0), 6) AS volume_usd, round(coalesce(fees, 0), 6) AS fee_usd,
        coalesce(COLUMNS('^(positions|flagged|doubtful|open_count|open_usd)$'), 0)
    FROM traded {join} JOIN rewarded AS _(wallet, rewards) USING (wallet)
) FROM totals ORDER BY {by}_usd DESC NULLS LAST, wallet LIMIT $count
"""
_TRADE_COLUMNS = [
    *("timestamp", "maker", "maker_direction", "outcome", "price", "usd_amount", "market_id", "transaction_hash")
]


@answer(replace(pnl.PNL_NEEDS, sections=(payments.rewards.needs,)))
def top_wallets(session: Session, by: WalletOrder, count: int) -> pl.DataFrame:
    """Return the leading wallets with their P&L, volume and fees, and with their rewards where those are known.

    `flagged` counts the positions with any flag or an unknown fee, whether or not that puts the P&L in doubt.
    """
    ranks_by_rewards = by in ("rewards", "total")
    rewards = payments.rewards(session) if ranks_by_rewards else payments.rewards_if_known(session)
    no_rewards = pl.DataFrame(schema={"wallet": TEXT, "rewards_usd": NUMBER})
    session.database.register("rewarded", no_rewards if rewards is None else rewards)
    # In a ranking by rewards, a wallet with no position has a place too.
    query = _WALLETS.format(pnl=pnl.pnl_relation(session), by=by, join="FULL" if ranks_by_rewards else "LEFT")
    found = session.database.frame(query, contracts=SYSTEM_ADDRESSES, count=count, doubts="|".join(DOUBTFUL_FLAGS))
    _note_doubtful_wallets(session, found.filter(pl.col("doubtful") > 0))
    note_estimate(session, found)
    note_late_resolutions(session, int(found["open_count"].sum()), round(float(found["open_usd"].sum()), 2))
    found = found.drop("doubtful", "open_count", "open_usd")
    if rewards is None:
        found = found.drop("rewards_usd")
    if by != "total":
        found = found.drop("total_usd")
    return found.rename({"pnl_usd": pnl_column(session.plan.basis)})


@answer(Needs((DAILY_VOLUME,), also_reads=(DAILY_CLOSE, CANDLES)))
def top_markets(session: Session, by: MarketOrder, count: int) -> pl.DataFrame:
    """Return the markets with the most volume in the window, or with the largest move of their first outcome's price.

    A move begins at the last price before the window, or else at the first in it. It ends at the last price in the
    window. Once a market is resolved, its price is its payout.
    """
    plan = session.plan
    note_missing_pool_trades(session)
    found = _sum_by_market(session, plan.slice(DAILY_VOLUME), exact_sum("taker_usd")).rename(
        {"taker_usd": "volume_usd"}
    )
    if by == "volume":
        found = found.top_k(count, by=["volume_usd", "market_id"])
    closes = Slice(DAILY_CLOSE, plan.window, {"market_id": found["market_id"]})
    last_close = pl.col("close").filter(pl.col("token_id").is_null()).drop_nulls().last()
    found = (
        found.join(_first_prices(session, found["market_id"]), on="market_id", how="left")
        .join(_sum_by_market(session, closes, last_close), on="market_id", how="left")
        .join(first_outcome_payouts(session, found["market_id"].to_list()), on="market_id", how="left")
    )
    was_resolved, is_resolved = ((pl.col("resolved_at") < to_datetime(edge)).fill_null(False) for edge in plan.window)
    found = found.with_columns(
        first_price=pl.when(was_resolved).then("payout").otherwise("first_price"),
        last_price=pl.when(is_resolved).then("payout").otherwise("close"),
        resolved=is_resolved,
    ).with_columns(move=(pl.col("last_price") - pl.col("first_price")).round(6))
    return session.folder.join_markets(rank_markets(found, by).head(count), ["question", "answer1"]).select(
        *("market_id", "question", "volume_usd", "first_price", "last_price", "move"),
        price_of="answer1",
        resolved="resolved",
    )


def rank_markets(markets: pl.DataFrame, by: MarketOrder) -> pl.DataFrame:
    """Return rows such as those of `top_markets`, sorted by their volume or by the size of their move."""
    size = pl.col("move").abs() if by == "move" else pl.col("volume_usd")
    return markets.sort(size, "market_id", descending=True, nulls_last=True)


def _require_everyones_trades(folder: Folder, _: Question) -> None:
    if folder.focus.wallets:
        raise CannotKnow(
            f"This folder keeps only {folder.focus}. `poly-pipeline sync -d ANOTHER_FOLDER` fetches everyone's trades."
        )


@answer(Needs((TRADES,), precondition=_require_everyones_trades))
def top_trades(session: Session, count: int) -> pl.DataFrame:
    """Return the matches in which the most dollars changed hands, each once, as its taker's order."""
    largest = TRADES.empty().select(_TRADE_COLUMNS)
    for rows in session.folder.scan.batches(session.plan.slice(TRADES), [*_TRADE_COLUMNS, "is_taker_order"]):
        found = rows.filter("is_taker_order").select(_TRADE_COLUMNS).top_k(count, by="usd_amount")
        both = pl.concat([largest, found])
        largest = both.sort("usd_amount", "timestamp", descending=[True, False], maintain_order=True).head(count)
    named = session.folder.join_markets(largest).rename({"maker": "wallet", "maker_direction": "side"})
    return named.select(pl.exclude("transaction_hash"), "transaction_hash")


def _note_doubtful_wallets(session: Session, doubtful: pl.DataFrame) -> None:
    if doubtful.height:
        at_stake = round(float(doubtful["pnl_usd"].abs().sum()), 2)
        text = f"{doubtful.height:,} of these wallets, with {dollars(at_stake)} of P&L, have positions in doubt."
        session.note(Note("flagged", text, "`poly-pipeline wallet` says why.", doubtful.height, at_stake))


def _first_prices(session: Session, market_ids: pl.Series) -> pl.DataFrame:
    """Return `market_id` and `first_price`: the last price before the window, or else the first in it."""
    window = session.plan.window
    earlier = last_prices_before(session.folder, window.start, market_ids)
    new_markets = Slice(
        CANDLES, window, {"market_id": market_ids.filter(~market_ids.is_in(earlier["market_id"].implode()))}
    )
    opens = _sum_by_market(session, new_markets, pl.col("open").sort_by("timestamp").first(), pl.col("timestamp").min())
    return pl.concat([earlier.rename({"close": "first_price"}), opens.select("market_id", first_price="open")])


def _sum_by_market(session: Session, wanted: Slice, *aggregates: pl.Expr) -> pl.DataFrame:
    """Return the aggregates for each market. Each must keep its column's name, and give the same over its own results.

    The rows are taken a few days at a time, so that memory follows the number of markets and not the number of days.
    """
    table = wanted.table
    total = table.empty().group_by("market_id").agg(aggregates)
    for rows in session.folder.scan.batches(wanted, table.schema.names()):
        total = pl.concat([table.conform(total), rows.drop_nulls("market_id")]).group_by("market_id").agg(aggregates)
    return total
