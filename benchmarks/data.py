"""Seeded data shaped like the real thing: random hashes, 70 fills a block, a few hot markets and wallets among many."""

import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from poly_pipeline.polymarket import exchanges
from poly_pipeline.polymarket.schemas import MARKETS, ORDER_FILLED, as_time
from poly_pipeline.store.market_table import MarketTable

from poly_pipeline.spans import Span, parse_time
from poly_pipeline.store.commit import Chunk, commit
from poly_pipeline.store.lake import Lake, Manifest

DAY_ONE = parse_time("2026-10-01")
FILLS_A_BLOCK = 70
WALLETS, TRADED_MARKETS, NEWEST_MARKET = 300_000, 40_000, 5_000_000
BLOCKS_AT_ONCE = 2_800


def time_of(block: int) -> int:
    """A block every 1.5 s makes 4 million fills a day."""
    return DAY_ONE + block * 3 // 2


def block_at(second: int) -> int:
    return max(0, -(-(second - DAY_ONE) * 2 // 3))


def _hashes(chance: np.random.Generator, count: int, size: int) -> pl.Series:
    text = chance.bytes(count * size).hex().encode()
    return "0x" + pl.Series(np.frombuffer(text, f"S{2 * size}")).cast(pl.String)


def _hot_ranks(chance: np.random.Generator, count: int, among: int) -> np.ndarray:
    """Zipf's law: rank k comes up in proportion to 1/k."""
    return (among ** chance.random(count)).astype(np.int64) - 1


@cache
def _wallets() -> pl.Series:
    return _hashes(np.random.default_rng(1), WALLETS, 20)


@cache
def traded_markets() -> np.ndarray:
    """Ids, hottest first: most are recent, and some lie a million ids back."""
    ages = np.unique(np.random.default_rng(2).exponential(150_000, 2 * TRADED_MARKETS).astype(np.int64))
    return NEWEST_MARKET - 1 - np.random.default_rng(3).permutation(ages)[:TRADED_MARKETS]


def token_of(market: int, side: int) -> str:
    return str(int.from_bytes(hashlib.sha256(b"%d %d" % (market, side)).digest()))


@cache
def _tokens() -> pl.Series:
    return pl.Series([token_of(market, side) for market in traded_markets() for side in (0, 1)])


def fills(first_block: int, blocks: int, *, every: int = 1) -> pl.DataFrame:
    """Matches of 2.5 rows on average: resting orders, then the aggressor's. `every` spreads the blocks out."""
    chance, count = np.random.default_rng([4, first_block + 10**9]), blocks * FILLS_A_BLOCK
    place = np.arange(count) % FILLS_A_BLOCK
    is_aggressor = np.isin(place % 5, (1, 4))
    match = np.cumsum(is_aggressor) - is_aggressor
    matches = int(match[-1]) + 1
    rank = _hot_ranks(chance, matches, TRADED_MARKETS)[match]
    side, buys = chance.integers(0, 2, matches)[match], (chance.random(matches) < 0.7)[match]
    mints = ~is_aggressor & (chance.random(count) < 0.5)
    cents = np.clip(rank * 37 % 100 + chance.integers(-2, 3, count), 1, 99)
    side = side ^ mints
    shares = np.where(chance.random(count) < 0.5, 10_000, 1) * chance.lognormal(3, 1.5, count)
    shares = np.where(shares > 10_000, shares.astype(np.int64) * 100, (shares * 1e6).astype(np.int64))
    cash = shares * np.where(side == 0, cents, 100 - cents) // 100
    block = first_block + np.arange(count) // FILLS_A_BLOCK * every
    rows = pl.DataFrame(
        {
            "block_number": block,
            "log_index": place * 7 + chance.integers(0, 7, count),
            "exchange": pl.Series(exchanges.addresses()[2:4]).gather(rank % 2),
            "transaction_hash": _hashes(chance, matches, 32).gather(match),
            "order_hash": _hashes(chance, count, 32),
            "resting": _wallets().gather(_hot_ranks(chance, count, WALLETS)),
            "aggressor": _wallets().gather(_hot_ranks(chance, matches, WALLETS)[match]),
            "token": _tokens().gather(2 * rank + side),
            "is_aggressor": is_aggressor,
            "buys": buys ^ (~is_aggressor & ~mints),
            "cash": cash,
            "shares": shares,
            "fee": np.where(is_aggressor, cash // 100, 0),
        }
    )
    buying, nothing = pl.when("buys"), pl.lit("0")
    return ORDER_FILLED.conform(
        rows.with_columns(
            timestamp=as_time(DAY_ONE + pl.col("block_number") * 3 // 2),
            maker=pl.when("is_aggressor").then("aggressor").otherwise("resting"),
            taker=pl.when("is_aggressor").then("exchange").otherwise("aggressor"),
            maker_asset_id=buying.then(nothing).otherwise("token"),
            taker_asset_id=buying.then("token").otherwise(nothing),
            maker_amount=buying.then("cash").otherwise("shares"),
            taker_amount=buying.then("shares").otherwise("cash"),
            builder=pl.lit("0x" + "0" * 64),
        )
    )


def chunks(rows: int, *, every: int = 1) -> Iterator[Chunk]:
    """That many fills from block 0 on, a part's worth at a time."""
    blocks = rows // FILLS_A_BLOCK
    for first in range(0, blocks, BLOCKS_AT_ONCE):
        count = min(BLOCKS_AT_ONCE, blocks - first)
        span = Span(time_of(first * every), time_of((first + count) * every))
        yield Chunk(span, fills(first * every, count, every=every), "sqd", exchanges.every_exchange())


def markets(ids: np.ndarray) -> pl.DataFrame:
    chance, number = np.random.default_rng([5, int(ids[0])]), pl.col("number")
    rows = pl.DataFrame(
        {
            "number": ids,
            "condition_id": _hashes(chance, len(ids), 32),
            "token1": [token_of(market, 0) for market in ids],
            "token2": [token_of(market, 1) for market in ids],
            "volume": chance.lognormal(6, 2, len(ids)).round(6),
        }
    )
    return MARKETS.conform(
        rows.with_columns(
            market_id=number,
            question=pl.format("Will the home side win game {} of the season by more than two points?", number),
            slug=pl.format("will-the-home-side-win-game-{}-by-more-than-two", number),
            event_ticker=pl.format("game-{}", number // 8),
            answer1=pl.lit("Yes"),
            answer2=pl.lit("No"),
            **dict.fromkeys(("neg_risk", "closed", "resolved", "looked_up"), False),
            created_at=as_time(DAY_ONE - 10 * (NEWEST_MARKET - number)),
        )
    )


def new_lake(folder: Path, start: int = DAY_ONE, *, whole_catalogue: bool = False) -> Lake:
    """A folder that knows the traded markets, or all five million."""
    lake = Lake(folder)
    with lake.committing():
        lake.save_manifest(Manifest(False, start, None, start, tuple(sorted(exchanges.every_exchange())), True))
    batches = np.arange(NEWEST_MARKET).reshape(50, -1) if whole_catalogue else [np.sort(traded_markets())]
    for ids in batches:
        MarketTable(lake).upsert(markets(ids), "listed")
    return lake


def store(lake: Lake, rows: int, *, every: int = 1) -> int:
    """Returns the first block that is not stored."""
    for chunk in chunks(rows, every=every):
        commit(lake, chunk)
    return block_at(chunk.span.end)
