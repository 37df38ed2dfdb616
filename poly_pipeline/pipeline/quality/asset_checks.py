"""Which checks each asset has."""

from collections.abc import Iterator
from functools import partial

from poly_pipeline.model import catalog
from poly_pipeline.model.carried_tables import SNAPSHOTS, WALLET_DAYS
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.model.price_history import MARKET_PRICES
from poly_pipeline.model.tables.activity import ACTIVITY, UNBOOKED
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.pipeline.quality import carried_checks, checks, ledger_checks
from poly_pipeline.pipeline.runner import Check
from poly_pipeline.pipeline.steps import ASSETS


def _checks() -> Iterator[Check]:
    whole, unique = "Everything from the folder's start to its newest row is stored.", "No log is stored twice."
    for event in catalog.EVENTS:
        if event is FILLS:
            yield Check(event.name, "no_hole", whole, partial(checks.no_hole, event))
            yield Check(event.name, "unique_keys", unique, partial(checks.unique_keys, event), blocking=True)
        else:
            # The two checks are combined, since Dagster records every check as planned in every run, even if its
            # table is turned off.
            look = partial(checks.exactly_once, event)
            yield Check(event.name, "exactly_once", f"{whole} {unique}", look, blocking=not event.is_ledger)
    yield Check(
        FILLS.name,
        "confirmed",
        "Where only the blocks that Polymarket's API pointed to were read, a check has confirmed the result.",
        checks.confirmed,
    )
    yield Check(MARKET_PRICES.name, "prices_held", "Every token that was held has its prices.", checks.prices_held)
    yield Check(FILLS.name, "no_odd_logs", "No log of any event had to be kept aside.", checks.no_odd_logs)
    yield Check(
        FILLS.name, "freshness", "The data is at most two hours behind the clock, or POLY_END.", checks.freshness
    )
    yield Check(
        FILLS.name,
        "exchanges_active",
        "The newest hours have fills, and at least a fifth as many as the week before. If not, Polymarket may have "
        "moved to a new exchange.",
        checks.exchanges_active,
    )
    yield Check(
        TRADES.name, "trades_equal_fills", "Each fill has exactly one trade.", checks.trades_equal_fills, blocking=True
    )
    yield Check(TRADES.name, "unlabelled_share", "At most 5% of the new trades lack a market.", checks.unlabelled_share)
    yield Check(TRADES.name, "prices_in_range", "New prices lie within 0 to 1.", checks.prices_in_range)
    for asset in ASSETS.values():
        if asset.table in catalog.RECIPE_OF and asset.table is not TRADES:
            yield Check(
                asset.name,
                "up_to_date",
                "It covers what the fills do.",
                partial(checks.up_to_date, catalog.RECIPE_OF[asset.table]),
            )
    for table in (WALLET_DAYS, SNAPSHOTS):
        yield Check(table.name, "up_to_date", "It covers what the fills do.", carried_checks.days_are_current)
    yield Check(
        WALLET_DAYS.name,
        "equals_flows",
        "Each day has the volume and the fees of its flows.",
        carried_checks.days_equal_flows,
    )
    yield Check(
        OPENING_POSITIONS.name,
        "whole",
        "With POLY_OPENING, they go back to the oldest market that was open at the folder's start.",
        carried_checks.opening_is_whole,
    )
    for name, law in ledger_checks.LAWS.items():
        yield Check(ACTIVITY.name, name, f"In every transaction, {law}.", partial(ledger_checks.law_holds, law))
    yield Check(
        ACTIVITY.name, "all_booked", "Every event follows a known rule.", partial(ledger_checks.law_holds, UNBOOKED)
    )
    yield Check(
        "balances", "no_negative_balance", "No balance of a new token is negative.", ledger_checks.no_negative_balance
    )


CHECKS = tuple(_checks())
BLOCKING = tuple(check for check in CHECKS if check.blocking)
