"""An empty reply with no error is asked about again, where logs were likely."""

import json
from itertools import count

import pytest

from poly_pipeline.base.spans import HOUR
from poly_pipeline.sandbox.wire import Response, as_json
from poly_pipeline_tests.builders import M, T, busy_world, swap, world_of
from poly_pipeline_tests.harness import SOURCES, as_rows


def emptied(request, reply):
    """The same reply without its logs, or None if it has none."""
    if b"transaction" not in reply.body:
        return None
    if request.service == "sqd":
        lines = (json.dumps({"header": json.loads(line)["header"]}) + "\n" for line in reply.body.splitlines())
        return Response(200, "".join(lines).encode())
    answer = json.loads(reply.body)
    if request.service == "rpc":
        return as_json(answer | {"result": []}) if "eth_getLogs" in str(request.body) else None
    if request.service == "goldsky":
        return as_json({"data": {name: [] if name != "_meta" else each for name, each in answer["data"].items()}})
    return as_json(answer | {"data": []})


def silence_once(rig, nth):
    """Returns a list that gets the request whose reply was emptied."""
    replies, hit = count(), []

    def intercept(request, answer):
        reply = answer(request)
        if (empty := emptied(request, reply)) and next(replies) == nth:
            hit.append(request)
            return empty
        return reply

    rig.sandbox.intercept = intercept
    return hit


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("nth", [0, 1, 2])
def test_one_empty_reply_loses_no_row(serve, source, nth):
    rig = serve(busy_world(matches=25, v1_only=True), source=source, workers=1, batch_size=9)
    rig.sandbox.sqd.most_logs = rig.sandbox.hypersync.most_logs = 10
    hit = silence_once(rig, nth)
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert hit


@pytest.mark.parametrize("nth", [0, 1, 2, 3])
@pytest.mark.slow
def test_nor_does_one_for_a_single_filter_while_others_have_logs(serve, nth):
    rig = serve(busy_world(matches=40, ledger=True), source="rpc", workers=1, ledger=True)
    whole, hit = rig.beside("whole").run(), silence_once(rig, nth)
    rig.run().assert_same_as(whole)
    assert hit


def test_a_long_silence_is_mostly_asked_for_once_and_its_end_is_doubted(serve):
    fills = [*swap(0), *(fill for second in range(0, 900, 10) for fill in swap(6 * HOUR + second))]
    rig = serve(world_of(fills), source="rpc", workers=1, focus_wallets=f"{M},{T}", ledger=False, scan=True)
    rig.sandbox.rpc.most_blocks = 200
    hit = silence_once(rig, 1)
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    ranges = [str(each.body["params"]) for each in rig.asked("rpc") if "eth_getLogs" in str(each.body)]
    assert ranges.count(str(hit[0].body["params"])) > 1
    assert len(ranges) < 1.25 * len(set(ranges))


def test_an_empty_page_does_not_end_a_walk_of_gamma(serve):
    rig, emptied_orders = serve(busy_world(matches=5, markets=6)), set()

    def intercept(request, answer):
        if (walk := str([request.query.get(name) for name in ("order", "closed")])) not in emptied_orders:
            emptied_orders.add(walk)
            return as_json({"markets": []}) if "order" in request.query else answer(request)
        return answer(request)

    rig.sandbox.intercept = intercept
    rig.steps("markets", markets="all")
    assert rig.table("markets").height == 6
