"""Where on the chain a fact probably is, going by Gamma and the Data API."""

import logging
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, END_OF_TIME, Span
from poly_pipeline.model.events.contracts import POSITION_MANAGER
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.neg_risk_markets import NEG_RISK_PREPARED
from poly_pipeline.model.events.pools import POOL_CREATED
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.model.events.token_ids import module_of_condition
from poly_pipeline.model.events.transfers import TRANSFERS
from poly_pipeline.model.schema import TEXT
from poly_pipeline.pipeline.ingest.needs import Needed, markets_of
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)

_CREATED, _CLOSED = (pl.col(name).dt.epoch("s") for name in ("created_at", "closed_at"))


class Place(NamedTuple):
    second: int  # where the search begins; it goes outwards from there
    bounds: Span
    block: int | None = None  # where the index names one


def places_of(run: Run, event: Event, needed: Needed, end: int) -> dict[str, Place]:
    """Of those keys whose fact has, by all accounts, been logged before `end`."""
    if event is RESOLVED:
        return _of_resolutions(run, needed, end)
    born = _births_of_pools(run, needed) if event is POOL_CREATED else {}
    born |= _births_of_neg_risk_events(run, needed) if event is NEG_RISK_PREPARED else {}
    return {key: Place(min(born.get(key, by), by), Span(0, by + 1)) for key, by in needed.items()}


def _of_resolutions(run: Run, needed: Needed, end: int) -> dict[str, Place]:
    try:
        indexed = run.services.data_api.resolutions(sorted(needed))
    except PipelineError as error:
        log.warning("%s Resolutions are looked for by Gamma's times alone.", error)
        indexed = {}
    listed = {key: rest for key, *rest in markets_of(run, needed, "resolved", _CREATED, _CLOSED).rows()}
    places = {}
    for key, by in needed.items():
        is_resolved, created, closed = listed.get(key, (False, None, None))
        block, second = indexed.get(key, (None, None))
        latest, is_redeemed = min(by + 1, end), by < END_OF_TIME
        if second is not None and second >= end and not is_redeemed:
            continue
        if is_resolved and closed is not None:  # Gamma tells the payout, so a long search is not worth it
            near = second or closed
            if near < end or is_redeemed:
                places[key] = Place(near, Span(near - DAY, min(near + DAY, latest)), block)
        elif key in indexed or is_redeemed:
            first_day = POSITION_MANAGER.life.start if module_of_condition(key) else 0
            earliest = first_day if created is None else created - DAY
            places[key] = Place(min(second or closed or latest, latest - 1), Span(earliest, latest), block)
    return places


def _births_of_pools(run: Run, pools: Needed) -> dict[str, int]:
    """A pool was made with the market whose shares it sends."""
    transfers, is_by_a_pool = StoredTable(run.lake, TRANSFERS), pl.col("sender").is_in(list(pools))
    parts = [part for part in transfers.parts() if any(part.start <= by < part.end for by in pools.values())]
    found = transfers.gather(parts, lambda rows: rows.filter(is_by_a_pool).select("token_id", "sender").unique())
    senders = dict(row for rows in found for row in rows.drop_nulls().rows())
    labels = MarketTable(run.lake).labels(pl.Series(list(senders), dtype=TEXT))
    born = labels.join(markets_of(run, labels["condition_id"], _CREATED), on="condition_id")
    return {senders[token]: created for token, created in born.select("token_id", "created_at").drop_nulls().rows()}


def _births_of_neg_risk_events(run: Run, events: Needed) -> dict[str, int]:
    markets, is_needed = MarketTable(run.lake), pl.col("neg_risk_id").is_in(list(events))
    found = markets.gather(
        markets.parts(), lambda rows: rows.filter(is_needed).select("neg_risk_id", _CREATED).drop_nulls()
    )
    return dict(sorted((row for rows in found for row in rows.rows()), key=lambda row: -row[1]))
