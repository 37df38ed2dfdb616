import asyncio
import socket
import sys

import pytest

from poly_pipeline_tests.harness import cli


def test_a_missing_extra_is_named_with_its_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "streamlit", None)
    output = cli("explore", expect=1).output
    assert "needs streamlit" in output
    assert '".[explore]"' in output


def test_a_taken_port_is_named():
    pytest.importorskip("streamlit")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is taken" in cli("explore", "--port", port, expect=1).output


@pytest.mark.parametrize("kind", ["http", "websocket"])
@pytest.mark.parametrize(
    ("headers", "is_served"),
    [
        ({"host": "127.0.0.1:8501"}, True),
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, True),
        ({"host": "127.0.0.1:8501", "origin": "http://other.invalid"}, False),
        ({"host": "other.invalid", "origin": "http://other.invalid"}, False),
        ({"host": "[", "origin": "null"}, False),
        ({}, False),
    ],
)
def test_only_the_explorers_own_pages_reach_streamlit(kind, headers, is_served):
    pytest.importorskip("streamlit")
    from poly_pipeline.explorer.server import only_for_this_machine

    served, refusals = [], []

    async def app(scope, receive, send):
        served.append(scope)

    async def send(message):
        refusals.append(message)

    scope = {"type": kind, "headers": [(name.encode(), value.encode()) for name, value in headers.items()]}
    asyncio.run(only_for_this_machine(app)(scope, None, send))
    assert (bool(served), bool(refusals)) == (is_served, not is_served)
