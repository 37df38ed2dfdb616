"""Seeded data shaped like the real thing: random hashes, 70 fills a block, a few hot markets and wallets among many."""

import hashlib
from functools import cache

import numpy as np
import polars as pl

from poly_pipeline.base.spans import parse_time
from poly_pipeline.model.events.contracts import V2_EXCHANGES, addresses
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.events.token_ids import ctf_token
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import as_time

DAY_ONE, FIRST_BLOCK = parse_time("2026-10-01"), 140_000_000
FILLS_A_BLOCK, BLOCKS_A_DAY = 70, 57_600
WALLETS, TRADED_MARKETS, NEWEST_MARKET = 300_000, 40_000, 5_000_000
# The last wallet and the last market trade only in these three days, once a block.
RARE_BLOCKS = (FIRST_BLOCK - 10 * BLOCKS_A_DAY, FIRST_BLOCK - 7 * BLOCKS_A_DAY)

_GENESIS = DAY_ONE - FIRST_BLOCK * 3 // 2


def time_of(block: int) -> int:
    """A block every 1.5 s makes 4 million fills a day."""
    return _GENESIS + block * 3 // 2


def block_at(second: int) -> int:
    return max(0, -(-(second - _GENESIS) * 2 // 3))


def hashes(chance: np.random.Generator, count: int, size: int) -> pl.Series:
    text = chance.bytes(count * size).hex().encode()
    return "0x" + pl.Series(np.frombuffer(text, f"S{2 * size}")).cast(pl.String)


def _hot_ranks(chance: np.random.Generator, count: int, among: int) -> np.ndarray:
    """Zipf's law: rank k comes up in proportion to 1/k."""
    return (among ** chance.random(count)).astype(np.int64) - 1


@cache
def wallets() -> pl.Series:
    return hashes(np.random.default_rng(1), WALLETS, 20)


@cache
def traded_markets() -> np.ndarray:
    """Ids, hottest first: most are recent, and some lie a million ids back."""
    ages = np.unique(np.random.default_rng(2).exponential(150_000, 2 * TRADED_MARKETS).astype(np.int64))
    return NEWEST_MARKET - 1 - np.random.default_rng(3).permutation(ages)[:TRADED_MARKETS]


def condition_of(market: int) -> str:
    return "0x" + hashlib.sha256(b"%d" % market).hexdigest()


def token_of(market: int, side: int) -> str:
    """Only a traded market's ids follow from its condition, which takes far longer to work out."""
    if market in _traded():
        return ctf_token(condition_of(market), side)
    return str(int.from_bytes(hashlib.sha256(b"%d %d" % (market, side)).digest()))


@cache
def _traded() -> frozenset[int]:
    return frozenset(traded_markets().tolist())


@cache
def tokens() -> pl.Series:
    return pl.Series([token_of(market, side) for market in traded_markets().tolist() for side in (0, 1)])


def fills(first_block: int, blocks: int, *, every: int = 1) -> pl.DataFrame:
    """Matches of 2.5 rows on average: resting orders, then the aggressor's. `every` spreads the blocks out."""
    chance, count = np.random.default_rng([4, first_block]), blocks * FILLS_A_BLOCK
    place = np.arange(count) % FILLS_A_BLOCK
    is_aggressor = np.isin(place % 5, (1, 4))
    match = np.cumsum(is_aggressor) - is_aggressor
    matches = int(match[-1]) + 1
    block = first_block + np.arange(count) // FILLS_A_BLOCK * every
    is_rare = (place < 2) & (RARE_BLOCKS[0] <= block) & (block < RARE_BLOCKS[1])
    rank = np.where(is_rare, TRADED_MARKETS - 1, _hot_ranks(chance, matches, TRADED_MARKETS)[match])
    aggressor = np.where(is_rare, WALLETS - 1, _hot_ranks(chance, matches, WALLETS)[match])
    side, buys = chance.integers(0, 2, matches)[match], (chance.random(matches) < 0.7)[match]
    mints = ~is_aggressor & (chance.random(count) < 0.5)
    cents = np.clip(rank * 37 % 100 + chance.integers(-2, 3, count), 1, 99)
    side = side ^ mints
    shares = np.where(chance.random(count) < 0.5, 10_000, 1) * chance.lognormal(3, 1.5, count)
    shares = np.where(shares > 10_000, shares.astype(np.int64) * 100, (shares * 1e6).astype(np.int64))
    cash = shares * np.where(side == 0, cents, 100 - cents) // 100
    rows = pl.DataFrame(
        {
            "block_number": block,
            "log_index": place * 7 + chance.integers(0, 7, count),
            "exchange": pl.Series(addresses(V2_EXCHANGES[:2])).gather(rank % 2),
            "transaction_hash": hashes(chance, matches, 32).gather(match),
            "order_hash": hashes(chance, count, 32),
            "resting": wallets().gather(_hot_ranks(chance, count, WALLETS)),
            "aggressor": wallets().gather(aggressor),
            "token": tokens().gather(2 * rank + side),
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
            timestamp=as_time(_GENESIS + pl.col("block_number") * 3 // 2),
            maker=pl.when("is_aggressor").then("aggressor").otherwise("resting"),
            taker=pl.when("is_aggressor").then("exchange").otherwise("aggressor"),
            maker_asset_id=buying.then(nothing).otherwise("token"),
            taker_asset_id=buying.then("token").otherwise(nothing),
            maker_amount=buying.then("cash").otherwise("shares"),
            taker_amount=buying.then("shares").otherwise("cash"),
            builder=pl.lit("0x" + "0" * 64),
        )
    )


def markets(ids: np.ndarray) -> pl.DataFrame:
    chance, number = np.random.default_rng([5, int(ids[0])]), pl.col("number")
    rows = pl.DataFrame(
        {
            "number": ids,
            "condition_id": [condition_of(market) for market in ids.tolist()],
            "token1": [token_of(market, 0) for market in ids.tolist()],
            "token2": [token_of(market, 1) for market in ids.tolist()],
            "volume": chance.lognormal(6, 2, len(ids)).round(6),
        }
    )
    return MARKETS.conform(
        rows.with_columns(
            market_id=number,
            question=pl.format("Will the home side win game {} of the season by more than two points?", number),
            slug=pl.format("will-the-home-side-win-game-{}-by-more-than-two", number),
            event_id=number // 8,
            **dict.fromkeys(("event_slug", "event_ticker"), pl.format("game-{}", number // 8)),
            answer1=pl.lit("Yes"),
            answer2=pl.lit("No"),
            **dict.fromkeys(("neg_risk", "closed", "resolved", "looked_up"), False),
            # No earlier than the shortest history, so that every folder knows a traded market's whole life.
            created_at=as_time(DAY_ONE - (NEWEST_MARKET - number) // 2),
        )
    )
