import json

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.wire import as_json
from poly_pipeline_tests.builders import V1_ERA, busy_world, in_subgraph_order, order, world_of
from poly_pipeline_tests.harness import Rig, as_rows


@pytest.mark.parametrize("seconds", [[1, 1, 1], [1, 1, 1, 2], [1, 1, 2, 2], [1, 2, 2, 2, 2, 3]])
def test_a_page_that_cuts_a_second_loses_nothing(serve, seconds):
    rig = serve(world_of([order(second) for second in seconds]), source="goldsky", batch_size=2)
    rig.run().assert_holds(rig.world.fills)


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(size=st.integers(1, 9), bursts=st.lists(st.integers(0, 14), max_size=8), first=st.integers(1, 14))
def test_sticky_paging_returns_each_event_once(tmp_path, size, bursts, first):
    world = world_of([order(second) for second, burst in enumerate([first, *bursts]) for _ in range(burst)])
    with Sandbox(world) as sandbox:
        source = Rig(sandbox, tmp_path, {"source": "goldsky", "batch_size": size}).new_run().source
        rows = pl.concat(
            page.events[FILLS].rows for page in source.pages(Span(V1_ERA, V1_ERA + 20), Selection((FILLS,)))
        )
    assert rows["order_hash"].to_list() == [fill.order_hash for fill in in_subgraph_order(world.fills)]


def test_it_spends_at_most_1_1_requests_a_page_with_plain_filters(serve):
    rig = serve(busy_world(hours=0.1, matches=2000), source="goldsky", batch_size=100, workers=1).fetch()
    assert rig.fills() == as_rows(rig.world.fills)
    assert len(rig.asked("goldsky")) <= 1.1 * len(rig.world.fills) / 100
    queries = {request.body["query"] for request in rig.asked("goldsky")}
    assert not any("skip" in query or " or:" in query or "{or:" in query for query in queries)


def test_a_new_folder_starts_at_the_beginning_without_a_file_for_each_empty_day(serve):
    rig = serve(busy_world(), source="goldsky", start=None).run()
    rig.assert_holds(rig.world.fills)
    assert rig.lake.manifest().start == 1668988800
    assert len(list(rig.folder.glob("lake/order_filled/*/*.parquet"))) == 2


@pytest.mark.parametrize("indexed", [V1_ERA - 1, None])
def test_a_replica_that_lags_is_not_taken_for_the_end(serve, indexed):
    rig = serve(busy_world(), source="goldsky", workers=1, retry_for=30)
    behind = {"later": [], "_meta": {"block": {"number": 5, "timestamp": indexed}, "hasIndexingErrors": False}}
    rig.sandbox.intercept = lambda r, answer: as_json({"data": behind}) if len(rig.asked("goldsky")) == 2 else answer(r)
    assert rig.fetch().fills() == as_rows(rig.world.fills)


def test_partial_data_beside_errors_is_not_believed(serve):
    rig = serve(busy_world(), source="goldsky", workers=1)

    def spoil(request, answer):
        reply = json.loads(answer(request).body)
        if "later" in reply["data"]:
            reply = {
                "data": reply["data"] | {"later": []},
                "errors": [{"message": "Failed to get entities from store"}],
            }
        return as_json(reply)

    rig.sandbox.intercept = spoil
    with pytest.raises(PipelineError, match="Failed to get entities"):
        rig.fetch()
    assert rig.cursor()["last_timestamp"] == V1_ERA - 1


def test_a_subgraph_with_another_schema_is_refused_at_once(serve):
    rig = serve(busy_world(), source="goldsky", retry_for=600)
    rig.sandbox.intercept = lambda *_: as_json(
        {"errors": [{"message": "Type `Query` has no field `orderFilledEvents`"}]}
    )
    with pytest.raises(PipelineError, match="POLY_GOLDSKY_URL"):
        rig.fetch()
    assert len(rig.sandbox.requests) == 1
