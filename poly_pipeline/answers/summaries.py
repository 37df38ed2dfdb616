"""An event's outcomes, and a wallet's P&L by outcome, market, event or tag."""

from typing import Any, Literal

import polars as pl

from poly_pipeline.answers.figures import market_data, pnl
from poly_pipeline.answers.figures.prices import last_prices_before
from poly_pipeline.answers.planning.completeness import missing_life
from poly_pipeline.answers.planning.subjects import Question, choose
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.model.schema import exact_sum
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME

Grouping = Literal["market", "event", "tag"]

_AMOUNTS = ("pnl_usd", "realised_usd", "unrealised_usd", "volume_usd", "fee_usd")
# From the opening on, these add up to the P&L, each with its sign.
TERMS = {
    "opening_usd": -1,
    "bought_usd": -1,
    "sold_usd": 1,
    "cash_fee_usd": -1,
    "settled_usd": 1,
    "transferred_usd": -1,
    "value_usd": 1,
}


def outcomes(reading: Reading, question: Question) -> pl.DataFrame:
    """Each market with the last price of its first outcome, and its takers' volume in the window.

    With no start that is its whole life's, and has another name if the folder began later.
    """
    volume = market_data.volume(reading, question).group_by("market_id").agg(exact_sum("taker_usd").alias("volume_usd"))
    choice = choose(reading, question, DAILY_CLOSE)
    found = market_data.markets(reading, question).select(
        "market_id",
        outcome=pl.coalesce("group_item_title", "question"),
        price_of="answer1",
        payout=pl.when("resolved").then("payout1"),
    )
    closes = last_prices_before(reading, choice.window.end, found["market_id"]).rename({"close": "price"})
    found = found.join(closes, on="market_id", how="left").join(volume, on="market_id", how="left")
    total = pl.col("volume_usd").fill_null(0).alias(volume_column(reading, question))
    return found.select("market_id", "outcome", "price", total, "payout", "price_of").sort(
        "price", "market_id", descending=True, nulls_last=True
    )


def volume_column(reading: Reading, question: Question) -> str:
    choice = choose(reading, question, DAILY_VOLUME)
    is_partial = question.start is None and missing_life(reading, DAILY_VOLUME, choice.window, choice.markets)
    return "volume_held_usd" if is_partial else "volume_usd"


def state(market: dict[str, Any]) -> str:
    if not market["resolved"]:
        return "disputed" if market["disputed"] else "closed, not resolved" if market["closed"] else "open"
    after = ", after a dispute" if market["was_disputed"] else ""
    if market["winner"] is not None:
        return f"resolved: {market['winner']} won{after}"
    answers = [market["answer1"], market["answer2"], *(market["more_answers"] or ())]
    payouts = [market["payout1"], market["payout2"], *(market["more_payouts"] or ())]
    pays = ", ".join(f"{answer} pays {payout:g}" for answer, payout in zip(answers, payouts, strict=False) if payout)
    return f"resolved{': ' * bool(pays)}{pays}{after}"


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
        found = market_data.with_market(reading, tokens).select(
            *("market_id", "question", "outcome", "net_shares", "entry_price", "bought_usd", "sold_usd", "fee_usd"),
            *("mark", "resolved", "pnl_usd", "realised_usd", "unrealised_usd", "token_id", "flag"),
            *(name for name in TERMS if name not in ("bought_usd", "sold_usd")),
            *("mark_source", "marked_at"),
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
