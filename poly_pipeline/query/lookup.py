"""Finding markets and wallets from what people type."""

import re
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.markets.store import MarketTable, bucket_name
from poly_pipeline.query.reading import Reading

_TOKEN_COLUMNS = ("token1", "token2", "alt_token1", "alt_token2")
_SHORTEST_TOKEN_ID = 20


def wallet_address(text: str) -> str:
    """From an address in any letter case, or a profile's URL with one in it."""
    name = str(text).strip().lower()
    found = re.search(r"0x[0-9a-f]{40}(?![0-9a-f])", name) if is_url(name) else re.fullmatch(r"0x[0-9a-f]{40}", name)
    if not found:
        raise PipelineError(
            f"{text!r} is not a wallet address: that is 0x and 40 hex digits, or a profile's URL with them."
        )
    return found[0]


def is_url(text: str) -> bool:
    return "polymarket.com" in text.lower() or "://" in text


def last_in_path(url: str) -> str:
    return unquote(urlsplit(url.strip()).path.rstrip("/").rpartition("/")[2])


def exact_markets(reading: Reading, text: str) -> pl.DataFrame:
    """The markets with this id, slug, condition id, token id or URL. An event's URL stands for all its markets."""
    key = last_in_path(text) if is_url(text) else text.strip()
    if re.fullmatch("0[xX][0-9a-fA-F]+", key):
        return reading.rows(MARKETS, where={"condition_id": [key.lower()]})
    found = by_ids(reading, [key])
    if found.is_empty() and key.isdigit() and len(key) >= _SHORTEST_TOKEN_ID:
        found = reading.rows(MARKETS, where={_TOKEN_COLUMNS: [key]})
        if found.is_empty():  # a third or later outcome's
            found = by_ids(
                reading, MarketTable(reading.lake).labels(pl.Series("token_id", [key]))["market_id"].to_list()
            )
    for column in ("slug", "event_slug") if is_url(text) else ("slug",):
        found = reading.rows(MARKETS, where={column: [key, key.lower()]}) if found.is_empty() else found
    return found


def event_markets(reading: Reading, text: str) -> pl.DataFrame:
    """The markets of the event with this id, slug or URL."""
    key = event_in(text)
    return reading.rows(MARKETS, where={("event_id", "event_slug"): [key, key.lower()]})


def event_in(text: str) -> str:
    """A market's URL names its event too."""
    found = re.search(r"/event/([^/?#]+)", text) if is_url(text) else None
    return unquote(found[1]) if found else last_in_path(text) if is_url(text) else text.strip()


def by_ids(reading: Reading, ids: list[str], columns: Sequence[str] | None = None) -> pl.DataFrame:
    reading.note(*reading.coverage.caveats(MARKETS))
    names, is_wanted = set(map(bucket_name, ids)), pl.col("market_id").is_in(ids)
    buckets = [bucket for bucket in reading.coverage.parts(MARKETS) if bucket.name in names]
    chosen = columns or MARKETS.schema.names()
    found = MarketTable(reading.lake).gather(buckets, lambda rows: rows.filter(is_wanted).select(chosen))
    return pl.concat([MARKETS.empty().select(chosen), *found])


def search_markets(reading: Reading, text: str, most: int) -> tuple[pl.DataFrame, int]:
    """As `exact_markets`, or by an event's slug or words of the question or its event's title: the largest few, and how many match."""
    found = exact_markets(reading, text)
    if found.is_empty():
        found = reading.rows(MARKETS, where={"event_slug": [text.strip().lower()]})
    count = found.height
    if not count and _is_words(text):
        found, count = _with_words(reading, text.strip().lower(), most)
    if not count:
        raise unknown_market(reading, text)
    return found.sort("volume", "market_id", descending=True, nulls_last=True).head(most), count


def unknown_market(reading: Reading, text: str, kind: str = "market") -> PipelineError:
    if focus := reading.coverage.manifest.focus:
        elsewhere = " -d ANOTHER_FOLDER" * bool(focus.wallets)
        cure = f"This folder keeps only {focus}. `poly-pipeline sync --{kind} {text}{elsewhere}` fetches it."
    else:
        cure = (
            "By default a folder holds the open markets and those closed since its start; a run with POLY_MARKETS=all "
            "fetches the whole catalogue."
        )
    return PipelineError(f"No {kind} matches {text!r}. {cure}")


def _is_words(text: str) -> bool:
    """A URL, an id or a slug names one market, and a near miss is another market."""
    return (
        bool(text.split()) and not is_url(text) and not re.fullmatch(r"\d+|0x[0-9a-fA-F]+|\w+(-+\w+){2,}", text.strip())
    )


def _with_words(reading: Reading, text: str, most: int) -> tuple[pl.DataFrame, int]:
    """Only the best few of each handful of buckets are kept, so a common word takes no more memory than a rare one."""
    # The slug spells the question without its accents.
    searched = pl.concat_str("question", "slug", "event_title", separator=" ", ignore_nulls=True).str.to_lowercase()
    has_words = pl.all_horizontal(searched.str.contains(word, literal=True) for word in text.split())
    is_same = (pl.col("question").str.to_lowercase().str.strip_chars() == text).fill_null(False)
    best, count, same = [], 0, 0
    for found in MarketTable(reading.lake).gather(
        reading.coverage.parts(MARKETS),
        lambda rows: rows.filter(has_words).select("market_id", "volume", is_same=is_same),
    ):
        count, same = count + found.height, same + int(found["is_same"].sum())
        best.append(found.top_k(most, by=["is_same", "volume", "market_id"]))
    if not count:
        return MARKETS.empty(), 0
    ids = pl.concat(best).filter(pl.col("is_same") | (same == 0)).top_k(most, by=["volume", "market_id"])["market_id"]
    return by_ids(reading, ids.to_list()), same or count
