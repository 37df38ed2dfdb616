"""What a source says is checked, and what it refuses is asked for in another way."""

import gzip
import json
import logging
import socket
import tracemalloc
from dataclasses import replace

import pytest

from poly_pipeline import Reader
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.sandbox.server import URL_KEY
from poly_pipeline.sandbox.wire import Response, as_json
from poly_pipeline.sources import http, transport
from poly_pipeline.sources.stride import Ceiling
from poly_pipeline_tests.builders import V1_ERA, M, T, busy_world, order, swap, world_of
from poly_pipeline_tests.harness import CHAIN_SOURCES, SOURCES, as_rows
from poly_pipeline_tests.sources.test_chain import widths


def asks_for_logs(request):
    body = request.body if isinstance(request.body, dict) else {}
    return bool(body.get("logs")) or body.get("method") == "eth_getLogs"


@pytest.mark.alike_cases
@pytest.mark.parametrize("late_by", [1, 900, -900])
def test_a_boundary_block_is_proved_by_its_neighbours_times(serve, late_by):
    rig = serve(busy_world())
    rig.sandbox.sqd.names_blocks_late_by = late_by
    rig.run().assert_holds(rig.world.fills)
    assert "They agree" in rig.cli("verify", "--start", V1_ERA + 600, "--repair").stdout
    rig.assert_holds(rig.world.fills)


@pytest.mark.usefixtures("short_pauses")
def test_a_head_of_null_is_asked_for_again(serve, caplog):
    rig = serve(busy_world(), retry_for=60)
    rig.sandbox.sqd.null_heads = 5
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert "TypeError" not in caplog.text


@pytest.mark.parametrize("lines_at_once", [1, 2**20])
@pytest.mark.slow
def test_whole_lines_that_came_in_time_are_kept(serve, monkeypatch, lines_at_once):
    monkeypatch.setattr(transport, "LINES_AT_ONCE", lines_at_once)
    rig, sent = serve(busy_world(hours=0.1, matches=60), timeout=1, workers=1), []

    def slowly(request, answer):
        sent.append(request.body["fromBlock"]) if asks_for_logs(request) else None
        return replace(answer(request), gzip=False, delivery="line by line")

    rig.sandbox.intercept = slowly
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert sent == sorted(set(sent))
    assert len(sent) > 2


def test_the_lines_of_a_reply_that_breaks_off_are_not_taken_twice(serve, monkeypatch):
    monkeypatch.setattr(transport, "_PIECE_BYTES", 500)
    monkeypatch.setattr(transport, "LINES_AT_ONCE", 1)
    rig, deliveries = serve(busy_world(hours=0.1, matches=200), retry_for=60, workers=1), ["torn"]
    rig.sandbox.intercept = lambda request, answer: (
        replace(answer(request), delivery=deliveries.pop())
        if deliveries and asks_for_logs(request)
        else answer(request)
    )
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert not deliveries


REFUSALS = {
    "no answer": Response(200, delivery="stalled"),
    "408": as_json({"error": {"code": 30, "message": "Request timeout on the free plan"}}, 408),
    "unknown words": as_json({"error": {"code": -32099, "message": "computer says no"}}),
    "unknown words, as a bad call": as_json({"error": {"code": -32602, "message": "nope"}}, 400),
    "502": Response(502),
}


@pytest.mark.parametrize("refusal", REFUSALS)
@pytest.mark.slow
def test_any_repeated_failure_of_a_log_request_narrows_the_range(serve, refusal):
    rig = serve(busy_world(hours=0.2), source="rpc", workers=1, retry_for=60, timeout=1)
    rig.sandbox.intercept = lambda r, answer: (
        REFUSALS[refusal] if asks_for_logs(r) and widths(rig)[-1] > 30 else answer(r)
    )
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert sum(width > 30 for width in widths(rig)) <= 8


def test_hypersyncs_413_narrows_the_range(serve):
    rig = serve(busy_world(hours=0.2), source="hypersync")
    rig.sandbox.hypersync.most_blocks = 30
    assert rig.fetch().fills() == as_rows(rig.world.fills)


def test_a_narrowed_range_grows_back_slowly():
    ceiling, asked = Ceiling(), []
    ceiling.failed(100)
    for _ in range(12):
        asked.append(ceiling.blocks)
        ceiling.served(ceiling.blocks)
    assert asked == [50] * 4 + [76] * 4 + [115] * 4


def test_gzip_may_come_in_several_members_and_damaged_gzip_is_asked_for_again(serve, caplog):
    rig, damage = serve(busy_world(hours=0.2), retry_for=60, workers=1), [b"not gzip"]

    def in_members(request, answer):
        response = answer(request)
        if not asks_for_logs(request):
            return response
        members = [gzip.compress(line) for line in response.body.splitlines(True)]
        members[:0] = [damage.pop()] if damage else []
        return Response(200, b"".join(members), {"Content-Encoding": "gzip"})

    rig.sandbox.intercept = in_members
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert caplog.text.count("could not be unpacked") == 1


def test_a_reply_that_unpacks_without_end_is_refused_in_bounded_memory(serve, monkeypatch):
    monkeypatch.setattr(transport, "LARGEST_REPLY", 4 * 2**20)
    rig, bomb = serve(busy_world(), retry_for=60), gzip.compress(bytes(2**24)) * 128
    rig.sandbox.intercept = lambda *_: Response(200, bomb, {"Content-Encoding": "gzip"})
    run = rig.new_run()
    tracemalloc.start()
    with pytest.raises(PipelineError, match="larger than 4 MB"):
        run.head()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26


@pytest.mark.parametrize("source", SOURCES)
def test_an_odd_log_is_kept_aside_whole_and_stops_nothing(serve, source):
    rig = serve(world_of([*swap(0), replace(order(5), maker_amount=2**63), *swap(9)]), source=source).run()
    odd = rig.world.fills[2]
    rig.assert_holds([fill for fill in rig.world.fills if fill is not odd])
    (kept,) = rig.status()["odd_logs"]
    assert kept.get("data", odd.log()[1]) == odd.log()[1]
    assert kept.get("makerAmountFilled", str(2**63)) == str(2**63)
    assert odd.transaction_hash in rig.cli("status").stdout
    with pytest.warns(UserWarning, match="1 log of that time could not be decoded"):
        Reader(rig.folder).volume()
    rig.cli("verify")


@pytest.mark.parametrize("amounts", [[2 * 10**18], [5 * 10**18] * 2])
def test_no_sum_wraps(serve, amounts):
    huge = [replace(order(0, T, taker=M), maker_amount=amount, taker_amount=amount) for amount in amounts]
    reader, dollars = Reader(serve(world_of(huge)).run().folder), sum(amounts) / 1e6
    assert reader.positions()["bought_usd"].to_list() == reader.volume()["maker_usd"].to_list() == [dollars]
    assert reader.candles()["shares"].to_list() == [dollars]
    assert reader.wallets()[["pnl_usd", "volume_usd"]].to_numpy().tolist() == [[0, dollars]]


@pytest.mark.parametrize("source", CHAIN_SOURCES)
@pytest.mark.parametrize("fault", ["a later block", "another time", "out of order"])
def test_logs_outside_what_was_asked_for_are_not_believed(serve, source, fault):
    rig = serve(world_of([order(second) for second in (0, 10, 20, 500)]), source=source, end=V1_ERA + 100, workers=1)
    run, (first, second, *_, last) = rig.new_run("order_filled"), rig.world.fills
    read, wrong = run.source._logs, {"a later block": last.block, "out of order": second.block + 15}.get(fault)

    def misread(*asked):
        found = read(*asked)
        column, value = ("block_number", wrong) if wrong else ("second", first.second - 50)
        return found._replace(logs=found.logs.with_columns(found.logs[column].scatter(0, value)))

    run.source._logs = misread
    with pytest.raises(PipelineError, match="were asked for, and others"):
        rig.steps_of(run)
    assert not rig.fills()


def test_a_removed_log_is_no_fill(serve):
    rig = serve(world_of(swap(0)), source="rpc")
    rig.sandbox.rpc.removed = [rig.world.fills[0].as_log()._replace(log_index=77)]
    assert rig.fetch().fills() == as_rows(rig.world.fills)


def test_a_subgraph_with_indexing_errors_is_not_believed(serve):
    rig = serve(busy_world(), source="goldsky")
    rig.sandbox.goldsky.has_indexing_errors = True
    with pytest.raises(PipelineError, match="indexing errors"):
        rig.fetch()


def test_a_dead_proxy_is_named(serve, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{deaf.getsockname()[1]}"
        for name, value in (("http_proxy", f"http://me:s3cr3t@{place}"), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        rig = serve(busy_world())
        for command in ("sync", "doctor"):
            output = rig.cli(command, expect=1).output
            assert f"proxy at {place}, which HTTP_PROXY" in output
            assert "s3cr3t" not in output


@pytest.mark.parametrize("source", ["rpc", "hypersync"])
@pytest.mark.parametrize("fault", ["no list", "null", "an object", "a null log", "a list beside an error", "cut short"])
def test_a_reply_that_is_not_a_whole_list_of_logs_is_no_empty_range(serve, source, fault):
    rig, key = serve(world_of(swap(0)), source=source, workers=1), {"rpc": "result", "hypersync": "data"}[source]

    def spoil(request, answer):
        reply = answer(request)
        if not asks_for_logs(request):
            return reply
        rest = {name: value for name, value in json.loads(reply.body).items() if name != key}
        spoilt = {
            "no list": {},
            "null": {key: None},
            "an object": {key: {}},
            "a null log": {key: [None] if source == "rpc" else [{"logs": [None]}]},
            "a list beside an error": {key: [], "error": {"message": "out of breath"}},
        }
        return as_json(rest | spoilt[fault]) if fault in spoilt else replace(reply, body=reply.body[:-2])

    rig.sandbox.intercept = spoil
    with pytest.raises(PipelineError, match="Still missing"):
        rig.fetch()
    assert not rig.fills()


def test_a_web_page_that_forbids_is_called_a_block(serve):
    rig = serve(busy_world())
    rig.sandbox.intercept = lambda *_: Response(403, b"<html><h1>Attention required</h1></html>")
    with pytest.raises(PipelineError, match=r"blocks this address.*rpc, hypersync") as refusal:
        rig.fetch()
    assert "<" not in str(refusal.value)
    assert "TOKEN" not in str(refusal.value)


def test_a_malformed_header_does_not_make_urllib3_log_the_key(serve, caplog):
    caplog.set_level(logging.DEBUG)
    rig = serve(busy_world())
    rig.sandbox.intercept = lambda r, answer: replace(
        reply := answer(r), headers={**reply.headers, "A": "b\r\nno colon"}, delivery="torn"
    )
    with pytest.raises(PipelineError):
        rig.new_run().head()
    assert rig.sandbox.requests
    assert URL_KEY not in caplog.text


def test_a_long_wait_shows_on_the_terminal(serve, monkeypatch):
    monkeypatch.setattr(http, "SAY_WAITING_AFTER", 0.1)
    rig = serve(world_of(swap(0)), timeout=1)
    rig.sandbox.intercept = lambda *_: Response(200, delivery="stalled")
    assert "Waiting for SQD Portal" in rig.cli("sync", expect=1).output
