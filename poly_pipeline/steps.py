"""The steps of a run, in their order. Dagster's assets, `sync --follow`, the tests and the benchmarks all run these."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import NamedTuple

from poly_pipeline import catalog
from poly_pipeline.derive.update import derive
from poly_pipeline.errors import PipelineError
from poly_pipeline.events.event import Event
from poly_pipeline.events.order_filled import FILLS
from poly_pipeline.ingest import markets, postponed
from poly_pipeline.ingest.fetch import Fetched, fetch
from poly_pipeline.ingest.finish import finish, tidy_up
from poly_pipeline.ingest.lookups import look_up_facts
from poly_pipeline.ingest.plan import Plan, plan_by_senders, plan_fills, plan_other_events, time_of_other_events
from poly_pipeline.markets.freshness import is_daily_refresh_due
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.poly_data.exports import keep_rows_of_lost_parts, update_csv_files
from poly_pipeline.run.keep import drop_old_days, refuse_with_ledger
from poly_pipeline.run.opening import Run
from poly_pipeline.run.start import refuse_unusable_folder, settle_start
from poly_pipeline.schema import Table
from poly_pipeline.spans import Span, intersect
from poly_pipeline.store.table import StoredTable
from poly_pipeline.tables.derived import Derived
from poly_pipeline.tables.trades import TRADES_RECIPE

log = logging.getLogger(__name__)

Added = Mapping[str, int]  # rows, by asset

GAMMA = "Gamma"


class Asset(NamedTuple):
    name: str
    table: Table
    after: tuple[str, ...] = ()
    description: str | None = None  # where it is not the table's


class Step(NamedTuple):
    name: str
    assets: tuple[Asset, ...]
    work: Callable[[Run], Added]
    plan: Callable[[Run], Plan] | None = None  # a fetch, which Dagster runs as several ops


def run_steps(run: Run) -> Counter[str]:
    """Without Dagster. A step that fails stops only those that need it."""
    added, failed, failures = Counter[str](), set[str](), []
    for step in STEPS:
        assets = [asset for asset in step.assets if run.includes(asset.name)]
        if assets and not any(failed.intersection(asset.after) for asset in assets):
            try:
                added.update(step.work(run))
                postponed.report(run, step.name)
                continue
            except PipelineError as error:
                failures.append(str(error))
        failed.update(asset.name for asset in assets)
    if failures:
        raise PipelineError("\n".join(dict.fromkeys(failures)))
    return added


def has_work(run: Run, wanted: Span) -> bool:
    coverage = run.coverage()
    kept = [table for table in (*catalog.EVENT_OF, *catalog.RECIPE_OF) if not run.why_off(table)]
    return bool(
        coverage.holes(FILLS, [wanted], run.sees)
        or is_daily_refresh_due(run.lake)
        or any(intersect(coverage.behind(table), time_of_other_events(run)) for table in kept)
    )


def derive_all(run: Run) -> None:
    """Everything that follows from the events and the markets, with no network."""
    keep_rows_of_lost_parts(run.lake)
    tidy_up(run, catalog.EVENTS, [])
    if run.settings.csv:
        update_csv_files(run.lake, MARKETS)
    _derive_assets(catalog.DERIVED, run)


def finish_fetch(run: Run, step: Step, planned: Plan, fetched: list[Fetched]) -> Added:
    # Other events are optional to the tables that use them, or limit only those tables' coverage.
    with _postponing(run, step.name, step.name) if step is EVENTS_STEP else nullcontext():
        _finish(run, planned, fetched)
        if step is EVENTS_STEP:
            look_up_facts(run)
            for later in plan_by_senders(run, planned.wanted):
                _finish(run, later, [fetch(run, later.holes)])
    return {asset.name: run.added[asset.name] for asset in step.assets}


def _finish(run: Run, planned: Plan, fetched: list[Fetched]) -> None:
    for window in fetched:
        run.added.update(window.added)
    finish(run, planned, [failure for window in fetched for failure in window.failures])


def _fetch(name: str, run: Run) -> Added:
    step = next(step for step in STEPS if step.name == name)
    planned = step.plan(run) if step.plan else Plan([], {}, [])
    return finish_fetch(run, step, planned, [fetch(run, planned.holes)])


def _plan_fills(run: Run) -> Plan:
    """Old days go before new ones come, so that a full disk gets room."""
    if run.settings.keep != run.keep:
        log.info("POLY_KEEP does not apply to a folder with a focus, so nothing is dropped.")
    if run.keep is not None or run.lake.manifest().kept_from:
        refuse_with_ledger(run)
        refuse_unusable_folder(run)
        run.head()
        settle_start(run)
        drop_old_days(run)
    return plan_fills(run)


def _plan_other_events(run: Run) -> Plan:
    with _postponing(run, EVENTS_STEP.name, EVENTS_STEP.name):
        return plan_other_events(run)
    return Plan([], {}, [])


def _markets(run: Run) -> Added:
    closed_since, changed = markets.prepare(run), 0
    with _before_trades(run, "markets"):
        changed = markets.walk_listings(run, closed_since, quickly=run.includes("open_markets"))
    return {"markets": changed}


def _missing_markets(run: Run) -> Added:
    changed = 0
    if not postponed.failure_of(run, GAMMA):
        with _before_trades(run, "missing_markets"):
            changed = markets.look_up_tokens(run)
            if run.refreshes_unresolved and not run.includes("open_markets"):
                changed += markets.refresh_unresolved(run)
    return {"missing_markets": changed}


def _open_markets(run: Run) -> Added:
    if postponed.failure_of(run, GAMMA):
        return {}
    closed_since, changed = markets.prepare(run), 0
    if run.is_retry:  # this step failed in the place of earlier ones, which Dagster does not run again
        EVENTS_STEP.work(run)
        changed += markets.look_up_tokens(run)
    # On the first run every market has only just been fetched.
    if run.refreshes_unresolved or (is_daily_refresh_due(run.lake) and not run.found_no_markets):
        changed += markets.refresh_unresolved(run)
    changed += markets.walk_listings(
        run, closed_since, quickly=False, caught_up=run.includes("markets") and not run.is_retry
    )
    changed += markets.complete_upgraded(run)
    if run.is_retry or (changed and run.includes(TRADES_RECIPE.name)):
        _derive_assets(catalog.DERIVED, run)
    return {"open_markets": changed}


def _derive(run: Run, recipe: Derived) -> int:
    if run.why_off(recipe.table):
        return 0
    added = derive(run.lake, recipe)
    if run.settings.csv:
        with StoredTable(run.lake, recipe.table).transaction():
            update_csv_files(run.lake, recipe.table)
    return added


def _derive_assets(recipes: Sequence[Derived], run: Run) -> Added:
    added = {recipe.table: _derive(run, recipe) for recipe in recipes if run.includes(recipe.asset or recipe.name)}
    return {asset.name: added[asset.table] for asset in ASSETS.values() if asset.table in added}


@contextmanager
def _before_trades(run: Run, step: str) -> Iterator[None]:
    is_awaited = run.includes(TRADES_RECIPE.name)
    with (
        _postponing(run, GAMMA, step) if is_awaited else nullcontext(),
        markets.hurried(run) if is_awaited else nullcontext(),
    ):
        yield


def _postponing(run: Run, about: str, name: str) -> AbstractContextManager[None]:
    """The last selected step that waits for this one reports its failure."""
    reached, reporter = set[str](), None
    for step in STEPS:
        waiting = [
            asset.name for asset in step.assets if run.includes(asset.name) and reached.intersection(asset.after)
        ]
        reporter = step.name if waiting else reporter
        if waiting or step.name == name:
            reached.update(asset.name for asset in step.assets)
    return postponed.postponing(run, about, reporter)


def _asset_of(table: Table) -> str:
    recipe = catalog.RECIPE_OF.get(table)
    return recipe.asset or table.name if recipe else table.name


def _fetch_step(name: str, events: list[Event], after: tuple[str, ...], plan: Callable[[Run], Plan]) -> Step:
    return Step(name, tuple(Asset(event.name, event.table, after) for event in events), partial(_fetch, name), plan)


def _derived_step(name: str, recipes: list[Derived]) -> Step:
    assets = []
    for asset in dict.fromkeys(_asset_of(recipe.table) for recipe in recipes):
        main, *beside = sorted(
            (each for each in recipes if _asset_of(each.table) == asset), key=lambda each: each.name != asset
        )
        inputs = (table for each in (main, *beside) for table in (*each.inputs, *each.optional, *each.finds))
        labels = ("markets", "missing_markets") if main.looks_up else ()
        also = "".join(f" Also keeps {each.name}." for each in beside)
        assets.append(
            Asset(
                asset,
                main.table,
                tuple(dict.fromkeys([*map(_asset_of, inputs), *labels])),
                main.table.description + also,
            )
        )
    return Step(name, tuple(assets), partial(_derive_assets, recipes))


def _derived_steps() -> Iterator[Step]:
    """The ledger's tables are one step, since a step takes time even where it has nothing to do."""

    def step_of(recipe: Derived) -> tuple[bool, str]:
        return (False, "ledger") if catalog.is_ledger(recipe.table) else (True, recipe.asset or recipe.name)

    recipes = [recipe for recipe in catalog.DERIVED if recipe is not TRADES_RECIPE]
    names = list(dict.fromkeys(map(step_of, recipes)))
    for (_, name), group in groupby(sorted(recipes, key=lambda r: (step_of(r)[0], names.index(step_of(r)))), step_of):
        yield _derived_step(name, list(group))


_LOOKED_UP = (
    "One row per market looked up for a stored token that no listing brought. They join the markets table, and are "
    "written to missing_markets.csv."
)
_OPEN = (
    "One row per market, as in markets. This is the slow part of that work, which comes last: once a day, the walk of "
    "every open market, and asking again about traded ones that are unresolved."
)

EVENTS_STEP = _fetch_step(
    "chain_events", [e for e in catalog.EVENTS if e is not FILLS], (FILLS.name,), _plan_other_events
)
STEPS = (
    _fetch_step(FILLS.name, [FILLS], (), _plan_fills),
    Step("markets", (Asset("markets", MARKETS),), _markets),
    Step(
        "missing_markets", (Asset("missing_markets", MARKETS, ("markets", FILLS.name), _LOOKED_UP),), _missing_markets
    ),
    _derived_step(TRADES_RECIPE.name, [TRADES_RECIPE]),
    EVENTS_STEP,
    *_derived_steps(),
    Step("open_markets", (Asset("open_markets", MARKETS, ("missing_markets", "resolutions"), _OPEN),), _open_markets),
)
ASSETS = {asset.name: asset for step in STEPS for asset in step.assets}
