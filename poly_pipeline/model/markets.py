"""The columns of the markets table."""

import polars as pl

from poly_pipeline.base.spans import to_datetime
from poly_pipeline.model.schema import FLAG, NUMBER, NUMBERS, TEXT, TEXTS, TIME, table

MARKETS = table(
    "markets",
    "One row per market, looked-up ones included. Text is as Gamma gives it, untrimmed.",
    ("market_id", TEXT, "Gamma's market id."),
    ("condition_id", TEXT, "The market's condition on the chain."),
    ("question", TEXT, "The question."),
    ("slug", TEXT, "The market's name in Polymarket's URLs."),
    ("answer1", TEXT, "The first outcome."),
    ("answer2", TEXT, "The second outcome."),
    ("token1", TEXT, "The token traded for the first outcome."),
    ("token2", TEXT, "The token traded for the second outcome."),
    ("neg_risk", FLAG, "Gamma's negRisk: the market is one of a set of which one alone can win."),
    ("closed", FLAG, "Trading has ended. Closed is not resolved."),
    (
        "resolved",
        FLAG,
        "The payouts are known: Gamma's status is resolved or settled, and its prices add up to 1. A closed market "
        "with no status counts as resolved when one price is at least 0.99, or when they are exactly 0.5 each.",
    ),
    (
        "payout1",
        NUMBER,
        "Dollars paid for a share of the first outcome; 0.99 or more is read as 1. Null until resolved.",
    ),
    ("payout2", NUMBER, "The same for the second outcome."),
    ("event_id", TEXT, "The market's first event."),
    ("event_slug", TEXT, "That event's slug."),
    ("event_ticker", TEXT, "That event's ticker."),
    ("tags", TEXTS, "Tag slugs of the market and its event, where Gamma sends them."),
    ("volume", NUMBER, "Gamma's lifetime volume. It counts one side's shares, not dollars, and can be a day old."),
    ("created_at", TIME, "When Gamma created the market."),
    ("updated_at", TIME, "Gamma's update time at the last change of any other column."),
    ("end_at", TIME, "The planned end. It does not show whether trading has ended."),
    ("closed_at", TIME, "When the market closed."),
    ("version", TEXT, "Gamma's protocol version, v1 or v2."),
    ("alt_token1", TEXT, "The first outcome's id under the other protocol version, where Gamma gives both."),
    ("alt_token2", TEXT, "The same for the second outcome."),
    ("more_answers", TEXTS, "The third and later outcomes of the few old markets that have them."),
    ("more_tokens", TEXTS, "Their tokens. Gamma's ids for these are wrong, so they are worked out."),
    ("looked_up", FLAG, "Found by a traded token, not in a listing. Such markets are in missing_markets.csv."),
    ("event_title", TEXT, "The event's title."),
    ("group_item_title", TEXT, "What the market is called within its event, such as a candidate's name."),
    ("category", TEXT, "Only old markets have one; newer ones have tags."),
    ("description", TEXT, "The rules by which it resolves."),
    ("game_start_at", TIME, "For a sports market, when the game starts."),
    ("neg_risk_id", TEXT, "Its neg-risk event's id on the chain."),
    ("disputed", FLAG, "A proposed result is being disputed."),
    ("price1", NUMBER, "Gamma's price of the first outcome when the market was last fetched."),
    ("price2", NUMBER, "The same for the second outcome."),
    ("more_payouts", NUMBERS, "Dollars paid for a share of the third and later outcomes. Null until resolved."),
    ("winner", TEXT, "The outcome that pays $1. Null until resolved, and where the payout is shared."),
    ("was_disputed", FLAG, "A proposed result has been disputed at some time."),
    ("parent_event_id", TEXT, "Where its event is part of another, as a game's totals are: that event."),
    ("series", TEXT, "The slug of the series in which its event recurs."),
    ("starts_at", TIME, "For a recurring market, when the period that decides it starts."),
    ("neg_risk_request_id", TEXT, "For a neg-risk market, the hash by which UMA's oracle knows its question."),
    version=3,
    files=(f"[0-9][0-9][0-9]/ids-{'[0-9]' * 9}.parquet", "other/ids-other-[0-9][0-9].parquet"),
    indexed=(
        "condition_id",
        "slug",
        "event_id",
        "event_slug",
        "parent_event_id",
        "token1",
        "token2",
        "alt_token1",
        "alt_token2",
    ),
)


def created_before(second: int) -> pl.Expr:
    """Return whether a market existed before this second. One with no known creation time counts as existing."""
    return (pl.col("created_at") < to_datetime(second)).fill_null(True)


def paid_out_before(second: int) -> pl.Expr:
    """Return an expression that is true for the markets that, by Gamma's word, had paid out before this second."""
    return (pl.col("resolved") & (pl.col("closed_at").dt.epoch("s") < second)).fill_null(False)
