import time

import pytest

from poly_pipeline.base.spans import HOUR
from poly_pipeline.pipeline.quality import doctor
from poly_pipeline.sandbox.server import URL_KEY
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import busy_world
from poly_pipeline_tests.harness import SOURCES


def verdicts(output):
    lines = (line.split() for line in output.splitlines())
    return [(words[1], words[0]) for words in lines if words and words[0] in ("ok", "warning", "FAILED")]


@pytest.fixture
def rig(serve):
    rig = serve(busy_world(start=int(time.time()) - HOUR, hours=1, matches=900, v1_only=True))
    rig.world.head -= 200
    return rig


@pytest.mark.alike_cases
@pytest.mark.parametrize("source", SOURCES)
def test_it_tries_everything_and_stores_and_leaks_nothing(rig, source):
    output = rig.cli("doctor", "--source", source).output
    subjects = [source, "gamma", "speed", "data_api", "balances", "proxy", "clock", "disk", "folder"]
    assert list(dict.fromkeys(verdicts(output))) == [(name, "ok") for name in subjects]
    assert "all history" in output
    assert URL_KEY not in output
    assert rig.sandbox.hypersync.token not in output
    assert not rig.folder.exists()


def test_a_lag_and_a_quiet_read_only_warn(serve):
    assert verdicts(serve(busy_world()).cli("doctor").output)[:2] == [("sqd", "warning")] * 2


@pytest.mark.alike_cases
@pytest.mark.parametrize("limit", ["TIMEOUT", "DEADLINE"])
def test_a_service_that_hangs_fails_with_its_cure(rig, monkeypatch, limit):
    assert doctor.DEADLINE < 30
    monkeypatch.setattr(doctor, limit, 1.5)
    rig.sandbox.intercept = lambda r, answer: Response(200, delivery="stalled") if r.service == "sqd" else answer(r)
    output = rig.cli("doctor", expect=1, timeout=600).output
    assert verdicts(output)[:2] == [("sqd", "FAILED"), ("gamma", "ok")]
    assert "another POLY_SOURCE: goldsky, rpc" in output


def test_a_wrong_clock_and_a_folder_of_another_kind_fail(rig, monkeypatch):
    rig.fetch(made_up=True, end=rig.world.start + 60)
    monkeypatch.setattr(
        "http.server.BaseHTTPRequestHandler.date_time_string", lambda *_: "Sat, 01 Jan 2000 00:00:00 GMT"
    )
    assert {("clock", "FAILED"), ("folder", "FAILED")} <= set(verdicts(rig.cli("doctor", expect=1).output))
