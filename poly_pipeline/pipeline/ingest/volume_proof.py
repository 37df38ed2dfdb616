"""Comparing the shares of a folder's markets with Gamma's volume, and scanning the markets that differ."""

import logging
from collections import Counter
from itertools import islice

import polars as pl

from poly_pipeline.base.spans import ALL_TIME, DAY, END_OF_TIME, Span, intersect, without
from poly_pipeline.model.events.contracts import EXCHANGES, addresses
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.focus import FocusMarket
from poly_pipeline.model.schema import CASH, SECOND, UNIT
from poly_pipeline.model.tables.trades import TRADED_TOKEN
from poly_pipeline.pipeline.ingest.confirming import Claim, withdraw_confirmation
from poly_pipeline.pipeline.ingest.rereading import read_skipped
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.sources.data_api import Trade
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.parts import Part
from poly_pipeline.store.scope import skipped_time
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, again_if_replaced

log = logging.getLogger(__name__)

DUST = 0.1  # A difference of this many shares is ignored, since the index leaves out trades of under 0.01.
OLDEST_VOLUME = 2 * DAY  # Gamma's volume can lag by this much.
_MOST_PAGES_OF_LATER_TRADES = 20
_FILL_COLUMNS = ("timestamp", "taker", "maker_asset_id", "taker_asset_id", "maker_amount", "taker_amount")


def has_a_volume_changed(run: Run) -> bool:
    """Return whether Gamma's volumes differ from those that were last compared."""
    return bool(_volumes(run) != run.lake.state_file(State.COMPARED).load().get("volumes"))


def prove_volumes(run: Run, doubted: list[Span]) -> None:
    """Confirm the time in which the stored trades add up to Gamma's volume.

    A market that differs, or has no volume, is scanned: first in the `doubted` time, and then over its whole life.
    """
    volumes = _volumes(run)
    claim = Claim(run)
    counted_until = _counted_until(run, claim, volumes)
    for to_scan in (doubted, [ALL_TIME]):
        differing = [market for market, second in counted_until.items() if second is None]
        if not differing:
            break
        ids = ", ".join(market.market_id for market in differing[:5])
        log.info("The shares traded in market %s are not Gamma's volume, so what was skipped is scanned.", ids)
        withdraw_confirmation(run, [market.life for market in differing])
        read_skipped(run, intersect(to_scan, (market.life for market in differing)))
        claim = Claim(run)
        counted_until = _counted_until(run, claim, volumes)
    uncounted = [market.life & Span(second or 0, END_OF_TIME) for market, second in counted_until.items()]
    claim.confirm(without([ALL_TIME], uncounted))
    run.lake.state_file(State.COMPARED).save({"volumes": volumes})


def _volumes(run: Run) -> dict[str, float | None]:
    """Return Gamma's volume of each stored market, by its id."""
    markets = MarketTable(run.lake)
    found = markets.gather(markets.parts(), lambda rows: rows.select("market_id", "volume"))
    return dict(row for rows in found for row in rows.rows())


@again_if_replaced
def _counted_until(run: Run, claim: Claim, volumes: dict[str, float | None]) -> dict[FocusMarket, int | None]:
    """Return, for each market with skipped time, up to when its trades add up to Gamma's volume; None if never."""
    fills = StoredTable(run.lake, ORDER_FILLED)
    lagging_from = run.head() - OLDEST_VOLUME
    parts = fills.parts()
    older = _shares_by_token(fills, [part for part in parts if part.rows and part.day + DAY < lagging_from])
    newer = fills.gather([part for part in parts if part.rows and part.day + DAY >= lagging_from], _resting_shares)
    recent = pl.concat([_resting_shares(ORDER_FILLED.empty().lazy()).collect(), *newer])
    skipped = skipped_time(parts)
    found: dict[FocusMarket, int | None] = {}
    for market in claim.focus.markets:
        if not intersect([market.life], skipped):
            continue
        own = recent.filter(pl.col("token_id").is_in(market.keys)).group_by("second").agg(pl.sum("shares"))
        trades = [Trade(second, shares / UNIT) for second, shares in own.sort("second").rows()]
        before = sum(older[key] for key in market.keys) / UNIT
        volume = volumes.get(market.market_id)
        if volume is None:
            found[market] = None
        elif volume > before + sum(trade.shares for trade in trades) + DUST:
            later = _trades_after_the_folder(run, claim, market)
            found[market] = _last_counted(before, [*trades, *later], volume, lagging_from)
        else:
            found[market] = _last_counted(before, trades, volume, lagging_from)
    return found


def _resting_shares(fills: pl.LazyFrame) -> pl.LazyFrame:
    """Sum the shares of the resting orders' fills by token and second, in millionths. That counts each match once."""
    shares = pl.when(pl.col("maker_asset_id") == CASH).then("taker_amount").otherwise("maker_amount")
    resting = fills.filter(~pl.col("taker").is_in(addresses(EXCHANGES)))
    return resting.group_by(TRADED_TOKEN, second=SECOND).agg(shares=shares.sum())


def _shares_by_token(fills: StoredTable, parts: list[Part]) -> Counter[str]:
    """Return the shares traded in these parts, by token, in millionths.

    Each part's sums are cached, so that a new volume does not cause all of history to be read again.
    """
    cache = fills.lake.state_file(State.SHARES)
    known = cache.load()
    named = {f"{part.rows_id} {part.rows}": part for part in parts}
    unread = {name: part for name, part in named.items() if name not in known}
    for name, (_, rows) in zip(unread, fills.each_with_rows(unread.values(), _FILL_COLUMNS), strict=True):
        known[name] = dict(_resting_shares(rows.lazy()).group_by("token_id").agg(pl.sum("shares")).collect().rows())
    cache.save({name: known[name] for name in named})
    total = Counter[str]()
    for name in named:
        total.update(known[name])
    return total


def _trades_after_the_folder(run: Run, claim: Claim, market: FocusMarket) -> list[Trade]:
    """Return the market's trades that the index lists after the folder's end, oldest first.

    Gamma's volume may count them already, if Gamma is ahead of the source.
    """
    end = claim.coverage.end_of(ORDER_FILLED) or 0
    later: list[Trade] = []
    conditions = [key for key in market.keys if key.startswith("0x")]
    if market.life.end <= end or not conditions:
        return []
    for page in islice(run.services.data_api.trades(conditions), _MOST_PAGES_OF_LATER_TRADES):
        later += [trade for trade in page if trade.second >= end]
        if not page or page[-1].second < end:
            break
    return later[::-1]


def _last_counted(shares_before: float, trades: list[Trade], volume: float, lagging_from: int) -> int | None:
    """Return the time of the trade with which the running total of shares reaches Gamma's volume.

    Return END_OF_TIME if that is the last trade, and None if no total matches. Only trades from `lagging_from` on may
    be missing from the volume.
    """
    total = shares_before + sum(trade.shares for trade in trades)
    tolerance = DUST + volume * 1e-9
    if abs(total - volume) <= tolerance:
        return END_OF_TIME
    for place in reversed(range(len(trades))):
        if trades[place].second < lagging_from:
            break
        total -= trades[place].shares
        if abs(total - volume) <= tolerance:
            return trades[place - 1].second if place else max(0, lagging_from)
    return None
