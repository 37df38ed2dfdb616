"""What every source must do."""

from dataclasses import replace

import polars as pl
import pytest

from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.contracts import EXCHANGES
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.schema import SECOND
from poly_pipeline.sandbox.server import URL_KEY, flaky
from poly_pipeline.sandbox.world import World
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, busy_world, market, order, placed, some_hash, world_of
from poly_pipeline_tests.harness import CHAIN_SOURCES, SOURCES, seen_by


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.slow
def test_every_fill_arrives_once_while_a_fifth_of_the_replies_fail(serve, caplog, source):
    rig = serve(
        busy_world(start=V2_ERA + 13 * 3600, matches=600), source=source, batch_size=10, timeout=0.7, retry_for=120
    )
    rig.sandbox.sqd.most_logs = rig.sandbox.hypersync.most_logs = 40
    rig.sandbox.intercept = flaky(0.2, seed=11)
    rig.run().assert_holds(seen_by(source, rig.world.fills))
    assert caplog.text.count("Trying again") >= 5
    assert URL_KEY not in caplog.text
    assert rig.sandbox.hypersync.token not in caplog.text
    assert {request.service for request in rig.sandbox.requests} == {source, "gamma"}


@pytest.mark.alike_cases
@pytest.mark.parametrize("source", SOURCES)
def test_pages_never_claim_a_second_that_is_not_whole(serve, source):
    rig = serve(busy_world(hours=0.2, matches=400), source=source, batch_size=7)
    rig.sandbox.sqd.most_logs = rig.sandbox.hypersync.most_logs = 20
    span, seconds = Span(V1_ERA + 101, V1_ERA + 600), []
    for page in rig.new_run().source.pages(span, Selection((FILLS,))):
        seconds += page.events[FILLS].rows.select(SECOND).to_series().to_list()
        due = [fill.second for fill in rig.world.fills if span.start <= fill.second < page.end]
        assert [second for second in seconds if second < page.end] == due
    assert (page.end, len(seconds)) == (span.end, len(due))


@pytest.mark.alike_cases
@pytest.mark.parametrize("source", SOURCES)
def test_equal_fills_are_kept_and_a_second_delivery_is_not(serve, source):
    twin = replace(order(0), transaction_hash=some_hash("one transaction"))
    first, second = (replace(fill, log_index=index) for fill, index in zip(placed([twin, twin]), (5, 7), strict=True))
    rig = serve(World([first, first, second], [market(1)]), source=source)
    by_id = rig.sandbox.goldsky._by_time_and_id
    rig.sandbox.goldsky._by_time_and_id = lambda: [by_id()[0], *by_id()]
    rig.run().assert_holds([first, second])


@pytest.mark.parametrize("source", CHAIN_SOURCES)
def test_all_six_exchanges_are_read_and_no_other_contract(serve, source):
    stranger = EXCHANGES[0]._replace(address="0x" + "99" * 20)
    rig = serve(world_of([order(0, on=exchange) for exchange in [*EXCHANGES, stranger]]), source=source)
    # Even from a server that ignores the filter.
    rig.world.matching = lambda first, last, filters: rig.world.between(first, last) if filters else []
    rig.run().assert_holds(rig.world.fills[:6])
    assert rig.table("order_filled")["exchange"].to_list() == [exchange.address for exchange in EXCHANGES]


@pytest.mark.alike_cases
@pytest.mark.parametrize("source", CHAIN_SOURCES)
def test_block_times_are_true_and_a_second_of_two_blocks_stays_whole(serve, source):
    fills = [replace(fill, block=1000 + n) for n, fill in enumerate(placed([order(s) for s in (0, 2, 7, 7, 9)]))]
    rig = serve(World(fills, [market(1)]), source=source)
    rig.sandbox.sqd.most_logs = rig.sandbox.hypersync.most_logs = 0
    rig.sandbox.rpc.logs_have_times, rig.sandbox.rpc.most_blocks = False, 1
    if source != "hypersync":
        final_head, rig.world.head = rig.world.head, 1002
        assert rig.run().cursor()["last_timestamp"] == V1_ERA + 6
        rig.assert_holds(fills[:2])
        rig.world.head = final_head
    rig.run(end=V1_ERA + 10).assert_holds(fills)
    assert rig.table("order_filled").select(SECOND - V1_ERA).to_series().equals(pl.Series([0, 2, 7, 7, 9]))


@pytest.mark.parametrize("source", ["goldsky", "hypersync"])
def test_a_source_without_finality_stays_five_minutes_behind(serve, source):
    rig = serve(busy_world(), source=source).fetch()
    assert rig.cursor()["last_timestamp"] == rig.world.time_of(rig.world.tip) - 300
