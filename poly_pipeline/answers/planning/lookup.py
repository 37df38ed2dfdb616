"""Finding markets and wallets from what people type."""

import re
from collections.abc import Sequence

import polars as pl

from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.markets.naming import SHORTEST_TOKEN_ID, address_in, event_in, is_url, key_in, no_wallet, profile_in
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.lookups.market_table import MarketTable, bucket_name

_TOKEN_COLUMNS = ("token1", "token2", "alt_token1", "alt_token2")


def wallet_address(text: str, focus: Focus) -> str:
    """From an address, a profile's URL with one in it, or a name that the folder was synced by."""
    name = profile_in(str(text)) or ""
    by_name = dict(focus.names).get(name) or (name[1:] if name[1:] in focus.wallets else None)
    if not (address := address_in(str(text)) or by_name):
        raise no_wallet(text)
    return address


def exact_markets(reading: Reading, text: str) -> pl.DataFrame:
    """The markets with this id, slug, condition id, token id or URL. An event's URL stands for all its markets."""
    key = key_in(text)
    if re.fullmatch("0[xX][0-9a-fA-F]+", key):
        return reading.rows(MARKETS, where={"condition_id": [key.lower()]})
    found = by_ids(reading, [key])
    if found.is_empty() and key.isdigit() and len(key) >= SHORTEST_TOKEN_ID:
        found = reading.rows(MARKETS, where={_TOKEN_COLUMNS: [key]})
        if found.is_empty():  # a third or later outcome's
            found = by_ids(
                reading, MarketTable(reading.lake).labels(pl.Series("token_id", [key]))["market_id"].to_list()
            )
    for column in ("slug", "event_slug") if is_url(text) else ("slug",):
        found = reading.rows(MARKETS, where={column: [key, key.lower()]}) if found.is_empty() else found
    return found


def event_markets(reading: Reading, text: str) -> pl.DataFrame:
    """The markets of the event with this id, slug or URL, and then those of its child events."""
    key = event_in(text)
    own = reading.rows(MARKETS, where={("event_id", "event_slug"): [key, key.lower()]})
    children = reading.rows(MARKETS, where={"parent_event_id": own["event_id"].drop_nulls().unique()})
    return pl.concat([own, children]).unique("market_id", maintain_order=True)


def by_ids(reading: Reading, ids: list[str], columns: Sequence[str] | None = None) -> pl.DataFrame:
    reading.depend_on(MARKETS)
    names, is_wanted = set(map(bucket_name, ids)), pl.col("market_id").is_in(ids)
    buckets = [bucket for bucket in reading.coverage.parts(MARKETS) if bucket.name in names]
    chosen = columns or MARKETS.schema.names()
    found = MarketTable(reading.lake).gather(buckets, lambda rows: rows.filter(is_wanted).select(chosen))
    return pl.concat([MARKETS.empty().select(chosen), *found])


def search_markets(reading: Reading, text: str, most: int) -> tuple[pl.DataFrame, int]:
    """The largest few, and how many match: as `exact_markets`, or by an event's slug, or by words."""
    found = exact_markets(reading, text)
    if found.is_empty():
        found = reading.rows(MARKETS, where={"event_slug": [text.strip(), text.strip().lower()]})
    count = found.height
    if not count and _is_words(text):
        found, count = _with_words(reading, text.strip().lower(), most)
    if not count:
        raise unknown_market(reading, text)
    return found.sort("volume", "market_id", descending=True, nulls_last=True).head(most), count


def unknown_market(reading: Reading, text: str, kind: str = "market") -> PipelineError:
    if focus := reading.coverage.manifest.focus:
        sync = f"sync --{kind} {'URL' if kind == 'market' and _is_words(text) else text}"
        command = f"`poly-pipeline {sync} -d ANOTHER_FOLDER`" if focus.wallets else reading.lake.command(sync)
        cure = f"This folder keeps only {focus}. {command} fetches it."
    else:
        cure = (
            f"Check the spelling, or use fewer words; {reading.lake.command('top markets')} lists the busiest. By "
            "default a folder holds the open markets and those closed since its start; a run with POLY_MARKETS=all "
            "fetches the whole catalogue."
        )
    return PipelineError(f"No {kind} matches {text!r}. {cure}")


def _is_words(text: str) -> bool:
    """A URL, an id or a slug names one market, and a near miss is another market. A year may be a word."""
    names_one = is_url(text) or re.fullmatch(r"(?!20\d\d$)\d+|0x[0-9a-fA-F]+|\w+(-+\w+){2,}", text.strip())
    return bool(text.split()) and not names_one


def _with_words(reading: Reading, text: str, most: int) -> tuple[pl.DataFrame, int]:
    """Only the best few of each handful of buckets are kept, so a common word takes no more memory than a rare one."""
    # The slug spells the question without its accents.
    searched = pl.concat_str("question", "slug", "event_title", separator=" ", ignore_nulls=True).str.to_lowercase()
    has_words = pl.all_horizontal(
        searched.str.contains(rf"(^|\D){word}(\D|$)") if word.isdigit() else searched.str.contains(word, literal=True)
        for word in text.split()
    )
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
