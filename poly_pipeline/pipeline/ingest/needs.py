"""Working out which facts a folder's rows refer to, such as a pool's creation or a condition's resolution."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from poly_pipeline.base.spans import END_OF_TIME, HOUR, intersect, union
from poly_pipeline.model.events.combos import COMBINED, COMBOS
from poly_pipeline.model.events.conditions import PREPARED
from poly_pipeline.model.events.conversions import CONVERSIONS
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.merges import MERGES
from poly_pipeline.model.events.neg_risk_markets import NEG_RISK_PREPARED
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.events.pool_funding import POOL_FUNDING
from poly_pipeline.model.events.pool_swaps import POOL_SWAPS
from poly_pipeline.model.events.pools import POOL_CREATED, POOLS
from poly_pipeline.model.events.redemptions import REDEMPTIONS
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.model.events.splits import SPLITS
from poly_pipeline.model.events.token_ids import (
    BINARY_MODULE,
    COMBO_MODULE,
    MAY_BE_OF_A_KNOWN_MODULE,
    NEG_RISK_MODULE,
    is_position_id,
    module_of,
    module_of_condition,
    position_condition,
)
from poly_pipeline.model.events.transfers import TRANSFERS
from poly_pipeline.model.schema import SECOND, TEXT, Table
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.key_index import may_hold
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.table import StoredTable

_CONDITION_ID_LENGTH = 66  # It is "0x" and 32 bytes in hex.

# This maps each key to a second by which its fact must have been logged, or to END_OF_TIME if it may be yet to come.
Needed = dict[Any, int]
# Such a function returns a column's values in the rows that a table has gained since the last lookup, each with the
# second in which it first occurs.
Touched = Callable[[Table, str | pl.Expr], Needed]


def earliest(*found: Needed) -> Needed:
    """Merge the mappings, keeping the earliest second of each key."""
    pairs = (pair for each in found for pair in each.items())
    # The earliest second comes last, so it is the one that the dict keeps.
    return dict(sorted(pairs, key=lambda pair: -pair[1]))


def markets_of(run: Run, conditions: Iterable[str], *columns: str | pl.Expr) -> pl.DataFrame:
    """Return `condition_id` and these columns of the stored markets that have one of the conditions."""
    markets = MarketTable(run.lake)
    keys = pl.Series("condition_id", list(conditions), TEXT)

    def chosen(rows: pl.LazyFrame) -> pl.LazyFrame:
        # This is a join, since a filter would build its set of keys again for each file.
        return rows.select("condition_id", *columns).join(keys.to_frame().lazy(), on="condition_id", how="semi")

    found = markets.gather(may_hold(markets, markets.parts(), keys), chosen)
    return pl.concat([chosen(markets.table.empty().lazy()).collect(), *found])


def _pools(run: Run, touched: Touched) -> Needed:
    """Return the pools whose creation is needed: those that logged a new swap or funding, and also sent shares.

    Other protocols' pools log the same events, but send none of Polymarket's shares.
    """
    emitters = earliest(touched(POOL_SWAPS, "contract"), touched(POOL_FUNDING, "contract"))
    hours = {*touched(POOL_SWAPS, SECOND // HOUR * HOUR), *touched(POOL_FUNDING, SECOND // HOUR * HOUR)}
    transfers = StoredTable(run.lake, TRANSFERS)
    busy = union((hour, hour + HOUR) for hour in hours)
    parts_in_those_hours = [part for part in transfers.parts() if part.rows and intersect([part.span], busy)]
    is_emitter = pl.col("sender").is_in(list(emitters))
    senders = transfers.gather(parts_in_those_hours, lambda rows: rows.select("sender").filter(is_emitter).unique())
    return {pool: emitters[pool] for rows in senders for pool in rows["sender"]}


def _combos(run: Run, touched: Touched) -> Needed:
    """Return the conditions of the combo tokens in new transfers."""
    tokens = touched(TRANSFERS, pl.when(MAY_BE_OF_A_KNOWN_MODULE).then("token_id"))
    return earliest(
        *({position_condition(token): second} for token, second in tokens.items() if module_of(token) == COMBO_MODULE)
    )


def _conditions_acted_on(touched: Touched) -> Needed:
    """Return the conditions that new splits, merges, redemptions and pools name."""
    return earliest(*(touched(table, "condition_id") for table in (SPLITS, MERGES, REDEMPTIONS, POOLS)))


def _unlisted_conditions(run: Run, touched: Touched) -> Needed:
    """Return the conditions whose preparation is needed: those acted on that are of no module or stored market."""
    hashed = {
        each: second for each, second in _conditions_acted_on(touched).items() if module_of_condition(each) is None
    }
    listed = set(markets_of(run, hashed)["condition_id"])
    return {each: second for each, second in hashed.items() if each not in listed}


def _resolutions(run: Run, touched: Touched) -> Needed:
    """Return the conditions whose resolution is needed.

    A folder with a focus needs that of every condition that it touches. Any other folder fetches the resolutions of its
    own time, and needs older ones only where Gamma cannot give them.
    """
    redeemed = touched(REDEMPTIONS, "condition_id")
    tokens = set(touched(COMBOS, "leg"))
    others: set[str] = set()
    if run.focus:
        tokens.update(touched(TRANSFERS, "token_id"))
        tokens.update(touched(ORDER_FILLED, "maker_asset_id"))
        tokens.update(touched(ORDER_FILLED, "taker_asset_id"))
        markets = MarketTable(run.lake)
        listed = markets.gather(markets.parts(), lambda rows: rows.select("condition_id").drop_nulls())
        others = {each for rows in listed for each in rows["condition_id"] if len(each) == _CONDITION_ID_LENGTH}
        others.update(_conditions_acted_on(touched))
    else:
        resolved_at_gamma = set(markets_of(run, redeemed, "resolved").filter("resolved")["condition_id"])
        redeemed = {each: second for each, second in redeemed.items() if each not in resolved_at_gamma}
    others.update(position_condition(token) for token in tokens if is_position_id(token))
    needed = dict.fromkeys(others, END_OF_TIME) | redeemed
    # A combo logs no result, and the logs of a module that is not known are not read.
    logging_modules = (None, BINARY_MODULE, NEG_RISK_MODULE)
    return {each: second for each, second in needed.items() if module_of_condition(each) in logging_modules}


# Each event's function returns the keys to look up. The order matters: each event can name conditions for the next.
NEEDS: dict[Event, Callable[[Run, Touched], Needed]] = {
    POOL_CREATED: _pools,
    NEG_RISK_PREPARED: lambda _, touched: touched(CONVERSIONS, "neg_risk_id"),
    COMBINED: _combos,
    PREPARED: _unlisted_conditions,
    RESOLVED: _resolutions,
}
