"""Making snapshots, each from the one before it and the days between."""

import tempfile
from pathlib import Path

import polars as pl

from poly_pipeline.answers.planning.snapshots import Snapshot, goes_by_gamma, newest_snapshot, wanted_snapshots
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.answers.sql import database as views
from poly_pipeline.answers.sql.macros import Scene, flows_table
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import Span
from poly_pipeline.store import files, parquet
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.state import State
from poly_pipeline.store.table import again_if_replaced


@again_if_replaced
def update_snapshots(lake: Lake) -> None:
    with lake.lock("snapshots"):
        coverage = Coverage(lake)
        wanted = wanted_snapshots(coverage, flows_table(coverage))
        lacking = [each for each in wanted if not each.path.exists()]
        with Progress("Carrying positions forward", "snapshots", len(lacking)) as progress:
            for snapshot in lacking:
                _make(lake, snapshot)
                progress.advance(1)
        for path in set(lake.state.glob(State.SNAPSHOT.name_for("*"))) - {each.path for each in wanted}:
            files.remove(path)


def _make(lake: Lake, snapshot: Snapshot) -> None:
    reading = Reading(lake, as_of=snapshot.second)
    flows = flows_table(coverage := reading.coverage)
    before = newest_snapshot(coverage, flows, snapshot.second - 1)
    scene = Scene(reading, flows, Span(0, snapshot.second), snapshot=before, trusts_gamma=goes_by_gamma(coverage))
    with views.connect_frugally(scene) as tables, tempfile.TemporaryDirectory(prefix="poly-pipeline-") as scratch:
        tables.narrow_to_wallets()
        tables.sql("FROM _snapshot").write_parquet(str(plain := Path(scratch, "rows.parquet")))
        with plain.open("rb") as file:
            content = parquet.encode_stream(pl.scan_parquet(file), {"second": snapshot.second})
    if snapshot in wanted_snapshots(Coverage(lake), flows):  # else another run has changed an old day meanwhile
        files.replace(snapshot.path, content)
