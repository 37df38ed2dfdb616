import json
import time
from dataclasses import replace
from email.utils import formatdate
from itertools import pairwise

import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.secrets import Redactor
from poly_pipeline.sandbox.wire import Response, as_json
from poly_pipeline.sources.transport import Reply
from poly_pipeline_tests.builders import busy_world
from poly_pipeline_tests.harness import SOURCES, as_rows


@pytest.mark.alike_cases
@pytest.mark.parametrize("delivery", ["stalled", "dripping"])
def test_a_reply_that_never_ends_times_out_and_is_asked_for_again(serve, caplog, delivery):
    rig = serve(busy_world(), timeout=1, retry_for=60, workers=1)

    def spoil_once(request, answer):
        return replace(answer(request), delivery=delivery if len(rig.sandbox.requests) == 5 else "whole")

    rig.sandbox.intercept = spoil_once
    assert rig.fetch().fills() == as_rows(rig.world.fills)
    assert "timed out" in caplog.text


def test_retry_after_is_obeyed(serve):
    rig = serve(busy_world(), retry_for=60)
    overloaded = as_json({"error": {"type": "overloaded"}}, 529, {"Retry-After": "1"})
    rig.sandbox.intercept = lambda request, answer: overloaded if len(rig.sandbox.requests) == 1 else answer(request)
    rig.new_run().head()
    first, second, _ = rig.sandbox.requests
    assert second.received - first.received >= 1


def test_a_pause_can_be_a_date_or_hypersyncs_reset(real):

    assert 50 < Reply(503, {"retry-after": formatdate(time.time() + 90, usegmt=True)}, b"").retry_after <= 90
    limited = json.loads((real / "hypersync/rate_limited_429.json").read_text())
    assert Reply(limited["status"], limited["headers"], b"").retry_after == 43


def test_a_pause_longer_than_the_patience_fails_without_waiting(serve):
    rig = serve(busy_world(), retry_for=600)
    rig.sandbox.intercept = lambda *_: Response(429, headers={"Retry-After": "7200"})
    with pytest.raises(PipelineError, match="pause of 7200 s"):
        rig.new_run().head()
    assert len(rig.sandbox.requests) == 1


@pytest.mark.parametrize(
    ("source", "status", "setting"),
    [
        ("sqd", 403, "SQD_TOKEN"),
        ("hypersync", 401, "HYPERSYNC_TOKEN"),
        ("rpc", 401, "RPC_URL"),
        ("goldsky", 302, "GOLDSKY_URL"),
    ],
)
def test_a_permanent_refusal_is_not_retried(serve, source, status, setting):
    rig = serve(busy_world(), source=source, retry_for=600)
    rig.sandbox.intercept = lambda *_: Response(status, b"no", {"Location": "/elsewhere"})
    with pytest.raises(PipelineError, match=f"POLY_{setting}"):
        rig.fetch()
    assert len(rig.sandbox.requests) == 1


@pytest.mark.alike_cases
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("body", [b"<html>Welcome to the hotel</html>", b'{"surprise": 1}'])
@pytest.mark.usefixtures("short_pauses")
def test_a_reply_of_the_wrong_shape_gives_one_clear_message(serve, source, body):
    rig = serve(busy_world(), source=source, retry_for=600)
    rig.sandbox.intercept = lambda *_: Response(200, body)
    with pytest.raises(PipelineError, match=f"wrong shape .* Check POLY_{source.upper()}_URL"):
        rig.fetch()


def test_one_rate_limit_covers_every_worker(serve):
    rig = serve(busy_world(), max_rps=20, workers=5)
    rig.sandbox.sqd.most_logs = 50
    times = sorted(request.received for request in rig.fetch().asked("sqd"))
    assert len(times) > 30
    assert sum(later - earlier for earlier, later in pairwise(times)) >= (len(times) - 6) / 20


def test_keys_are_hidden_wherever_a_url_keeps_them():
    redactor = Redactor("https://me:pa%24s@node.example:8545/v3/AbCdEf123?apikey=k%2Fey-456", "tok")
    assert redactor.host == "node.example:8545"
    assert redactor.clean("pa$s /v3/abcdef123 k/ey-456 k%2Fey-456 Bearer tok\x1b") == "*** /v3/*** *** *** Bearer ***"
