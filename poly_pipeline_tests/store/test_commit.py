import json
import tempfile
from itertools import pairwise
from pathlib import Path
from unittest import mock

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, Span, parse_time, union
from poly_pipeline.model.events.contracts import (
    EXCHANGES,
    OLD_FEE_MODULES,
    V1,
    names,
)
from poly_pipeline.model.events.fee_refunds import REFUNDS
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.schema import SECOND, as_time
from poly_pipeline.store import parts
from poly_pipeline.store.batch import Batch
from poly_pipeline.store.commit import commit, join_small_parts
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.manifest import Manifest
from poly_pipeline.store.parts import within
from poly_pipeline.store.scope import Scope, held, holes
from poly_pipeline.store.table import StoredTable
from poly_pipeline_tests.builders import V1_ERA, busy_world
from poly_pipeline_tests.harness import cli, fingerprint, read_table

MIGRATION = parse_time("2026-03-30")
# Seconds around three midnights, one of them the migration's.
SECONDS = [MIGRATION + day * DAY + offset for day in (-1, 0, 2) for offset in range(-4, 5)]
TRUTH = (
    pl.DataFrame({"second": [second for second in SECONDS for _ in range(second % 4)]})
    .with_row_index("log_index")
    .with_columns(timestamp=as_time(pl.col("second")))
)

commits = st.tuples(
    st.sampled_from(["sqd", "goldsky", "import"]),
    st.sampled_from(SECONDS),
    st.sampled_from(SECONDS),
    st.integers(0, 2),
    st.sampled_from(["fill", "fill", "repair", "join"]),
)


@pytest.mark.slow
@pytest.mark.parametrize(("event", "fewer"), [(FILLS, V1), (REFUNDS, names(OLD_FEE_MODULES))], ids=["fills", "refunds"])
@settings(max_examples=100)
@given(steps=st.lists(commits, min_size=1, max_size=7))
def test_any_commits_leave_each_held_row_once_and_never_narrow_what_is_held(event, fewer, steps):
    truth, everything = event.table.conform(TRUTH), Scope(event)
    narrower = truth.filter((SECOND < MIGRATION) | (pl.col("log_index") % 2 == 0))
    with tempfile.TemporaryDirectory() as folder, mock.patch.multiple(parts, FULL_ROWS=4, MOST_ROWS=6):
        table = StoredTable(Lake(Path(folder), for_one_run=True), event.table)
        asked, asked_of_chain, lineages = [], [], {}
        for source, one, other, tail, action in steps:
            span, seen = Span(*sorted((one, other))), truth if source == "sqd" else narrower
            tail_rows = within(seen, Span(span.end, span.end + 1)).head(0 if source == "sqd" else tail)
            last_id = "id" if source == "goldsky" and tail_rows.height else None
            scope = everything if source == "sqd" else Scope(event, fewer)
            batch = Batch(span, pl.concat([within(seen, span), tail_rows]), source, scope.contracts, last_id)
            with table.transaction() as transaction:
                commit(transaction, batch, scope, repair=action == "repair" and source != "import")
            if action == "join":
                join_small_parts(table, [span])
            asked.append(span)
            asked_of_chain += [span] * (source == "sqd")

            stored = table.parts()
            assert held(stored) == union(asked)
            assert not holes(stored, asked_of_chain, everything)
            assert not any(first.extent.overlaps(second.extent) for first, second in pairwise(stored))
            for part in stored:
                rows, seen = table.rows_of(part), truth if part.source == "sqd" else narrower
                assert rows.equals(within(seen, part.extent).head(within(seen, part.span).height + part.tail_rows))
                assert within(rows, Span(part.day, part.day + DAY)).height == part.rows <= 6 + 3
                # What the CSV files and the derived tables rely on.
                earlier = lineages.get(part.lineage, rows.clear())
                assert rows.head(earlier.height).equals(earlier)
                lineages[part.lineage] = rows


def test_a_part_grows_in_place_until_it_is_full(serve, monkeypatch):
    monkeypatch.setattr(parts, "FULL_ROWS", 300)
    rig = serve(busy_world())
    for minutes in range(10, 130, 10):
        rig.fetch(end=V1_ERA + 60 * minutes)
    sizes = [part.rows for part in StoredTable(rig.lake, ORDER_FILLED).parts()]
    assert len(sizes) == 3
    assert min(sizes[:2]) >= 300
    assert read_table(rig.folder, "order_filled").height == len(rig.world.fills)


@pytest.mark.parametrize(("sizes", "joined"), [([9, 9, 9], [27]), ([9, 60], [69]), ([60, 9, 60], [69, 60])])
def test_short_parts_are_joined_unless_both_are_half_full(tmp_path, monkeypatch, sizes, joined):
    monkeypatch.setattr(parts, "FULL_ROWS", 100)
    table = StoredTable(Lake(tmp_path), ORDER_FILLED)
    with table.transaction() as transaction:
        for second, size in enumerate(sizes, start=V1_ERA):
            rows = pl.select(log_index=pl.int_range(size), timestamp=as_time(pl.lit(second, pl.Int64)))
            batch = Batch(Span(second, second + 1), ORDER_FILLED.conform(rows), "sqd", V1)
            transaction.write(batch.as_part(), batch.rows)
    join_small_parts(table, [Span(V1_ERA, V1_ERA + len(sizes))])
    assert [part.rows for part in table.parts()] == joined


def test_a_newer_format_is_refused_by_writers_and_readers(serve_synced):
    rig = serve_synced(busy_world())
    manifest = json.loads(rig.lake.manifest_file.read_text())
    rig.lake.manifest_file.write_text(json.dumps(manifest | {"format_version": 99, "novelty": True}))
    before = fingerprint(rig.folder)
    with pytest.raises(PipelineError, match=r"format version 99.*upgrade"):
        rig.run()
    for command in (["status"], ["sql", "select 1"], ["verify", "--offline"]):
        assert "format version 99" in cli(*command, "-d", rig.folder, expect=1).output
    assert fingerprint(rig.folder) == before


def test_made_up_and_real_data_refuse_to_share_a_folder(serve):
    rig = serve(busy_world()).fetch()
    with pytest.raises(PipelineError, match="holds real data"):
        rig.fetch(made_up=True)
    demo = rig.beside("demo").fetch(made_up=True)
    assert demo.lake.manifest() == Manifest(True, V1_ERA, None, V1_ERA, tuple(sorted(names(EXCHANGES))), True)
    with pytest.raises(PipelineError, match="holds made-up data"):
        demo.fetch()
