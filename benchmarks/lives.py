"""Months of trading in markets that live as real ones do: nine in ten resolve within a week, and a few last a year.

Each of a few thousand slots holds one market after another, and takes the fills of some of data.py's markets.
"""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import data
from benchmarks.folders import BLOCKS_AT_ONCE, new_folder, store_rows
from poly_pipeline.base.spans import DAY, HOUR, Span
from poly_pipeline.model.events.oracle_logs import ORACLE_LOGS, PROPOSED
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.resolutions import RESOLUTIONS, RESOLVED
from poly_pipeline.model.schema import SECOND, as_time
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import MarketTable

SLOTS = 4_000
TAGS = 8  # Each slot's markets have one of them. The first, topic-0, has the hottest market.
HOTTEST, RARE = 0, SLOTS  # two slots whose market lasts throughout
_SHARE_OF_SLOTS = {1: 0.07, 3: 0.2, 7: 0.2, 30: 0.48, 365: 0.05}  # by the days that their markets live
PROPOSED_BEFORE = 45 * 60  # the median time from a proposal to its resolution
_FIRST_SECOND = data.DAY_ONE - 301 * DAY


@cache
def markets() -> pl.DataFrame:
    """With `slot`, `born` and `ends`, the oldest first."""
    chance = np.random.default_rng(6)
    lives = DAY * chance.choice(list(_SHARE_OF_SLOTS), SLOTS + 1, p=list(_SHARE_OF_SLOTS.values()))
    lives[[HOTTEST, RARE]] = 365 * DAY
    firsts = _FIRST_SECOND - (chance.random(SLOTS + 1) * lives).astype(np.int64) * (lives < 365 * DAY)
    slots = pl.DataFrame({"first": firsts, "life": lives}).with_row_index("slot")
    born = slots.with_columns(born=pl.int_ranges("first", data.DAY_ONE, "life")).explode("born").sort("born", "slot")
    listed = data.markets(np.arange(data.NEWEST_MARKET, data.NEWEST_MARKET + born.height))
    return listed.with_columns(born.select(pl.col("slot").cast(pl.Int64), "born", ends=pl.col("born") + pl.col("life")))


def market_in(slot: int) -> str:
    return markets().filter(slot=slot)["market_id"][-1]


def folder_of(folder: Path, first: int, blocks: int, every: int) -> Path:
    """It ends at data.DAY_ONE, and holds the whole life of each of its markets."""
    start, ends = data.time_of(first), pl.col("ends")
    alive, has_ended = markets().filter(ends > start), ends < data.DAY_ONE - HOUR
    wins = (pl.col("condition_id").str.tail(1) < "8").cast(pl.Float64)
    ended = {"closed_at": as_time(ends), "payout1": wins, "payout2": 1 - wins}
    listed = alive.with_columns(
        **{name: pl.when(has_ended).then(value) for name, value in ended.items()},
        **dict.fromkeys(("closed", "resolved"), has_ended),
        created_at=as_time(pl.col("born").clip(start)),
        tags=pl.concat_list(pl.format("topic-{}", pl.col("slot") % TAGS)),
    )
    MarketTable(Lake(new_folder(folder, start, traded=False))).upsert(listed.drop("slot", "born", "ends"), "listed")
    resolutions = listed.filter("resolved").sort("ends")
    resolutions = resolutions.select(
        "condition_id",
        timestamp="closed_at",
        block_number=(ends - data.time_of(0)) * 2 // 3,
        log_index=pl.int_range(pl.len()),
        payouts=pl.concat_list("payout1", "payout2"),
        oracle=pl.lit("0x" + "0a" * 20),
    )
    store_rows(folder, RESOLVED, Span(start, data.DAY_ONE), RESOLUTIONS.conform(resolutions))
    proposals = resolutions.with_columns(timestamp=as_time(SECOND - PROPOSED_BEFORE), kind=pl.lit("proposal"))
    proposals = proposals.with_columns(question_hash="condition_id", requested_at=as_time(pl.lit(start, pl.Int64)))
    store_rows(folder, PROPOSED, Span(start, data.DAY_ONE), ORACLE_LOGS.conform(proposals.filter(start <= SECOND)))
    for done in range(0, blocks, BLOCKS_AT_ONCE):
        low, count = first + done * every, min(BLOCKS_AT_ONCE, blocks - done)
        span = Span(data.time_of(low), data.time_of(low + count * every))
        store_rows(folder, FILLS, span, _in_living_markets(data.fills(low, count, every=every), span))
    return folder


def _in_living_markets(fills: pl.DataFrame, span: Span) -> pl.DataFrame:
    place, buys = pl.col("place").cast(pl.Int64), pl.col("maker_asset_id") == "0"
    slot = pl.when(place // 2 == data.TRADED_MARKETS - 1).then(RARE).otherwise(place // 2 % SLOTS)
    places = data.tokens().to_frame("token").with_row_index("place").with_columns(slot=slot)
    alive = markets().filter(pl.col("born") < span.end, pl.col("ends") > span.start)
    rows = (
        fills.with_columns(token=pl.when(buys).then("taker_asset_id").otherwise("maker_asset_id"), born=SECOND)
        .join(places, on="token", maintain_order="left")
        .join_asof(alive.select("slot", "born", "token1", "token2"), on="born", by="slot", check_sortedness=False)
    )
    token, cash = pl.when(place % 2 == 0).then("token1").otherwise("token2"), pl.lit("0")
    return rows.with_columns(
        maker_asset_id=pl.when(buys).then(cash).otherwise(token),
        taker_asset_id=pl.when(buys).then(token).otherwise(cash),
    ).select(fills.columns)
