"""The assets, and the ordered steps that make them. `runner.py` runs them for Dagster and for `sync --follow`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.completeness import days_to_make
from poly_pipeline.answers.planning.stored_tokens import are_tokens_current
from poly_pipeline.base.errors import Failures
from poly_pipeline.base.spans import Span, intersect
from poly_pipeline.markets.freshness import is_daily_refresh_due
from poly_pipeline.model import catalog
from poly_pipeline.model.carried_tables import DAILY_MARKS, FIRST_DAYS, SNAPSHOTS, WALLET_DAYS
from poly_pipeline.model.events.oracle_logs import PROPOSED
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.market_tokens import MARKET_TOKENS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.model.price_history import MARKET_PRICES
from poly_pipeline.model.profiles import PROFILES
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.pipeline.derive.carried import update_carried_tables
from poly_pipeline.pipeline.derive.market_tokens import update_market_tokens
from poly_pipeline.pipeline.derive.update import derive
from poly_pipeline.pipeline.ingest import markets
from poly_pipeline.pipeline.ingest.fetch import fetch
from poly_pipeline.pipeline.ingest.finish import finish, tidy_up
from poly_pipeline.pipeline.ingest.opening_positions import update_opening_positions
from poly_pipeline.pipeline.ingest.other_events import update_other_events
from poly_pipeline.pipeline.ingest.plan import plan_fills, time_of_other_events
from poly_pipeline.pipeline.ingest.prices import update_prices
from poly_pipeline.pipeline.ingest.profiles import update_profiles
from poly_pipeline.pipeline.ingest.proof import confirm_skipped_time
from poly_pipeline.pipeline.ingest.proposals import update_proposals
from poly_pipeline.pipeline.poly_data.exports import protect_csv_if_imports_lost
from poly_pipeline.pipeline.run.run import Run


class Asset(NamedTuple):
    """A named result of a run: the table that it is stored in, and the assets that it depends on."""

    name: str
    table: Table
    needs: tuple[str, ...] = ()  # The asset is not made in a run in which one of these failed.
    uses: tuple[str, ...] = ()  # The asset is made without these if they fail, and again once they are there.
    description: str | None = None  # If None, the table's description is shown.


class Step(NamedTuple):
    """A piece of work that makes one or more assets.

    `work` raises if all the assets fail, and returns the failures if only some do.
    """

    assets: tuple[Asset, ...]
    work: Callable[[Run], Failures | None]


def has_work(run: Run, wanted: Span) -> bool:
    """Return whether a run for the `wanted` time would change anything."""
    coverage = run.coverage()
    kept = [table for table in catalog.BY_TIME if not run.why_not_kept(table)]
    return bool(
        coverage.holes(FILLS, [wanted], run.settings.source)
        or is_daily_refresh_due(run.lake)
        or any(intersect(coverage.behind(table), time_of_other_events(run)) for table in kept)
        or (not run.why_not_kept(WALLET_DAYS) and days_to_make(Folder.of(coverage)))
        or (not run.why_not_kept(MARKET_TOKENS) and not are_tokens_current(coverage))
    )


def derive_all(run: Run) -> None:
    """Make everything that is derived from the stored events and markets, without using the network."""
    protect_csv_if_imports_lost(run.lake)
    tidy_up(run, catalog.EVENTS, [])
    run.hook.after_update(MARKETS)
    for step in DERIVING:
        step.work(run)


def asset_of(table: Table) -> str:
    """Return the name of the asset that makes the table."""
    recipe = catalog.RECIPE_OF.get(table)
    if recipe and recipe.asset:
        return recipe.asset
    return table.name


def _fetch_fills(run: Run) -> Failures:
    """Fetch the missing fills and, if that succeeds, check any time that was skipped on the index's word."""
    planned = plan_fills(run)
    failures = finish(run, planned, fetch(run, planned.holes))
    if not failures:
        confirm_skipped_time(run, planned.holes)
    return failures


def _fetch_other_events(run: Run) -> Failures:
    """Fetch every event but the fills, and then update trades if they have fallen behind.

    Trades are made before this step. Fee refunds change them, and so do fills that a proof finds.
    """
    failures = update_other_events(run)
    coverage = run.coverage()
    if run.includes(TRADES.name) and not run.why_not_kept(TRADES) and coverage.behind(TRADES):
        DERIVING[0].work(run)
    return failures


def _list_new_markets(run: Run) -> None:
    """Store the new markets of Gamma's listings. The slow part is left to `open_markets`, if the run includes it."""
    closed_since = markets.prepare(run)
    with _hurry_if_trades_wait(run):
        run.added["markets"] += markets.walk_listings(run, closed_since, quickly=run.includes("open_markets"))


def _look_up_markets(run: Run) -> None:
    """Ask Gamma for the markets of stored tokens that no listing brought."""
    with _hurry_if_trades_wait(run):
        run.added["missing_markets"] += markets.look_up_tokens(run)
        if run.refreshes_unresolved and not run.includes("open_markets"):
            run.added["missing_markets"] += markets.refresh_unresolved(run)


def _walk_open_markets(run: Run) -> None:
    """Do the slow work on markets: refresh the unresolved ones, finish the listings, and complete upgraded ones."""
    closed_since = markets.prepare(run)
    # On the first run every market has only just been fetched.
    if run.refreshes_unresolved or (is_daily_refresh_due(run.lake) and not run.is_first):
        run.added["open_markets"] += markets.refresh_unresolved(run)
    run.added["open_markets"] += markets.walk_listings(
        run, closed_since, quickly=False, caught_up=run.includes("markets")
    )
    run.added["open_markets"] += markets.complete_upgraded(run)


def _hurry_if_trades_wait(run: Run) -> AbstractContextManager[None]:
    """Return a context that shortens the waits for Gamma, if the run has trades to make."""
    return markets.hurried(run) if run.includes(TRADES.name) else nullcontext()


def _derive(recipes: list[Derived], run: Run) -> None:
    """Update the tables of one asset. Only the first recipe's new rows are counted as the asset's."""
    for recipe in recipes:
        if run.why_not_kept(recipe.table):
            continue
        added = derive(run.lake, recipe)
        run.added[asset_of(recipe.table)] += added if recipe is recipes[0] else 0
        run.hook.after_update(recipe.table)


def _update_tokens(run: Run) -> None:
    if run.lake.exists() and not run.why_not_kept(MARKET_TOKENS):
        run.added[MARKET_TOKENS.name] += update_market_tokens(run.lake)


def _carry_forward(run: Run) -> None:
    if not run.why_not_kept(WALLET_DAYS):
        run.added[WALLET_DAYS.name] += update_carried_tables(run.lake)


def _deriving_steps() -> Iterator[Step]:
    """Yield a step for each derived asset. Trades come first, and every asset comes after its inputs."""
    for name in dict.fromkeys([TRADES.name, *map(asset_of, catalog.RECIPE_OF)]):
        own = (recipe for recipe in catalog.DERIVED if asset_of(recipe.table) == name)
        recipes = sorted(own, key=lambda recipe: recipe.name != name)
        main, *others = recipes
        needs = dict.fromkeys(asset_of(table) for recipe in recipes for table in recipe.inputs)
        uses = dict.fromkeys(asset_of(table) for recipe in recipes for table in (*recipe.optional, *recipe.finds))
        if name == TRADES.name:
            # Dagster wants an asset's inputs reported before it, and trades must not wait for the refunds.
            uses.clear()
        labels = ("markets", "missing_markets") if main.looks_up else ()
        description = main.table.description + "".join(f" Also keeps {each.name}." for each in others)
        yield Step((Asset(name, main.table, tuple(needs), (*uses, *labels), description),), partial(_derive, recipes))


_MISSING_MARKETS_DESCRIPTION = (
    "One row per market looked up for a stored token that no listing brought. They join the markets table, and are "
    "written to missing_markets.csv."
)
_OPEN_MARKETS_DESCRIPTION = (
    "One row per market, as in markets. This is the slow part of that work, which comes last: once a day, the walk of "
    "every open market, and asking again about traded ones that are unresolved."
)
_TOKENS = Step(
    (Asset(MARKET_TOKENS.name, MARKET_TOKENS, uses=("markets", "missing_markets", "resolutions")),), _update_tokens
)
_CARRIED_NEEDS, _CARRIED_USES = ("wallet_flows", "daily_close"), ("balances", "resolutions", "markets")
_CARRYING = Step(
    (
        Asset(
            WALLET_DAYS.name,
            WALLET_DAYS,
            _CARRIED_NEEDS,
            (*_CARRIED_USES, MARKET_PRICES.name),
            f"{WALLET_DAYS.description} Also keeps {DAILY_MARKS.name} and {FIRST_DAYS.name}.",
        ),
        Asset(SNAPSHOTS.name, SNAPSHOTS, _CARRIED_NEEDS, _CARRIED_USES),
    ),
    _carry_forward,
)
_OTHER_EVENTS = tuple(
    Asset(each.name, each.table, (FILLS.name,)) for each in catalog.EVENTS if each not in (FILLS, PROPOSED)
)
_BY_RECIPE = tuple(_deriving_steps())
DERIVING = (*_BY_RECIPE, _TOKENS, _CARRYING)  # These need no network.
# The steps are ordered so that trades are ready as early as possible.
STEPS = (
    Step((Asset(FILLS.name, FILLS.table),), _fetch_fills),
    Step((Asset("markets", MARKETS),), _list_new_markets),
    Step(
        (Asset("missing_markets", MARKETS, ("markets", FILLS.name), description=_MISSING_MARKETS_DESCRIPTION),),
        _look_up_markets,
    ),
    _BY_RECIPE[0],
    Step(_OTHER_EVENTS, _fetch_other_events),
    *_BY_RECIPE[1:],
    Step((Asset(MARKET_PRICES.name, MARKET_PRICES, uses=("wallet_flows", "balances", "markets")),), update_prices),
    _TOKENS,
    _CARRYING,
    Step((Asset(PROFILES.name, PROFILES, ("markets",), (WALLET_DAYS.name,)),), update_profiles),
    Step(
        (Asset("open_markets", MARKETS, ("missing_markets",), description=_OPEN_MARKETS_DESCRIPTION),),
        _walk_open_markets,
    ),
    # These two can take days, so everything else comes first.
    Step((Asset(PROPOSED.name, PROPOSED.table, (FILLS.name,), ("resolutions", "open_markets")),), update_proposals),
    Step(
        (Asset(OPENING_POSITIONS.name, OPENING_POSITIONS, (FILLS.name,), ("open_markets",)),), update_opening_positions
    ),
)
ASSETS = {asset.name: asset for step in STEPS for asset in step.assets}
