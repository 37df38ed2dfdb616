"""Checking time that was skipped on the index's word against something else, and fetching what is then missing."""

import logging
import time

import polars as pl

from poly_pipeline.coverage.footing import GUIDED_EVENTS
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.contracts import EXCHANGES, addresses
from poly_pipeline.events.order_filled import ORDER_FILLED
from poly_pipeline.focus import FocusMarket
from poly_pipeline.ingest.balance_proof import prove_balances
from poly_pipeline.ingest.rereading import read_skipped
from poly_pipeline.markets.store import MarketTable
from poly_pipeline.run.opening import Run
from poly_pipeline.schema import CASH, SECOND, UNIT
from poly_pipeline.spans import ALL_TIME, DAY, Span, intersect, without
from poly_pipeline.store.state import State
from poly_pipeline.store.table import CONFIRMED, StoredTable, again_if_replaced

log = logging.getLogger(__name__)

DUST = 0.1  # shares: the index leaves out trades of under 0.01
OLDEST_VOLUME = 2 * DAY  # by which Gamma's figure can lag
_PAUSE_AFTER_A_FAILURE = 600
_BUYS = pl.col("maker_asset_id") == CASH


def prove(run: Run) -> None:
    """What cannot be confirmed is no failure of the run. The folder says so, and the next run tries again."""
    doubted = run.coverage().footing.unconfirmed
    if not doubted or time.monotonic() < run.services.proof_failed_at + _PAUSE_AFTER_A_FAILURE:
        return
    try:
        if run.focus.wallets:
            for span in prove_balances(run, doubted):
                _confirm(run, [span])
        else:
            _confirm(run, without([Span(0, doubted[-1].end)], _not_in_gammas_volume(run, doubted)))
        why = (
            "Gamma's volume does not count the newest trades yet, so a later sync checks them."
            if run.focus.markets
            else "The node lags."
        )
    except PipelineError as error:
        why = str(error)
    if run.coverage().footing.unconfirmed:
        run.services.proof_failed_at = time.monotonic()
        run.lake.state_file(State.UNCONFIRMED).save({"why": why})
    else:
        run.lake.state_file(State.UNCONFIRMED).remove()


def _confirm(run: Run, spans: list[Span]) -> None:
    for table in (StoredTable(run.lake, event.table) for event in GUIDED_EVENTS):
        if any(part.skipped for part in table.parts()):
            with table.transaction() as transaction:
                transaction.mark_verified(CONFIRMED, spans)


def _not_in_gammas_volume(run: Run, doubted: list[Span]) -> list[Span]:
    """A market that differs is scanned: first where it is in doubt, and then all through."""
    markets = [market for market in run.focus.markets if intersect([market.life], doubted)]
    for spans in (doubted, [ALL_TIME]):
        until = _counted_until(run, markets)
        if not (differing := [market for market in markets if until[market] is None]):
            break
        ids = ", ".join(market.market_id for market in differing[:5])
        log.info("The shares traded in market %s are not Gamma's volume, so what was skipped is scanned.", ids)
        read_skipped(run, intersect(spans, (market.life for market in differing)))
    return [market.life & Span(second, ALL_TIME.end) for market, second in until.items() if second is not None]


@again_if_replaced
def _counted_until(run: Run, markets: list[FocusMarket]) -> dict[FocusMarket, int | None]:
    """For each market, up to when its trades add up to Gamma's volume. None if they never do."""
    listed, fills = MarketTable(run.lake), StoredTable(run.lake, ORDER_FILLED)
    volumes = dict(
        row
        for rows in listed.gather(listed.parts(), lambda rows: rows.select("market_id", "volume"))
        for row in rows.rows()
    )
    market_of = {key: market.market_id for market in markets for key in market.keys}
    token = pl.when(_BUYS).then("taker_asset_id").otherwise("maker_asset_id")

    def traded(rows: pl.LazyFrame) -> pl.LazyFrame:
        resting = rows.filter(~pl.col("taker").is_in(addresses(EXCHANGES)))
        return resting.group_by(second=SECOND, market_id=token.replace_strict(market_of, default=None)).agg(
            shares=pl.when(_BUYS).then("taker_amount").otherwise("maker_amount").sum() / UNIT
        )

    found = fills.gather([part for part in fills.parts() if part.rows], traded)
    trades = pl.concat([traded(ORDER_FILLED.empty().lazy()).collect(), *found]).sort("second")
    return {
        market: _last_match(trades.filter(market_id=market.market_id), volumes.get(market.market_id) or 0, run.head())
        for market in markets
    }


def _last_match(trades: pl.DataFrame, volume: float, head: int) -> int | None:
    seconds, totals = [0, *trades["second"]], [0.0, *trades["shares"].cum_sum()]
    if abs(totals[-1] - volume) <= DUST + volume * 1e-9:
        return ALL_TIME.end
    for place in reversed(range(len(totals) - 1)):
        if seconds[place + 1] < head - OLDEST_VOLUME:
            break
        if abs(totals[place] - volume) <= DUST + volume * 1e-9:
            return int(seconds[place])
    return None
