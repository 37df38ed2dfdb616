"""Making snapshots, each from the one before it and the days between."""

import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import default_flows
from poly_pipeline.answers.planning.snapshots import PositionSnapshot, goes_by_gamma, newest_snapshot, wanted_snapshots
from poly_pipeline.answers.sql.database import open_database
from poly_pipeline.answers.sql.inputs import Inputs
from poly_pipeline.answers.sql.public_views import plan_for_views
from poly_pipeline.base.progress import Progress
from poly_pipeline.store import files, parquet
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.soundness import find_damage
from poly_pipeline.store.state import State
from poly_pipeline.store.table import again_if_replaced


@again_if_replaced
def update_snapshots(lake: Lake) -> None:
    """Make each snapshot that is missing, out of date or damaged, and remove those that are no longer wanted."""
    with lake.lock("snapshots"):
        coverage = Coverage(lake)
        wanted = wanted_snapshots(coverage, default_flows(coverage))
        folder = lake.state_path(State.SNAPSHOT)
        for damaged in find_damage(folder, [each.path.name for each in wanted]):
            files.remove(damaged.path)
        lacking = [each for each in wanted if not each.path.exists()]
        with Progress("Carrying positions forward", "snapshots", len(lacking)) as progress:
            for snapshot in lacking:
                _make(lake, snapshot)
                progress.advance(1)
        for path in set(lake.state.glob(State.SNAPSHOT.name_for("*"))) - {each.path for each in wanted}:
            files.remove(path)


def _make(lake: Lake, snapshot: PositionSnapshot) -> None:
    folder = Folder.open(lake)
    plan = plan_for_views(folder, snapshot.second, ())
    plan = replace(
        plan,
        snapshot=newest_snapshot(folder.coverage, plan.flows, snapshot.second - 1),
        only_traded_markets=True,
        trusts_gamma=goes_by_gamma(folder.coverage),
    )
    with open_database(Inputs(plan)) as database, tempfile.TemporaryDirectory(prefix="poly-pipeline-") as scratch:
        without_checksum = Path(scratch, "rows.parquet")
        database.relation("FROM _snapshot").write_parquet(str(without_checksum))
        with without_checksum.open("rb") as file:
            content = parquet.encode_stream(pl.scan_parquet(file), {"second": snapshot.second})
    # Another run may have changed an old day meanwhile, and then these rows are out of date already.
    if snapshot in wanted_snapshots(Coverage(lake), plan.flows):
        files.replace(snapshot.path, content)
