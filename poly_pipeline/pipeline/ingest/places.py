"""Estimating where on the chain a fact was logged, from what Gamma and the Data API say."""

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
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)

_CREATED = pl.col("created_at").dt.epoch("s")
_CLOSED = pl.col("closed_at").dt.epoch("s")


class Place(NamedTuple):
    """The place on the chain at which to search for a fact."""

    second: int  # The search begins here, and goes outwards.
    bounds: Span  # The search never leaves this time.
    block: int | None = None  # This is set if the index names a block.


def places_of(run: Run, event: Event, needed: Needed, end: int) -> dict[str, Place]:
    """Return where to search for each key whose fact, as far as is known, was logged before `end`."""
    if event is RESOLVED:
        return _places_of_resolutions(run, needed, end)
    created: dict[str, int] = {}
    if event is POOL_CREATED:
        created = _creation_times_of_pools(run, needed)
    elif event is NEG_RISK_PREPARED:
        created = _creation_times_of_neg_risk_events(run, needed)
    return {key: Place(min(created.get(key, by), by), Span(0, by + 1)) for key, by in needed.items()}


def _places_of_resolutions(run: Run, needed: Needed, end: int) -> dict[str, Place]:
    """Return where to search for each condition's resolution. Those that seem unresolved at `end` are left out."""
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
        latest = min(by + 1, end)
        is_redeemed = by < END_OF_TIME
        if second is not None and second >= end and not is_redeemed:
            continue
        if is_resolved and closed is not None:
            # Gamma gives the payout anyway, so a search of more than a day each way is not worth it.
            near = second or closed
            if near < end or is_redeemed:
                places[key] = Place(near, Span(near - DAY, min(near + DAY, latest)), block)
        elif key in indexed or is_redeemed:
            first_day = POSITION_MANAGER.life.start if module_of_condition(key) else 0
            earliest = first_day if created is None else created - DAY
            places[key] = Place(min(second or closed or latest, latest - 1), Span(earliest, latest), block)
    return places


def _creation_times_of_pools(run: Run, pools: Needed) -> dict[str, int]:
    """Return about when each pool was created, which was together with the market whose shares it sends."""
    transfers = StoredTable(run.lake, TRANSFERS)
    is_by_a_pool = pl.col("sender").is_in(list(pools))
    parts = [part for part in transfers.parts() if any(part.start <= by < part.end for by in pools.values())]
    found = transfers.gather(parts, lambda rows: rows.filter(is_by_a_pool).select("token_id", "sender").unique())
    senders = dict(row for rows in found for row in rows.drop_nulls().rows())
    labels = MarketTable(run.lake).labels(pl.Series(list(senders), dtype=TEXT))
    markets = labels.join(markets_of(run, labels["condition_id"], _CREATED), on="condition_id")
    return {senders[token]: created for token, created in markets.select("token_id", "created_at").drop_nulls().rows()}


def _creation_times_of_neg_risk_events(run: Run, events: Needed) -> dict[str, int]:
    """Return, for each neg-risk event, when Gamma created its first market."""
    markets = MarketTable(run.lake)
    is_needed = pl.col("neg_risk_id").is_in(list(events))
    found = markets.gather(
        markets.parts(), lambda rows: rows.filter(is_needed).select("neg_risk_id", _CREATED).drop_nulls()
    )
    # The earliest time comes last, so it is the one that the dict keeps.
    return dict(sorted((row for rows in found for row in rows.rows()), key=lambda row: -row[1]))
