"""Finding markets and wallets from what people type."""

import re
from urllib.parse import unquote, urlsplit

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.polymarket.schemas import MARKETS
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.market_table import MarketTable, bucket_name


def wallet_address(text: str) -> str:
    address = str(text).strip().lower()
    if not re.fullmatch(r"0x[0-9a-f]{40}", address):
        raise PipelineError(f"{text!r} is not a wallet address: that is 0x and 40 hex digits, in any letter case.")
    return address


def exact_markets(lake: Lake, text: str) -> pl.DataFrame:
    """The markets with this id, slug or condition id."""
    table, key = MarketTable(lake), text.strip()
    if key and table.path(bucket := bucket_name(key)).exists():
        found = table.read(bucket).filter(pl.col("market_id") == key)
        if found.height:
            return found
    column = "condition_id" if re.fullmatch(r"0[xX][0-9a-fA-F]+", key) else "slug"
    return _where(lake, pl.col(column).is_in([key, key.lower()]))


def search_markets(lake: Lake, text: str) -> pl.DataFrame:
    """As `exact_markets`, or by Polymarket URL, event slug or words of the question. The largest come first."""
    if "polymarket.com" in text.lower() or "://" in text:
        text = unquote(urlsplit(text.strip()).path.rstrip("/").rpartition("/")[2])
    found = exact_markets(lake, text)
    if found.is_empty():
        found = _where(lake, pl.col("event_slug") == text.strip().lower())
    if found.is_empty() and (words := text.lower().split()):
        question = pl.col("question").str.to_lowercase()
        # The slug spells the question without its accents.
        searched = pl.concat_str(question, "slug", separator=" ", ignore_nulls=True)
        found = _where(lake, pl.all_horizontal(searched.str.contains(word, literal=True) for word in words))
        same = found.filter(question.str.strip_chars() == text.strip().lower())
        found = same if same.height else found
    if found.is_empty():
        raise unknown_market(text)
    return found.sort("volume", "market_id", descending=True, nulls_last=True)


def unknown_market(text: str) -> PipelineError:
    return PipelineError(
        f"No market here matches {text!r}. By default a folder holds the open markets and those closed since its "
        "start; a run with POLY_MARKETS=all fetches the whole catalogue."
    )


def _where(lake: Lake, condition: pl.Expr) -> pl.DataFrame:
    table = MarketTable(lake)
    paths = [table.path(name) for name in table.scan()]
    return pl.scan_parquet(paths, glob=False).filter(condition).collect() if paths else MARKETS.empty()
