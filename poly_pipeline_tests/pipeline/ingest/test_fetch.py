import errno
import logging
import shutil
import threading
from collections import defaultdict

import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import DAY, HOUR, Span, parse_time
from poly_pipeline.model.events.contracts import Contract, living
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED, V2_FILL
from poly_pipeline.pipeline.ingest import fetch, row_buffer
from poly_pipeline.pipeline.ingest.plan import plan_fills
from poly_pipeline.sandbox.wire import Response
from poly_pipeline.store import parquet, parts
from poly_pipeline.store.scope import held
from poly_pipeline.store.table import StoredTable
from poly_pipeline_tests.builders import (
    V1_ERA,
    V2_ERA,
    V2_EXCHANGE,
    busy_world,
    in_subgraph_order,
    order,
    swap,
    world_of,
    write,
)
from poly_pipeline_tests.harness import SOURCES, as_rows, seen_by, wait_for


def streams(rig):
    """The seconds that each request for logs asked for."""
    blocks = [(r.body["fromBlock"], r.body["toBlock"]) for r in rig.asked("sqd", "/finalized-stream") if r.body["logs"]]
    return [Span(*map(rig.world.time_of, (first, last + 1))) for first, last in blocks if first != rig.world.head]


def failing_in(rig, span, times=10**9):
    failures = []

    def intercept(request, answer):
        is_inside = (
            request.route == "/finalized-stream"
            and request.body["logs"]
            and span.start <= rig.world.time_of(request.body["fromBlock"]) < span.end
        )
        if is_inside and len(failures) < times:
            failures.append(request)
            return Response(503)
        return answer(request)

    rig.sandbox.intercept = intercept
    return failures


@pytest.fixture
def batches(monkeypatch):
    """What is committed, by table."""
    found, store = defaultdict(list), row_buffer.store

    def noting(run, event, batch):
        found[event.name].append(batch)
        return store(run, event, batch)

    monkeypatch.setattr(row_buffer, "store", noting)
    return found


def test_an_empty_range_one_that_fails_once_and_a_normal_one_are_all_held(serve):
    rig = serve(world_of([order(1100), order(2500)]), start=V1_ERA, end=V1_ERA + 2900, workers=3, retry_for=60)
    failures = failing_in(rig, Span(V1_ERA + 960, V1_ERA + 1900), times=1)
    rig.run().assert_holds(rig.world.fills)
    assert len(failures) == 1
    assert held(StoredTable(rig.lake, ORDER_FILLED).parts()) == [Span(V1_ERA, V1_ERA + 2900)]


@pytest.mark.very_slow
def test_a_segment_that_fails_for_good_costs_nothing_but_itself(serve):
    rig = serve(busy_world(hours=5), end=V1_ERA + 5 * HOUR, workers=5)
    second = Span(V1_ERA + HOUR, V1_ERA + 2 * HOUR)
    failing_in(rig, second)
    assert f"Still missing: {second}" in rig.main_job(expect=1)
    assert rig.fills() == as_rows(fill for fill in rig.world.fills if not second.start <= fill.second < second.end)
    assert rig.cursor()["last_timestamp"] == second.start - 1
    assert len(rig.csv("goldsky/orderFilled.csv")) == sum(fill.second < second.start for fill in rig.world.fills)

    failing_in(rig, second, times=0)
    rig.sandbox.requests.clear()
    rig.run().assert_holds(rig.world.fills)
    assert {span & second == span for span in streams(rig)} == {True}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.slow
def test_the_files_are_the_same_for_any_number_of_workers(serve, source):
    one = serve(busy_world(start=V1_ERA + 13 * HOUR, matches=500), source=source, batch_size=25, workers=1)
    one.sandbox.sqd.most_logs = one.sandbox.hypersync.most_logs = 50
    many = one.beside("many", workers=7)
    many.run().assert_same_as(one.run())
    assert len(many.stored("order_filled").parts()) == 2


def test_idle_workers_take_over_from_a_busy_one(serve):
    rig = serve(world_of([*(order(n // 2) for n in range(1200)), order(DAY)]), source="goldsky", batch_size=20)
    at_once, most, counting = set(), [0], threading.Lock()

    def count(request, answer):
        is_busy_stretch = int(request.body.get("variables", {}).get("second", 2**40)) < V1_ERA + 600
        with counting:
            at_once.update([id(request)] * is_busy_stretch)
            most[0] = max(most[0], len(at_once))
        rig.sandbox.closing.wait(0.1)
        at_once.discard(id(request))
        return answer(request)

    rig.sandbox.intercept = count
    assert rig.fetch(workers=5).fills() == as_rows(rig.world.fills)
    assert most[0] >= 4


def test_rows_are_committed_while_a_request_hangs(serve, monkeypatch):
    monkeypatch.setattr(fetch, "COMMIT_EVERY", 0.3)
    rig = serve(world_of([order(second) for second in range(30)]), source="goldsky", batch_size=10, workers=1)

    def wait_for_the_commit(request, answer):
        if len(rig.asked("goldsky")) == 3:
            wait_for(lambda: rig.cursor()["sticky_timestamp"] == V1_ERA + 9, "the first page is committed", 30)
        return answer(request)

    rig.sandbox.intercept = wait_for_the_commit
    assert rig.fetch().fills() == as_rows(rig.world.fills)


@pytest.mark.parametrize("workers", [1, 4])
def test_rows_are_committed_before_too_many_wait(serve, monkeypatch, batches, workers):
    monkeypatch.setattr(fetch, "COMMIT_EVERY", HOUR)
    monkeypatch.setattr(fetch, "MOST_BUFFERED_CELLS", 100 * len(ORDER_FILLED.columns))
    rig = serve(busy_world(), workers=workers)
    rig.sandbox.sqd.most_logs = 20
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    largest = max(batch.rows.height for batch in batches["order_filled"])
    assert 100 / workers <= largest <= 100 + 2 * 20 < len(rig.world.fills) / 4


def test_a_table_with_few_rows_is_not_committed_whenever_another_is_full(serve, monkeypatch, batches):
    monkeypatch.setattr(fetch, "COMMIT_EVERY", HOUR)
    monkeypatch.setattr(parts, "FULL_ROWS", 300)
    rig = serve(busy_world(ledger=True), ledger=True, workers=1)
    rig.sandbox.sqd.most_logs = 200
    assert rig.run().fills() == as_rows(rig.world.fills)
    assert len(batches["transfers"]) > len(batches["order_filled"]) > len(batches["merges"]) == 1
    monkeypatch.setattr(fetch, "COMMIT_EVERY", 0)
    rig.assert_same_as(rig.beside("all-at-once").run())


def test_a_new_folder_starts_an_hour_before_the_head_and_says_how_to_get_more(serve, caplog):
    caplog.set_level(logging.INFO)
    rig = serve(busy_world(), start=None).run()
    start = rig.world.time_of(rig.world.head) - HOUR
    rig.assert_holds([fill for fill in rig.world.fills if fill.second >= start])
    assert "one hour before the newest block" in caplog.text
    assert "POLY_START" in caplog.text


def test_an_earlier_start_fills_in_the_past_and_a_narrower_window_deletes_nothing(serve):
    rig = serve(busy_world()).run(start=V1_ERA + HOUR)
    rig.run(start="all").assert_holds(rig.world.fills)
    rig.run(start=V1_ERA + 60, end=V1_ERA + 120).run(start=V1_ERA + HOUR).assert_holds(rig.world.fills)
    assert rig.lake.manifest().start == V1_ERA + HOUR


def test_a_window_apart_lives_in_the_lake_alone_until_the_two_join(serve, caplog):
    rig = serve(busy_world()).run(start=V1_ERA + HOUR)
    in_csv = rig.fills_csv.read_bytes()
    rig.run(start=V1_ERA, end=V1_ERA + 600)
    assert "in the Parquet files alone" in caplog.text
    assert (rig.fills_csv.read_bytes(), rig.lake.manifest().start) == (in_csv, V1_ERA + HOUR)
    assert rig.fills() == as_rows(fill for fill in rig.world.fills if not 600 <= fill.second - V1_ERA < HOUR)
    rig.run(start=V1_ERA + 600, end=V1_ERA + HOUR).assert_holds(rig.world.fills)


def test_a_first_start_at_which_nothing_was_fetched_does_not_pin_the_csv_files(serve):
    rig = serve(busy_world())
    failing_in(rig, Span(0, V1_ERA + HOUR))
    with pytest.raises(PipelineError):
        rig.run(workers=1)
    rig.run(start=V1_ERA + HOUR).assert_holds([fill for fill in rig.world.fills if fill.second >= V1_ERA + HOUR])


@pytest.mark.parametrize(("source", "skipped"), [("goldsky", 3), ("sqd", 1)])
def test_a_lone_cursor_file_is_believed_once(serve, source, skipped):
    rig = serve(world_of([order(0), *[order(5)] * 4, order(9)]), source=source, start=None)
    fills = in_subgraph_order(rig.world.fills)
    cursor = (
        f'{{"last_timestamp": {V1_ERA - 50}, "last_id": "{fills[2].subgraph_id}", "sticky_timestamp": {V1_ERA + 5}}}'
    )
    write(rig.cursor_file, cursor)
    rig.run().run().assert_holds(fills[skipped:])
    rig.run(start=V1_ERA, end=V1_ERA + 5).run(start=V1_ERA, end=V1_ERA + 30).assert_holds(fills)


def test_a_chain_source_replaces_what_the_subgraph_could_not_see(serve):
    migration = parse_time("2026-03-30") - V1_ERA
    orders = [
        order(migration - 50),
        order(migration + 10),
        order(migration + 10, on=V2_EXCHANGE),
        order(migration + 99),
    ]
    rig = serve(world_of(orders)).run(source="goldsky")
    rig.assert_holds(seen_by("goldsky", rig.world.fills))

    # A window elsewhere leaves the CSV file as it is.
    rig.run(start=rig.world.start - 100, end=rig.world.start - 90)
    assert len(rig.csv("goldsky/orderFilled.csv")) == 3

    rig.run().assert_holds(rig.world.fills)
    assert rig.table("order_filled")["block_number"].is_null().to_list() == [True, False, False, False]
    assert rig.table("daily_volume")["maker_usd"].to_list() == [60, 180]
    rig.run(source="goldsky").assert_holds(rig.world.fills)


def test_a_new_row_in_the_table_of_exchanges_makes_holes_from_its_first_day(serve, monkeypatch):
    new = Contract("v4", "0x" + "44" * 20, living("2026-10-02"))
    late = V2_ERA - V1_ERA
    rig = serve(world_of([order(late), order(late + DAY, on=new), order(late + DAY + 5)])).run()
    assert rig.fills().total() == 2
    for declared in (V2_FILL, FILLS):
        monkeypatch.setitem(vars(declared), "contracts", (*declared.contracts, new))
    rig.sandbox.requests.clear()
    rig.run().assert_holds(rig.world.fills)
    assert min(span.start for span in streams(rig)) == parse_time("2026-10-02")


@pytest.mark.alike_cases
@pytest.mark.parametrize("csv", [True, False])
def test_a_fetch_that_the_disk_cannot_hold_is_warned_of(serve, monkeypatch, caplog, csv):
    usage = shutil.disk_usage(".")._replace(free=200_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    rig = serve(busy_world(), csv=csv)
    rig.sandbox.sqd.most_logs, rig.sandbox.latency = 20, 0.05
    rig.fetch(workers=2)
    assert ("POLY_CSV=false" in caplog.text) == csv


def test_a_long_step_logs_its_rate_and_the_time_left(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    clock = iter([0, 20, 20, 21, 21])
    monkeypatch.setattr("poly_pipeline.base.progress.time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with Progress("Fetching fills", "rows", 7000) as progress:
        progress.advance(1000)
    assert caplog.messages == ["Fetching fills: 1,000 rows, 50 a second, about 2 min left"]


def test_an_idle_run_reads_no_rows(serve_synced, monkeypatch):
    rig = serve_synced(busy_world())
    read, original = [], parquet.scanning
    monkeypatch.setattr(parquet, "scanning", lambda path, *rest: read.append(path) or original(path, *rest))
    rig.run()
    # The pages that overlap the last run's are compared with their buckets.
    assert {path.parent.parent.name for path in read} <= {"markets"}


def test_the_subgraph_carries_the_csv_files_on_after_a_chain_source(serve):
    rig = serve(busy_world(start=V2_ERA)).run(end=V2_ERA + HOUR).run(source="goldsky", start=V2_ERA + HOUR)
    rig.assert_holds([fill for fill in rig.world.fills if fill.second < V2_ERA + HOUR or fill.is_v1])


def test_a_cursor_file_does_not_count_beside_a_start(serve):
    rig = serve(busy_world())
    write(rig.cursor_file, f'{{"last_timestamp": {V1_ERA + HOUR}, "last_id": null, "sticky_timestamp": null}}')
    rig.run(end=V1_ERA + 600).assert_holds([fill for fill in rig.world.fills if fill.second < V1_ERA + 600])


def test_a_stop_is_obeyed_however_quick_the_replies(serve):
    rig = serve(busy_world(), source="goldsky", batch_size=2, workers=1)
    run = rig.new_run()
    rig.sandbox.intercept = lambda r, answer: (
        len(rig.sandbox.requests) == 6 and run.source.http.stop.set(),
        answer(r),
    )[1]
    fetch.fetch(run, plan_fills(run).holes)
    assert len(rig.sandbox.requests) == 6


def test_other_events_that_cannot_be_planned_hold_up_no_table_and_fail_the_run(serve, monkeypatch):
    def refuse(_):
        raise PipelineError("The source has no head.")

    rig = serve(world_of(swap(0)))
    monkeypatch.setattr("poly_pipeline.pipeline.ingest.other_events.plan_other_events", refuse)
    with pytest.raises(PipelineError, match="no head"):
        rig.run()
    assert rig.table("wallet_flows").height == 2


def test_a_full_disk_fails_the_fetch_and_leaves_the_source_to_the_later_steps(serve, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = serve(busy_world()).new_run()
    monkeypatch.setattr(row_buffer, "store", refuse)
    assert "The disk is full" in fetch.fetch(run, plan_fills(run).holes)[0]
    assert run.source.head() == run.head()
