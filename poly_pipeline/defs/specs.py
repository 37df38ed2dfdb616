"""What Dagster is told of each asset before any run: its inputs, its group and its description."""

from datetime import timedelta

import dagster as dg

from poly_pipeline.defs import metadata
from poly_pipeline.defs.site import Site
from poly_pipeline.defs.windows import WINDOWS
from poly_pipeline.model import catalog
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.pipeline.runner import PUBLISHED
from poly_pipeline.pipeline.steps import ASSETS, Asset

# With these windows, the hourly schedule never causes a warning, and the daily one never a failure.
FRESHNESS = dg.FreshnessPolicy.time_window(fail_window=timedelta(hours=26), warn_window=timedelta(hours=2))


def all_specs(site: Site) -> list[dg.AssetSpec]:
    specs = [spec_of(asset, site) for asset in ASSETS.values()]
    if site.publishes:
        published = dg.AssetSpec(
            site.key(PUBLISHED),
            deps=[site.key(TRADES.name)],
            description="No table: it uploads what is new in the folder to POLY_PUBLISH_URL, after all other assets.",
            group_name=site.name(metadata.GROUP_OF_PUBLISHING),
            freshness_policy=FRESHNESS,
            skippable=True,
        )
        specs.append(published.with_io_manager_key(site.tables_io))
    return specs


def spec_of(asset: Asset, site: Site) -> dg.AssetSpec:
    """Return the asset's Dagster spec, with its dependencies, group and description."""
    recipe = catalog.RECIPE_OF.get(asset.table)
    windows = [WINDOWS] if site.on_celery and asset.name == FILLS.name else []
    return dg.AssetSpec(
        site.key(asset.name),
        deps=map(site.key, [*_shown_inputs(asset), *windows]),
        description=metadata.description(asset),
        group_name=site.name(metadata.group(asset)),
        kinds=metadata.kinds(asset),
        metadata=metadata.column_docs(asset),
        code_version=str(recipe.version) if recipe else None,
        freshness_policy=FRESHNESS,
        skippable=True,
    ).with_io_manager_key(site.tables_io)


def _shown_inputs(asset: Asset) -> list[str]:
    """Return the names of the assets that the graph shows before this one."""
    # The other events take the fills' time, but are not made from them. Their sixteen edges would bury the graph.
    if asset.table in catalog.EVENT_OF:
        return []
    # Dagster warns of an input that was never made, also where the asset does well without it.
    return [
        *asset.needs,
        *(name for name in asset.uses if _is_off_by_default(asset) or not _is_off_by_default(ASSETS[name])),
    ]


def _is_off_by_default(asset: Asset) -> bool:
    return catalog.is_ledger(asset.table) or "everyone" not in catalog.kept_for(asset.table)
