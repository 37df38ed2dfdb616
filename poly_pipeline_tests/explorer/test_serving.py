"""The explorer's server, over HTTP and with no browser."""

import html
import re
import socket
import sys
import threading
from contextlib import contextmanager
from itertools import chain

import pytest
import requests

from poly_pipeline_tests.builders import V2_ERA, busy_world, market, swap, world_of
from poly_pipeline_tests.harness import cli, wait_for


@contextmanager
def serving(lake):
    """Gives a function that gets a path."""
    pytest.importorskip("plotly")
    import uvicorn

    from poly_pipeline.explorer.server import application

    server = uvicorn.Server(uvicorn.Config(application(lake), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        wait_for(lambda: server.started, "the server's start")
        try:
            yield lambda path, **headers: requests.get(url + path, headers=headers, timeout=120)
        finally:
            server.should_exit = True
            thread.join()


def test_a_missing_extra_is_named_with_its_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    output = cli("explore", expect=1).output
    assert "needs plotly" in output
    assert '".[explore]"' in output


def test_a_taken_port_is_named():
    pytest.importorskip("plotly")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is taken" in cli("explore", "--port", port, expect=1).output


def test_only_the_explorers_own_pages_are_answered(serve):
    with serving(serve(busy_world(matches=5)).lake) as get:
        assert get("/", Host="localhost:9000", Origin="http://localhost:9000").ok
        for headers in ({"Origin": "http://other.invalid"}, {"Host": "other.invalid"}, {"Origin": "null"}):
            assert get("/", **headers).status_code == 403


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ledger", "window", "behind", "wallets", "market"])
def test_every_page_answers_or_says_why_not_whatever_the_folder_and_the_url(serve, kind):
    rig = serve(busy_world(start=V2_ERA, hours=30, matches=60, markets=2, ledger=True), csv=False)
    wallet, other = dict.fromkeys(fill.maker for fill in rig.world.fills[:2])
    folders = {
        "ledger": {"ledger": True},
        "window": {"start": V2_ERA + 9_000, "ledger": True},
        "behind": {"end": V2_ERA + 9_000},
        "wallets": {"focus_wallets": f"{wallet},{other}", "start": None, "scan": True},
        "market": {"focus_markets": "600002", "start": None},
    }
    rig.run(**folders[kind])
    if kind == "behind":
        rig.fetch()
    pages = [
        "/?",
        "/leaderboard?",
        "/event?id=609000&",
        "/market?id=600002&",
        f"/wallet?id={wallet}&",
        "/search?q=will&",
    ]
    quiet = f"start={V2_ERA + 9_001}&end={V2_ERA + 9_002}"
    wrong = "start=<b>&tag=<b>&by=<b>&basis=<b>&sort=movers.<b>&rows=movers.-1&<b>=1"
    with serving(rig.lake) as get:
        for url in (page + query for page in pages for query in ("", quiet, wrong, "end=2020-01-01", "tag=elections")):
            reply = get(url)
            assert (reply.status_code, "<b>=" in reply.text, "<h1>" in reply.text) == (200, False, True), url
        assert "names no event" in get("/event").text
        assert get("/leaderboard?download=nothing").status_code == 404


def test_an_outcome_named_as_a_formula_stays_text_in_a_header_and_a_malformed_url_matches_nothing(serve):
    rig = serve(world_of([*swap(0), *swap(600)], [market(1, outcomes='["=1+1", "No"]')])).run()
    with serving(rig.lake) as get:
        downloads = re.findall(r'href="([^"]*download=[^"]*)"', get("/market?id=1").text)
        headers = [get("/" + html.unescape(url).lstrip("/")).text.splitlines()[0].split(",") for url in downloads]
        assert "'=1+1" in chain(*headers)
        assert not any(name.startswith("=") for name in chain(*headers))
        found = get("/search?q=https://[x")
        assert (found.status_code, "No market matches" in found.text) == (200, True)
    assert "No market matches" in rig.cli("market", "https://[x", expect=1).output
    assert "not a wallet address" in rig.cli("wallet", "https://[x", expect=1).output
