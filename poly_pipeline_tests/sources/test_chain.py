"""What is particular to SQD, JSON-RPC and HyperSync."""

import json
import random
from dataclasses import replace
from itertools import accumulate

import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, Span
from poly_pipeline.model.events import selection
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.sandbox.wire import Response, as_json
from poly_pipeline.sandbox.world import World
from poly_pipeline.sources import sqd, transport
from poly_pipeline.sources.failures import Transient
from poly_pipeline_tests.builders import V1_ERA, busy_world, order, some_hash, world_of
from poly_pipeline_tests.harness import as_rows


def widths(rig):
    calls = [request.body for request in rig.asked("rpc") if isinstance(request.body, dict)]
    ranges = [call["params"][0] for call in calls if call["method"] == "eth_getLogs"]
    return [int(asked["toBlock"], 16) - int(asked["fromBlock"], 16) + 1 for asked in ranges]


@pytest.mark.parametrize("source", ["rpc", "hypersync"])
def test_the_block_of_a_second_is_found_on_an_uneven_chain(serve, source):
    chance = random.Random(5)
    times = list(accumulate((chance.choice([0, 1, 2, 2, 2, 40]) for _ in range(3000)), initial=V1_ERA))
    chain = serve(World([], block_times=dict(enumerate(times))), source=source).new_run().source
    for second in [times[0], *chance.sample(range(times[0], times[-1]), 12)]:
        assert chain.block_at(second) == next(block for block, time in enumerate(times) if time >= second)


@pytest.mark.parametrize("lines_at_once", [7_000, 2**20])
@pytest.mark.slow
def test_sqd_goes_on_after_a_reply_that_we_cut_for_its_size(serve, monkeypatch, lines_at_once):
    monkeypatch.setattr(transport, "_PIECE_BYTES", 500)
    monkeypatch.setattr(transport, "LINES_AT_ONCE", lines_at_once)
    monkeypatch.setattr(sqd, "ENOUGH_BYTES", 100_000)
    rig = serve(busy_world(hours=0.1, matches=2000), workers=1)
    rig.sandbox.sqd.most_logs = 10**6
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert len(rig.asked("sqd", "/finalized-stream")) > 3


def test_sqd_reads_a_block_of_several_megabytes(serve):
    rig, lengths = serve(world_of([order(0), *[order(10)] * 5_000, order(20)]), workers=1), []

    def measure(request, answer):
        reply = answer(request)
        lengths.extend(map(len, reply.body.splitlines()))
        return reply

    rig.sandbox.intercept = measure
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert max(lengths) > transport.LINES_AT_ONCE


def test_a_lookup_asks_sqd_for_its_whole_range_with_each_list_of_keys(serve, monkeypatch):
    monkeypatch.setattr(selection, "MOST_TOPICS", 2)
    rig, keys = serve(world_of([order(0), order(300 * DAY)])), [some_hash(name) for name in "abc"]
    span = Span(V1_ERA, V1_ERA + 300 * DAY)
    pages = list(rig.new_run().source.pages(span, selection.Selection((RESOLVED,), keys=keys)))
    filters = [each for request in rig.asked("sqd", "/finalized-stream") for each in request.body["logs"]]
    assert [page.end for page in pages] == [span.end]
    assert [each["topic1"] for each in filters] == [keys[:2], keys[:2], keys[2:], keys[2:]]  # silences are repeated


def test_a_line_that_is_torn_anywhere_is_not_passed_over():
    log = {"logIndex": 12, "address": "0xab", "topics": ["0x01", "0x02"], "data": "0x", "other": [True, None]}
    line = json.dumps({"header": {"number": 10, "timestamp": 20}, "logs": [log, log]}).encode()
    assert len(sqd._blocks_in(b"\n".join([line] * 3))) == 3
    for cut in range(1, len(line)):
        for torn in (line[:cut], line[cut:]):
            for lines in ([line, torn, line], [line, torn], [torn, line]):
                with pytest.raises(Transient):
                    sqd._blocks_in(b"\n".join(lines))


def test_sqd_saying_not_yet_is_not_an_empty_range(serve):
    rig = serve(busy_world(), workers=1)
    rig.sandbox.intercept = lambda request, answer: Response(204) if len(rig.sandbox.requests) > 5 else answer(request)
    with pytest.raises(PipelineError, match="Still missing"):
        rig.fetch()
    assert rig.fills() == as_rows(fill for fill in rig.world.fills if fill.second <= rig.cursor()["last_timestamp"])


def test_an_sqd_reply_that_lacks_its_first_block_is_not_believed(serve):
    rig = serve(busy_world(), workers=1)

    def behead(request, answer):
        reply = answer(request)
        return replace(reply, body=reply.body.partition(b"\n")[2]) if reply.body.count(b"\n") > 1 else reply

    rig.sandbox.intercept = behead
    with pytest.raises(PipelineError, match="wrong shape"):
        rig.fetch()


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("limit", "refusal", "refusals"),
    [
        (100, (400, 35, "ranges over 10000 blocks are not supported on freetier"), 1),
        (
            10,
            (400, -32600, "Under the Free tier plan, you can make eth_getLogs requests with up to a 10 block range."),
            1,
        ),
        (5, (413, -32615, "eth_getLogs is limited to a 5 range, upgrade from discover plan"), 1),
        (50, (200, -32602, "range 99 exceeds limit of 50"), 1),
        (30, (200, -32701, "exceed maximum block range"), 4),
        (60, (200, -32012, "too wide"), 2),
    ],
)
def test_rpc_learns_the_range_from_refusals(serve, limit, refusal, refusals):
    rig = serve(busy_world(hours=0.2), source="rpc", workers=1)
    rig.sandbox.rpc.most_blocks, rig.sandbox.rpc.range_refusal = limit, refusal
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    # A limit that the node does not name is tried again, ever more rarely.
    assert sum(width > limit for width in widths(rig)) == refusals
    assert widths(rig)[-3] > limit / 2


def test_rpc_asks_for_less_where_there_are_too_many_logs(serve):
    rig = serve(busy_world(hours=0.2), source="rpc")
    rig.sandbox.rpc.most_logs = 40
    assert rig.fetch().fills() == as_rows(rig.world.fills)


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (200, -32005, "rate limit exceeded for this range"),
        (429, -32005, "slow down"),
    ],
)
def test_rpc_does_not_narrow_for_a_refusal_about_rate(serve, status, code, message):
    rig = serve(busy_world(hours=0.2), source="rpc", workers=1, retry_for=60)
    refusal = as_json({"error": {"code": code, "message": message}}, status)
    rig.sandbox.intercept = lambda request, answer: refusal if 1 <= len(widths(rig)) <= 2 else answer(request)
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert widths(rig)[:3] == [100, 100, 100]


def test_a_pruned_node_serves_what_it_has_and_names_the_cure_for_the_rest(serve):
    rig = serve(busy_world(), source="rpc", retry_for=600)
    rig.sandbox.rpc.pruned_before = rig.world.block_at(V1_ERA + 1800)
    assert rig.fetch(start=V1_ERA + 5400).fills() == as_rows(f for f in rig.world.fills if f.second >= V1_ERA + 5400)
    with pytest.raises(PipelineError, match="archive node"):
        rig.fetch()


@pytest.mark.parametrize("most_calls", [1000, 3])
def test_rpc_gets_missing_block_times_in_batches(serve, most_calls):
    rig = serve(busy_world(hours=0.2), source="rpc", workers=1)
    rig.sandbox.rpc.logs_have_times, rig.sandbox.rpc.most_calls = False, most_calls
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert len(rig.asked("rpc")) < len({fill.block for fill in rig.world.fills}) / 2


def test_rpc_refuses_another_chain(serve):
    rig = serve(busy_world(), source="rpc")
    rig.sandbox.rpc.chain_id = 1
    with pytest.raises(PipelineError, match="chain 1, not Polygon"):
        rig.fetch()


def test_hypersync_says_that_it_needs_a_token(serve):
    with pytest.raises(PipelineError, match="POLY_HYPERSYNC_TOKEN"):
        serve(busy_world(), source="hypersync", hypersync_token="").fetch()


def test_hypersyncs_real_reply_is_understood(serve, real):
    recorded = json.loads((real / "hypersync/query_usdt_transfers_by_address.json").read_text())
    rig = serve(busy_world(), source="hypersync")
    rig.sandbox.intercept = lambda *_: as_json(recorded["response"] | {"next_block": 125090046})
    page = rig.new_run().source._logs(125090027, 125092026, [])
    assert page.logs.select("block_number", "second", "log_index").row(0) == (125090031, 0x6ABE3F7B, 401)
    assert page.reached == (125090045, 0x6ABE3F81)
