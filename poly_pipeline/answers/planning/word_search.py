"""Finding markets and events by words of their questions and titles."""

import re
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.lookup import event_markets, exact_markets, is_words, unknown_market
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.lookups.market_table import MarketTable

_APOSTROPHE = "['\u2018\u2019]"


class Matches(NamedTuple):
    """The largest of the markets or events that match a text, and how many match in all."""

    rows: pl.DataFrame
    count_in_all: int
    may_be_a_mistyped_id: bool = False  # The text is a number, and was found only as a word.

    @property
    def is_sure(self) -> bool:
        """True if the text stands for one thing alone."""
        return self.count_in_all == 1 and not self.may_be_a_mistyped_id


def search_markets(folder: Folder, text: str, most: int) -> Matches:
    """Return the markets that match the text. Raise PipelineError if none does.

    The text is tried as an exact name, then as an event's slug, and then as words of a question.
    """
    text = text.strip()
    found = exact_markets(folder, text)
    if found.is_empty():
        found = folder.markets_where({"event_slug": [text, text.lower()]})
    count, is_unknown_number = found.height, found.is_empty() and text.isdigit() and not is_words(text)
    if not count and (is_words(text) or is_unknown_number):
        found, count = _markets_with_words(folder, text.lower(), most)
    if not count:
        raise unknown_market(folder, text)
    largest = found.sort("volume", "market_id", descending=True, nulls_last=True).head(most)
    return Matches(largest, count, is_unknown_number)


def search_events(folder: Folder, text: str, most: int) -> Matches:
    """Return `event_id` and `event_title` of the events that match the text. Raise PipelineError if none does.

    The text is tried as an exact name, and then as words of a title. A title that equals it wins.
    """
    named = event_markets(folder, text)
    if named.height:
        return Matches(named.head(1).select(pl.coalesce("event_id", "event_slug"), "event_title"), 1)
    events = _events_with_words(folder, text.strip().lower()) if is_words(text) else pl.DataFrame()
    if events.is_empty():
        raise unknown_market(folder, text, "event")
    if events["is_exact"].any():
        events = events.filter("is_exact")
    # A game stands for its child events too.
    events = events.filter(~pl.col("parent_event_id").is_in(events["event_id"].implode()).fill_null(False))
    largest = events.sort("volume", "event_id", descending=True).head(most)
    return Matches(largest.select("event_id", "event_title"), events.height)


def is_title(title: pl.Expr, text: str) -> pl.Expr:
    """Return whether a title is the text, but for the case of its letters and the kind of its apostrophes."""
    plain = title.str.to_lowercase().str.strip_chars().str.replace_all(_APOSTROPHE, "'")
    return (plain == re.sub(_APOSTROPHE, "'", text.strip().lower())).fill_null(False)


def _markets_with_words(folder: Folder, text: str, most: int) -> tuple[pl.DataFrame, int]:
    """Return the largest markets that have all the words, and their count. A question that equals the text wins.

    Only the best few of each batch of buckets are kept, so a common word takes no more memory than a rare one.
    """
    # The slug spells the question without its accents.
    has_words = _has_words(text, "question", "slug", "event_title")
    best, count, exact_count = [], 0, 0
    for found in MarketTable(folder.lake).gather(
        folder.coverage.parts(MARKETS),
        lambda rows: rows.filter(has_words).select("market_id", "volume", is_exact=is_title(pl.col("question"), text)),
    ):
        count += found.height
        exact_count += int(found["is_exact"].sum())
        best.append(found.top_k(most, by=["is_exact", "volume", "market_id"]))
    if not count:
        return MARKETS.empty(), 0
    candidates = pl.concat(best)
    if exact_count:
        candidates, count = candidates.filter("is_exact"), exact_count
    ids = candidates.top_k(most, by=["volume", "market_id"])["market_id"]
    return folder.markets_by_id(ids.to_list()), count


def _events_with_words(folder: Folder, text: str) -> pl.DataFrame:
    """Return each event whose title or slug has all the words, with its markets' `volume` and with `is_exact`."""

    def by_event(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.group_by("event_id").agg(pl.last("event_title", "parent_event_id"), pl.sum("volume"))

    is_found = _has_words(text, "event_title", "event_slug") & pl.col("event_id").is_not_null()
    batches = MarketTable(folder.lake).gather(
        folder.coverage.parts(MARKETS), lambda rows: by_event(rows.filter(is_found))
    )
    events = by_event(pl.concat([by_event(MARKETS.empty().lazy()).collect(), *batches]).lazy())
    return events.with_columns(is_exact=is_title(pl.col("event_title"), text)).collect()


def _has_words(text: str, *columns: str) -> pl.Expr:
    searched = pl.concat_str(*columns, separator=" ", ignore_nulls=True).str.to_lowercase()
    return pl.all_horizontal(searched.str.contains(_pattern_of(word)) for word in text.split())


def _pattern_of(word: str) -> str:
    """Return a regular expression for the word. A number must not be part of a longer number.

    Questions have both straight and curly apostrophes, and a search for "Biden's" should find "Biden" too.
    """
    if word.isdigit():
        return rf"(^|\D){word}(\D|$)"
    pieces = re.split(_APOSTROPHE, re.sub(f"(?<=.){_APOSTROPHE}s$", "", word))
    return _APOSTROPHE.join(map(pl.escape_regex, pieces))
