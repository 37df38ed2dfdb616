"""The top wallets, markets and trades."""

from typing import Literal

import polars as pl

from poly_pipeline.answers.figures import payments, pnl
from poly_pipeline.answers.figures.market_data import choose_priced, with_market
from poly_pipeline.answers.figures.prices import last_prices_before
from poly_pipeline.answers.planning.subjects import Choice, Question, choose
from poly_pipeline.answers.scanning.daily_rows import Pieces
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import Span
from poly_pipeline.base.text import dollars
from poly_pipeline.model.events.contracts import NO_WALLETS
from poly_pipeline.model.schema import NUMBER, TEXT, Table, exact_sum
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME
from poly_pipeline.model.tables.trades import TRADES

WalletOrder = Literal["pnl", "volume", "rewards", "total"]

_WALLETS = """
WITH traded AS (
    SELECT wallet, sum(pnl_usd) AS pnl, sum(bought_usd + sold_usd) AS volume, sum(fee_usd) AS fees,
        count(*) AS positions, count_if(flag IS NOT NULL OR NOT fees_known OR pnl_usd IS NULL)::BIGINT AS flagged,
        count_if(NOT fees_known OR pnl_usd IS NULL OR regexp_matches(flag, $doubts))::BIGINT AS doubtful
    FROM {rows} WHERE NOT list_contains($contracts, wallet) GROUP BY wallet
), totals AS (
    SELECT wallet, CASE WHEN positions IS NULL THEN 0 ELSE round(pnl, 6) END AS pnl_usd,
        coalesce(rewards, 0) AS rewards_usd, round(pnl_usd + rewards_usd, 6) AS total_usd,
        round(coalesce(volume, 0), 6) AS volume_usd, round(coalesce(fees, 0), 6) AS fee_usd,
        coalesce(COLUMNS('^(positions|flagged|doubtful)$'), 0)
    FROM traded {join} JOIN rewarded AS _(wallet, rewards) USING (wallet)
) FROM totals ORDER BY {by}_usd DESC NULLS LAST, wallet LIMIT $count
"""
_JOINS = {"pnl": "LEFT", "volume": "LEFT", "rewards": "FULL", "total": "FULL"}  # a wallet may have rewards alone


def wallets(reading: Reading, question: Question, by: WalletOrder, count: int) -> pl.DataFrame:
    """With their rewards, where the folder keeps those and no markets are chosen."""
    period = pnl.period_of(reading, question)
    rewards = (payments.rewards if _JOINS[by] == "FULL" else payments.rewards_if_known)(reading, period.choice)
    with pnl.connected(period) as (tables, rows):
        none = pl.DataFrame(schema={"wallet": TEXT, "rewards_usd": NUMBER})
        tables.register("rewarded", none if rewards is None else rewards)
        query = _WALLETS.format(rows=rows, by=by, join=_JOINS[by])
        found: pl.DataFrame = tables.sql(
            query, contracts=NO_WALLETS, count=count, doubts="|".join(pnl.DOUBTFUL_FLAGS)
        ).pl()
    if (doubtful := found.filter(pl.col("doubtful") > 0)).height:
        at_stake = round(float(doubtful["pnl_usd"].abs().sum()), 2)
        text = f"{doubtful.height:,} of these wallets, with {dollars(at_stake)} of P&L, have positions in doubt."
        reading.note(Note("flagged", text, "`poly-pipeline wallet` says why.", doubtful.height, at_stake))
    left_out = ["doubtful", *["rewards_usd"] * (rewards is None), *["total_usd"] * (by != "total")]
    return found.drop(left_out).rename({"pnl_usd": pnl.pnl_column(reading)})


def markets(reading: Reading, question: Question, by: Literal["volume", "move"], count: int) -> pl.DataFrame:
    """A move is from the first outcome's last price before the window, or else its first in it, to its last in it."""
    for table in (DAILY_CLOSE, CANDLES):
        reading.depend_on(table, Span(0, 0))
    choice = choose_priced(reading, question, DAILY_VOLUME)
    volume = _by_market(reading, DAILY_VOLUME, choice, exact_sum("taker_usd"))
    is_binary = pl.col("token_id").is_null()
    closes = _by_market(reading, DAILY_CLOSE, choice, pl.col("close").filter(is_binary).drop_nulls().last())
    found = volume.join(closes, on="market_id", how="left").rename({"taker_usd": "volume_usd", "close": "last_price"})
    found = found.top_k(count, by=["volume_usd", "market_id"]) if by == "volume" else found
    first = last_prices_before(reading, choice.window.start, found["market_id"])
    new = Choice(found.join(first, on="market_id", how="anti").select("market_id"), None, choice.window)
    opens = _by_market(reading, CANDLES, new, pl.col("open").sort_by("timestamp").first(), pl.col("timestamp").min())
    starts = pl.concat([first, opens.select("market_id", close="open")]).rename({"close": "first_price"})
    found = found.join(starts, on="market_id", how="left").with_columns(
        move=(pl.col("last_price") - pl.col("first_price")).round(6)
    )
    ranked = found.sort(
        pl.col("move").abs() if by == "move" else "volume_usd", "market_id", descending=True, nulls_last=True
    )
    return with_market(reading, ranked.head(count), ["question", "answer1"]).select(
        "market_id", "question", "volume_usd", "first_price", "last_price", "move", price_of="answer1"
    )


def trades(reading: Reading, question: Question, count: int) -> pl.DataFrame:
    """Each match once, as its aggressor's order, by the dollars that changed hands."""
    if (focus := reading.coverage.manifest.focus).wallets:
        raise CannotKnow(
            f"This folder keeps only {focus}. `poly-pipeline sync -d ANOTHER_FOLDER` fetches everyone's trades."
        )
    choice = choose(reading, question, TRADES)
    columns = [
        "timestamp",
        "maker",
        "maker_direction",
        "outcome",
        "price",
        "usd_amount",
        "market_id",
        "transaction_hash",
    ]
    largest = TRADES.empty().select(columns)
    for rows in reading.each_part(TRADES, choice.window, choice.where(TRADES), [*columns, "is_taker_order"]):
        found = rows.filter("is_taker_order").select(columns).top_k(count, by="usd_amount")
        largest = (
            pl.concat([largest, found])
            .sort("usd_amount", "timestamp", descending=[True, False], maintain_order=True)
            .head(count)
        )
    named = with_market(reading, largest).rename({"maker": "wallet", "maker_direction": "side"})
    return named.select(pl.exclude("transaction_hash"), "transaction_hash")


def _by_market(reading: Reading, table: Table, choice: Choice, *figures: pl.Expr) -> pl.DataFrame:
    """Summed up a day at a time, in time order, so that memory follows the number of markets and not of days."""
    total = table.empty().group_by("market_id").agg(figures)
    for rows in Pieces(reading, table, choice.window).each(choice.where(table)):
        total = (
            pl.concat([table.conform(total), rows.drop("since").drop_nulls("market_id")])
            .group_by("market_id")
            .agg(figures)
        )
    return total
