"""An asset definition for each step of the engine."""

import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from poly_pipeline import catalog
from poly_pipeline.defs.checks import evaluations, of_step
from poly_pipeline.defs.metadata import GROUP, column_docs, description, kinds, materialization
from poly_pipeline.defs.naming import TABLES_IO, Naming
from poly_pipeline.defs.step import as_step, priority
from poly_pipeline.ingest import fetch, postponed
from poly_pipeline.ingest.plan import Hole, Plan
from poly_pipeline.quality.checks import Check
from poly_pipeline.run.opening import Run
from poly_pipeline.steps import STEPS, Added, Asset, Step, finish_fetch

_RESOURCES = {"pipeline"}


class LookupConfig(dg.Config):
    refresh_unresolved: bool = Field(
        default=False, description="Also ask again about traded markets that are unresolved. It is done daily anyway."
    )


def build_assets(naming: Naming, undeclared: Sequence[Check]) -> list[dg.AssetsDefinition]:
    return [(_fetching if step.plan else _in_one_op)(step, naming, of_step(step, undeclared)) for step in STEPS]


def _spec(asset: Asset, naming: Naming) -> dg.AssetSpec:
    recipe = catalog.RECIPE_OF.get(asset.table)
    return dg.AssetSpec(
        naming.key(asset.name),
        deps=map(naming.key, asset.after),
        description=description(asset),
        group_name=GROUP,
        kinds=kinds(asset),
        metadata=column_docs(asset.table),
        code_version=str(recipe.version) if recipe else None,
    )


def _results(run: Run, step: Step, added: Added, naming: Naming) -> list[dg.MaterializeResult[None]]:
    postponed.report(run, step.name)
    coverage, chosen = run.coverage(), [asset for asset in step.assets if run.includes(asset.name)]
    return [
        dg.MaterializeResult(
            asset_key=naming.key(asset.name), metadata=materialization(run, coverage, asset, added.get(asset.name, 0))
        )
        for asset in chosen
    ]


def _in_one_op(step: Step, naming: Naming, undeclared: list[Check]) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=naming.op(step.name),
        specs=[_spec(asset, naming).with_io_manager_key(TABLES_IO) for asset in step.assets],
        can_subset=len(step.assets) > 1,
        required_resource_keys=_RESOURCES,
        config_schema=LookupConfig.to_fields_dict() if step.name == "missing_markets" else None,
        op_tags=priority(step),
    )
    def work(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with as_step(context, naming) as run:
            run.refreshes_unresolved |= (context.op_execution_context.op_config or {}).get("refresh_unresolved", False)
            results = _results(run, step, step.work(run), naming)
            checked = evaluations(context, run, undeclared, naming)
        yield from (*results, *checked)

    return work


def _fetching(step: Step, naming: Naming, undeclared: list[Check]) -> dg.AssetsDefinition:
    """A graph: plan windows, fetch each, finish. Only descriptions of time pass between its ops."""
    upstream, is_first = step.assets[0].after, step is STEPS[0]

    def op(name: str, **options: Any) -> Any:
        name = naming.op(name if is_first else f"{name}_of_{step.name}")
        return dg.op(name=name, required_resource_keys=_RESOURCES, tags=priority(step), **options)

    planned_out = dg.Out(Plan, io_manager_key=naming.steps_io)
    windows_out = dg.DynamicOut(list[Hole], io_manager_key=naming.steps_io)

    def plan_windows(context: dg.OpExecutionContext) -> Iterator[Any]:
        """Wanted minus held. One window on one machine, whose threads share the work; many for Celery."""
        with as_step(context, naming) as run:
            planned = step.plan(run) if step.plan else Plan([], {}, [])
            windows = fetch.windows(run, planned.holes)
        yield dg.Output(planned, "planned")
        for index, window in enumerate(windows):
            yield dg.DynamicOutput(window, str(index), "windows")

    def fetch_window(context: dg.OpExecutionContext, window: list[Hole]) -> dg.Output[fetch.Fetched]:
        """A failed segment is passed on to `finish`, so that the other windows and the CSV file are not held up."""
        with as_step(context, naming) as run:
            fetched = fetch.fetch(run, window)
        worker = dg.MetadataValue.text(f"{socket.gethostname()}:{os.getpid()}")
        return dg.Output(fetched, metadata={"rows added": fetched.added.total(), "worker": worker})

    def finish(context: dg.OpExecutionContext, planned: Plan, fetched: list[fetch.Fetched]) -> Iterator[Any]:
        """Fails unless everything wanted is held. Run again by itself after a failure, it fetches what is missing."""
        with as_step(context, naming) as run:
            is_alone = run.is_retry and all(window.run_id != run.id for window in fetched)
            added = step.work(run) if is_alone else finish_fetch(run, step, planned, fetched)
            results = _results(run, step, added, naming)
            checked = evaluations(context, run, undeclared, naming)
        yield from (*results, *checked)

    after = {name: dg.In(dg.Nothing) for name in upstream}
    outs = {asset.name: dg.Out(Any, is_required=is_first, io_manager_key=TABLES_IO) for asset in step.assets}
    plan_op = op("plan_windows", ins=after, out={"planned": planned_out, "windows": windows_out})(plan_windows)
    fetch_op = op("fetch_window", out=dg.Out(fetch.Fetched, io_manager_key=naming.steps_io))(fetch_window)
    finish_op = op("finish", out=outs)(finish)

    @dg.graph(
        name=naming.op(step.name),
        ins={name: dg.GraphIn() for name in upstream},
        out={name: dg.GraphOut() for name in outs},
    )
    def graph(**inputs: Any) -> Any:
        planned, windows = plan_op(**inputs)
        results = finish_op(planned, windows.map(fetch_op).collect())
        return results._asdict() if len(outs) > 1 else results

    specs = {naming.key(asset.name): _spec(asset, naming) for asset in step.assets}
    return dg.AssetsDefinition.from_graph(
        graph,
        keys_by_input_name={name: naming.key(name) for name in upstream},
        keys_by_output_name={name: naming.key(name) for name in outs},
        can_subset=len(outs) > 1,
    ).map_asset_specs(lambda spec: specs[spec.key])
