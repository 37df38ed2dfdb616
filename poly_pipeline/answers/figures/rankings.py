"""The top markets, events and trades."""

from dataclasses import replace
from typing import Literal

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures.market_data import note_missing_pool_trades
from poly_pipeline.answers.figures.prices import last_prices_before
from poly_pipeline.answers.figures.tokens import first_outcome_payouts
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.session import Session
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.base.spans import to_datetime
from poly_pipeline.model.schema import INTEGER, SECOND, exact_sum
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME
from poly_pipeline.model.tables.trades import TRADES

MarketOrder = Literal["volume", "move"]

_TRADE_COLUMNS = [
    *("timestamp", "maker", "maker_direction", "outcome", "price", "usd_amount", "market_id", "transaction_hash")
]


@answer(Needs((DAILY_VOLUME,), also_reads=(DAILY_CLOSE, CANDLES)))
def top_markets(session: Session, by: MarketOrder, count: int) -> pl.DataFrame:
    """Return the markets with the most volume in the window, or with the largest move of their first outcome's price.

    A move begins at the last price before the window, or else at the first in it. It ends at the last price in the
    window. Once a market is resolved, its price is its payout.
    """
    plan = session.plan
    note_missing_pool_trades(session)
    traded = aggregate_by_market(session, plan.slice(DAILY_VOLUME), exact_sum("taker_usd"))
    found = traded.rename({"taker_usd": "volume_usd"})
    if by == "volume":
        found = found.top_k(count, by=["volume_usd", "market_id"])
    closes = Slice(DAILY_CLOSE, plan.window, {"market_id": found["market_id"]})
    last_close = pl.col("close").filter(pl.col("token_id").is_null()).drop_nulls().last()
    found = (
        found.join(_first_prices(session, found["market_id"]), on="market_id", how="left")
        .join(aggregate_by_market(session, closes, last_close), on="market_id", how="left")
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


@answer(Needs((DAILY_VOLUME,)))
def top_events(session: Session, count: int) -> pl.DataFrame:
    """Return the events with the most volume in the window. A game's child events count as its own, as in `event`."""
    folder = session.folder
    note_missing_pool_trades(session)
    traded = aggregate_by_market(session, session.plan.slice(DAILY_VOLUME), exact_sum("taker_usd"))
    traded = folder.join_markets(traded, ["event_id", "parent_event_id"])
    events = traded.group_by(event_id=pl.coalesce("parent_event_id", "event_id")).agg(
        volume_usd=exact_sum("taker_usd"), markets=pl.len().cast(INTEGER)
    )
    leaders = events.drop_nulls("event_id").sort("volume_usd", "event_id", descending=True).head(count)
    titles = folder.markets_where({"event_id": leaders["event_id"]}, ["event_id", "event_slug", "event_title"])
    named = leaders.join(titles.unique("event_id", keep="last"), on="event_id", how="left", maintain_order="left")
    return named.select("event_id", "event_slug", "event_title", "volume_usd", "markets")


def _require_everyones_trades(folder: Folder, _: Question) -> None:
    if folder.focus.wallets:
        raise CannotKnow(
            f"This folder keeps only {folder.focus}. `poly-pipeline sync -d ANOTHER_FOLDER` fetches everyone's trades."
        )


@answer(Needs((TRADES,), precondition=_require_everyones_trades))
def top_trades(session: Session, count: int) -> pl.DataFrame:
    """Return the matches in which the most dollars changed hands, each once, as its taker's order."""
    scan, wanted = session.folder.scan, session.plan.slice(TRADES)

    def largest_of(trades: pl.LazyFrame) -> pl.LazyFrame:
        return trades.sort("usd_amount", "timestamp", descending=[True, False], maintain_order=True).head(count)

    def candidates(trades: pl.LazyFrame) -> pl.LazyFrame:
        sizes = trades.filter("is_taker_order").select("timestamp", "usd_amount")
        return sizes.top_k(count, by=["usd_amount", "timestamp"], reverse=[False, True])

    # The sizes alone are quick to read, and say in which seconds to look for the rest.
    sizes = pl.concat([candidates(TRADES.empty().lazy()).collect(), *scan.files.gather(wanted, candidates)])
    seconds = set(largest_of(sizes.lazy()).select(SECOND).collect().to_series())
    found = scan.rows(replace(wanted, seconds=seconds), [*_TRADE_COLUMNS, "is_taker_order"])
    largest = largest_of(found.lazy().filter("is_taker_order").select(_TRADE_COLUMNS)).collect()
    named = session.folder.join_markets(largest).rename({"maker": "wallet", "maker_direction": "side"})
    return session.folder.with_names(named.select(pl.exclude("transaction_hash"), "transaction_hash"))


def _first_prices(session: Session, market_ids: pl.Series) -> pl.DataFrame:
    """Return `market_id` and `first_price`: the last price before the window, or else the first in it."""
    window = session.plan.window
    earlier = last_prices_before(session.folder, window.start, market_ids)
    new_markets = Slice(
        CANDLES, window, {"market_id": market_ids.filter(~market_ids.is_in(earlier["market_id"].implode()))}
    )
    opens = aggregate_by_market(
        session, new_markets, pl.col("open").sort_by("timestamp").first(), pl.col("timestamp").min()
    )
    return pl.concat([earlier.rename({"close": "first_price"}), opens.select("market_id", first_price="open")])


def aggregate_by_market(session: Session, wanted: Slice, *aggregates: pl.Expr) -> pl.DataFrame:
    """Return one row for each market of the slice, with these aggregates of its rows.

    The rows are taken a few days at a time, so that memory follows the number of markets and not the number of days.
    Each batch is aggregated together with the result so far. So an aggregate must keep its column's name, and must be
    one that can be taken in steps, as a sum can and a mean cannot.
    """
    columns = sorted({"market_id", *(name for each in aggregates for name in each.meta.root_names())})
    total = wanted.table.empty().group_by("market_id").agg(aggregates)
    for rows in session.folder.scan.batches(wanted, columns):
        so_far = pl.concat([total, rows.drop_nulls("market_id")], how="diagonal")
        total = so_far.group_by("market_id").agg(aggregates)
    return total
