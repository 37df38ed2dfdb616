"""An event's outcomes, and a wallet's P&L by outcome, market, event or tag."""

from typing import Any, Literal

import polars as pl

from poly_pipeline.answers import market_data, pnl
from poly_pipeline.query.choice import Question
from poly_pipeline.query.reading import Reading
from poly_pipeline.schema import exact_sum

Grouping = Literal["market", "event", "tag"]

_AMOUNTS = ("pnl_usd", "realised_usd", "unrealised_usd", "volume_usd", "fee_usd")
_ENTRY_PRICE = pl.when(pl.col("bought_shares") > 0).then(pl.col("bought_usd") / pl.col("bought_shares"))


def outcomes(reading: Reading, question: Question) -> pl.DataFrame:
    """Each market with the last price of its first outcome in the window, and its takers' volume."""
    bars = market_data.candles(reading, question, "1w").group_by("market_id").agg(price=pl.col("close").last())
    volume = market_data.volume(reading, question).group_by("market_id").agg(exact_sum("taker_usd").alias("volume_usd"))
    found = market_data.markets(reading, question).select(
        "market_id", outcome=pl.coalesce("group_item_title", "question"), payout=pl.when("resolved").then("payout1")
    )
    found = found.join(bars, on="market_id", how="left").join(volume, on="market_id", how="left")
    return found.select("market_id", "outcome", "price", pl.col("volume_usd").fill_null(0), "payout").sort(
        "price", "market_id", descending=True, nulls_last=True
    )


def state(market: dict[str, Any]) -> str:
    if market["resolved"]:
        pays = (f"{market[f'answer{side}']} pays {market[f'payout{side}']:g}" for side in (1, 2))
        return f"resolved: {', '.join(pays)}"
    return "disputed" if market["disputed"] else "closed, not resolved" if market["closed"] else "open"


def only_open(tokens: pl.DataFrame) -> pl.DataFrame:
    """The rows of `pnl.by_token` for markets in which unresolved shares are held."""
    return tokens.filter(((pl.col("net_shares") != 0) & ~pl.col("resolved")).any().over(pnl.POSITION))


def win_rate(tokens: pl.DataFrame) -> tuple[int, int]:
    """How many markets ended in a gain, of those that are resolved or sold out."""
    ended = pnl.by_market(tokens).filter(~pl.col("is_open"), pl.col("pnl_usd").round(6) != 0)
    return int((ended["pnl_usd"] > 0).sum()), ended.height


def wallet_rows(reading: Reading, tokens: pl.DataFrame, by: Grouping | None) -> pl.DataFrame:
    """From the rows of `pnl.by_token`, the largest gain or loss first. A market counts under each of its tags."""
    if by is None:
        found = market_data.with_market(reading, tokens).with_columns(entry_price=_ENTRY_PRICE)
        found = found.select(
            *("market_id", "question", "outcome", "net_shares", "entry_price", "bought_usd", "sold_usd", "fee_usd"),
            *("mark", "resolved", "pnl_usd", "realised_usd", "unrealised_usd", "token_id", "flag"),
        )
    elif by == "market":
        found = market_data.with_market(reading, pnl.by_market(tokens)).select(
            "market_id", "question", *_AMOUNTS, "flag"
        )
    else:
        markets = market_data.with_market(reading, pnl.by_market(tokens), ("event_slug", "tags", "category"))
        tags = pl.when(pl.col("tags").list.len() > 0).then("tags").otherwise(pl.concat_list("category"))
        markets = markets.with_columns(event="event_slug", tag=tags)
        found = (
            (markets.explode("tag") if by == "tag" else markets)
            .group_by(pl.col(by).fill_null("none"), maintain_order=True)
            .agg(pl.len().alias("markets"), *(pl.col(name).sum() for name in _AMOUNTS))
        )
    return found.sort(-pl.col("pnl_usd").abs(), nulls_last=True, maintain_order=True)
