"""Which facts a folder's rows refer to: a pool's creation, a condition's preparation and resolution, and so on."""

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
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.store.key_index import may_hold
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.table import StoredTable

# For each key, a second by which its fact must have been logged. END_OF_TIME where it may be yet to come.
Needed = dict[Any, int]
# The values in a table's rows that are new since the last lookup, each with the second in which it first occurs.
Touched = Callable[[Table, str | pl.Expr], Needed]


def earliest(*found: Needed) -> Needed:
    pairs = (pair for each in found for pair in each.items())
    return dict(sorted(pairs, key=lambda pair: -pair[1]))


def markets_of(run: Run, conditions: Iterable[str], *columns: str | pl.Expr) -> pl.DataFrame:
    """`condition_id` and these columns, for those of the conditions that Gamma lists."""
    markets, keys = MarketTable(run.lake), pl.Series("condition_id", list(conditions), TEXT)

    def chosen(rows: pl.LazyFrame) -> pl.LazyFrame:
        # A join, since a filter would build its set of keys again for each file.
        return rows.select("condition_id", *columns).join(keys.to_frame().lazy(), on="condition_id", how="semi")

    found = markets.gather(may_hold(markets, markets.parts(), keys), chosen)
    return pl.concat([chosen(markets.table.empty().lazy()).collect(), *found])


def _pools(run: Run, touched: Touched) -> Needed:
    """Other protocols' pools log the same events, but send no shares here."""
    emitters = earliest(touched(POOL_SWAPS, "contract"), touched(POOL_FUNDING, "contract"))
    hours = {*touched(POOL_SWAPS, SECOND // HOUR * HOUR), *touched(POOL_FUNDING, SECOND // HOUR * HOUR)}
    transfers, busy = StoredTable(run.lake, TRANSFERS), union((hour, hour + HOUR) for hour in hours)
    beside = [part for part in transfers.parts() if part.rows and intersect([part.span], busy)]
    is_emitter = pl.col("sender").is_in(list(emitters))
    senders = transfers.gather(beside, lambda rows: rows.select("sender").filter(is_emitter).unique())
    return {pool: emitters[pool] for rows in senders for pool in rows["sender"]}


def _combos(run: Run, touched: Touched) -> Needed:
    tokens = touched(TRANSFERS, pl.when(MAY_BE_OF_A_KNOWN_MODULE).then("token_id"))
    return earliest(
        *({position_condition(token): second} for token, second in tokens.items() if module_of(token) == COMBO_MODULE)
    )


def _of_actions(touched: Touched) -> Needed:
    return earliest(*(touched(table, "condition_id") for table in (SPLITS, MERGES, REDEMPTIONS, POOLS)))


def _unlisted_conditions(run: Run, touched: Touched) -> Needed:
    hashed = {each: second for each, second in _of_actions(touched).items() if module_of_condition(each) is None}
    listed = set(markets_of(run, hashed)["condition_id"])
    return {each: second for each, second in hashed.items() if each not in listed}


def _resolutions(run: Run, touched: Touched) -> Needed:
    """A folder of everyone has those of its own time, and needs older ones only where Gamma cannot tell."""
    redeemed = touched(REDEMPTIONS, "condition_id")
    tokens, others = set(touched(COMBOS, "leg")), set[str]()
    if run.focus:
        for table, column in (
            (TRANSFERS, "token_id"),
            *((ORDER_FILLED, f"{side}_asset_id") for side in ("maker", "taker")),
        ):
            tokens.update(touched(table, column))
        markets = MarketTable(run.lake)
        listed = markets.gather(markets.parts(), lambda rows: rows.select("condition_id").drop_nulls())
        others = {each for rows in listed for each in rows["condition_id"] if len(each) == 66} | set(
            _of_actions(touched)
        )
    else:
        told = set(markets_of(run, redeemed, "resolved").filter("resolved")["condition_id"])
        redeemed = {each: second for each, second in redeemed.items() if each not in told}
    others.update(position_condition(token) for token in tokens if is_position_id(token))
    needed = dict.fromkeys(others, END_OF_TIME) | redeemed
    # A combo logs no result, and the logs of a module that is not known are not read.
    logging_modules = (None, BINARY_MODULE, NEG_RISK_MODULE)
    return {each: second for each, second in needed.items() if module_of_condition(each) in logging_modules}


# They are in this order since each can name conditions for the next.
NEEDS: dict[Event, Callable[[Run, Touched], Needed]] = {
    POOL_CREATED: _pools,
    NEG_RISK_PREPARED: lambda _, touched: touched(CONVERSIONS, "neg_risk_id"),
    COMBINED: _combos,
    PREPARED: _unlisted_conditions,
    RESOLVED: _resolutions,
}
