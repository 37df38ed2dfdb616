"""Finding markets and wallets from what people type."""

import re

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.markets.naming import (
    SHORTEST_TOKEN_ID,
    address_in,
    event_in,
    is_url,
    market_key_in,
    not_a_wallet_error,
    profile_in,
)
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.lookups.market_table import MarketTable

_TOKEN_COLUMNS = ("token1", "token2", "alt_token1", "alt_token2")
# A number other than a year, a hash, or a slug of at least three words.
_EXACT_NAME = re.compile(r"(?!20\d\d$)\d+|0x[0-9a-fA-F]+|\w+(-+\w+){2,}")


def wallet_address(text: str, folder: Folder) -> str:
    """Return the address in the text or in a profile's URL, or that of a name which the folder knows."""
    if address := address_in(str(text)):
        return address
    name, focus = profile_in(str(text)) or "", folder.focus
    if address := dict(focus.names).get(name):
        return address
    if name.removeprefix("@") in focus.wallets:
        return name.removeprefix("@")
    owners = sorted(address for address, known in folder.names.items() if f"@{known.lower()}" == name)
    if len(owners) > 1:
        raise PipelineError(
            f"Several wallets have had the name {text!r}. Give one by its address: {', '.join(owners)}."
        )
    if not owners:
        raise not_a_wallet_error(text)
    return owners[0]


def exact_markets(folder: Folder, text: str) -> pl.DataFrame:
    """Return the markets with this id, slug, condition id, token id or URL. An event's URL gives all its markets."""
    key = market_key_in(text)
    if re.fullmatch("0[xX][0-9a-fA-F]+", key):
        return folder.markets_where({"condition_id": [key.lower()]})
    found = folder.markets_by_id([key])
    if found.is_empty() and key.isdigit() and len(key) >= SHORTEST_TOKEN_ID:
        found = folder.markets_where({_TOKEN_COLUMNS: [key]})
        if found.is_empty():  # It may be the token of a third or later outcome.
            found = folder.markets_by_id(folder.market_ids_of(pl.Series("token_id", [key])).to_list())
    if found.is_empty():
        found = folder.markets_where({"slug": [key, key.lower()]})
    if found.is_empty() and is_url(text):
        found = folder.markets_where({"event_slug": [key, key.lower()]})
    return found


def event_markets(folder: Folder, text: str) -> pl.DataFrame:
    """Return the markets of the event with this id, slug or URL, and then those of its child events."""
    key = event_in(text)
    own = folder.markets_where({("event_id", "event_slug"): [key, key.lower()]})
    children = folder.markets_where({"parent_event_id": own["event_id"].drop_nulls().unique()})
    return pl.concat([own, children]).unique("market_id", maintain_order=True)


def search_markets(folder: Folder, text: str, most: int) -> tuple[pl.DataFrame, int]:
    """Return the largest markets that match the text, and how many match in all.

    The text is tried as an exact name, then as an event's slug, and then as words of a question.
    """
    found = exact_markets(folder, text)
    if found.is_empty():
        found = folder.markets_where({"event_slug": [text.strip(), text.strip().lower()]})
    count = found.height
    if not count and _is_words(text):
        found, count = _search_by_words(folder, text.strip().lower(), most)
    if not count:
        raise unknown_market(folder, text)
    return found.sort("volume", "market_id", descending=True, nulls_last=True).head(most), count


def unknown_market(folder: Folder, text: str, kind: str = "market") -> PipelineError:
    """Return the error for a market or an event that the folder does not have, with what to do about it."""
    focus = folder.focus
    if focus:
        sync = f"sync --{kind} {'URL' if kind == 'market' and _is_words(text) else text}"
        command = f"`poly-pipeline {sync} -d ANOTHER_FOLDER`" if focus.wallets else folder.lake.command(sync)
        cure = f"This folder keeps only {focus}. {command} fetches it."
    else:
        cure = (
            f"Check the spelling, or use fewer words; {folder.lake.command('top markets')} lists the busiest. By "
            "default a folder holds the open markets and those closed since its start; a run with POLY_MARKETS=all "
            "fetches the whole catalogue."
        )
    return PipelineError(f"No {kind} matches {text!r}. {cure}")


def _is_words(text: str) -> bool:
    """Return whether the text may be searched for. A URL, an id or a slug may not, as a near miss is another market."""
    return bool(text.split()) and not is_url(text) and not _EXACT_NAME.fullmatch(text.strip())


def _search_by_words(folder: Folder, text: str, most: int) -> tuple[pl.DataFrame, int]:
    """Return the largest markets that have all the words, and their count. A question that equals the text wins.

    Only the best few of each batch of buckets are kept, so a common word takes no more memory than a rare one.
    """
    # The slug spells the question without its accents.
    searched = pl.concat_str("question", "slug", "event_title", separator=" ", ignore_nulls=True).str.to_lowercase()
    has_words = pl.all_horizontal(_contains_word(searched, word) for word in text.split())
    is_exact = (pl.col("question").str.to_lowercase().str.strip_chars() == text).fill_null(False)
    best, count, exact_count = [], 0, 0
    for found in MarketTable(folder.lake).gather(
        folder.coverage.parts(MARKETS),
        lambda rows: rows.filter(has_words).select("market_id", "volume", is_exact=is_exact),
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


def _contains_word(text: pl.Expr, word: str) -> pl.Expr:
    """Return whether the text has the word anywhere. A number must not be part of a longer number."""
    if word.isdigit():
        return text.str.contains(rf"(^|\D){word}(\D|$)")
    return text.str.contains(word, literal=True)
