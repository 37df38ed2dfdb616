"""Every event and derived table. Assets, checks, views, status, verify and the dictionary all come from these."""

from functools import cache
from graphlib import TopologicalSorter

from poly_pipeline.base.discovery import declared_in
from poly_pipeline.model.carried_tables import CARRIED, WALLET_DAYS
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.focus import FolderKind
from poly_pipeline.model.market_tokens import MARKET_TOKENS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.opening_tables import OPENING_TABLES
from poly_pipeline.model.price_history import MARKET_PRICES
from poly_pipeline.model.profiles import PROFILES
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS


def _inputs_first(recipes: tuple[Derived, ...]) -> tuple[Derived, ...]:
    """Return the recipes in an order in which each comes after those whose tables it reads."""
    by_table = {recipe.table: recipe for recipe in recipes}
    order = TopologicalSorter({recipe.table: [*recipe.inputs, *recipe.optional, *recipe.finds] for recipe in recipes})
    return tuple(by_table[table] for table in order.static_order() if table in by_table)


EVENTS = tuple(
    sorted(declared_in("poly_pipeline.model.events", Event), key=lambda event: (event is not FILLS, event.is_ledger))
)
DERIVED = _inputs_first(declared_in("poly_pipeline.model.tables", Derived))

EVENT_OF = {event.table: event for event in EVENTS}
RECIPE_OF = {recipe.table: recipe for recipe in DERIVED}
BY_TIME = (*EVENT_OF, *RECIPE_OF)  # each of their files covers a range of time
STORED = (MARKETS, *BY_TIME, MARKET_TOKENS, *CARRIED, *OPENING_TABLES, MARKET_PRICES, PROFILES)


@cache
def needs(table: Table, *, with_optional: bool = False) -> frozenset[Table]:
    """Return the table and every table that it is made from, directly or not.

    Optional inputs count only with `with_optional`.
    """
    if table in CARRIED:  # One pass makes them all.
        return frozenset(CARRIED).union(
            *(needs(each, with_optional=with_optional) for each in (WALLET_FLOWS, DAILY_CLOSE))
        )
    if table in OPENING_TABLES:
        return frozenset(OPENING_TABLES)
    recipe = RECIPE_OF.get(table)
    inputs = list(recipe.inputs) if recipe else []
    if recipe and with_optional:
        inputs += recipe.optional
    return frozenset([table]).union(*(needs(each, with_optional=with_optional) for each in inputs))


def kept_for(table: Table) -> tuple[FolderKind, ...]:
    """Return the kinds of folder that can have this table."""
    if table is MARKET_PRICES:
        return ("wallets",)
    if table in OPENING_TABLES:
        return ("everyone",)
    if table in CARRIED and table is not WALLET_DAYS:
        return ("everyone", "markets")
    return EVENT_OF.get(table, FILLS).kept_for


def is_ledger(table: Table, *, of_markets: bool = False) -> bool:
    """Return whether the table is kept only with the ledger. With `of_markets`, answer for a folder of some markets."""
    events = (EVENT_OF[each] for each in needs(table) if each in EVENT_OF)
    return any(event.is_ledger and not (of_markets and event.prices_markets) for event in events)
